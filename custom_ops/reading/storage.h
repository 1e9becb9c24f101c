// A split's shards, here or on a server, and the cap on how fast they are read.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <vector>

#include "custom_ops/reading/files.h"

namespace liquid {

// Safe on many threads.
class Storage {
 public:
  // A `max_rate` of 0 is no cap.
  Storage(std::vector<std::string> shards, bool remote, double max_rate)
      : shards_(std::move(shards)), remote_(remote), max_rate_(max_rate) {}

  // Returns how many bytes there were. Throws Error if they cannot be read.
  size_t Read(uint32_t shard, uint64_t offset, size_t size, uint8_t* out);
  // Fails the reads that wait for the cap, which would otherwise keep their threads and buffers.
  void Close();

  const std::vector<std::string>& shards() const { return shards_; }
  bool remote() const { return remote_; }
  // Whether reads have long returned without blocking, as from the page cache.
  bool instant() const { return unblocked_reads_ >= kInstantReads; }
  int64_t bytes_read() const { return bytes_read_; }

 private:
  using Clock = std::chrono::steady_clock;

  static constexpr int64_t kInstantReads = 256;

  void WaitForTurn(size_t size);

  const std::vector<std::string> shards_;
  const bool remote_;
  const double max_rate_;
  Files files_;
  std::atomic<int64_t> bytes_read_ = 0, unblocked_reads_ = 0;
  std::mutex mutex_;
  std::condition_variable wake_;
  Clock::time_point booked_until_;
  bool closed_ = false;
};

}  // namespace liquid
