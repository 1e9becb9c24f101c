// Decodes one group of a `dct` image: 4x4 blocks of one component. Compiled once per target.
//
// A vector lane is a block. So the inverse DCT needs no transposes until it stores its samples.
#if defined(LIQUID_DCT_GROUP_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef LIQUID_DCT_GROUP_INL_H_
#undef LIQUID_DCT_GROUP_INL_H_
#else
#define LIQUID_DCT_GROUP_INL_H_
#endif

#include <algorithm>

#include "custom_ops/codec/dct_tables.h"
#include "custom_ops/codec/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace liquid::HWY_NAMESPACE {

using D16 = hn::ScalableTag<int16_t>;
using D32 = hn::ScalableTag<int32_t>;
using V16 = hn::Vec<D16>;
using V32 = hn::Vec<D32>;
// As much of one position's 16 values as a vector takes.
using DValues = hn::CappedTag<int16_t, dct::kGroupBlocks>;

// Returns the sum of the widths, or more than any group's size if one of them is too large.
HWY_INLINE uint32_t SumWidths(const uint8_t* nibbles, uint32_t pairs) {
  const hn::CappedTag<uint8_t, dct::kPositions / 2> d;
  auto sums = hn::Zero(d), widest = hn::Zero(d);
  for (size_t i = 0; i < dct::kPositions / 2; i += hn::Lanes(d)) {
    const auto both =
        hn::IfThenElseZero(hn::Lt(hn::Iota(d, i), hn::Set(d, pairs)), hn::LoadU(d, nibbles + i));
    const auto low = both & hn::Set(d, 15), high = hn::ShiftRight<4>(both);
    sums += low + high;
    widest = hn::Max(widest, hn::Max(low, high));
  }
  if (!hn::AllFalse(d, hn::Gt(widest, hn::Set(d, dct::kMaxWidth)))) return UINT16_MAX;
  return hn::ReduceSum(hn::Repartition<uint64_t, decltype(d)>(), hn::SumsOf8(sums));
}

// Makes what the patches left in one position's `values` the high part of the packed numbers.
HWY_INLINE const uint8_t* Unpack(const uint8_t* bits, size_t width, int16_t* values) {
  const DValues d;
  const hn::Repartition<uint8_t, DValues> d8;
  const dct::Unpacking& table = dct::kTables.unpacking[width];
  LIQUID_UNROLL for (size_t i = 0; i < dct::kGroupBlocks; i += hn::MaxLanes(d)) {
    const uint8_t* const halves[] = {bits + i / 8 * width, bits + width};
    const auto words = hn::TableLookupBytes(LoadBlocks(halves, d8), hn::Load(d8, table.bytes));
    const auto scale = hn::Load(d, table.scale);
    const auto low = hn::MulHigh(hn::BitCast(d, words) * hn::Load(d, table.to_top), scale);
    hn::Store(hn::Load(d, values + i) * scale + low, d, values + i);
  }
  return bits + 2 * width;
}

enum class Filled { kCorner, kAll, kMalformed };

// Fills in `memory->values`, and says which of them may be other than 0.
HWY_NOINLINE Filled ReadValues(const uint8_t* group, uint32_t size, const uint8_t* readable_end,
                               dct::GroupMemory* memory) {
  int16_t* const values = memory->values;
  LIQUID_UNROLL for (size_t i = 0; i < dct::kGroupValues; i += hn::MaxLanes(D16())) {
    hn::Store(hn::Zero(D16()), D16(), values + i);
    asm("" ::: "memory");  // Or the loop becomes a string instruction, which is slow to start.
  }
  if (size == 0) return Filled::kCorner;
  if (size < dct::kHeadBytes) return Filled::kMalformed;
  const uint8_t* packed = group;
  if (size_t(readable_end - group) < size + dct::kOverread) {
    std::memcpy(memory->padded, group, std::min<size_t>(size, dct::kMostPackedBytes));
    packed = memory->padded;
  }
  const uint32_t head = Get<uint16_t>(packed), pairs = dct::PairsOf(head);
  const uint8_t* const nibbles = packed + dct::kHeadBytes;
  const uint32_t packed_bytes = dct::kHeadBytes + pairs + 2 * SumWidths(nibbles, pairs);
  if (packed_bytes > size) return Filled::kMalformed;

  size_t at = 0;
  for (const uint8_t *patch = group + packed_bytes, *end = group + size; patch < end; ++patch) {
    const size_t code = *patch;
    at += code >> 1;
    if (at >= dct::kGroupValues) return Filled::kMalformed;
    values[at] += dct::kTables.steps[code];
  }
  const uint8_t* bits = nibbles + pairs;
  for (size_t pair = 0; pair < pairs; ++pair) {
    const size_t widths = nibbles[pair];
    bits = Unpack(bits, widths & 15, values + 2 * pair * dct::kGroupBlocks);
    bits = Unpack(bits, widths >> 4, values + (2 * pair + 1) * dct::kGroupBlocks);
  }
  const DValues d;
  for (size_t i = 0; i < dct::kGroupBlocks; i += hn::Lanes(d)) {
    hn::Store(hn::Load(d, values + i) + hn::Set(d, dct::BaseOf(head)), d, values + i);
  }
  const bool corner =
      2 * pairs <= dct::kCornerPositions && at < dct::kCornerPositions * dct::kGroupBlocks;
  return corner ? Filled::kCorner : Filled::kAll;
}

// The inverse DCT works on 32-bit lanes, so each 16-byte block of a vector is one row of the
// group's blocks. A part is the rows that one vector takes.
constexpr size_t kParts = 4 / kBlocks;

// Gives each lane its block's value at two positions. The rows of blocks are `part` and
// `part` + 2, or in the widest vectors 0, 2, 1 and 3.
HWY_INLINE V16 LoadPairs(const int16_t* first, const int16_t* second, size_t part) {
  const DValues d;
  const auto a = hn::LoadU(d, first + 4 * part), b = hn::LoadU(d, second + 4 * part);
#if HWY_MAX_BYTES == 64
  return hn::Combine(D16(), hn::InterleaveUpper(d, a, b), hn::InterleaveLower(d, a, b));
#else
  return hn::InterleaveLower(d, a, b);
#endif
}

// `to` is in the first of the part's rows of blocks.
HWY_INLINE void StoreInRowsOfBlocks(V samples, uint8_t* to, size_t stride) {
#if HWY_MAX_BYTES == 64
  const hn::Half<D> half;
  StoreSpaced(hn::LowerHalf(half, samples), to, 2 * kBlock * stride, half);
  StoreSpaced(hn::UpperHalf(half, samples), to + kBlock * stride, 2 * kBlock * stride, half);
#else
  StoreSpaced(samples, to, 2 * kBlock * stride);
#endif
}

HWY_INLINE V32 Dot(V16 pairs, int16_t first, int16_t second) {
  const V32 both = hn::Set(D32(), uint16_t(first) | uint32_t(uint16_t(second)) << 16);
  return hn::WidenMulPairwiseAdd(D32(), pairs, As<int16_t>(both));
}

// libjpeg's accurate transform of eight numbers, with its factors multiplied out, before its
// shift. `in` has the pairs of dct::kPairs. With kCorner, the last four numbers are 0.
template <bool kCorner>
HWY_INLINE void Transform(const V16* in, V32 bias, V32 (&out)[8]) {
  V32 even[4], odd[4];
  if constexpr (kCorner) {
    even[0] = Dot(in[0], 8192, 10703) + bias, even[3] = Dot(in[0], 8192, -10703) + bias;
    even[1] = Dot(in[0], 8192, 4433) + bias, even[2] = Dot(in[0], 8192, -4433) + bias;
  } else {
    const V32 sum = Dot(in[0], 8192, 8192) + bias, difference = Dot(in[0], 8192, -8192) + bias;
    const V32 outer = Dot(in[2], 10703, 4433), inner = Dot(in[2], 4433, -10704);
    even[0] = sum + outer, even[3] = sum - outer;
    even[1] = difference + inner, even[2] = difference - inner;
  }
  odd[0] = Dot(in[1], 11363, 9633), odd[1] = Dot(in[1], 9633, -2259);
  odd[2] = Dot(in[1], 6437, -11362), odd[3] = Dot(in[1], 2260, -6436);
  if constexpr (!kCorner) {
    odd[0] += Dot(in[3], 6437, 2260), odd[1] += Dot(in[3], -11362, -6436);
    odd[2] += Dot(in[3], 2261, 9633), odd[3] += Dot(in[3], 9633, -11363);
  }
  LIQUID_UNROLL for (int i = 0; i < 4; ++i) {
    out[i] = even[i] + odd[i];
    out[7 - i] = even[i] - odd[i];
  }
}

template <bool kCorner>
HWY_INLINE void TransformColumn(const int16_t* values, const dct::Quantizer& quantizer,
                                size_t column, size_t part, V32 (&out)[8]) {
  V16 in[4];
  LIQUID_UNROLL for (size_t i = 0; i < (kCorner ? 2 : 4); ++i) {
    const uint16_t* const at = dct::kTables.value_offsets[kCorner][column][i];
    in[i] = LoadPairs(values + at[0], values + at[1], part) *
            As<int16_t>(hn::Set(D32(), quantizer.pairs[kCorner][column][i]));
  }
  Transform<kCorner>(in, hn::Set(D32(), dct::kTables.column_biases[column]), out);
}

// Columns 0 to 3 or 4 to 7 of a row, as four bytes for each block.
HWY_INLINE auto FourSamples(const V32* row) {
  const auto two = [&](int i) {
    return hn::ReorderDemote2To(D16(), hn::ShiftRight<18>(row[i]), hn::ShiftRight<18>(row[i + 1]));
  };
  const V by_block =
      hn::Dup128VecFromValues(D(), 0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
  return As<uint32_t>(hn::TableLookupBytes(hn::ReorderDemote2To(D(), two(0), two(2)), by_block));
}

template <bool kCorner>
HWY_NOINLINE void InverseDct(const int16_t* values, const dct::Quantizer& quantizer, uint8_t* out,
                             size_t stride) {
  constexpr size_t kPairs = kCorner ? 2 : 4;
  for (size_t part = 0; part < kParts; ++part, out += kBlock * stride) {
    V16 rows[kBlock][kPairs];
    for (size_t pair = 0; pair < kPairs; ++pair) {
      V32 column[8];
      TransformColumn<kCorner>(values, quantizer, dct::kPairs[kCorner][pair][0], part, column);
      LIQUID_UNROLL for (size_t y = 0; y < kBlock; ++y) {
        rows[y][pair] = As<int16_t>(hn::ShiftRight<11>(column[y]));
      }
      TransformColumn<kCorner>(values, quantizer, dct::kPairs[kCorner][pair][1], part, column);
      LIQUID_UNROLL for (size_t y = 0; y < kBlock; ++y) {
        rows[y][pair] = hn::OddEven(As<int16_t>(hn::ShiftLeft<16 - 11>(column[y])), rows[y][pair]);
      }
    }
    _Pragma("GCC unroll 1") for (size_t y = 0; y < kBlock; ++y) {
      V32 row[8];
      Transform<kCorner>(rows[y], hn::Zero(D32()), row);
      const hn::ScalableTag<uint32_t> d;
      const auto left = FourSamples(row), right = FourSamples(row + 4);
      uint8_t* const to = out + y * stride;
      StoreInRowsOfBlocks(As<uint8_t>(hn::InterleaveLower(d, left, right)), to, stride);
      StoreInRowsOfBlocks(As<uint8_t>(hn::InterleaveUpper(d, left, right)), to + 16, stride);
    }
  }
}

// Writes 32x32 samples. Returns false if the group is malformed.
HWY_INLINE bool DecodeGroup(const uint8_t* group, uint32_t size, const uint8_t* readable_end,
                            const dct::Quantizer& quantizer, uint8_t* out, size_t stride,
                            dct::GroupMemory* memory) {
  const Filled filled = ReadValues(group, size, readable_end, memory);
  if (filled == Filled::kAll) InverseDct<false>(memory->values, quantizer, out, stride);
  if (filled == Filled::kCorner) InverseDct<true>(memory->values, quantizer, out, stride);
  return filled != Filled::kMalformed;
}

}  // namespace liquid::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
