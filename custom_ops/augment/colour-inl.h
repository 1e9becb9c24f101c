// The operations on single pixels. They work in place, on whole vectors. Compiled once per target.
#if defined(LIQUID_COLOUR_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef LIQUID_COLOUR_INL_H_
#undef LIQUID_COLOUR_INL_H_
#else
#define LIQUID_COLOUR_INL_H_
#endif

#include "custom_ops/augment/arithmetic.h"
#include "custom_ops/codec/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace liquid::HWY_NAMESPACE::colour {

using D16 = hn::ScalableTag<int16_t>;
using Wide = hn::Vec<D16>;

HWY_INLINE Wide Words(int value) { return hn::Set(D16(), value); }

// Half of each block's bytes. Narrow puts the two halves together again, and clamps them.
HWY_INLINE Wide Widen(V v, bool upper) {
  return As<int16_t>(upper ? hn::InterleaveUpper(D(), v, Bytes(0))
                           : hn::InterleaveLower(D(), v, Bytes(0)));
}
HWY_INLINE V Narrow(Wide lower, Wide upper) { return hn::ReorderDemote2To(D(), lower, upper); }

// sample * weight >> 8.
HWY_INLINE Wide Weighed(Wide sample, int weight) {
  return As<int16_t>(hn::MulHigh(As<uint16_t>(hn::ShiftLeft<8>(sample)),
                                 hn::Set(hn::ScalableTag<uint16_t>(), weight)));
}

HWY_INLINE Wide Grey(const Wide (&rgb)[3]) {
  const int* weights = augment::kGreyWeights;
  const Wide sum =
      Weighed(rgb[0], weights[0]) + Weighed(rgb[1], weights[1]) + Weighed(rgb[2], weights[2]);
  return As<int16_t>(hn::ShiftRight<8>(As<uint16_t>(sum)));
}

HWY_INLINE Wide Stretched(Wide sample, Wide base, int gain) {
  return base + hn::MulHigh(hn::ShiftLeft<16 - augment::kGainBits>(sample - base), Words(gain));
}

// An image with one channel after another.
struct Planes {
  Planes(uint8_t* data, const Shape& shape)
      : data(data),
        pixels(size_t{shape.height} * shape.width),
        stride(hwy::RoundUpTo(pixels, kLanes)),
        channels(shape.channels) {}

  uint8_t* operator[](size_t channel) const { return data + channel * stride; }

  uint8_t* data;
  size_t pixels, stride, channels;
};

inline void Split(const uint8_t* rgb, const Planes planes) {
  for (size_t i = 0; i < planes.pixels; i += kLanes) {
    V v[3];
    hn::LoadInterleaved3(D(), rgb + 3 * i, v[0], v[1], v[2]);
    LIQUID_UNROLL for (size_t c = 0; c < 3; ++c) hn::StoreU(v[c], D(), planes[c] + i);
  }
}

inline void Join(const Planes planes, uint8_t* rgb) {
  for (size_t i = 0; i < planes.pixels; i += kLanes) {
    hn::StoreInterleaved3(hn::LoadU(D(), planes[0] + i), hn::LoadU(D(), planes[1] + i),
                          hn::LoadU(D(), planes[2] + i), D(), rgb + 3 * i);
  }
}

template <class Change>
HWY_INLINE void EachSample(uint8_t* samples, size_t count, Change change) {
  for (size_t i = 0; i < count; i += kLanes) {
    hn::StoreU(change(hn::LoadU(D(), samples + i)), D(), samples + i);
  }
}

template <class Change>
HWY_INLINE void EachPixel(const Planes planes, Change change) {
  for (size_t i = 0; i < planes.pixels; i += kLanes) {
    Wide lower[3], upper[3];
    LIQUID_UNROLL for (size_t c = 0; c < 3; ++c) {
      const V v = hn::LoadU(D(), planes[c] + i);
      lower[c] = Widen(v, false), upper[c] = Widen(v, true);
    }
    change(lower), change(upper);
    LIQUID_UNROLL for (size_t c = 0; c < 3; ++c) {
      hn::StoreU(Narrow(lower[c], upper[c]), D(), planes[c] + i);
    }
  }
}

inline void Scale(uint8_t* samples, size_t count, int gain, int offset) {
  const auto scaled = [=](Wide sample) HWY_ATTR {
    return hn::ShiftRight<4>(hn::SaturatedAdd(Weighed(sample, gain), Words(offset)));
  };
  EachSample(samples, count,
             [=](V v) HWY_ATTR { return Narrow(scaled(Widen(v, false)), scaled(Widen(v, true))); });
}

inline void Solarize(uint8_t* samples, size_t count, uint8_t least) {
  EachSample(samples, count,
             [=](V v) HWY_ATTR { return v ^ hn::VecFromMask(D(), hn::Ge(v, Bytes(least))); });
}

inline void Posterize(uint8_t* samples, size_t count, uint8_t kept) {
  EachSample(samples, count, [=](V v) HWY_ATTR { return v & Bytes(kept); });
}

inline void Saturate(const Planes planes, int gain) {
  EachPixel(planes, [=](Wide(&rgb)[3]) HWY_ATTR {
    const Wide grey = Grey(rgb);
    LIQUID_UNROLL for (Wide& sample : rgb) sample = Stretched(sample, grey, gain);
  });
}

inline void TurnHue(const Planes planes, int turn) {
  EachPixel(planes, [=](Wide(&rgb)[3]) HWY_ATTR {
    const Wide red = rgb[0], green = rgb[1], blue = rgb[2];
    const Wide high = hn::Max(hn::Max(red, green), blue), low = hn::Min(hn::Min(red, green), blue);
    const Wide one = high - low, two = one + one, three = two + one, four = two + two;
    const Wide whole = four + two;
    Wide hue = hn::IfThenElse(hn::Eq(high, green), two + blue - red, four + red - green);
    hue = hn::IfThenElse(hn::Eq(high, red), green - blue, hue);
    hue += hn::MulFixedPoint15(whole, Words(turn));
    hue += (hn::BroadcastSignBit(hue) & whole) - hn::IfThenElseZero(hn::Gt(hue, whole), whole);
    const auto level = [&](Wide value) HWY_ATTR { return low + hn::Clamp(value, Words(0), one); };
    rgb[0] = level(hn::Abs(hue - three) - one);
    rgb[1] = level(two - hn::Abs(hue - two));
    rgb[2] = level(two - hn::Abs(hue - four));
  });
}

inline int64_t SumOfGrey(const Planes planes) {
  const hn::ScalableTag<uint64_t> d64;
  auto sums = hn::Zero(d64);
  for (size_t i = 0; i < planes.pixels; i += kLanes) {
    V grey = hn::LoadU(D(), planes[0] + i);
    if (planes.channels == 3) {
      const V green = hn::LoadU(D(), planes[1] + i), blue = hn::LoadU(D(), planes[2] + i);
      grey = Narrow(Grey({Widen(grey, false), Widen(green, false), Widen(blue, false)}),
                    Grey({Widen(grey, true), Widen(green, true), Widen(blue, true)}));
    }
    if (planes.pixels - i < kLanes) {
      grey = hn::IfThenElseZero(hn::FirstN(D(), planes.pixels - i), grey);
    }
    sums += hn::SumsOf8(grey);
  }
  return hn::ReduceSum(d64, sums);
}

// Counts only the lowest and the highest sample, which is all that kAutoContrast looks at.
inline void CountEnds(uint8_t* samples, size_t count, uint32_t* counts) {
  std::fill(samples + count, samples + hwy::RoundUpTo(count, kLanes), samples[0]);
  V low = Bytes(255), high = Bytes(0);
  for (size_t i = 0; i < count; i += kLanes) {
    const V v = hn::LoadU(D(), samples + i);
    low = hn::Min(low, v), high = hn::Max(high, v);
  }
  counts[hn::ReduceMin(D(), low)] = counts[hn::ReduceMax(D(), high)] = 1;
}

// Neighbours are often equal, and would wait for each other in a single histogram.
inline void CountAll(const uint8_t* samples, size_t count, uint32_t* counts) {
  uint32_t shares[4][256] = {};
  size_t i = 0;
  for (; i + 4 <= count; i += 4) {
    LIQUID_UNROLL for (size_t k = 0; k < 4; ++k) shares[k][samples[i + k]] += 1;
  }
  for (; i < count; ++i) shares[0][samples[i]] += 1;
  for (i = 0; i < 256; ++i) counts[i] = shares[0][i] + shares[1][i] + shares[2][i] + shares[3][i];
}

// A shuffle looks up 16 entries, so a sample's high bits choose among 16 shuffles.
inline void LookUp(uint8_t* samples, size_t count, const uint8_t* table) {
  EachSample(samples, count, [=](V v) HWY_ATTR {
    const V low = v & Bytes(15);
    V found[16];
    LIQUID_UNROLL for (size_t k = 0; k < 16; ++k) {
      found[k] = hn::TableLookupBytes(hn::LoadDup128(D(), table + 16 * k), low);
    }
    LIQUID_UNROLL for (size_t half = 8; half > 0; half /= 2, v += v) {
      const auto upper = hn::RebindMask(D(), hn::IsNegative(As<int8_t>(v)));
      LIQUID_UNROLL for (size_t k = 0; k < half; ++k) {
        found[k] = hn::IfThenElse(upper, found[k + half], found[k]);
      }
    }
    return found[0];
  });
}

// For an operation that measures.
inline void Adjust(const augment::Op& op, const Planes planes) {
  if (op.kind == augment::Op::kContrast) {
    const int offset = augment::ContrastOffset(op.amount, SumOfGrey(planes), planes.pixels);
    return Scale(planes.data, planes.channels * planes.stride, op.amount, offset);
  }
  for (size_t c = 0; c < planes.channels; ++c) {
    uint32_t counts[256] = {};
    alignas(16) uint8_t table[256];
    if (op.kind == augment::Op::kEqualize) {
      CountAll(planes[c], planes.pixels, counts);
    } else {
      CountEnds(planes[c], planes.pixels, counts);
      if (counts[0] > 0 && counts[255] > 0) continue;
    }
    augment::Tabulate(op, counts, planes.pixels, table);
    LookUp(planes[c], planes.pixels, table);
  }
}

}  // namespace liquid::HWY_NAMESPACE::colour
HWY_AFTER_NAMESPACE();

#endif
