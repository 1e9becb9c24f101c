// Vector steps that the encoder, the decoder and the resizer share. Compiled once per target.
//
// A vector is one or more 16-byte blocks, and all shuffles stay inside a block. So the same code
// serves 128, 256 and 512 bits.
#if defined(LIQUID_SIMD_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef LIQUID_SIMD_INL_H_
#undef LIQUID_SIMD_INL_H_
#else
#define LIQUID_SIMD_INL_H_
#endif

#include "hwy/highway.h"

#ifdef __SANITIZE_ADDRESS__
#define LIQUID_UNROLL  // Unrolled, instrumented code takes minutes to compile.
#else
#define LIQUID_UNROLL _Pragma("GCC unroll 16")
#endif

HWY_BEFORE_NAMESPACE();
namespace liquid::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using D = hn::ScalableTag<uint8_t>;
using V = hn::Vec<D>;
constexpr size_t kLanes = hn::MaxLanes(D());
constexpr size_t kBlocks = kLanes / 16;

// The same bits, as lanes of another type.
template <typename T, class Vector>
HWY_INLINE auto As(Vector v) {
  return hn::BitCast(hn::ScalableTag<T>(), v);
}

HWY_INLINE V Bytes(uint8_t value) { return hn::Set(D(), value); }

// Loads block b from from[b].
template <class Tag = D>
HWY_INLINE hn::Vec<Tag> LoadBlocks(const uint8_t* const* from, Tag d = Tag()) {
  if constexpr (hn::MaxLanes(Tag()) == 16) {
    return hn::LoadU(d, from[0]);
  } else {
    const hn::Half<Tag> half;
    return hn::Combine(d, LoadBlocks(from + hn::MaxLanes(Tag()) / 32, half),
                       LoadBlocks(from, half));
  }
}

// Loads block b from from + b * step.
HWY_INLINE V LoadSpaced(const uint8_t* from, size_t step) {
  const uint8_t* blocks[kBlocks];
  LIQUID_UNROLL for (size_t b = 0; b < kBlocks; ++b) blocks[b] = from + b * step;
  return LoadBlocks(blocks);
}

// Stores block b at to + b * step, the lowest first.
template <class Tag = D>
HWY_INLINE void StoreSpaced(hn::Vec<Tag> v, uint8_t* to, size_t step, Tag d = Tag()) {
  if constexpr (hn::MaxLanes(Tag()) == 16) {
    hn::StoreU(v, d, to);
  } else {
    const hn::Half<Tag> half;
    StoreSpaced(hn::LowerHalf(half, v), to, step, half);
    StoreSpaced(hn::UpperHalf(half, v), to + step * (hn::MaxLanes(Tag()) / 32), step, half);
  }
}

// Within each block, deals the vectors' lanes out in turn: lane 0 of each, then lane 1 of each...
template <typename T, size_t kSide>
HWY_INLINE void Interleave(V (&v)[kSide]) {
  const hn::ScalableTag<T> d;
  LIQUID_UNROLL for (size_t step = kSide / 2; step > 0; step /= 2) {
    LIQUID_UNROLL for (size_t i = 0; i < kSide; ++i) {
      if (i & step) continue;
      const auto a = As<T>(v[i]), b = As<T>(v[i + step]);
      v[i] = As<uint8_t>(hn::InterleaveLower(d, a, b));
      v[i + step] = As<uint8_t>(hn::InterleaveUpper(d, a, b));
    }
  }
}

// Within each block, transposes the square of T that the vectors form.
template <typename T>
HWY_INLINE void Transpose(V (&v)[16 / sizeof(T)]) {
  Interleave<T>(v);
}

template <int kShift, uint8_t kMask>
HWY_INLINE void SwapBits(V (&v)[8]) {
  LIQUID_UNROLL for (int i = 0; i < 8; ++i) {
    if (i & kShift) continue;
    V &low = v[i], &high = v[i + kShift];
    const V down = As<uint8_t>(hn::ShiftRight<kShift>(As<uint16_t>(low)));
#if HWY_ARCH_X86 && HWY_TARGET > HWY_AVX3  // No bitwise select.
    const V differ = (down ^ high) & Bytes(kMask);
    high = high ^ differ;
    low = low ^ As<uint8_t>(hn::ShiftLeft<kShift>(As<uint16_t>(differ)));
#else
    const V up = As<uint8_t>(hn::ShiftLeft<kShift>(As<uint16_t>(high)));
    low = hn::BitwiseIfThenElse(Bytes(kMask), low, up);
    high = hn::BitwiseIfThenElse(Bytes(kMask), down, high);
#endif
  }
}

// In every lane, bit j of v[i] becomes bit i of v[j]: eight bit planes to eight samples, and back.
// Across eight vectors this takes half the steps that it takes inside one.
HWY_INLINE void TransposeBits(V (&v)[8]) {
  SwapBits<4, 0x0F>(v);
  SwapBits<2, 0x33>(v);
  SwapBits<1, 0x55>(v);
}

// 0xFF in the lanes that are not zero.
HWY_INLINE V NonZero(V v) { return hn::VecFromMask(D(), hn::Ne(v, Bytes(0))); }

// 0xFF in the lane of a tile's top row, for the vector that starts at `row`.
HWY_INLINE V TopRow(size_t row) { return hn::VecFromMask(D(), hn::FirstN(D(), row == 0)); }

// A run of samples down one column, as one vector per byte of a sample.
template <int kDepth>
struct Samples {
  V byte[kDepth];

  static HWY_INLINE Samples Zero() {
    Samples s;
    for (int i = 0; i < kDepth; ++i) s.byte[i] = Bytes(0);
    return s;
  }
  static HWY_INLINE Samples Load(const uint8_t* low, size_t step) {
    Samples s;
    for (int i = 0; i < kDepth; ++i) s.byte[i] = hn::Load(D(), low + i * step);
    return s;
  }
  HWY_INLINE void Store(uint8_t* low, size_t step) const {
    for (int i = 0; i < kDepth; ++i) hn::Store(byte[i], D(), low + i * step);
  }
  HWY_INLINE Samples Masked(V mask) const {
    Samples s;
    for (int i = 0; i < kDepth; ++i) s.byte[i] = byte[i] & mask;
    return s;
  }
  HWY_INLINE Samples Plus(const Samples& other) const {
    Samples s;
    for (int i = 0; i < kDepth; ++i) s.byte[i] = byte[i] + other.byte[i];
    if constexpr (kDepth == 2) s.byte[1] -= hn::VecFromMask(D(), hn::Lt(s.byte[0], byte[0]));
    return s;
  }
  HWY_INLINE Samples Minus(const Samples& other) const {
    Samples s;
    for (int i = 0; i < kDepth; ++i) s.byte[i] = byte[i] - other.byte[i];
    if constexpr (kDepth == 2) s.byte[1] += hn::VecFromMask(D(), hn::Lt(byte[0], other.byte[0]));
    return s;
  }
  HWY_INLINE Samples Zigzag() const {
    const V sign = As<uint8_t>(hn::BroadcastSignBit(As<int8_t>(byte[kDepth - 1])));
    Samples s;
    s.byte[0] = (byte[0] + byte[0]) ^ sign;
    if constexpr (kDepth == 2) s.byte[1] = (byte[1] + byte[1] + hn::ShiftRight<7>(byte[0])) ^ sign;
    return s;
  }
  HWY_INLINE Samples Unzigzag() const {
    const V sign = Bytes(0) - (byte[0] & Bytes(1));
    Samples s;
    for (int i = 0; i < kDepth; ++i) s.byte[i] = hn::ShiftRight<1>(byte[i]) ^ sign;
    if constexpr (kDepth == 2) s.byte[0] ^= hn::ShiftLeft<7>(byte[1]);
    return s;
  }
};

// Lane-wise arithmetic on interleaved samples of either depth.
template <int kDepth>
using Sample = hwy::UnsignedFromSize<kDepth>;

}  // namespace liquid::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
