// The memory cache's hash table.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <deque>
#include <memory>
#include <optional>
#include <thread>

namespace liquid {

// All the stored bytes of one part of an example, in memory.
struct Held {
  std::shared_ptr<const uint8_t> data;
  size_t size = 0;        // Less than the index says if the shard is cut short.
  bool verified = false;  // It has passed all its checksums.
  bool repacked = false;  // It is a `source` image, encoded again as `dct` or `packed`.
};

// Any number of threads may find entries, with no lock, while one thread at a time changes it.
class HeldTable {
 public:
  // `bytes` is the most that it will hold. Pages of unused buckets are never touched.
  explicit HeldTable(int64_t bytes)
      : size_(std::clamp<int64_t>(bytes >> 10, 1, 1 << 22)),
        buckets_(static_cast<Bucket*>(std::calloc(size_, sizeof(Bucket))), std::free) {
    if (buckets_ == nullptr) throw std::bad_alloc();
  }

  std::optional<Held> Find(int64_t example, int column) {
    Entry* const entry = EntryOf(example, column);
    if (entry == nullptr) return {};
    ++entry->readers;
    const Held held = entry->held[entry->current];
    --entry->readers;
    return held;
  }

  // What it replaces is freed once its last reader is done with it.
  void Put(int64_t example, int column, Held held) {
    if (Entry* const entry = EntryOf(example, column)) {
      const bool old = entry->current;
      entry->held[!old] = std::move(held);
      entry->current = !old;
      while (entry->readers > 0) std::this_thread::yield();
      entry->held[old] = {};
      return;
    }
    Entry& entry = entries_.emplace_back();
    entry.example = example, entry.column = column, entry.held[0] = std::move(held);
    entry.next = BucketOf(example);
    BucketOf(example) = &entry;
  }

 private:
  struct Entry {
    int64_t example;
    Entry* next;
    uint16_t column;
    std::atomic<bool> current = false;  // Which of `held` is in use.
    std::atomic<int> readers = 0;       // That are copying it.
    Held held[2];
  };
  using Bucket = std::atomic<Entry*>;

  Bucket& BucketOf(int64_t example) { return buckets_.get()[uint64_t(example) % size_]; }

  Entry* EntryOf(int64_t example, int column) {
    Entry* entry = BucketOf(example);
    while (entry && (entry->example != example || entry->column != column)) entry = entry->next;
    return entry;
  }

  const size_t size_;
  const std::unique_ptr<Bucket, void (*)(void*)> buckets_;
  std::deque<Entry> entries_;
};

}  // namespace liquid
