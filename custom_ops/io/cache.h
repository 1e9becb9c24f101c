// Keeps a fixed part of a dataset, in memory or in a folder, and never evicts. Under a shuffle its
// hit rate is then its share of the dataset, while LRU drops most examples before they come again.
#pragma once

#include <mutex>

#include "custom_ops/io/held_table.h"
#include "custom_ops/io/index.h"

namespace liquid {

// A column of the index.
struct Column {
  int number;
  bool pixels;  // Of images or masks.
};

// It holds only bytes that have passed their checksums. Safe on many threads.
class Cache {
 public:
  explicit Cache(const Fields& fields);

  // Whether a part would be kept now.
  bool Admits(Row row, int column) const;
  bool on_disk() const { return on_disk_; }
  // Whether memory has room for more re-encoded images.
  bool repacks() const { return !on_disk() && !refused_repacked_; }

  std::optional<Held> Find(int64_t example, Row row, Column column);
  // These two copy the bytes, if there is room.
  void Keep(int64_t example, Row row, Column column, Held* held);
  void KeepRepacked(int64_t example, const uint8_t* data, size_t size);

  // The whole record of an example that has no shard. These use memory, even beside a folder.
  std::optional<Held> FindConverted(int64_t example);
  bool KeepConverted(int64_t example, const uint8_t* data, size_t size);

  int64_t bytes() const { return bytes_; }

 private:
  bool Covers(Row row, int column) const;
  bool KeepInMemory(int64_t example, int column, const uint8_t* data, size_t size, bool repacked);

  const int64_t most_bytes_;  // In memory.
  // A record is admitted if it ends before its shard's number here. What is left to read is then
  // still contiguous, and a folder's size is bounded whoever fills it.
  const std::vector<int64_t> admitted_;
  const bool on_disk_;  // Copies of the shards, in a folder for each origin, take memory's place.
  Files copies_;
  std::mutex mutex_;  // For changing `held_`.
  HeldTable held_;
  std::atomic<int64_t> bytes_ = 0;
  std::atomic<bool> refused_repacked_ = false, folder_failed_ = false;
};

}  // namespace liquid
