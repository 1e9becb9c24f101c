// The examples that an engine loads: some or all of those of one or more splits, which are their
// *origins*. liquid_tf/loading/selection.py describes them.
#pragma once

#include <deque>
#include <optional>

#include "custom_ops/io/index.h"

namespace liquid {

// An example's *index* is its place here, and its *number* counts through all origins in turn.
// Safe on many threads.
class Catalog {
 public:
  struct Origin {
    Origin(const Fields& fields, int64_t first_number, uint32_t first_shard);

    // Its own label as the catalog numbers the classes. An unknown label stays unknown.
    double ClassOf(double label) const;

    Index index;
    const int64_t first_number, rows;
    const uint32_t first_shard, shards;
    const std::vector<int32_t> kept_columns;  // Those that all origins have.
    const std::vector<int32_t> class_ids;     // By its own label. Empty if they stay.
  };

  explicit Catalog(const Fields& fields);

  bool empty() const { return origins_.empty(); }
  int columns() const { return empty() ? 0 : origins_[0].kept_columns.size(); }
  size_t row_bytes() const { return Row::Bytes(columns()); }

  int64_t NumberAt(int64_t index) const { return numbers_.empty() ? index : numbers_.at(index); }
  Origin& OriginOf(int64_t number);
  // The index file and the row, for messages.
  Error MalformedRow(int64_t number, std::string_view problem);

  // Writes the row that one dataset of all these examples would have. Throws Error.
  Row Read(int64_t index, uint8_t* out);

 private:
  std::deque<Origin> origins_;
  const std::vector<uint32_t> numbers_;  // By index. Empty takes every example in turn.
  const std::vector<int32_t> labels_;    // By index, if any was corrected.
};

}  // namespace liquid
