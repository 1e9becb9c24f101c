// A warp turns a body's bit planes into values. Both codings share this.
#pragma once

#include "custom_ops/cuda/values.cuh"

namespace liquid::cuda {

// A lane has four groups in each of four strips. A nibble gives a group's width.
constexpr uint32_t kLaneStrips = kStrips / 2;
using LaneWidths = uint32_t[kLaneStrips];

LIQUID_DEVICE uint32_t NibblesToBytes(uint32_t four) {
  return __byte_perm(four, four >> 4, 0x5140) & 15 * kEachByte;
}

// Byte j of out[i] is byte i of in[j].
LIQUID_DEVICE void TransposeBytes(const uint32_t* in, uint32_t* out) {
  const uint32_t a = __byte_perm(in[0], in[1], 0x5140), b = __byte_perm(in[2], in[3], 0x5140);
  const uint32_t c = __byte_perm(in[0], in[1], 0x7362), d = __byte_perm(in[2], in[3], 0x7362);
  out[0] = __byte_perm(a, b, 0x5410);
  out[1] = __byte_perm(a, b, 0x7632);
  out[2] = __byte_perm(c, d, 0x5410);
  out[3] = __byte_perm(c, d, 0x7632);
}

// In each of the four bytes, bit j of w[i] trades places with bit i of w[j].
LIQUID_DEVICE void TransposeBits(uint32_t (&w)[8]) {
  LIQUID_UNROLLED
  for (uint32_t distance = 4; distance > 0; distance /= 2) {
    const uint32_t low = (distance == 4 ? 0x0F : distance == 2 ? 0x33 : 0x55) * kEachByte;
    LIQUID_UNROLLED
    for (uint32_t i = 0; i < 8; ++i) {
      if (i & distance) continue;
      const uint32_t differ = (w[i] >> distance ^ w[i + distance]) & low;
      w[i] ^= differ << distance;
      w[i + distance] ^= differ;
    }
  }
}

// Unpacks the four groups at byte `at` of `stage` into their eight columns. Each is read as if it
// were 8 wide, and the bits that belong to its neighbours are masked at the end.
LIQUID_DEVICE void UnpackQuad(const uint32_t* stage, uint32_t at, uint32_t widths,
                              uint32_t (&columns)[kBlock]) {
  uint32_t low[4], high[4];
  LIQUID_UNROLLED
  for (uint32_t row = 0; row < 4; ++row) {
    low[row] = BitsAt(stage + at / 4, 8 * (at % 4));
    high[row] = BitsAt(stage + at / 4 + 1, 8 * (at % 4));
    at += widths >> 4 * row & 15;
  }
  TransposeBytes(low, columns);
  TransposeBytes(high, columns + 4);
  TransposeBits(columns);
  const uint32_t mask = __byte_perm(0x07030100, 0x7F3F1F0F, widths & 0x7777) |
                        __byte_perm(0x0000FF00, 0, widths >> 3 & 0x1111);
  LIQUID_UNROLLED
  for (uint32_t x = 0; x < kBlock; ++x) columns[x] &= mask;
}

// Writes all of `values` from the bit planes at byte *at of `stage`, and moves *at past them.
// Fails, on all lanes, if a width is above 8 or the bit planes run past byte `end`.
LIQUID_DEVICE bool ReadGroups(const uint32_t* stage, uint32_t* at, uint32_t end,
                              const LaneWidths& widths, uint32_t* values) {
  // A 16-bit field for each of the lane's strips, so that one scan serves all four.
  constexpr unsigned long long kEachField = 0x0001000100010001;
  unsigned long long sizes = 0, nibbles = 0;
  uint32_t above_8 = 0;
  LIQUID_UNROLLED
  for (uint32_t i = 0; i < kLaneStrips; ++i) {
    const uint32_t bytes = NibblesToBytes(widths[i]);
    above_8 |= (bytes + 7 * kEachByte) & 16 * kEachByte;
    sizes |= uint64_t{__dp4a(bytes, kEachByte, 0u)} << 16 * i;
    nibbles |= uint64_t{widths[i]} << 16 * i;
  }
  if (__any_sync(kAllLanes, above_8)) return false;
  const auto through = InclusiveSum(sizes);
  const auto left = FromLane(through, kQuads - 1), both = FromLane(through, kWarp - 1);
  const uint32_t begin = *at;
  *at += both * kEachField >> 48;
  if (*at > end) return false;

  auto offsets = through - sizes;
  if (LaneHalf() == 0) {
    offsets += left * kEachField << 16;
  } else {
    offsets += ((both - left) * kEachField << 16) + (left * kEachField >> 48) * kEachField - left;
  }
  uint32_t* out = values + LaneRowsAt();
  LIQUID_ROLLED
  for (uint32_t i = 0; i < kLaneStrips; ++i, offsets >>= 16, nibbles >>= 16) {
    uint32_t columns[kBlock] = {};
    if (uint16_t(nibbles)) UnpackQuad(stage, begin + uint16_t(offsets), uint16_t(nibbles), columns);
    LIQUID_UNROLLED
    for (uint32_t x = 0; x < kBlock; ++x, out += kColumnWords) *out = columns[x];
  }
  return true;
}

}  // namespace liquid::cuda
