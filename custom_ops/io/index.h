// A split's index. docs/storage.md has the layout.
#pragma once

#include <mutex>

#include "custom_ops/base/buffer.h"
#include "custom_ops/base/fields.h"
#include "custom_ops/codec/bytes.h"
#include "custom_ops/geometry/crop.h"
#include "custom_ops/io/files.h"

namespace liquid {

constexpr int kNameColumn = 0, kImageColumn = 1;

// A Head, a Span in each column, and a checksum. It points to bytes that it does not own.
class Row {
 public:
  struct Head {
    uint32_t shard, record, offset_low, offset_high;
    Size image;
    int32_t label;
    float weight;
    uint32_t format, orientation;
  };
  struct Span {
    uint32_t offset, size, checksum;
  };

  static constexpr size_t Bytes(int columns) { return sizeof(Head) + columns * sizeof(Span) + 4; }

  explicit Row(const uint8_t* bytes = nullptr) : bytes_(bytes) {}

  Head head() const { return Get<Head>(bytes_); }
  Span span(int column) const { return Get<Span>(bytes_ + sizeof(Head) + column * sizeof(Span)); }

  // These three are offsets in the shard.
  uint64_t record_begin() const { return uint64_t{head().offset_high} << 32 | head().offset_low; }
  uint64_t begin(int column) const { return record_begin() + span(column).offset; }
  uint64_t end(int column) const { return begin(column) + span(column).size; }

  bool is_source(int column) const {
    return column == kImageColumn && Format(head().format) == Format::kSource;
  }

 private:
  const uint8_t* bytes_;
};

// Safe on many threads.
class Index {
 public:
  explicit Index(const Fields& fields);

  const std::string& path() const { return file_.path(0); }
  int columns() const { return columns_; }
  size_t row_bytes() const { return Row::Bytes(columns_); }

  // Copies the example's row to `out`, and verifies it. Throws Error.
  Row Read(int64_t example, uint8_t* out);

 private:
  bool IsSound(int64_t example, const uint8_t* row) const;

  Files file_;
  const int columns_;
  const uint32_t salt_;
  const size_t bytes_;
  std::once_flag load_once_;
  Buffer loaded_;
  size_t loaded_bytes_ = 0;
};

}  // namespace liquid
