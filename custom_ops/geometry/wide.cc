// Bilinear and bicubic resizing of uint16, in SIMD. Samples are widened to int32, and their sums to
// int64. The pass across transposes a strip of rows, and blends its columns as if they were rows.
#include "custom_ops/codec/simd_config.h"
#include "custom_ops/geometry/resize.h"

#define HWY_TARGET_INCLUDE "custom_ops/geometry/wide.cc"
#include "hwy/foreach_target.h"

#include "custom_ops/codec/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace liquid::HWY_NAMESPACE {
namespace {

using D32 = hn::ScalableTag<int32_t>;
using D16 = hn::Rebind<uint16_t, D32>;
using V32 = hn::Vec<D32>;

constexpr size_t kSide = kLanes / 4;  // The samples of a vector, and the rows of a strip.

// A pass rounds away that many bits. Those that end in samples clamp.
struct Pass {
  int bits;
  bool clamps;
};

HWY_INLINE V32 LoadWide(const uint8_t* at) {
  return hn::PromoteTo(D32(), hn::LoadU(D16(), reinterpret_cast<const uint16_t*>(at)));
}

HWY_INLINE void StoreNarrow(V32 v, uint8_t* at) {
  hn::StoreU(hn::DemoteTo(D16(), v), D16(), reinterpret_cast<uint16_t*>(at));
}

// load(j) gives the samples under tap j.
template <class Load>
HWY_INLINE V32 Blend(const TapTable::Entry& taps, Pass pass, Load load) {
  auto even = hn::Set(hn::ScalableTag<int64_t>(), int64_t{1} << (pass.bits - 1)), odd = even;
  for (size_t j = 0; j < taps.count; ++j) {
    const V32 samples = load(j), weight = hn::Set(D32(), taps.weights[j]);
    even += hn::MulEven(samples, weight);
    odd += hn::MulEven(hn::DupOdd(samples), weight);
  }
  // Each result fits 32 bits, so the sign bits that are shifted in do not matter.
  const V32 low = As<int32_t>(hn::ShiftRightSame(As<uint64_t>(even), pass.bits));
  const V32 high = As<int32_t>(hn::ShiftRightSame(As<uint64_t>(odd), pass.bits));
  const V32 both = hn::OddEven(hn::DupEven(high), low);
  return pass.clamps ? hn::Clamp(both, hn::Zero(D32()), hn::Set(D32(), 0xFFFF)) : both;
}

HWY_INLINE V32 BlendDown(Pixels<const uint8_t> in, const TapTable::Entry& taps, size_t sample,
                         Pass pass) {
  const uint8_t* const top = in.data + taps.first * in.stride + 2 * sample;
  return Blend(taps, pass, [&](size_t j) HWY_ATTR { return LoadWide(top + j * in.stride); });
}

// Both are kSide vectors in a row.
void TransposeSquare(const int32_t* from, int32_t* to) {
  LIQUID_UNROLL for (size_t b = 0; b < kBlocks; ++b) {
    V v[4];
    LIQUID_UNROLL for (size_t i = 0; i < 4; ++i) {
      v[i] = LoadSpaced(reinterpret_cast<const uint8_t*>(from + i * kSide + 4 * b), 4 * kLanes);
    }
    Transpose<uint32_t>(v);
    LIQUID_UNROLL for (size_t i = 0; i < 4; ++i) {
      hn::Store(As<int32_t>(v[i]), D32(), to + (4 * b + i) * kSide);
    }
  }
}

// Resizes `rows` rows of `size` samples across. load(y, sample) gives a vector of their samples.
// The last strip overlaps the one before it, as does the last square of a strip.
template <class Load>
void BlendAcross(Load load, size_t rows, size_t size, size_t channels, Pass pass,
                 Pixels<uint8_t> out, ResizeMemory* memory) {
  const TapTable& across = memory->across;
  const size_t out_size = across.size() * channels;
  int32_t* const columns = memory->columns.For<int32_t>(size * kSide);
  int32_t* const blended = memory->sums.For<int32_t>(out_size * kSide);
  alignas(64) int32_t square[kSide * kSide];
  for (size_t next_top = 0; next_top < rows; next_top += kSide) {
    const size_t top = HWY_MIN(next_top, rows - kSide);
    for (size_t next = 0; next < size; next += kSide) {
      const size_t at = HWY_MIN(next, size - kSide);
      for (size_t y = 0; y < kSide; ++y) hn::Store(load(top + y, at), D32(), square + y * kSide);
      TransposeSquare(square, columns + at * kSide);
    }
    for (size_t x = 0; x < across.size(); ++x) {
      const TapTable::Entry taps = across[x];
      for (size_t c = 0; c < channels; ++c) {
        const int32_t* const first = columns + (taps.first * channels + c) * kSide;
        const auto column = [&](size_t j)
                                HWY_ATTR { return hn::Load(D32(), first + j * channels * kSide); };
        hn::Store(Blend(taps, pass, column), D32(), blended + (x * channels + c) * kSide);
      }
    }
    for (size_t next = 0; next < out_size; next += kSide) {
      const size_t at = HWY_MIN(next, out_size - kSide);
      TransposeSquare(blended + at * kSide, square);
      for (size_t y = 0; y < kSide; ++y) {
        StoreNarrow(hn::Load(D32(), square + y * kSide),
                    out.data + (top + y) * out.stride + 2 * at);
      }
    }
  }
}

}  // namespace

bool ResizeWide(const GetRows& get_rows, const Placement& placement, const Canvas& canvas,
                Pixels<uint8_t> out, ResizeMemory* memory) {
  using Linear = Bilinear<uint16_t>;
  constexpr Pass kCubic{Bicubic<uint16_t>::kWeightBits, true};
  const bool cubic = IsBicubic(canvas.filter), down_first = GoesDownFirst(placement, canvas.filter);
  const Pass first = cubic ? kCubic : Pass{Linear::kWeightBits - Linear::kMidBits, false};
  const Pass second = cubic ? kCubic : Pass{Linear::kWeightBits + Linear::kMidBits, false};
  const Window &from = placement.from, &to = placement.to;
  const size_t channels = canvas.shape.channels, size = from.width * channels;
  const size_t out_size = to.width * channels, rows = down_first ? to.height : from.height;
  if (rows < kSide || size < kSide || out_size < kSide) return false;
  const Pixels<const uint8_t> in = get_rows(0, from.height);
  const TapTable& down = memory->down;
  if (down_first) {
    const auto load = [&](size_t y, size_t at)
                          HWY_ATTR { return BlendDown(in, down[y], at, first); };
    BlendAcross(load, rows, size, channels, second, out, memory);
    return true;
  }
  const Pixels<uint8_t> mid{memory->mid.For<uint8_t>(rows * 2 * out_size), 2 * out_size};
  const auto load = [&](size_t y, size_t at)
                        HWY_ATTR { return LoadWide(in.data + y * in.stride + 2 * at); };
  BlendAcross(load, rows, size, channels, first, mid, memory);
  for (size_t y = 0; y < to.height; ++y) {
    for (size_t next = 0; next < out_size; next += kSide) {
      const size_t at = HWY_MIN(next, out_size - kSide);
      StoreNarrow(BlendDown({mid.data, mid.stride}, down[y], at, second),
                  out.data + y * out.stride + 2 * at);
    }
  }
  return true;
}

}  // namespace liquid::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
liquid::FastResize* liquid::FastWide(Target target) {
  constexpr FastResize* kResizers[kTargets] = LIQUID_PER_TARGET(ResizeWide);
  return kResizers[target];
}
#endif
