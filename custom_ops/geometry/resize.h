// The bilinear and bicubic filters of filter.h, on the CPU.
#pragma once

#include <functional>
#include <vector>

#include "custom_ops/codec/tile.h"
#include "custom_ops/geometry/filter.h"

namespace liquid {

// The taps of each output sample along one axis.
class TapTable {
 public:
  struct Entry {
    uint32_t first, count;
    const int32_t* weights;  // Zeros follow them, up to the axis's MostTaps and at least 4.
  };

  template <class Taps>
  void Fill(const Axis& axis, uint32_t outputs, Filter filter, bool mirrored = false);

  const Entry& operator[](size_t i) const { return entries_[i]; }
  size_t size() const { return entries_.size(); }
  uint32_t most_taps() const { return most_taps_; }

 private:
  std::vector<Entry> entries_;
  std::vector<int32_t> weights_;
  uint32_t most_taps_ = 0;
};

// Memory that only grows, and is aligned for vectors. What it held before is lost.
class Room {
 public:
  template <typename T>
  T* For(size_t count) {
    const size_t lines = (count * sizeof(T) + sizeof(Line) - 1) / sizeof(Line);
    if (lines_.size() < lines) lines_ = std::vector<Line>(lines);
    return reinterpret_cast<T*>(lines_.data());
  }
  size_t bytes() const { return lines_.size() * sizeof(Line); }

 private:
  struct alignas(64) Line {
    uint8_t bytes[64];
  };
  std::vector<Line> lines_;
};

// Reused from call to call.
struct ResizeMemory {
  TapTable down, across;  // `across` is in the order of the output, so it holds the flip.
  Room mid, columns, sums, row_plan, column_plan, tiles;
};

// Gives the rows of Placement::from from `first` up to `end`, which last until the next call. No
// call starts above an earlier one.
using GetRows = std::function<Pixels<const uint8_t>(uint32_t first, uint32_t end)>;

// `out` is placement.to. The bilinear filter of uint8 asks for a strip of rows at a time, and the
// others for all at once.
void Resize(const GetRows& rows, const Placement& placement, const Canvas& canvas,
            Pixels<uint8_t> out, ResizeMemory* memory, Target target);

// The same filters in floats, with no rounding or clamping. `in` holds placement.from with no gap
// between rows, and those of `out` are `stride` floats apart.
void ResizeFloats(const float* in, const Placement& placement, uint32_t channels, Filter filter,
                  float* out, size_t stride);

// The SIMD code that Resize calls once the tables are filled. It returns false for the
// few shapes that it does not suit, such as rows that are shorter than a vector.
using FastResize = bool(const GetRows& rows, const Placement& placement, const Canvas& canvas,
                        Pixels<uint8_t> out, ResizeMemory* memory);
FastResize* FastBilinear(Target target);
FastResize* FastBicubic(Target target);
FastResize* FastWide(Target target);  // Either filter, for uint16.

}  // namespace liquid
