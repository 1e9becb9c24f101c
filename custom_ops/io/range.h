// Contiguous bytes of a shard, read with one request for all the examples that lie in them.
#pragma once

#include <functional>

#include "custom_ops/io/cache.h"
#include "custom_ops/io/storage.h"

namespace liquid {

// Safe on many threads.
class Range {
 public:
  Range(uint32_t shard, uint64_t begin, size_t size) : shard_(shard), begin_(begin), size_(size) {}

  // Calls `next`, which must not throw, once the read has ended. The first caller reads. Those
  // that come meanwhile return at once, and so keep no thread from other reads.
  void Then(Storage& storage, std::function<void()> next);

  // Only after the read, whose error it throws.
  Held Slice(Row row, int column);

 private:
  enum State { kUnread, kReading, kRead };

  const uint32_t shard_;
  const uint64_t begin_;
  const size_t size_;
  std::mutex mutex_;
  State state_ = kUnread;
  std::vector<std::function<void()>> waiting_;
  Buffer buffer_;
  size_t read_ = 0;
  std::exception_ptr error_;
};

}  // namespace liquid
