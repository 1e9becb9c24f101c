// Reads a bit-packed plane of 8-bit samples with VBMI2 and GFNI, which make a block of 8x8 samples
// in three instructions. Only that target compiles it.
#pragma once

#include <immintrin.h>

#include "custom_ops/codec/bytes.h"
#include "custom_ops/codec/simd-inl.h"
#include "custom_ops/codec/tile.h"

HWY_BEFORE_NAMESPACE();
namespace liquid::HWY_NAMESPACE {

// Open checks all that ReadRows relies on.
class BlockReader {
 public:
  // `spare` has room for a plane's bit planes and a vector more.
  bool Open(const Plane& plane, const EncodedTile& tile, uint8_t* spare) {
    gradient_ = plane.flags & kGradient;
    first_ = plane.first;
    const size_t strips = plane.size == 0 ? 0 : DivideUp(tile.shape.width, kBlock);
    if (plane.size < strips) return false;
    const uint64_t present =
        _mm_cvtsi128_si64(_mm_maskz_loadu_epi8((1u << strips) - 1, plane.body));
    const size_t groups_at = strips + 4 * hwy::PopCount(present);
    if (plane.size < groups_at || !ReadWidths(plane.body + strips, present)) return false;
    const size_t size = offsets_[kStrips * kBlock];
    if (groups_at + size != plane.size) return false;
    groups_ = plane.body + groups_at;
    if (size_t(tile.readable_end - groups_) < size + kLanes) {
      groups_ = static_cast<uint8_t*>(std::memcpy(spare, groups_, size));
    }
    return true;
  }

  // Replaces the 8 rows of the row of blocks above with those of this one, a vector each.
  HWY_INLINE void ReadRows(size_t block_row, uint8_t* rows) const {
    V v[8];
    // The first product transposes each group's bits, which leaves a value's bits reversed. The
    // second puts them in order and undoes the zigzag.
    const __m512i columns = _mm512_set1_epi64(0x8040201008040201);
    const __m512i unzigzag = _mm512_set1_epi64(0xC0A0908884828180);
    LIQUID_UNROLL for (size_t strip = 0; strip < kStrips; ++strip) {
      const size_t block = strip * kBlock + block_row;
      const __m512i groups =
          _mm512_maskz_expand_epi8(stored_[block], _mm512_loadu_si512(groups_ + offsets_[block]));
      const __m512i reversed = _mm512_gf2p8affine_epi64_epi8(columns, groups, 0);
      v[strip].raw = _mm512_gf2p8affine_epi64_epi8(reversed, unzigzag, 0);
    }
    const V first = hn::IfThenElseZero(hn::FirstN(D(), kBlock), Bytes(block_row == 0 ? first_ : 0));
    if (gradient_) {
      SumAlongRows<true>(first, v);
    } else if (block_row == 0) {
      SumAlongRows<false>(first, v);
    }
    TransposeWords(v);
    V sum = block_row == 0 ? Bytes(0) : hn::Load(D(), rows + (kBlock - 1) * kLanes);
    LIQUID_UNROLL for (size_t y = 0; y < kBlock; ++y)
        hn::Store(sum += v[y], D(), rows + y * kLanes);
  }

 private:
  // Fills stored_ and offsets_.
  bool ReadWidths(const uint8_t* widths, uint64_t present) {
    alignas(16) static constexpr uint8_t kLowBits[16] = {0, 1, 3, 7, 15, 31, 63, 127, 255};
    const __m512i zero = _mm512_setzero_si512();
    __m512i before = zero;
    V widest = Bytes(0);
    offsets_[0] = 0;
    LIQUID_UNROLL for (size_t strip = 0; strip < kStrips; ++strip, present >>= 8) {
      const __m512i pairs = _mm512_cvtepu8_epi16(_mm256_maskz_expandloadu_epi32(present, widths));
      widths += 4 * hwy::PopCount(present & 255);
      const V width = V{pairs | _mm512_slli_epi16(pairs, 4)} & Bytes(15);
      widest = hn::Max(widest, width);
      _mm512_store_si512(stored_ + strip * kBlock,
                         hn::TableLookupBytes(hn::LoadDup128(D(), kLowBits), width).raw);
      __m512i ends = _mm512_sad_epu8(width.raw, zero);
      ends += _mm512_alignr_epi64(ends, zero, 7);
      ends += _mm512_alignr_epi64(ends, zero, 6);
      ends += _mm512_alignr_epi64(ends, zero, 4);
      _mm512_storeu_si512(offsets_ + strip * kBlock + 1, ends + before);
      before += _mm512_permutexvar_epi64(_mm512_set1_epi64(7), ends);
    }
    return hn::AllFalse(D(), hn::Gt(widest, Bytes(8)));
  }

  // Each vector is a block, and each of its words a row. It sums all rows, or the top one alone.
  template <bool kAll>
  static HWY_INLINE void SumAlongRows(V before, V (&v)[8]) {
    const V last_column = (hn::Iota(D(), 0) & Bytes(8)) | Bytes(7);
    LIQUID_UNROLL for (V& block : v) {
      V sum = block + As<uint8_t>(hn::ShiftLeft<8>(As<uint64_t>(block)));
      sum += As<uint8_t>(hn::ShiftLeft<16>(As<uint64_t>(sum)));
      sum += As<uint8_t>(hn::ShiftLeft<32>(As<uint64_t>(sum))) + before;
      before = hn::TableLookupBytes(sum, last_column);
      block = kAll ? sum : hn::IfThenElse(hn::FirstN(D(), kBlock), sum, block);
    }
  }

  static HWY_INLINE void TransposeWords(V (&v)[8]) {
    LIQUID_UNROLL for (size_t i = 0; i < 8; i += 2) {
      const __m512i a = v[i].raw, b = v[i + 1].raw;
      v[i].raw = _mm512_unpacklo_epi64(a, b);
      v[i + 1].raw = _mm512_unpackhi_epi64(a, b);
    }
    LIQUID_UNROLL for (size_t step = 2; step <= 4; step *= 2) {
      LIQUID_UNROLL for (size_t i = 0; i < 8; ++i) {
        if (i & step) continue;
        const __m512i a = v[i].raw, b = v[i + step].raw;
        v[i].raw = _mm512_shuffle_i64x2(a, b, 0x88);
        v[i + step].raw = _mm512_shuffle_i64x2(a, b, 0xDD);
      }
    }
  }

  // By strip and then block. A bit for each of a block's 8 groups and 8 bit planes, if it is
  // stored.
  alignas(64) uint64_t stored_[kStrips * kBlock];
  uint64_t offsets_[kStrips * kBlock + 1];  // Of each block's bit planes, and of their end.
  const uint8_t* groups_;
  bool gradient_;
  uint8_t first_;
};

}  // namespace liquid::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
