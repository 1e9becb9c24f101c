#include "custom_ops/reading/batch_read.h"

#include "custom_ops/codec/crc32c.h"

namespace liquid {
namespace {

// Bytes that a server sends in about the time that a further request takes.
constexpr size_t kRequestBytes = 512 << 10;

// What is kept of an example beside its payloads, at most. It bounds batches of tiny images.
constexpr size_t kBookkeepingBytes = 1024;

}  // namespace

class BatchRead::PartPayloads : public Payloads {
 public:
  PartPayloads(const BatchRead& batch, size_t index)
      : batch_(batch),
        storage_(batch.store_->storage),
        part_(batch.store_->parts[index]),
        index_(index) {}

  Entry entry(int64_t i) const override {
    const bool encoded = part_.pixels && (repacked(i) || !row(i).is_source(part_.number));
    const size_t size = repacked(i) ? held(i)->size : row(i).span(part_.number).size;
    return {batch_.examples_[i].request.example, size, encoded, row(i).head().image};
  }
  bool Read(int64_t i, size_t offset, size_t size, uint8_t* out) const override {
    if (held(i) == nullptr) return ReadStored(row(i), part_.number, offset, size, out);
    if (offset + size > held(i)->size) return false;
    std::copy_n(held(i)->data.get() + offset, size, out);
    return true;
  }
  bool Matches(int64_t i, const uint8_t* bytes, size_t size) const override {
    return repacked(i) || Crc32c(bytes, size) == row(i).span(part_.number).checksum;
  }
  std::string Blame(int64_t i, Status status) const override {
    const Row::Span span = row(i).span(kNamePart);
    std::string name(span.size, '\0');
    auto* bytes = reinterpret_cast<uint8_t*>(name.data());
    if (!ReadStored(row(i), kNamePart, 0, span.size, bytes) ||
        Crc32c(bytes, span.size) != span.checksum) {
      name = "its name is lost";
    }
    const std::string& shard = storage_.shards()[row(i).head().shard];
    return Text(shard, ": record ", row(i).head().record, " (", name, ") ", Describe(status),
                ".\nRun `liquid-tf verify ", shard.substr(0, shard.rfind('/')),
                "` to list all damage, or pass options=Options(on_error=\"skip\").");
  }

 private:
  Row row(int64_t i) const { return batch_.examples_[i].row(); }
  const Held* held(int64_t i) const {
    const std::vector<Held>& parts = batch_.examples_[i].held;
    return parts.empty() ? nullptr : &parts[index_];
  }
  bool repacked(int64_t i) const { return held(i) != nullptr && held(i)->repacked; }
  bool ReadStored(Row row, int part, size_t offset, size_t size, uint8_t* out) const {
    return storage_.Read(row.head().shard, row.begin(part) + offset, size, out) == size;
  }

  const BatchRead& batch_;
  Storage& storage_;
  const Part part_;
  const size_t index_;
};

BatchRead::BatchRead(std::shared_ptr<Store> store, uint64_t rank, std::vector<Request> requests)
    : store_(std::move(store)), rank_(rank) {
  for (Request& request : requests) {
    examples_.push_back({std::move(request), {}});
    bytes_ += NeededBytes(examples_.back()) + kBookkeepingBytes;
  }
  for (size_t i = 0; i < store_->parts.size(); ++i) {
    payloads_.push_back(std::make_unique<PartPayloads>(*this, i));
    gatherings_.emplace_back(*payloads_.back(), examples_.size(), store_->tolerate);
  }
}

BatchRead::~BatchRead() = default;

size_t BatchRead::NeededBytes(const Example& example) const {
  const Row row = example.row();
  const Window& window = example.request.window;
  const size_t bands = std::max(DivideUp(row.head().image.height, kTile), 1u);
  size_t bytes = 0;
  for (const Part& part : store_->parts) {
    const size_t size = row.span(part.number).size;
    const bool whole = !part.pixels || row.is_source(part.number);
    bytes += whole ? size : size * (window.end_band() - window.first_band()) / bands;
  }
  return bytes;
}

void BatchRead::Start(bool here) {
  here_ = here;
  if (!examples_.empty()) return Queue(&BatchRead::Locate);
  for (Gathering& gathering : gatherings_) gathering.Allocate();
  const std::lock_guard lock(mutex_);
  done_ = true;
}

void BatchRead::Queue(Step step) {
  unfinished_ = examples_.size();
  for (size_t i = 0; i < examples_.size(); ++i) {
    if (here_ && store_->instant()) {
      (this->*step)(i);
    } else {
      store_->workers.Add(rank_, [self = shared_from_this(), step, i] { (*self.*step)(i); });
    }
  }
}

// The first error ends the wait at once, and the rest of the work is left out.
template <class Work>
void BatchRead::Try(Work work) {
  try {
    if (!stopped_) work();
  } catch (...) {
    stopped_ = true;
    const std::lock_guard lock(mutex_);
    if (!error_) error_ = std::current_exception();
    wake_.notify_all();
  }
}

bool BatchRead::FindCached(Example& example) const {
  std::vector<Held> found;
  for (const Part& part : store_->parts) {
    const std::optional<Held> held =
        store_->cache.Find(example.request.example, example.row(), part);
    if (!held) return false;
    found.push_back(*held);
  }
  example.held = std::move(found);
  return true;
}

void BatchRead::Hold(Example& example, Range& range) const {
  const Row row = example.row();
  for (const Part& part : store_->parts) {
    const Held& held = example.held.emplace_back(range.Slice(row, part.number));
    const bool superseded = example.repack && part.number == kImagePart;
    if (held.size == row.span(part.number).size && !superseded) {
      store_->cache.Keep(example.request.example, row, part.number, held.data.get());
    }
  }
}

void BatchRead::Locate(int64_t i) {
  Try([&] {
    Example& example = examples_[i];
    const Row row = example.row();
    std::shared_ptr<Range> range = std::move(example.request.block);
    const int first = store_->parts.front().number, last = store_->parts.back().number;
    const bool cached = FindCached(example), admitted = store_->cache.Admits(row, last);
    ++(cached ? store_->hits : store_->misses);
    example.repack = admitted && !store_->storage_binds && store_->cache.repacks() &&
                     row.is_source(kImagePart) &&
                     std::none_of(example.held.begin(), example.held.end(),
                                  [](const Held& held) { return held.repacked; });
    if (cached) return Measure(i);

    const size_t size = row.end(last) - row.begin(first);
    const bool at_once = store_->storage.remote() && size <= NeededBytes(example) + kRequestBytes;
    if (range == nullptr && (admitted || at_once)) {
      range = std::make_shared<Range>(row.head().shard, row.begin(first), size);
    }
    if (range == nullptr) return Measure(i);
    // Whoever calls this keeps the range alive.
    range->Then(store_->storage, [this, self = shared_from_this(), i, range = range.get()] {
      Try([&] {
        Hold(examples_[i], *range);
        Measure(i);
      });
    });
  });
}

void BatchRead::Measure(int64_t i) {
  const Example& example = examples_[i];
  const bool defer = example.request.may_defer && example.held.empty() && store_->instant();
  for (Gathering& gathering : gatherings_) gathering.Measure(i, example.request.window, defer);
  if (--unfinished_ > 0) return;
  for (Gathering& gathering : gatherings_) gathering.Allocate();
  Queue(&BatchRead::Read);
}

void BatchRead::Read(int64_t i) {
  Try([&] {
    for (Gathering& gathering : gatherings_) gathering.Read(i);
    examples_[i].held.clear();
    if (--unfinished_ > 0) return;
    const std::lock_guard lock(mutex_);
    done_ = true;
    wake_.notify_all();
  });
}

std::exception_ptr BatchRead::Wait() {
  std::unique_lock lock(mutex_);
  wake_.wait(lock, [&] { return done_ || error_; });
  return error_;
}

bool BatchRead::WaitFor(std::chrono::milliseconds most) {
  std::unique_lock lock(mutex_);
  return wake_.wait_for(lock, most, [&] { return done_ || error_; });
}

void BatchRead::Deliver(const Call& call) {
  const int parts = gatherings_.size();
  for (int i = 0; i < parts; ++i) gatherings_[i].Deliver(call, i, parts, shared_from_this());
  const Tensor repack = call.Output(Gathering::kOutputs * parts, {int64_t(examples_.size())});
  for (size_t i = 0; i < examples_.size(); ++i) repack.data<bool>()[i] = examples_[i].repack;
}

}  // namespace liquid
