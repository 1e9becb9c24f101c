// The examples that an engine loads: some or all of those of one or more splits, which are their
// *origins*. liquid_tf/loading/selection.py describes them.
#pragma once

#include <deque>
#include <optional>

#include "custom_ops/io/index.h"

namespace liquid {

// For a folder of images: the examples that need nothing but a file with an 8-bit image.
struct PlainFiles {
  explicit PlainFiles(const Fields& fields);

  // It is also the path after `folder`. Empty for any other example.
  std::string_view NameOf(size_t number) const;

  const std::string folder, names;
  const std::vector<int64_t> name_ends;
  const std::vector<int32_t> labels;
  const uint32_t channels;
  const Size size;  // That all images must have, or 0 x 0.
};

// An example's *index* is its place here, and its *number* counts through all origins in turn.
// Safe on many threads.
class Catalog {
 public:
  struct Origin {
    Origin(const Fields& fields, int64_t first_number, uint32_t first_shard);

    // Its own label as the catalog numbers the classes. An unknown label stays unknown.
    double ClassOf(double label) const;

    Index index;
    const bool unconverted;  // It is a folder of images, and so has no index to read.
    const PlainFiles plain_files;
    const int64_t first_number, rows;
    const uint32_t first_shard, shards;
    const std::vector<int32_t> kept_columns;  // Those that all origins have.
    const std::vector<int32_t> class_ids;     // By its own label. Empty if they stay.
  };

  explicit Catalog(const Fields& fields);

  bool empty() const { return origins_.empty(); }
  bool has_unconverted() const { return has_unconverted_; }
  int columns() const { return empty() ? 0 : origins_[0].kept_columns.size(); }
  size_t row_bytes() const { return Row::Bytes(columns()); }

  int64_t NumberAt(int64_t index) const { return numbers_.empty() ? index : numbers_.at(index); }
  Origin& OriginOf(int64_t number);
  // `own` is the label that the example has in its origin.
  int32_t LabelAt(int64_t index, int32_t own);
  // The index file and the row, for messages.
  Error MalformedRow(int64_t number, std::string_view problem);

  // Writes the row that one dataset of all these examples would have. Throws Error.
  Row Read(int64_t index, uint8_t* out);

 private:
  std::deque<Origin> origins_;
  bool has_unconverted_ = false;
  const std::vector<uint32_t> numbers_;  // By index. Empty takes every example in turn.
  const std::vector<int32_t> labels_;    // By index, if any was corrected.
};

}  // namespace liquid
