#include "custom_ops/reading/read_ahead.h"

#include <utility>

#include "custom_ops/geometry/blocks.h"
#include "custom_ops/ops/trace.h"

namespace liquid {
namespace {

// For one iterator, which has two batches on their way however large they are. It is a few seconds
// of a slow link, and covers the blocks that open together at the start of an epoch.
constexpr size_t kAheadBytes = 256 << 20;
// So that looking at one batch reads few others.
constexpr size_t kStartsAtOnce = 4;
// After this many calls that do not want a batch, its iterator is taken to be gone.
constexpr int64_t kStaleCalls = 8;
// An awaited batch is taken as soon as its decoding starts, unless its iterator is gone.
constexpr std::chrono::seconds kUntakenLife{3};
constexpr std::chrono::milliseconds kMoment{50};
// Storage that is merely busy answers within this, and then Ctrl-C costs the iterator nothing.
constexpr std::chrono::milliseconds kGrace{250};
// Storage binds while batches are waited for longer than this share of the time.
constexpr double kBindingWait = 0.25;

std::atomic<uint64_t> next_rank = 0;
std::atomic<std::chrono::steady_clock::duration> interrupted_at{};

// The parts follow each other inside the shard, or no size that the row gives can be trusted.
bool IsPossible(Row row, int last_part, uint64_t shard_size) {
  uint64_t end = row.record_begin();
  for (int part = 0; part <= last_part && end <= shard_size; ++part) {
    if (row.begin(part) < end) return false;
    end = row.end(part);
  }
  return end <= shard_size;
}

void CheckPlaces(const BatchPlan& plan, const Store& store) {
  for (size_t i = 0; i < plan.requests.size(); ++i) {
    const Row row(plan.requests[i].row.data());
    const int64_t size = store.shard_sizes[row.head().shard];
    const Block block = plan.blocks.empty() ? Block{} : plan.blocks[i];
    if (!IsPossible(row, store.parts.back().number, size) || block.begin < 0 || block.size < 0 ||
        block.size > size - block.begin) {
      throw Error{TF_DATA_LOSS,
                  Text("The index is malformed: row ", plan.requests[i].example, " does not fit ",
                       store.storage.shards()[row.head().shard], ".")};
    }
  }
}

}  // namespace

ReadAhead::~ReadAhead() { DropUnawaited(); }

void ReadAhead::DropUnawaited() {
  DropPending([](const Pending& pending) { return !pending.awaited_at; });
  blocks_.clear();
}

void ReadAhead::DropPending(const std::function<bool(const Pending&)>& unwanted) {
  for (auto each = pending_.begin(); each != pending_.end();) {
    const bool drop = unwanted(each->second);
    if (drop) each->second.read->Cancel();
    each = drop ? pending_.erase(each) : std::next(each);
  }
}

std::vector<int64_t> ReadAhead::Wanted(BatchKey key, int64_t most) {
  const std::lock_guard lock(mutex_);
  std::vector<int64_t> steps;
  size_t bytes = 0;
  ++calls_;
  if (const auto next = pending_.find(key);
      next != pending_.end() && next->second.read->stopped()) {
    DropUnawaited();  // It failed some time ago, as may those after it. The storage may be back.
  }
  for (int64_t ahead = 0; ahead < most; ++ahead, ++key.step) {
    if (const auto found = pending_.find(key); found != pending_.end()) {
      found->second.wanted_at = calls_;
      bytes += found->second.read->bytes();
      continue;
    }
    bytes += batch_bytes_ > 0 ? batch_bytes_ : kAheadBytes;
    if (ahead >= 2 && bytes > kAheadBytes) break;
    if (steps.size() < kStartsAtOnce && !store_->instant()) steps.push_back(key.step);
  }
  DropStale();
  return steps;
}

void ReadAhead::DropStale() {
  DropPending([&](const Pending& pending) {
    return pending.wanted_at + kStaleCalls < calls_ &&
           (!pending.awaited_at || *pending.awaited_at + kUntakenLife < Clock::now());
  });
  // An open block gives an example in every round of the lanes.
  const int64_t stale_examples = kStaleCalls * (kLeastLanes + batch_size_);
  for (auto each = blocks_.begin(); each != blocks_.end();) {
    const bool stale = each->second.used_at + stale_examples < examples_started_;
    each = stale ? blocks_.erase(each) : std::next(each);
  }
}

std::shared_ptr<BatchRead> ReadAhead::Make(BatchPlan plan) {
  CheckPlaces(plan, *store_);
  for (size_t i = 0; i < plan.blocks.size(); ++i) {
    const Block& block = plan.blocks[i];
    const uint32_t shard = Row(plan.requests[i].row.data()).head().shard;
    const auto [open, is_new] = blocks_.try_emplace({shard, block.begin, block.size});
    if (is_new) {
      open->second = {std::make_shared<Range>(shard, block.begin, block.size), block.examples, 0};
    }
    plan.requests[i].block = open->second.range;
    open->second.used_at = ++examples_started_;
    if (--open->second.unused <= 0) blocks_.erase(open);
  }
  batch_size_ = std::max(batch_size_, plan.requests.size());
  const auto read = std::make_shared<BatchRead>(store_, next_rank++, std::move(plan.requests));
  batch_bytes_ = std::max(batch_bytes_, read->bytes());
  return read;
}

void ReadAhead::Start(BatchKey key, BatchPlan plan) {
  const std::lock_guard lock(mutex_);
  if (pending_.count(key) > 0) return;
  const std::shared_ptr<BatchRead> read = Make(std::move(plan));
  pending_.emplace(key, Pending{read, calls_});
  read->Start(false);
}

void ReadAhead::Interrupt() { interrupted_at = Clock::now().time_since_epoch(); }

int64_t ReadAhead::Await(BatchKey key, int64_t since) {
  const Clock::time_point now = Clock::now();
  const Clock::time_point start = since == 0 ? now : Clock::time_point(Clock::duration(since));
  std::shared_ptr<BatchRead> read;
  {
    const std::lock_guard lock(mutex_);
    if (const auto found = pending_.find(key); found != pending_.end()) {
      found->second.awaited_at = now;
      read = found->second.read;
    }
  }
  if (read != nullptr) {
    const TraceSpan span("liquid wait for read");
    if (!read->WaitFor(kMoment)) {
      const Clock::time_point interrupted(interrupted_at);
      if (start < interrupted && interrupted + kGrace < now) {
        throw Error{TF_CANCELLED, "Ctrl-C ended the wait for a batch. Make a new iterator."};
      }
      return start.time_since_epoch().count();
    }
  }
  NoteWait(Clock::now() - start);
  return 0;
}

std::shared_ptr<BatchRead> ReadAhead::Take(BatchKey key, const std::function<BatchPlan()>& plan) {
  std::unique_lock lock(mutex_);
  const auto found = pending_.extract(key);
  const std::shared_ptr<BatchRead> read = found ? found.mapped().read : Make(plan());
  lock.unlock();
  if (!found) read->Start(true);
  if (const std::exception_ptr error = read->Wait()) {
    lock.lock();
    DropUnawaited();
    std::rethrow_exception(error);
  }
  return read;
}

void ReadAhead::NoteWait(Clock::duration wait) {
  constexpr double kKept = 0.9;  // So about the last ten batches count.
  waited_nanoseconds_ += std::chrono::nanoseconds(wait).count();
  const std::lock_guard lock(mutex_);
  const Clock::time_point now = Clock::now();
  recent_wait_ = kKept * recent_wait_ + wait.count();
  // A pause, as for validation or tracing, says nothing of what binds.
  const auto busy =
      std::min<Clock::duration>(now - wait - last_taken_, std::chrono::milliseconds(200));
  recent_time_ = kKept * recent_time_ + (wait + busy).count();
  last_taken_ = now;
  store_->storage_binds = recent_wait_ > kBindingWait * recent_time_;
}

}  // namespace liquid
