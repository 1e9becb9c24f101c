// Bicubic resizing of uint8, in SIMD. Both passes turn bytes into bytes, so they share one loop:
// the pass across transposes a strip of rows, blends its columns as if they were rows, and
// transposes the result back.
#include "custom_ops/codec/bytes.h"
#include "custom_ops/codec/simd_config.h"
#include "custom_ops/geometry/resize.h"

#define HWY_TARGET_INCLUDE "custom_ops/geometry/bicubic.cc"
#include "hwy/foreach_target.h"

#include "custom_ops/codec/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace liquid::HWY_NAMESPACE {
namespace {

using D16 = hn::ScalableTag<int16_t>;
using D32 = hn::ScalableTag<int32_t>;

constexpr int kBits = Bicubic<uint8_t>::kWeightBits;
// A weight is split as high << kLowBits | low, and each part fits int16.
constexpr int kLowBits = 11;

// The weights of two neighbouring taps. An odd tap out goes with itself, at no weight.
struct WeightPair {
  int16_t high[2], low[2];
};

// Returns the pairs of each entry of `table`, `stride` apart.
const WeightPair* PairWeights(const TapTable& table, size_t stride, Room* room) {
  WeightPair* const pairs = room->For<WeightPair>(table.size() * stride);
  for (size_t i = 0; i < table.size(); ++i) {
    const TapTable::Entry taps = table[i];
    for (size_t j = 0; j < taps.count + taps.count % 2; ++j) {
      const int weight = j < taps.count ? taps.weights[j] : 0;
      WeightPair& pair = pairs[i * stride + j / 2];
      pair.high[j % 2] = weight >> kLowBits;
      pair.low[j % 2] = weight & ((1 << kLowBits) - 1);
    }
  }
  return pairs;
}

// Blends `count` vectors that are `step` bytes apart.
HWY_INLINE V Blend(const uint8_t* at, size_t step, size_t count, const WeightPair* pair) {
  const auto both = [](const int16_t* two) HWY_ATTR {
    return As<int16_t>(hn::Set(D32(), Get<int32_t>(reinterpret_cast<const uint8_t*>(two))));
  };
  hn::Vec<D32> highs[4], lows[4];
  LIQUID_UNROLL for (size_t q = 0; q < 4; ++q) {
    highs[q] = hn::Zero(D32());
    lows[q] = hn::Set(D32(), 1 << (kBits - 1));
  }
  for (size_t j = 0; j < count; j += 2, at += 2 * step, ++pair) {
    V quarters[4] = {hn::LoadU(D(), at), Bytes(0), hn::LoadU(D(), j + 1 < count ? at + step : at),
                     Bytes(0)};
    Interleave<uint8_t>(quarters);
    const auto high = both(pair->high), low = both(pair->low);
    LIQUID_UNROLL for (size_t q = 0; q < 4; ++q) {
      highs[q] += hn::WidenMulPairwiseAdd(D32(), As<int16_t>(quarters[q]), high);
      lows[q] += hn::WidenMulPairwiseAdd(D32(), As<int16_t>(quarters[q]), low);
    }
  }
  LIQUID_UNROLL for (size_t q = 0; q < 4; ++q) {
    highs[q] = hn::ShiftRight<kBits>(hn::ShiftLeft<kLowBits>(highs[q]) + lows[q]);
  }
  // On all our targets, ReorderDemote2To joins two vectors block by block. It also clamps.
  return hn::ReorderDemote2To(D(), hn::ReorderDemote2To(D16(), highs[0], highs[1]),
                              hn::ReorderDemote2To(D16(), highs[2], highs[3]));
}

// In all loops, the last step overlaps the one before it.

void BlendDown(Pixels<const uint8_t> in, size_t size, Pixels<uint8_t> out, ResizeMemory* memory) {
  const TapTable& table = memory->down;
  const size_t stride = DivideUp(table.most_taps(), 2);
  const WeightPair* pairs = PairWeights(table, stride, &memory->row_plan);
  for (size_t y = 0; y < table.size(); ++y, pairs += stride) {
    const TapTable::Entry taps = table[y];
    const uint8_t* const rows = in.data + taps.first * in.stride;
    for (size_t next = 0; next < size; next += kLanes) {
      const size_t at = HWY_MIN(next, size - kLanes);
      hn::StoreU(Blend(rows + at, in.stride, taps.count, pairs), D(),
                 out.data + y * out.stride + at);
    }
  }
}

// Vector i has its block b at data + i * stride + b * block_stride.
template <typename Byte>
struct Square {
  Byte* data;
  size_t stride, block_stride;
};

HWY_NOINLINE void TransposeSquare(const Square<const uint8_t> in, const Square<uint8_t> out) {
  V v[16];
  LIQUID_UNROLL for (size_t i = 0; i < 16; ++i) {
    v[i] = LoadSpaced(in.data + i * in.stride, in.block_stride);
  }
  Transpose<uint8_t>(v);
  LIQUID_UNROLL for (size_t i = 0; i < 16; ++i) {
    StoreSpaced(v[i], out.data + i * out.stride, out.block_stride);
  }
}

void BlendAcross(Pixels<const uint8_t> in, const Shape& shape, Pixels<uint8_t> out,
                 ResizeMemory* memory) {
  const TapTable& table = memory->across;
  const size_t stride = DivideUp(table.most_taps(), 2), channels = shape.channels;
  const WeightPair* const pairs = PairWeights(table, stride, &memory->column_plan);
  const size_t in_size = shape.row_bytes(), out_size = table.size() * channels;
  uint8_t* const columns = memory->columns.For<uint8_t>(in_size * kLanes);
  uint8_t* const blended = memory->sums.For<uint8_t>(out_size * kLanes);
  for (size_t strip = 0; strip < shape.height; strip += kLanes) {
    const size_t top = HWY_MIN(strip, shape.height - kLanes);
    for (size_t next = 0; next < in_size; next += 16) {
      const size_t at = HWY_MIN(next, in_size - 16);
      TransposeSquare({in.data + top * in.stride + at, in.stride, 16 * in.stride},
                      {columns + at * kLanes, kLanes, 16});
    }
    for (size_t x = 0; x < table.size(); ++x) {
      const TapTable::Entry taps = table[x];
      for (size_t c = 0; c < channels; ++c) {
        const uint8_t* const first = columns + (taps.first * channels + c) * kLanes;
        hn::Store(Blend(first, channels * kLanes, taps.count, pairs + x * stride), D(),
                  blended + (x * channels + c) * kLanes);
      }
    }
    for (size_t next = 0; next < out_size; next += 16) {
      const size_t at = HWY_MIN(next, out_size - 16);
      TransposeSquare({blended + at * kLanes, kLanes, 16},
                      {out.data + top * out.stride + at, out.stride, 16 * out.stride});
    }
  }
}

}  // namespace

bool ResizeBicubic(const GetRows& rows, const Placement& placement, const Canvas& canvas,
                   Pixels<uint8_t> out, ResizeMemory* memory) {
  const Window &from = placement.from, &to = placement.to;
  const uint32_t channels = canvas.shape.channels;
  const bool down_first = GoesDownFirst(placement, canvas.filter);
  const Shape middle = down_first ? Shape{to.height, from.width, channels, 1}
                                  : Shape{from.height, to.width, channels, 1};
  const size_t size = middle.row_bytes();
  if (middle.height < kLanes || size < kLanes || HWY_MIN(from.width, to.width) * channels < 16) {
    return false;
  }
  const Pixels<const uint8_t> in = rows(0, from.height);
  uint8_t* const mid = memory->mid.For<uint8_t>(middle.bytes());
  if (down_first) {
    BlendDown(in, size, {mid, size}, memory);
    BlendAcross({mid, size}, middle, out, memory);
  } else {
    BlendAcross(in, {from.height, from.width, channels, 1}, {mid, size}, memory);
    BlendDown({mid, size}, size, out, memory);
  }
  return true;
}

}  // namespace liquid::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
liquid::FastResize* liquid::FastBicubic(Target target) {
  constexpr FastResize* kResizers[kTargets] = LIQUID_PER_TARGET(ResizeBicubic);
  return kResizers[target];
}
#endif
