// A warp reads one plane's body: it stages the bytes in shared memory, and decodes them there.
#pragma once

#include "custom_ops/cuda/groups.cuh"
#include "custom_ops/cuda/unary.cuh"

namespace liquid::cuda {

// The largest bit-packed body. A Rice body may be larger, though no encoder of ours makes one so.
constexpr uint32_t kMaxStaged = kStrips + 4 * kStrips * kBlock + kTile * kTile;

// A stage has room for the body's skew before it, and for reads of whole words past its end.
static_assert(15 + kMaxStaged + 16 <= kPlaneBytes && kPlaneBytes % 16 == 0);

// Copies the aligned vectors that cover `body` to `stage`. It reads nothing outside `buffer`, in
// which at least an image's header comes before the body.
LIQUID_DEVICE void Stage(Span buffer, Span body, uint32_t* stage) {
  const uint32_t vectors = DivideUp(Skew(body.data) + Min(body.size, kMaxStaged), 16);
  const size_t first = body.data - buffer.data - Skew(body.data);
  if (first + 16 * vectors > buffer.size) {
    LIQUID_ROLLED
    for (uint32_t i = Lane(); i < 4 * vectors; i += kWarp) {
      stage[i] = LoadClipped(buffer, first + 4 * i);
    }
    return;
  }
  // Four loads are in flight before the first store: 2 KB a warp, about the body of a photo.
  constexpr uint32_t kInFlight = 4;
  const uint4* from = reinterpret_cast<const uint4*>(buffer.data + first);
  LIQUID_ROLLED
  for (uint32_t i = Lane(); i < vectors; i += kInFlight * kWarp) {
    uint4 loaded[kInFlight] = {};
    LIQUID_UNROLLED
    for (uint32_t j = 0; j < kInFlight; ++j) {
      if (i + j * kWarp < vectors) loaded[j] = __ldg(from + i + j * kWarp);
    }
    LIQUID_UNROLLED
    for (uint32_t j = 0; j < kInFlight; ++j) {
      if (i + j * kWarp < vectors) reinterpret_cast<uint4*>(stage)[i + j * kWarp] = loaded[j];
    }
  }
}

// The words of a body that is too large to stage, numbered as a stage's would be.
struct UnstagedWords {
  Span body;

  LIQUID_DEVICE uint32_t operator[](uint32_t i) const {
    return LoadClipped(body, int64_t{4} * i - Skew(body.data));
  }
};

// These two read the tables at byte `at` of `stage`, and return the byte after them.

LIQUID_DEVICE uint32_t ReadPackedWidths(const uint32_t* stage, uint32_t at, uint32_t strips,
                                        LaneWidths& widths) {
  const uint64_t all = (BitsAt(stage, 8 * at) | uint64_t{BitsAt(stage + 1, 8 * at)} << 32) &
                       ~uint64_t{0} >> 8 * (kStrips - strips);
  const uint32_t present = all >> 32 * LaneHalf();
  const uint32_t left_blocks = LaneHalf() ? __popc(uint32_t(all)) : 0;
  const uint8_t* table = reinterpret_cast<const uint8_t*>(stage) + at + strips;
  LIQUID_UNROLLED
  for (uint32_t i = 0; i < kLaneStrips; ++i) {
    const uint32_t block = kBlock * i + LaneQuad() / 2;
    const uint8_t* pair =
        table + 4 * (left_blocks + __popc(present & LowBits(block))) + 2 * (LaneQuad() % 2);
    widths[i] = present >> block & 1 ? pair[0] | pair[1] << 8 : 0;
  }
  return at + strips + 4 * __popcll(all);
}

LIQUID_DEVICE uint32_t ReadRiceWidths(const uint32_t* stage, uint32_t at, uint32_t strips,
                                      LaneWidths& widths) {
  const uint8_t* table = reinterpret_cast<const uint8_t*>(stage) + at;
  LIQUID_UNROLLED
  for (uint32_t i = 0; i < kLaneStrips; ++i) {
    const uint32_t strip = kLaneStrips * LaneHalf() + i, block = LaneQuad() / 2;
    const uint32_t code = strip < strips ? table[4 * strip + block / 2] >> 4 * (block % 2) & 15 : 0;
    widths[i] = code == 0 ? 0 : (code - 1) * 0x1111;
  }
  return at + 4 * strips;
}

// Writes all of `values`, or fails on all lanes. `body` lies in `buffer`.
LIQUID_DEVICE bool ReadBody(Span buffer, Span body, bool rice, uint32_t strips, uint32_t* stage,
                            uint32_t* values) {
  if (body.size == 0) {
    LIQUID_ROLLED
    for (uint32_t i = Lane(); i < kPlaneBytes / 16; i += kWarp) {
      reinterpret_cast<uint4*>(values)[i] = {0, 0, 0, 0};
    }
    return true;
  }
  Stage(buffer, body, stage);
  __syncwarp();
  // Tables that run past the body still lie in the stage, and ReadGroups then fails.
  const uint32_t begin = Skew(body.data), end = begin + body.size;
  LaneWidths widths;
  uint32_t at = rice ? ReadRiceWidths(stage, begin, strips, widths)
                     : ReadPackedWidths(stage, begin, strips, widths);
  if (!ReadGroups(stage, &at, end, widths, values)) return false;
  if (!rice) return at == end;

  __syncwarp();
  const uint32_t strip = Lane() / 4;
  const uint32_t codes = strip < strips ? BitsAt(stage + strip, 8 * begin) : 0;
  if (body.size <= kMaxStaged) return AddQuotients(stage, 8 * at, 8 * end, codes, values);
  return AddQuotients(UnstagedWords{body}, 8 * at, 8 * end, codes, values);
}

}  // namespace liquid::cuda
