// The shards of all origins, here or on a server, and the cap on how fast they are read.
#pragma once

#include <condition_variable>

#include "custom_ops/base/fields.h"
#include "custom_ops/base/process.h"
#include "custom_ops/io/files.h"

namespace liquid {

// Safe on many threads.
class Storage {
 public:
  explicit Storage(const Fields& fields);

  // Returns how many bytes there were. Throws Error if they cannot be read.
  size_t Read(uint32_t shard, uint64_t offset, size_t size, uint8_t* out);
  // Counts bytes that were read from files other than shards, and waits out their share of the cap.
  void CountRead(size_t size);
  // Fails the reads that wait for the cap, which would otherwise keep their threads and buffers.
  void Close();

  size_t shards() const { return sizes_.size(); }
  const std::string& path(uint32_t shard) const { return files_.path(shard); }
  uint64_t size(uint32_t shard) const { return sizes_[shard]; }  // As the manifest has it.
  bool remote() const { return has_remote_; }                    // Whether any shard is.
  // Whether reads have long returned without blocking, as from the page cache.
  bool instant() const {
    return sizes_.empty() || (!has_remote_ && unblocked_reads_ >= kInstantReads);
  }
  int64_t bytes_read() const { return bytes_read_.total(); }

 private:
  static constexpr int64_t kInstantReads = 256;

  void WaitForTurn(size_t size);
  size_t ReadLocal(uint32_t shard, uint64_t offset, size_t size, uint8_t* out);

  Files files_;
  std::vector<uint64_t> sizes_;
  std::vector<bool> is_remote_;
  bool has_remote_ = false;
  const double max_rate_;  // 0 is no cap.
  Counter bytes_read_;
  std::atomic<int64_t> unblocked_reads_ = 0;
  std::mutex mutex_;
  std::condition_variable wake_;
  Clock::time_point booked_until_;
  bool closed_ = false;
};

}  // namespace liquid
