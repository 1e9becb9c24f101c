#include "custom_ops/cuda/lender.h"

#include <algorithm>
#include <map>
#include <utility>

#include "custom_ops/base/error.h"
#include "custom_ops/base/process.h"

namespace liquid::cuda {
namespace {

constexpr size_t kLeastCapacity = 64 << 10;  // So that labels and boxes of any count share blocks.
constexpr uint64_t kIdleBatches = 256;       // Freeing waits for the whole GPU, so it is rare.
constexpr uint64_t kBatchesAWait = 4;        // For a driver that cannot record a whole context.

struct Lenders {
  std::mutex mutex;
  std::map<int, Lender> by_number;
};

// Eight sizes an octave, so that batches whose size varies share blocks.
size_t CapacityFor(size_t size) {
  size = std::max(size, kLeastCapacity);
  const size_t step = size_t{1} << (60 - __builtin_clzll(size));
  return (size + step - 1) / step * step;
}

}  // namespace

Lender& Lender::Of(int number) {
  Lenders& all = PerProcess<Lenders>();
  const std::lock_guard lock(all.mutex);
  return all.by_number.try_emplace(number, number).first->second;
}

Lender::Lender(int number) : number_(number) {
  int device, lowest, highest;
  driver().initialize(0);
  driver().find_device(&device, number);
  driver().retain_primary_context(&context_, device);
  const ContextScope scope(context_);
  driver().priority_range(&lowest, &highest);
  driver().create_stream(&stream_, kNonBlockingStream, highest);
  driver().create_event(&fence_, kUntimedEvent);
  try {
    record_context_.emplace("cuCtxRecordEvent");
  } catch (const Error&) {  // The driver is older than CUDA 12.5.
  }
}

std::vector<Block> Lender::TakeReturned() {
  const std::lock_guard lock(returned_mutex_);
  return std::exchange(returned_, {});
}

void Lender::MakeIdle(std::vector<Block> blocks) {
  for (Block& block : blocks) block.idle_since = batches_, idle_.push_back(block);
}

// A fence is waited for one batch after it is recorded. Otherwise each batch would be copied only
// once the step before it had ended.
void Lender::BeginBatch() {
  const std::lock_guard lock(mutex_);
  ++batches_;
  if (!fenced_.empty()) {
    driver().make_stream_wait(stream_, fence_, 0);
    MakeIdle(std::exchange(fenced_, {}));
  }
  if (batches_ > kIdleBatches) FreeIdle(batches_ - kIdleBatches);
  if (!record_context_ && batches_ % kBatchesAWait != 0) return;
  fenced_ = TakeReturned();
  if (fenced_.empty() || (record_context_ && record_context_->Try(context_, fence_))) return;
  record_context_.reset();
  driver().synchronize_context();
  MakeIdle(std::exchange(fenced_, {}));
}

std::shared_ptr<Block> Lender::Lend(size_t size) {
  const std::lock_guard lock(mutex_);
  Block block{this, nullptr, CapacityFor(size), nullptr, 0};
  // The newest, so that the surplus is left to age.
  const auto found = std::find_if(idle_.rbegin(), idle_.rend(), [&](const Block& idle) {
    return idle.capacity == block.capacity;
  });
  if (found != idle_.rend()) {
    block = *found;
    idle_.erase(std::next(found).base());
  } else {
    if (!driver().allocate.Try(&block.data, block.capacity)) {
      FreeAll();
      driver().allocate(&block.data, block.capacity);
    }
    driver().create_event(&block.filled, kUntimedEvent);
  }
  return {new Block(block), [this](Block* returned) {
            const std::unique_ptr<Block> owner(returned);
            const std::lock_guard lock(returned_mutex_);
            returned_.push_back(*returned);
          }};
}

void Lender::FreeIdle(uint64_t before) {
  const auto fresh = std::find_if(idle_.begin(), idle_.end(),
                                  [&](const Block& block) { return block.idle_since >= before; });
  if (fresh == idle_.begin()) return;
  driver().synchronize_context();
  for (auto block = idle_.begin(); block != fresh; ++block) {
    driver().destroy_event.Try(block->filled);
    driver().free.Try(block->data);
  }
  idle_.erase(idle_.begin(), fresh);
}

void Lender::FreeAll() {
  MakeIdle(std::exchange(fenced_, {}));
  MakeIdle(TakeReturned());
  FreeIdle(batches_ + 1);
}

void Lender::Trim() {
  const std::lock_guard lock(mutex_);
  FreeAll();
}

}  // namespace liquid::cuda
