// Reads one byte plane of a tile, eight columns at a time. Compiled once per target.
#if defined(LIQUID_PLANE_READER_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef LIQUID_PLANE_READER_INL_H_
#undef LIQUID_PLANE_READER_INL_H_
#else
#define LIQUID_PLANE_READER_INL_H_
#endif

#include "custom_ops/codec/bytes.h"
#include "custom_ops/codec/simd-inl.h"
#include "custom_ops/codec/tables.h"
#include "custom_ops/codec/tile.h"

HWY_BEFORE_NAMESPACE();
namespace liquid::HWY_NAMESPACE {

// Open* checks all that Read* relies on, so the loops over samples need no bounds checks.
class PlaneReader {
 public:
  bool OpenPacked(const uint8_t* body, size_t size, const EncodedTile& tile, Scratch* scratch) {
    const uint32_t strips = DivideUp(tile.shape.width, kBlock);
    if (size < strips) return false;
    uint64_t present = 0;
    if (strips == kStrips) {
      present = Get<uint64_t>(body);
    } else {
      for (uint32_t s = 0; s < strips; ++s) present |= uint64_t{body[s]} << (8 * s);
    }
    const size_t groups_at = strips + 4 * hwy::PopCount(present);
    if (size < groups_at) return false;

    const uint8_t* stored = body + strips;
    if (present == ~uint64_t{0}) {
      for (size_t i = 0; i < kPairs; i += kLanes)
        hn::Store(hn::LoadU(D(), stored + i), D(), pairs_ + i);
    } else {
      if (size_t(tile.readable_end - body) < groups_at + 16) {
        stored = static_cast<uint8_t*>(std::memcpy(scratch->padded, stored, groups_at - strips));
      }
      const hn::Full128<uint8_t> d;
      LIQUID_UNROLL for (size_t i = 0; i < kPairs; i += 16, present >>= 4) {
        const auto spread = hn::Load(d, kBlockSpread.of[present & 15]);
        hn::Store(hn::TableLookupBytesOr0(hn::LoadU(d, stored), spread), d, pairs_ + i);
        stored += 4 * hwy::PopCount(present & 15);
      }
    }
    return FindGroups(body + groups_at, size - groups_at, tile, scratch) &&
           groups_at + unit_offsets_[kUnits] == size;
  }

  bool OpenRice(const uint8_t* body, size_t size, const EncodedTile& tile, Scratch* scratch) {
    const uint32_t strips = DivideUp(tile.shape.width, kBlock);
    if (size < 4 * strips) return false;
    const size_t ones = ReadCodes(body, strips);
    if (!FindGroups(body + 4 * strips, size - 4 * strips, tile, scratch)) return false;
    const size_t unary_at = 4 * strips + unit_offsets_[kUnits];
    positions_ = scratch->unary + 64;
    return FindOnes(body + unary_at, size - unary_at, ones);
  }

  // v[p] becomes bit plane p of the strip's groups, from `row` down. Returns false, and leaves
  // `v` alone, if those groups store no bits.
  HWY_INLINE bool ReadBitPlanes(size_t strip, size_t row, V (&v)[8]) const {
    const size_t unit = strip * (kTile / 16) + row / 16;
    if (unit_offsets_[unit] == unit_offsets_[unit + kBlocks]) return false;
    const uint8_t* starts[kBlocks];
    LIQUID_UNROLL for (size_t b = 0; b < kBlocks; ++b) starts[b] =
        groups_ + unit_offsets_[unit + b];
    LIQUID_UNROLL for (size_t i = 0; i < 8; ++i) {
      const uint8_t *stored[kBlocks], *shuffles[kBlocks];
      LIQUID_UNROLL for (size_t b = 0; b < kBlocks; ++b) {
        stored[b] = starts[b] + (i == 0 ? 0 : pair_ends_[(unit + b) * 8 + i - 1]);
        shuffles[b] = kGroupShuffles.spread + 8 * size_t{pair_shuffles_[(unit + b) * 8 + i]};
      }
      v[i] = hn::TableLookupBytesOr0(LoadBlocks(stored), LoadBlocks(shuffles));
    }
    Transpose<uint16_t>(v);
    return true;
  }

  // Adds the Rice quotients to v[x], which holds the low bits of the strip's column x.
  HWY_INLINE void AddQuotients(size_t strip, size_t row, V (&v)[8]) const {
    alignas(64) static constexpr uint8_t kBlockOfRow[kTile] = {
        0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 1, 1, 1, 2, 2, 2, 2, 2, 2,
        2, 2, 3, 3, 3, 3, 3, 3, 3, 3, 4, 4, 4, 4, 4, 4, 4, 4, 5, 5, 5, 5,
        5, 5, 5, 5, 6, 6, 6, 6, 6, 6, 6, 6, 7, 7, 7, 7, 7, 7, 7, 7};
    // By code: the quotient's bits that survive the shift, and the shift as a factor.
    alignas(16) static constexpr uint8_t kKept[16] = {0, 255, 127, 63, 31, 15, 7, 3, 1};
    alignas(16) static constexpr uint8_t kFactor[16] = {0, 1, 2, 4, 8, 16, 32, 64, 128};
    const V codes = hn::TableLookupBytes(
        As<uint8_t>(hn::Set(hn::ScalableTag<uint64_t>(), Get<uint64_t>(codes_ + 8 * strip))),
        hn::Load(D(), kBlockOfRow + row));
    const V kept = hn::TableLookupBytes(hn::LoadDup128(D(), kKept), codes);
    const auto factor =
        hn::ShiftRight<8>(As<uint16_t>(hn::TableLookupBytes(hn::LoadDup128(D(), kFactor), codes)));

    const uint32_t present = present_ >> (8 * strip) & 255;
    const size_t column_size = kBlock * hwy::PopCount(present);
    const uint8_t* column = positions_ + strip_starts_[strip];
    if (HWY_LIKELY((present & (present + 1)) == 0)) {  // No gaps: a column lies as its rows do.
      LIQUID_UNROLL for (size_t x = 0; x < 8; ++x, column += column_size) {
        const V gap = hn::LoadU(D(), column + row) - hn::LoadU(D(), column + row - 1);
        v[x] |= As<uint8_t>(As<uint16_t>((gap - Bytes(1)) & kept) * factor);
      }
      return;
    }
    size_t offsets[kLanes / kBlock];
    for (size_t b = 0; b < kLanes / kBlock; ++b) {
      offsets[b] = kBlock * hwy::PopCount(present & ((1u << (row / kBlock + b)) - 1));
    }
    LIQUID_UNROLL for (size_t x = 0; x < 8; ++x, column += column_size) {
      const V gap = LoadWords(column, offsets) - LoadWords(column - 1, offsets);
      v[x] |= As<uint8_t>(As<uint16_t>((gap - Bytes(1)) & kept) * factor);
    }
  }

 private:
  static constexpr size_t kPairs = kStrips * kTile / 2;  // Of groups, one above the other.
  static constexpr size_t kUnits = kPairs / 8;           // 16 rows of a strip: a block of lanes.

  // Loads eight bytes from each offset.
  template <class Tag = D>
  static HWY_INLINE hn::Vec<Tag> LoadWords(const uint8_t* base, const size_t* offsets,
                                           Tag d = Tag()) {
    if constexpr (hn::MaxLanes(Tag()) == 8) {
      return hn::LoadU(d, base + offsets[0]);
    } else {
      const hn::Half<Tag> half;
      return hn::Combine(d, LoadWords(base, offsets + hn::MaxLanes(Tag()) / 16, half),
                         LoadWords(base, offsets, half));
    }
  }

  // Fills codes_, present_, strip_starts_ and pairs_. Returns the number of quotients.
  size_t ReadCodes(const uint8_t* body, uint32_t strips) {
    size_t ones = 0;
    present_ = 0;
    for (uint32_t s = 0; s < kStrips; ++s) {
      uint64_t codes = s < strips ? Get<uint32_t>(body + 4 * s) : 0;  // Nibbles to bytes:
      codes = (codes | codes << 16) & 0x0000FFFF0000FFFF;
      codes = (codes | codes << 8) & 0x00FF00FF00FF00FF;
      codes = (codes | codes << 4) & 0x0F0F0F0F0F0F0F0F;
      Put(codes, codes_ + 8 * s);
      const uint64_t coded = (codes + 15 * kEachByte) >> 4 & kEachByte;
      present_ |= (coded * 0x0102040810204080 >> 56) << (8 * s);
      strip_starts_[s] = ones;
      ones += kBlock * kBlock * hwy::PopCount(coded);

      // Every group of a block has the width code - 1.
      const hn::Full128<uint8_t> d;
      const auto widths = hn::BitCast(d, hn::Set(hn::Full128<uint64_t>(), (codes - coded) * 0x11));
      const auto twice = hn::InterleaveLower(d, widths, widths);
      hn::Store(hn::InterleaveLower(d, twice, twice), d, pairs_ + 32 * s);
      hn::Store(hn::InterleaveUpper(d, twice, twice), d, pairs_ + 32 * s + 16);
    }
    return ones;
  }

  // From the widths in pairs_, finds where each unit's bit planes lie.
  bool FindGroups(const uint8_t* groups, size_t room, const EncodedTile& tile, Scratch* scratch) {
    V widest = Bytes(0);
    for (size_t i = 0; i < kPairs; i += kLanes) {
      const V pair = hn::Load(D(), pairs_ + i);
      const V first = pair & Bytes(15), second = hn::ShiftRight<4>(pair);
      widest = hn::Max(widest, hn::Max(first, second));
      // No sum below carries out of its byte, unless a width is past 8.
      const auto twice = As<uint64_t>(second + second);
      hn::Store(As<uint8_t>(hn::ShiftLeft<3>(twice) + twice) + first + first, D(),
                pair_shuffles_ + i);
      auto ends = As<uint64_t>(first + second);
      ends += hn::ShiftLeft<8>(ends);
      ends += hn::ShiftLeft<16>(ends);
      hn::Store(As<uint8_t>(ends + hn::ShiftLeft<32>(ends)), D(), pair_ends_ + i);
    }
    uint32_t size = unit_offsets_[0] = 0;
    LIQUID_UNROLL for (size_t u = 0; u < kUnits; ++u) unit_offsets_[u + 1] = size +=
        pair_ends_[8 * u + 7];
    if (!hn::AllFalse(D(), hn::Gt(widest, Bytes(8))) || size > room) return false;

    groups_ = groups;
    if (size_t(tile.readable_end - groups) < size + 16) {
      groups_ = static_cast<uint8_t*>(std::memcpy(scratch->padded, groups, size));
    }
    return true;
  }

  // Lists the positions, modulo 256, of the stream's ones. A quotient is the gap between two.
  bool FindOnes(const uint8_t* stream, size_t size, size_t expected) {
    size_t ones = 0, at = 0;
    for (; at + 8 <= size; at += 8) ones += hwy::PopCount(Get<uint64_t>(stream + at));
    uint8_t tail[8] = {};
    std::memcpy(tail, stream + at, size - at);
    if (ones + hwy::PopCount(Get<uint64_t>(tail)) != expected) return false;

    uint8_t* out = positions_;
    out[-1] = 255;
    for (size_t i = 0; i < at; i += 8) out = ListOnes(stream + i, 8 * i, out);
    ListOnes(tail, 8 * at, out);
    return true;
  }

  // For the 64 bits at `word`, of which the first is at `position`.
  static HWY_INLINE uint8_t* ListOnes(const uint8_t* word, uint8_t position, uint8_t* out) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3_DL
    const V positions = hn::Iota(D(), 0) + Bytes(position);
    hn::StoreU(hn::Compress(positions, hn::LoadMaskBits(D(), word)), D(), out);
    return out + hwy::PopCount(Get<uint64_t>(word));
#else
    LIQUID_UNROLL for (size_t i = 0; i < 8; ++i) {
      const size_t byte = word[i];
      Put(kOnePositions.of[i % 4][byte] | (position + 32 * (i / 4)) * kEachByte, out);
      out += hwy::PopCount(byte);
    }
    return out;
#endif
  }

  alignas(64) uint8_t pairs_[kPairs];  // Two widths a byte, by strip and then row.
  // In these forms, one x86 address finds a pair's bit planes, and one its shuffle.
  alignas(64) uint8_t pair_ends_[kPairs];      // From the start of its unit.
  alignas(64) uint8_t pair_shuffles_[kPairs];  // GroupShuffles::Offset, over 8.
  uint32_t unit_offsets_[kUnits + 1];
  const uint8_t* groups_;

  // Rice planes only.
  uint8_t codes_[kStrips * 8];
  uint64_t present_;  // A bit for each block whose code is not 0.
  uint32_t strip_starts_[kStrips];
  uint8_t* positions_;
};

}  // namespace liquid::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
