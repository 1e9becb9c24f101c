// From a channel's values to its samples: a running sum along rows, then one down columns.
#pragma once

#include "custom_ops/cuda/values.cuh"

namespace liquid::cuda {

// Four rows of one column of a channel, as a word from each of its planes.
template <typename Sample>
struct Quad {
  static constexpr bool kWide = sizeof(Sample) == 2;
  static constexpr uint32_t kTop = 0x80 * kEachByte;

  uint32_t low, high;  // `high` is unused for 8-bit samples, and the compiler drops it.

  static LIQUID_DEVICE Quad Load(const uint32_t* at) { return {*at, kWide ? at[kPlaneWords] : 0}; }
  LIQUID_DEVICE void Store(uint32_t* at) const {
    *at = low;
    if constexpr (kWide) at[kPlaneWords] = high;
  }

  LIQUID_DEVICE Quad Residuals() const {
    const uint32_t negative = (low & kEachByte) * 255;
    return {((low >> 1 & ~kTop) | (high << 7 & kTop)) ^ negative, (high >> 1 & ~kTop) ^ negative};
  }

  LIQUID_DEVICE Quad operator&(uint32_t mask) const { return {low & mask, high & mask}; }

  LIQUID_DEVICE Quad operator+(Quad other) const {
    const uint32_t sum = ((low & ~kTop) + (other.low & ~kTop)) ^ ((low ^ other.low) & kTop);
    const uint32_t carry = ((low & other.low) | ((low | other.low) & ~sum)) >> 7 & kEachByte;
    return {sum, ((high & ~kTop) + (other.high & ~kTop) + carry) ^ ((high ^ other.high) & kTop)};
  }

  // `above` plus rows 0 to `row`. Only a sample's own bits of it mean anything.
  LIQUID_DEVICE uint32_t SumThrough(uint32_t row, uint32_t above) const {
    const uint32_t rows = kEachByte >> 8 * (3 - row);
    return __dp4a(low, rows, above) + (kWide ? __dp4a(high, rows, 0u) << 8 : 0);
  }
};

// A warp turns values, in place, into each sample's difference from the one above it. Without the
// gradient, only the top row has a sum to run.
template <typename Sample>
LIQUID_DEVICE void SumRows(uint32_t* values, uint32_t first, bool gradient) {
  using Q = Quad<Sample>;
  const uint32_t summed = gradient ? ~0u : LaneQuad() == 0 ? 255 : 0;
  Q sum = Lane() == 0 ? Q{first & 255, first >> 8} : Q{0, 0};
  uint32_t* at = values + LaneRowsAt();
  LIQUID_UNROLLED
  for (uint32_t x = 0; x < 32; ++x, at += kColumnWords) {
    sum = (sum & summed) + Q::Load(at).Residuals();
    sum.Store(at);
  }
  __syncwarp();
  // The right half still lacks the sums of the left. All lanes share that work.
  const Q left = Q::Load(values + ColumnAt(31) + LaneQuad()) & summed;
  at = values + ColumnAt(32 + 16 * LaneHalf()) + LaneQuad();
  LIQUID_UNROLLED
  for (uint32_t x = 0; x < 16; ++x, at += kColumnWords) (Q::Load(at) + left).Store(at);
}

// A thread runs down one column of differences, adding those of `green` if it is not null.
// It writes map(sample) every `pitch` bytes from `out`, rounding `rows` up to a multiple of 16.
template <typename Sample, class Map>
LIQUID_DEVICE void SumColumn(const uint32_t* column, const uint32_t* green, uint32_t rows,
                             uint8_t* out, uint32_t pitch, Map map) {
  using Q = Quad<Sample>;
  constexpr uint32_t kStep = 4;
  uint32_t above = 0;
  LIQUID_ROLLED
  for (uint32_t first = 0; first < DivideUp(rows, 4); first += kStep) {
    Q quads[kStep];
    LIQUID_UNROLLED
    for (uint32_t i = 0; i < kStep; ++i) quads[i] = Q::Load(column + first + i);
    if (green) {
      LIQUID_UNROLLED
      for (uint32_t i = 0; i < kStep; ++i) quads[i] = quads[i] + Q::Load(green + first + i);
    }
    LIQUID_UNROLLED
    for (const Q& quad : quads) {
      LIQUID_UNROLLED
      for (uint32_t row = 0; row < 4; ++row, out += pitch) {
        *reinterpret_cast<Sample*>(out) = map(quad.SumThrough(row, above));
      }
      above = quad.SumThrough(3, above);
    }
  }
}

}  // namespace liquid::cuda
