#include "custom_ops/ops/pool.h"

#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <mutex>
#include <new>
#include <thread>
#include <vector>

namespace liquid {
namespace {

using Clock = std::chrono::steady_clock;

// Long enough to span a slow training step, and the gap between two epochs.
constexpr std::chrono::seconds kIdleLife{3};

constexpr std::align_val_t kTensorAlignment{64};

struct Idle {
  void* data;
  size_t capacity;
  Clock::time_point since;
};

struct Pool {
  std::mutex mutex;
  std::vector<Idle> idle;  // The oldest first.
  bool sweeping = false;
};

// Never destroyed: tensors can outlive static objects.
Pool& pool = *new Pool;

// Runs on a thread of its own for as long as any buffer is idle.
void Sweep() {
  for (bool more = true; more;) {
    std::this_thread::sleep_for(std::chrono::seconds(1));
    std::vector<Idle> expired;
    {
      const std::lock_guard lock(pool.mutex);
      const auto fresh = std::find_if(pool.idle.begin(), pool.idle.end(), [](const Idle& buffer) {
        return Clock::now() - buffer.since < kIdleLife;
      });
      expired.assign(pool.idle.begin(), fresh);
      pool.idle.erase(pool.idle.begin(), fresh);
      more = pool.sweeping = !pool.idle.empty();
    }
    for (const Idle& buffer : expired) munmap(buffer.data, buffer.capacity);
  }
}

}  // namespace

PooledBuffer::PooledBuffer(size_t size) : capacity_(size) {
  if (size < kLeastPooled) {
    data_ = operator new(size, kTensorAlignment);
    return;
  }
  // Two sizes an octave, so that batches whose size varies share buffers.
  const size_t step = size_t{1} << (62 - __builtin_clzll(size));
  capacity_ = (size + step - 1) / step * step;
  {
    // The newest is the likeliest to be in the cache, and the surplus is left to age.
    const std::lock_guard lock(pool.mutex);
    for (size_t i = pool.idle.size(); i-- > 0;) {
      if (pool.idle[i].capacity == capacity_) {
        data_ = pool.idle[i].data;
        pool.idle.erase(pool.idle.begin() + i);
        return;
      }
    }
  }
  data_ = mmap(nullptr, capacity_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (data_ == MAP_FAILED) throw std::bad_alloc();
  madvise(data_, capacity_, MADV_HUGEPAGE);  // A tile's 64 rows lie on as many small pages.
}

PooledBuffer::~PooledBuffer() {
  if (capacity_ < kLeastPooled) {
    operator delete(data_, kTensorAlignment);
    return;
  }
  const std::lock_guard lock(pool.mutex);
  pool.idle.push_back({data_, capacity_, Clock::now()});
  if (!pool.sweeping) {
    pool.sweeping = true;
    std::thread(Sweep).detach();
  }
}

}  // namespace liquid
