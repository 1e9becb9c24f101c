// Makes rows of pixels from rows of samples, with libjpeg-turbo's results. Compiled once per
// target. The functions may read a vector past the samples that they need.
#if defined(LIQUID_DCT_ROWS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef LIQUID_DCT_ROWS_INL_H_
#undef LIQUID_DCT_ROWS_INL_H_
#else
#define LIQUID_DCT_ROWS_INL_H_
#endif

#include "custom_ops/codec/dct_group-inl.h"

HWY_BEFORE_NAMESPACE();
namespace liquid::HWY_NAMESPACE {

HWY_INLINE V BytePairs(uint8_t first, uint8_t second) {
  return As<uint8_t>(hn::Set(D16(), first | second << 8));
}

// Multiplies unsigned bytes with signed ones, and adds each two neighbours.
HWY_INLINE V16 DotBytes(V unsigned_bytes, V signed_bytes) {
  return hn::SatWidenMulPairwiseAdd(D16(), unsigned_bytes, As<int8_t>(signed_bytes));
}

// Doubles the width of a blend of 3/4 `near` and 1/4 `far`. Writes the two pixels that lie between
// samples i and i + 1, for each i below `count`, and up to two vectors past them.
HWY_INLINE void UpsampleAcross(const uint8_t* near, const uint8_t* far, size_t count,
                               int16_t odd_bias, int16_t even_bias, uint8_t* out) {
  const auto between = [&](size_t i) {
    const V a = hn::LoadU(D(), near + i), b = hn::LoadU(D(), far + i);
    const V16 odd =
        DotBytes(a, BytePairs(9, 3)) + DotBytes(b, BytePairs(3, 1)) + hn::Set(D16(), odd_bias);
    const V16 even =
        DotBytes(a, BytePairs(3, 9)) + DotBytes(b, BytePairs(1, 3)) + hn::Set(D16(), even_bias);
    return hn::OrAnd(hn::ShiftRight<4>(odd), hn::ShiftLeft<4>(even), hn::Set(D16(), -256));
  };
  for (size_t i = 0; i < count; i += kLanes) {
    const V16 first = between(i), second = between(i + 1);
    StoreSpaced(As<uint8_t>(hn::InterleaveLower(D16(), first, second)), out + 2 * i, 32);
    StoreSpaced(As<uint8_t>(hn::InterleaveUpper(D16(), first, second)), out + 2 * i + 16, 32);
  }
}

// The blend alone. It writes up to a vector past `count`.
HWY_INLINE void UpsampleDown(const uint8_t* near, const uint8_t* far, size_t count, int16_t bias,
                             uint8_t* out) {
  const auto blend = [&](V pairs) {
    return hn::ShiftRight<4>(DotBytes(pairs, BytePairs(12, 4)) + hn::Set(D16(), bias));
  };
  for (size_t i = 0; i < count; i += kLanes) {
    const V a = hn::LoadU(D(), near + i), b = hn::LoadU(D(), far + i);
    hn::StoreU(hn::ReorderDemote2To(D(), blend(hn::InterleaveLower(D(), a, b)),
                                    blend(hn::InterleaveUpper(D(), a, b))),
               D(), out + i);
  }
}

// libjpeg's factors have 16 bits after the point. These shorter steps give its result for each of
// the 65,536 pairs of chroma samples.
HWY_INLINE void YCbCrToRgb(V (&v)[3]) {
  const V cb = v[1] ^ Bytes(128), cr = v[2] ^ Bytes(128);
  V16 rgb[2][3];
  const auto convert = [](V wide_luma, V chroma, V16(&out)[3]) {
    const auto times = [](V16 x, int16_t factor) {
      return hn::MulFixedPoint15(x, hn::Set(D16(), factor));
    };
    const V16 luma = As<int16_t>(wide_luma);
    const V16 fine = hn::ShiftRight<8>(DotBytes(BytePairs(13, 105), chroma));
    out[0] = luma + times(DotBytes(BytePairs(0, 2), chroma), 22971);
    out[1] = luma - times(DotBytes(BytePairs(44, 91), chroma) + fine, 256);
    out[2] = luma + times(DotBytes(BytePairs(2, 0), chroma), 29033);
  };
  convert(hn::InterleaveLower(D(), v[0], Bytes(0)), hn::InterleaveLower(D(), cb, cr), rgb[0]);
  convert(hn::InterleaveUpper(D(), v[0], Bytes(0)), hn::InterleaveUpper(D(), cb, cr), rgb[1]);
  LIQUID_UNROLL for (int c = 0; c < 3; ++c) v[c] = hn::ReorderDemote2To(D(), rgb[0][c], rgb[1][c]);
}

// Moves each sample to the lane that it has in one of the three outputs, and then picks among them.
// That takes a third of the shuffles that Highway's StoreInterleaved3 does.
HWY_INLINE void StoreRgb(const V (&v)[3], uint8_t* out) {
  const V moved[] = {
      hn::TableLookupBytes(
          v[0], hn::Dup128VecFromValues(D(), 0, 11, 6, 1, 12, 7, 2, 13, 8, 3, 14, 9, 4, 15, 10, 5)),
      hn::TableLookupBytes(
          v[1], hn::Dup128VecFromValues(D(), 5, 0, 11, 6, 1, 12, 7, 2, 13, 8, 3, 14, 9, 4, 15, 10)),
      hn::TableLookupBytes(v[2], hn::Dup128VecFromValues(D(), 10, 5, 0, 11, 6, 1, 12, 7, 2, 13, 8,
                                                         3, 14, 9, 4, 15))};
  const V phase = hn::Dup128VecFromValues(D(), 0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 1, 2, 0);
  const auto first = hn::Eq(phase, Bytes(0)), second = hn::Eq(phase, Bytes(1));
  LIQUID_UNROLL for (int i = 0; i < 3; ++i) {
    const V later = hn::IfThenElse(second, moved[(i + 1) % 3], moved[(i + 2) % 3]);
    StoreSpaced(hn::IfThenElse(first, moved[i], later), out + 16 * i, 48);
  }
}

// Writes exactly `count` pixels.
template <bool kIsYCbCr>
HWY_NOINLINE void WriteRgb(const uint8_t* first, const uint8_t* second, const uint8_t* third,
                           size_t count, uint8_t* out) {
  uint8_t short_row[3 * kLanes];
  uint8_t* const to = count < kLanes ? short_row : out;
  const size_t last = std::max(count, kLanes) - kLanes;
  for (size_t x = 0;; x = std::min(x + kLanes, last)) {
    V v[] = {hn::LoadU(D(), first + x), hn::LoadU(D(), second + x), hn::LoadU(D(), third + x)};
    if constexpr (kIsYCbCr) YCbCrToRgb(v);
    StoreRgb(v, to + 3 * x);
    if (x == last) break;
  }
  if (to != out) std::memcpy(out, short_row, 3 * count);
}

}  // namespace liquid::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
