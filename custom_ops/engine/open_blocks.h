// The blocks that one worker is part-way through, under shuffle="blocks".
#pragma once

#include <map>

#include "custom_ops/engine/example.h"
#include "custom_ops/order/blocks.h"

namespace liquid {

// Safe on many threads.
class OpenBlocks {
 public:
  // Gives each example the range of its block.
  void Assign(Dataset& dataset, std::vector<Example>& examples) {
    const std::lock_guard lock(mutex_);
    for (Example& example : examples) {
      const auto [first, end] = example.draw.block;
      if (first == end) return;
      if (example.converted.data) continue;
      const auto [open, is_new] = open_.try_emplace({first, end});
      if (is_new) open->second = {RangeOf(dataset, example), end - first, 0};
      example.range = open->second.range;
      open->second.used_at = ++examples_;
      if (--open->second.unused <= 0) open_.erase(open);
    }
    // A block gives an example in every round of the lanes, unless its iterator is gone.
    const int64_t stale = examples_ - kStaleRounds * (kLeastLanes + examples.size());
    for (auto each = open_.begin(); each != open_.end();) {
      each = each->second.used_at < stale ? open_.erase(each) : std::next(each);
    }
  }

  void Clear() {
    const std::lock_guard lock(mutex_);
    open_.clear();
  }

 private:
  static constexpr int64_t kStaleRounds = 8;

  struct Open {
    std::shared_ptr<Range> range;
    int64_t unused, used_at;  // In examples.
  };

  static std::shared_ptr<Range> RangeOf(Dataset& dataset, const Example& example) {
    const uint32_t shard = example.row.head().shard;
    const auto [first, end] = example.draw.block;
    const uint64_t start = dataset.record_starts.at(first);
    const uint64_t size = (dataset.record_ends.empty() ? dataset.record_starts.at(end)
                                                       : dataset.record_ends.at(end - 1)) -
                          start;
    const uint64_t begin = start - dataset.shard_starts[shard];
    if (begin > dataset.storage.size(shard) || size > dataset.storage.size(shard) - begin) {
      throw dataset.catalog.MalformedRow(example.number, "is out of place in its shard");
    }
    return std::make_shared<Range>(shard, begin, size);
  }

  std::mutex mutex_;
  std::map<std::pair<int64_t, int64_t>, Open> open_;
  int64_t examples_ = 0;
};

}  // namespace liquid
