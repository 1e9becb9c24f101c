#include "custom_ops/base/buffer.h"

#include <sys/mman.h>

#include <algorithm>
#include <mutex>
#include <new>
#include <system_error>
#include <thread>
#include <vector>

#include "custom_ops/base/process.h"

namespace liquid {
namespace {

// Long enough to span a slow training step, and the gap between two epochs.
constexpr std::chrono::seconds kIdleLife{3};

constexpr std::align_val_t kTensorAlignment{64};

class Pool {
 public:
  uint8_t* Take(size_t capacity) {
    {
      // The newest is the likeliest to be in the cache, and the surplus is left to age.
      const std::lock_guard lock(mutex_);
      for (size_t i = idle_.size(); i-- > 0;) {
        if (idle_[i].capacity != capacity) continue;
        uint8_t* const data = idle_[i].data;
        idle_.erase(idle_.begin() + i);
        return data;
      }
    }
    void* data =
        mmap(nullptr, capacity, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (data == MAP_FAILED) throw std::bad_alloc();
    madvise(data, capacity, MADV_HUGEPAGE);  // A tile's 64 rows lie on as many small pages.
    return static_cast<uint8_t*>(data);
  }

  void Return(uint8_t* data, size_t capacity) {
    const std::lock_guard lock(mutex_);
    try {
      if (!sweeping_) std::thread(&Pool::Sweep, this).detach();
      sweeping_ = true;
      idle_.push_back({data, capacity, Clock::now()});
    } catch (const std::system_error&) {  // No thread would free it later.
      munmap(data, capacity);
    }
  }

 private:
  struct Idle {
    uint8_t* data;
    size_t capacity;
    Clock::time_point since;
  };

  // Runs on a thread of its own for as long as any buffer is idle.
  void Sweep() {
    for (bool more = true; more;) {
      std::this_thread::sleep_for(std::chrono::seconds(1));
      std::vector<Idle> expired;
      {
        const std::lock_guard lock(mutex_);
        const auto fresh = std::find_if(idle_.begin(), idle_.end(), [](const Idle& buffer) {
          return Clock::now() - buffer.since < kIdleLife;
        });
        expired.assign(idle_.begin(), fresh);
        idle_.erase(idle_.begin(), fresh);
        more = sweeping_ = !idle_.empty();
      }
      for (const Idle& buffer : expired) munmap(buffer.data, buffer.capacity);
    }
  }

  std::mutex mutex_;
  std::vector<Idle> idle_;  // The oldest first.
  bool sweeping_ = false;
};

}  // namespace

Buffer NewBuffer(size_t size) {
  if (size < kLeastPooledBytes) {
    return {static_cast<uint8_t*>(operator new(size, kTensorAlignment)),
            [](uint8_t* data) { operator delete(data, kTensorAlignment); }};
  }
  // Two sizes an octave, so that batches whose size varies share buffers.
  const size_t step = size_t{1} << (62 - __builtin_clzll(size));
  const size_t capacity = (size + step - 1) / step * step;
  return {PerProcess<Pool>().Take(capacity),
          [capacity](uint8_t* data) { PerProcess<Pool>().Return(data, capacity); }};
}

}  // namespace liquid
