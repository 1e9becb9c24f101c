// A row of the index. docs/storage.md has the layout.
#pragma once

#include "custom_ops/codec/bytes.h"
#include "custom_ops/geometry/crop.h"

namespace liquid {

constexpr int kNamePart = 0, kImagePart = 1;

// A Head, a Span for each part, and a checksum. It points to bytes that it does not own.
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

  explicit Row(const uint8_t* bytes) : bytes_(bytes) {}

  Head head() const { return Get<Head>(bytes_); }
  Span span(int part) const { return Get<Span>(bytes_ + sizeof(Head) + part * sizeof(Span)); }

  // These three are offsets in the shard.
  uint64_t record_begin() const { return uint64_t{head().offset_high} << 32 | head().offset_low; }
  uint64_t begin(int part) const { return record_begin() + span(part).offset; }
  uint64_t end(int part) const { return begin(part) + span(part).size; }

  bool is_source(int part) const {
    return part == kImagePart && Format(head().format) == Format::kSource;
  }

 private:
  const uint8_t* bytes_;
};

}  // namespace liquid
