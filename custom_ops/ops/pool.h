// Reuses large buffers. Filling fresh memory costs more in page faults than decoding into it does.
#pragma once

#include <cstddef>
#include <memory>

namespace liquid {

// Owns a buffer that is aligned for tensors. Its contents are arbitrary.
class PooledBuffer {
 public:
  static constexpr size_t kLeastPooled = 128 << 10;  // Below it, malloc reuses memory well enough.

  explicit PooledBuffer(size_t size);  // Throws std::bad_alloc.
  PooledBuffer(const PooledBuffer&) = delete;
  PooledBuffer& operator=(const PooledBuffer&) = delete;
  // Returns it to the pool, which frees what stays idle for a few seconds.
  ~PooledBuffer();

  void* data() const { return data_; }

  std::shared_ptr<void> companion;  // Whatever must live as long as the buffer.

 private:
  void* data_;
  size_t capacity_;
};

}  // namespace liquid
