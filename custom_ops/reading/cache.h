// Keeps a fixed part of a dataset, in memory or in a folder, and never evicts. Under a shuffle its
// hit rate is then its share of the dataset, while LRU drops most examples before they come again.
#pragma once

#include <atomic>
#include <optional>
#include <shared_mutex>
#include <unordered_map>
#include <vector>

#include "custom_ops/reading/files.h"
#include "custom_ops/reading/row.h"

namespace liquid {

// One part of an example, in memory.
struct Held {
  std::shared_ptr<const uint8_t> data;
  size_t size = 0;        // Less than the index says if the shard is cut short.
  bool repacked = false;  // It is a `source` image, encoded again as `packed`.
};

struct Part {
  int number;   // In the row.
  bool pixels;  // An image or a mask.
};

struct CacheSettings {
  int64_t bytes;  // The limit in memory.
  // A record is admitted if it ends before its shard's number here. What is left to read is then
  // still contiguous, and a folder's size is bounded whoever fills it.
  std::vector<int64_t> admitted;
  std::string folder;  // If not empty, it takes the place of memory.
};

// Safe on many threads.
class Cache {
 public:
  explicit Cache(CacheSettings settings) : settings_(std::move(settings)) {}

  // Whether a part would be kept now.
  bool Admits(Row row, int part) const;
  bool on_disk() const { return !settings_.folder.empty(); }
  // Whether memory has room for more re-encoded images.
  bool repacks() const { return !on_disk() && !refused_repacked_; }

  std::optional<Held> Find(int64_t example, Row row, Part part);
  // These two copy the bytes, if there is room.
  void Keep(int64_t example, Row row, int part, const uint8_t* data);
  void KeepRepacked(int64_t example, const uint8_t* data, size_t size);

  int64_t bytes() const { return bytes_; }

 private:
  bool KeepInMemory(int64_t example, int part, const uint8_t* data, size_t size, bool repacked);
  std::string CopyOf(uint32_t shard) const;

  const CacheSettings settings_;
  Files files_;
  std::shared_mutex mutex_;
  std::unordered_map<int64_t, Held> held_;
  std::atomic<int64_t> bytes_ = 0;
  std::atomic<bool> refused_repacked_ = false, folder_failed_ = false;
};

}  // namespace liquid
