// Reuses large buffers. Filling fresh memory costs more in page faults than decoding into it does.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>

namespace liquid {

// Below it, malloc reuses memory well enough.
constexpr size_t kLeastPooledBytes = 128 << 10;

// An output of this size is written past the cache, which spares reading what it overwrites.
// Several batches are under way at once, and on a shared server a core can count on only a few MB.
constexpr size_t kLeastStreamedBytes = 1 << 20;

// Its last owner returns it to the pool, which frees what stays idle for a few seconds.
using Buffer = std::shared_ptr<uint8_t>;

// It is aligned for tensors, and its contents are arbitrary. Throws std::bad_alloc.
Buffer NewBuffer(size_t size);

// Cuts buffers from one, on many threads, so that they need not take the pool's lock. What does not
// fit gets a buffer of its own.
class Arena {
 public:
  explicit Arena(size_t size) : size_(size), whole_(NewBuffer(size)) {}

  Buffer Take(size_t size) {
    const size_t lines = (size + 63) / 64 * 64, at = used_.fetch_add(lines);
    return at + size <= size_ ? Buffer(whole_, whole_.get() + at) : NewBuffer(size);
  }

 private:
  const size_t size_;
  const Buffer whole_;
  std::atomic<size_t> used_ = 0;
};

// Memory that one thread uses for one example after another, so that it stays in the CPU's cache.
class Workspace {
 public:
  // What it held before is lost.
  uint8_t* AtLeast(size_t size) {
    if (size > size_ || !buffer_) buffer_ = NewBuffer(size), size_ = size;
    return buffer_.get();
  }
  // Lets go of memory that only an unusually large image needed. A 4K frame is kept.
  void Trim() {
    if (size_ > 32 << 20) *this = {};
  }

 private:
  Buffer buffer_;
  size_t size_ = 0;
};

}  // namespace liquid
