#include "custom_ops/engine/feed.h"

#include <cstdio>

#include "custom_ops/base/trace.h"

namespace liquid {
namespace {

// Stored bytes, for one iterator. It is a few seconds of a slow link.
constexpr size_t kReadAheadBytes = 256 << 20;
// All lanes open a block at the start of an epoch, and those are read during the batches before it.
constexpr size_t kReadAheadBytesInBlocks = 384 << 20;
constexpr int64_t kMostReadAhead = 1024;
// Decoded bytes, for one iterator. It has two batches on their way however large they are.
constexpr size_t kDecodeAheadBytes = 512 << 20;
constexpr size_t kLeastDepth = 2, kMostDepth = 64;
// So that looking at one batch reads few others.
constexpr size_t kReadStartsAtOnce = 4;
// After this many calls that do not want a batch, its iterator is taken to be gone.
constexpr int64_t kStaleCalls = 8;
// An awaited batch is taken as soon as its turn comes, unless its iterator is gone.
constexpr std::chrono::seconds kUntakenLife{3};
constexpr std::chrono::milliseconds kMoment{50};
// Storage that is merely busy answers within this, and then Ctrl-C costs the iterator nothing.
// liquid_tf/base/interrupts.py has the same.
constexpr std::chrono::milliseconds kGrace{250};
// Storage is the bottleneck while reads are waited for longer than this share of the time.
constexpr double kLongWait = 0.25;
// On the GPU: for boxes and ragged features, and for an image whose size is not known in advance.
constexpr size_t kVaryingValueBytes = 4 << 20;
constexpr Size kUnknownSize{4096, 4096};

std::atomic<Clock::duration> interrupted_at{};

void CheckInterrupt(Clock::time_point waiting_since) {
  const Clock::time_point interrupted(interrupted_at);
  if (waiting_since < interrupted && interrupted + kGrace < Clock::now()) {
    throw Error{Code::kCancelled, "Ctrl-C ended the wait for a batch. Make a new iterator."};
  }
}

}  // namespace

Feed::Feed(std::shared_ptr<Dataset> dataset, bool for_gpu, bool guesses)
    : dataset_(std::move(dataset)), guesses_(guesses && dataset_->stored), lacks_queue_(for_gpu) {
  // Enough examples for every thread to have its next one waiting.
  const size_t examples = 2 * dataset_->decoders.size() / dataset_->local_workers;
  const size_t batch_size = dataset_->order.batch_size();
  depth_ = std::clamp((examples + batch_size - 1) / batch_size, kLeastDepth + for_gpu, kMostDepth);
}

Feed::~Feed() {
  Drop([](const Pending&) { return true; });
}

void Feed::Interrupt() { interrupted_at = Clock::now().time_since_epoch(); }

void Feed::OpenQueue(const cuda::Consumer& consumer) {
  const Request& request = dataset_->request;
  const size_t count = dataset_->order.batch_size();
  std::vector<Size> sizes;
  for (const Geometry& each : request.geometries) {
    sizes.push_back(each.size.height          ? each.size
                    : each.stored_size.height ? each.stored_size
                                              : kUnknownSize);
  }
  size_t value_bytes = kVaryingValueBytes;
  for (const Output& each : request.outputs)
    value_bytes += count * each.row_items() * each.item_bytes;
  const auto report = [dataset = dataset_](const cuda::Costs& costs) {
    dataset->gpu_nanoseconds += costs.kernel_seconds * 1e9;
  };
  const double threads = double(dataset_->decoders.size()) / dataset_->local_workers;
  queue_ =
      cuda::Queue::Open({TargetsOf(request, sizes), count, value_bytes, threads, report}, consumer);
  if (queue_ == nullptr) {
    std::fputs("liquid_tf decodes on the CPU. The GPU has no memory left for it.\n", stderr);
  }
  lacks_queue_ = false;
}

void Feed::Drop(const std::function<bool(const Pending&)>& unwanted) {
  for (auto each = pending_.begin(); each != pending_.end();) {
    const bool drop = unwanted(each->second);
    if (drop) each->second.batch->Cancel();
    each = drop ? pending_.erase(each) : std::next(each);
  }
}

void Feed::DropUnawaited() {
  Drop([](const Pending& pending) { return !pending.awaited_at; });
  blocks_->Clear();
}

void Feed::Admit(Batch& batch) const {
  if (!lacks_queue_) batch.Admit(queue_);
}

Feed::Pending& Feed::Start(const BatchKey& key, Records records) {
  const auto batch = std::make_shared<Batch>(dataset_, key.step, std::move(records));
  batch->Start(blocks_);
  return pending_[key] = {batch, calls_};
}

size_t Feed::MostDecodedAhead() const {
  const size_t bytes = queue_ ? queue_->pinned_bytes() : decoded_bytes_;
  return std::clamp(bytes == 0 ? 0 : kDecodeAheadBytes / bytes, kLeastDepth, kMostDepth);
}

// More batches ahead help only a caller that takes them in bursts: it finds all of them ready at
// one time, and none at another.
void Feed::TuneDepth(Batch& wanted) {
  const auto is_ready = [](Batch& batch) { return batch.WaitFor(Batch::kDecoded, {}); };
  if (!is_ready(wanted)) {
    if (std::exchange(was_full_, false) && depth_ < MostDecodedAhead()) ++depth_;
  } else if (!was_full_) {
    const auto ready = std::count_if(pending_.begin(), pending_.end(), [&](const auto& each) {
      return is_ready(*each.second.batch);
    });
    was_full_ = size_t(ready) >= depth_;
  }
}

void Feed::StartGuesses(BatchKey key, bool is_new) {
  const int64_t steps = dataset_->order.steps_per_epoch();
  const size_t depth = std::min(depth_, MostDecodedAhead());
  const bool reads_ahead = dataset_->reads_ahead();
  const bool has_blocks = !dataset_->record_starts.empty();
  const size_t most_bytes = has_blocks ? kReadAheadBytesInBlocks : kReadAheadBytes;
  size_t read_starts = is_new ? kReadStartsAtOnce : 0;
  for (size_t ahead = 1; int64_t(ahead) <= std::min(steps, kMostReadAhead); ++ahead) {
    if (++key.step.number == steps) ++key.step.epoch, key.step.number = 0;
    const auto found = pending_.find(key);
    Pending* pending = found == pending_.end() ? nullptr : &found->second;
    if (pending == nullptr) {
      const bool fits = read_bytes_ > 0 && (ahead + 1) * read_bytes_ <= most_bytes;
      const bool wanted = ahead <= depth ? ahead <= kLeastDepth || fits || !reads_ahead
                                         : reads_ahead && fits && read_starts-- > 0;
      if (!wanted) break;
      pending = &Start(key, {});
    }
    pending->wanted_at = calls_;
    read_bytes_ = std::max(read_bytes_, pending->batch->read_bytes());
    if (ahead <= depth) Admit(*pending->batch);
  }
}

Feed::Pending& Feed::Advance(const BatchKey& key, Records records) {
  const bool is_new = !last_key_ || last_key_->tied() != key.tied();
  last_key_ = key;
  calls_ += is_new;
  auto found = pending_.find(key);
  if (found != pending_.end() && found->second.batch->stopped() && is_new) {
    // It failed some time ago, as may those after it. The storage may be back.
    found->second.awaited_at.reset();
    DropUnawaited();
    found = pending_.end();
  }
  Pending& wanted = found == pending_.end() ? Start(key, std::move(records)) : found->second;
  wanted.wanted_at = calls_;
  wanted.awaited_at = Clock::now();
  Admit(*wanted.batch);
  if (guesses_) StartGuesses(key, is_new);
  Drop([&](const Pending& pending) {
    return pending.wanted_at + kStaleCalls < calls_ &&
           (!pending.awaited_at || *pending.awaited_at + kUntakenLife < Clock::now());
  });
  return wanted;
}

void Feed::Submit(const BatchKey& key, Records records) {
  const std::lock_guard lock(mutex_);
  // Iterators that are dropped leave theirs behind.
  if (pending_.size() < kStaleCalls) Admit(*Start(key, std::move(records)).batch);
}

int64_t Feed::AwaitRead(const BatchKey& key, int64_t since) {
  const Clock::time_point now = Clock::now();
  const Clock::time_point start = since == 0 ? now : Clock::time_point(Clock::duration(since));
  std::unique_lock lock(mutex_);
  const std::shared_ptr<Batch> batch = Advance(key, {}).batch;
  lock.unlock();
  if (!batch->reads_ahead()) return 0;
  const TraceSpan span("liquid wait for read");
  if (!batch->WaitFor(Batch::kRead, kMoment)) {
    CheckInterrupt(start);
    return start.time_since_epoch().count();
  }
  lock.lock();
  unnoted_wait_ += Clock::now() - start;
  return 0;
}

std::shared_ptr<Batch> Feed::Take(const BatchKey& key, Records records,
                                  const cuda::Consumer* consumer) {
  std::unique_lock lock(mutex_);
  if (lacks_queue_) OpenQueue(*consumer);
  const std::shared_ptr<Batch> batch = Advance(key, std::move(records)).batch;
  if (guesses_) TuneDepth(*batch);
  pending_.erase(key);
  lock.unlock();

  const Clock::time_point start = Clock::now();
  Clock::duration read_wait{};
  try {
    if (batch->reads_ahead() && !batch->WaitFor(Batch::kRead, {})) {
      const TraceSpan span("liquid wait for read");
      while (!batch->WaitFor(Batch::kRead, kMoment)) CheckInterrupt(start);
      read_wait = Clock::now() - start;
    }
    // Decoding always ends, but a read among it may stall if the page cache has lost its bytes.
    while (!batch->WaitFor(Batch::kDecoded, kMoment)) CheckInterrupt(start);
    batch->Finish();
  } catch (...) {
    batch->Cancel();
    lock.lock();
    DropUnawaited();
    throw;
  }
  lock.lock();
  read_bytes_ = std::max(read_bytes_, batch->read_bytes());
  decoded_bytes_ = std::max(decoded_bytes_, batch->decoded_bytes());
  NoteReadWait(read_wait + std::exchange(unnoted_wait_, {}));
  return batch;
}

void Feed::NoteReadWait(Clock::duration wait) {
  constexpr double kKept = 0.9;  // So about the last ten batches count.
  read_wait_nanoseconds_ += std::chrono::nanoseconds(wait).count();
  const Clock::time_point now = Clock::now();
  // A pause, as for validation or tracing, says nothing of the bottleneck.
  const auto busy =
      std::clamp<Clock::duration>(now - wait - last_taken_, {}, std::chrono::milliseconds(200));
  recent_wait_ = kKept * recent_wait_ + wait.count();
  recent_time_ = kKept * recent_time_ + (wait + busy).count();
  last_taken_ = now;
  dataset_->waits_for_storage = recent_wait_ > kLongWait * recent_time_;
}

}  // namespace liquid
