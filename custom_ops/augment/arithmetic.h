// What each operation computes, to the bit. The CUDA kernels are loops over these functions, and
// the SIMD code must match them. Floats are multiplied and added in separate, rounded steps.
#pragma once

#include "custom_ops/augment/ops.h"
#include "custom_ops/base/random.h"

namespace liquid::augment {

template <typename T>
constexpr T Clamped(T value, T low, T high) {
  return value < low ? low : value > high ? high : value;
}

constexpr int Magnitude(int value) { return value < 0 ? -value : value; }

// A product with a fraction of 15 bits, rounded. It is one instruction on every SIMD target.
template <typename T>
constexpr T TimesFraction(T value, int fraction) {
  return (value * fraction + (1 << 14)) >> 15;
}

// Unsigned differences wrap around, so one comparison checks both ends.
constexpr bool Covers(const Window& window, uint32_t y, uint32_t x) {
  return y - window.top < window.height && x - window.left < window.width;
}

template <typename Sample>
struct Image {
  constexpr const Sample* at(uint32_t y, uint32_t x) const {
    return samples + (y * shape.width + x) * shape.channels;
  }

  const Sample* samples;
  Shape shape;
};

// Colour. Like torchvision, these round down.

constexpr int kGreyWeights[3] = {19589, 38470, 7471};  // 0.2989, 0.587 and 0.114, in 2^-16.

constexpr int Grey(int red, int green, int blue) {
  constexpr int kRed = kGreyWeights[0], kGreen = kGreyWeights[1], kBlue = kGreyWeights[2];
  return ((red * kRed >> 8) + (green * kGreen >> 8) + (blue * kBlue >> 8)) >> 8;
}

// Multiplies the distance of `sample` from `base` by `gain`.
constexpr int Stretched(int sample, int base, int gain) {
  return Clamped(base + ((sample - base) * gain >> kGainBits), 0, 255);
}

// `offset` is in sixteenths.
constexpr int Scaled(int sample, int gain, int offset) {
  return Clamped(((sample * gain >> (kGainBits - 4)) + offset) >> 4, 0, 255);
}

// The offset that leaves the mean grey where it is.
constexpr int ContrastOffset(int gain, int64_t grey_sum, int64_t pixels) {
  return grey_sum * ((1 << kGainBits) - gain) / (pixels << (kGainBits - 4));
}

// Turning the hue keeps the highest and the lowest channel. Their distance serves as the unit of a
// sixth of a turn, so nothing is divided.
constexpr int Turned(int red, int green, int blue, int turn, uint32_t channel) {
  const int upper = red > green ? red : green, lower = red > green ? green : red;
  const int high = upper > blue ? upper : blue, low = lower < blue ? lower : blue;
  const int sixth = high - low, whole = 6 * sixth;
  int hue = high == red     ? green - blue
            : high == green ? 2 * sixth + blue - red
                            : 4 * sixth + red - green;
  hue += TimesFraction(whole, turn);
  hue += hue < 0 ? whole : hue > whole ? -whole : 0;
  const int level = channel == 0 ? Magnitude(hue - 3 * sixth) - sixth
                                 : 2 * sixth - Magnitude(hue - 2 * int(channel) * sixth);
  return low + Clamped(level, 0, sixth);
}

// What an operation that measures counts of a pixel, in the histogram of `channel`.
constexpr int Measured(const Op& op, const uint8_t* pixel, uint32_t channels, uint32_t channel) {
  return op.kind == Op::kContrast && channels == 3 ? Grey(pixel[0], pixel[1], pixel[2])
                                                   : pixel[channel];
}

// Gives the new value of each of a channel's 256 samples, from its histogram.
inline void Tabulate(const Op& op, const uint32_t* counts, uint32_t pixels, uint8_t* table) {
  int low = 0, high = 255;
  while (counts[low] == 0) ++low;
  while (counts[high] == 0) --high;
  if (op.kind == Op::kContrast) {
    int64_t sum = 0;
    for (int i = low; i <= high; ++i) sum += int64_t{counts[i]} * i;
    const int offset = ContrastOffset(op.amount, sum, pixels);
    for (int i = 0; i < 256; ++i) table[i] = Scaled(i, op.amount, offset);
  } else if (op.kind == Op::kAutoContrast) {
    for (int i = 0; i < 256; ++i) {
      table[i] = low == high ? i : Clamped((i - low) * 255 / (high - low), 0, 255);
    }
  } else {
    const uint32_t step = (pixels - counts[high]) / 255;
    for (uint32_t i = 0, below = step / 2; i < 256; below += counts[i++]) {
      table[i] = step == 0 ? i : Clamped(below / step, 0u, 255u);
    }
  }
}

// Filters.

// The sample that stands for place `i` of an axis, which may lie outside it.
constexpr uint32_t Mirrored(int i, int size) {
  if (i >= 0 && i < size) return i;
  const int period = 2 * (size - 1);
  const int folded = period == 0 ? 0 : Magnitude(i) % period;
  return folded < size ? folded : period - folded;
}

constexpr int kBlurBits = 6;  // After the point, between the passes.

// `at` gives the value at a distance from the middle.
template <class At>
constexpr int Filtered(const Kernel& kernel, At at) {
  int sum = 0;
  for (int i = 0; i <= int(kernel.radius); ++i) {
    sum += TimesFraction(at(-i) + at(i), kernel.weights[i]);
  }
  return sum;
}

constexpr int BlurredDown(const Blur& blur, const Image<uint8_t>& in, int y, int x, int channel) {
  const uint32_t column = Mirrored(x, in.shape.width);
  return Filtered(blur.down, [&](int i) {
    return in.at(Mirrored(y + i, in.shape.height), column)[channel] << kBlurBits;
  });
}

// `at` gives BlurredDown, at a distance along the row.
template <class At>
constexpr int BlurredAcross(const Blur& blur, At at) {
  return Clamped((Filtered(blur.across, at) + (1 << (kBlurBits - 1))) >> kBlurBits, 0, 255);
}

// The base is the mean of the nine samples, with the middle one five times. Edges stay as they are.
constexpr int Sharpened(const Image<uint8_t>& in, uint32_t y, uint32_t x, uint32_t c, int gain) {
  const int own = in.at(y, x)[c];
  if (y == 0 || x == 0 || y == in.shape.height - 1 || x == in.shape.width - 1) return own;
  int sum = 4 * own + 6;
  for (uint32_t i = 0; i < 9; ++i) sum += in.at(y + i / 3 - 1, x + i % 3 - 1)[c];
  return Stretched(own, sum / 13, gain);
}

// Warps. A place has 16 bits after the point. It is the sum of a column's term and a row's, which
// are rounded apart so that each is computed once.

constexpr int64_t ColumnTerm(const int64_t* axis, uint32_t x) {
  return axis[0] * x >> (Warp::kBits - 16);
}

// The bilinear filter counts from the middle of a pixel.
constexpr int64_t RowTerm(const int64_t* axis, uint32_t y, bool bilinear) {
  return ((axis[1] * y + axis[2]) >> (Warp::kBits - 16)) - (bilinear ? 1 << 15 : 0);
}

constexpr int kWarpBits = 7;  // After the point, in the bilinear filter's values.

template <typename Sample>
constexpr void WarpPixel(const Warp& warp, const Image<Sample>& in, uint32_t y, uint32_t x,
                         Sample* out) {
  const int64_t u = ColumnTerm(warp.across, x) + RowTerm(warp.across, y, warp.bilinear);
  const int64_t v = ColumnTerm(warp.down, x) + RowTerm(warp.down, y, warp.bilinear);
  const auto find = [&](int down, int across) {
    const uint64_t row = (v >> 16) + down, column = (u >> 16) + across;
    return row < in.shape.height && column < in.shape.width ? in.at(row, column) : nullptr;
  };
  const Sample* const first = find(0, 0);
  if (!warp.bilinear) {
    for (uint32_t c = 0; c < in.shape.channels; ++c) out[c] = first ? first[c] : warp.fill[c];
    return;
  }
  const Sample *const right = find(0, 1), *const below = find(1, 0), *const last = find(1, 1);
  const auto between = [](int64_t a, int64_t b, int64_t place) {
    return a + TimesFraction(b - a, (place & 0xFFFF) >> 1);
  };
  for (uint32_t c = 0; c < in.shape.channels; ++c) {
    const auto of = [&](const Sample* pixel) {
      return (pixel ? pixel[c] : warp.fill[c]) << kWarpBits;
    };
    const int64_t value =
        between(between(of(first), of(right), u), between(of(below), of(last), u), v);
    out[c] = (value + (1 << (kWarpBits - 1))) >> kWarpBits;
  }
}

// Erasing. `index` counts the image's samples.

template <typename Sample>
constexpr Sample PatchSample(const Patch& patch, uint32_t index, uint32_t channel) {
  return patch.noisy ? Sample(Mix(patch.key, index)) : Sample(patch.value[channel]);
}

// The sum of eight random bytes, scaled to a mean of 0 and a variance of 1, is nearly normal.
constexpr float Noise(uint64_t key, uint32_t index) {
  constexpr uint64_t kEvenBytes = 0x00FF00FF00FF00FF;
  const uint64_t bits = Mix(key, index), pairs = (bits & kEvenBytes) + (bits >> 8 & kEvenBytes);
  return float(int(pairs * 0x0001000100010001 >> 48) - 1020) * 0.004784196f;
}

// Writes one pixel of any operation but a blur. `tables` has 256 entries for each channel.
template <typename Sample>
constexpr void ApplyToPixel(const Op& op, const Image<Sample>& in, const uint8_t* tables,
                            uint32_t y, uint32_t x, Sample* out) {
  if (op.kind == Op::kWarp) return WarpPixel(op.warp, in, y, x, out);
  const Sample* const pixel = in.at(y, x);
  for (uint32_t c = 0; c < in.shape.channels; ++c) {
    const int own = pixel[c];
    if (op.kind == Op::kErase) {
      const uint32_t index = pixel - in.samples + c;
      out[c] = Covers(op.patch.window, y, x) ? PatchSample<Sample>(op.patch, index, c) : own;
    } else if constexpr (sizeof(Sample) == 1) {
      const int amount = op.amount;
      out[c] = op.measures()                ? tables[256 * c + own]
               : op.kind == Op::kSharpness  ? Sharpened(in, y, x, c, amount)
               : op.kind == Op::kBrightness ? Scaled(own, amount, 0)
               : op.kind == Op::kSolarize   ? (own >= amount ? 255 - own : own)
               : op.kind == Op::kPosterize  ? own & amount
               : op.kind == Op::kHue ? Turned(pixel[0], pixel[1], pixel[2], amount, c)
                                     : Stretched(own, Grey(pixel[0], pixel[1], pixel[2]), amount);
    }
  }
}

// The last pass.

constexpr float Converted(const Conversion& conversion, int sample, uint32_t channel) {
  return float(sample) * conversion.scale[channel] + conversion.bias[channel];
}

template <typename Sample>
constexpr float PatchValue(const Patch& patch, const Conversion& conversion, uint32_t index,
                           uint32_t channel) {
  if (!patch.on_samples) return patch.noisy ? Noise(patch.key, index) : patch.value[channel];
  return Converted(conversion, PatchSample<Sample>(patch, index, channel), channel);
}

constexpr float Blended(float own, float partner, float share) {
  return own * share + partner * (1 - share);
}

// One value of a slot, before it is rounded to the output's type.
template <typename Sample>
float LastValue(const Ending& ending, const Shape& shape, const Conversion& conversion,
                const Mixing& mixing, uint32_t y, uint32_t x, uint32_t c) {
  const uint32_t index = (y * shape.width + x) * shape.channels + c;
  const auto erased = [&](float value, const Patch* patches, uint32_t begin, uint32_t end) {
    for (uint32_t i = begin; i < end; ++i) {
      if (Covers(patches[i].window, y, x))
        value = PatchValue<Sample>(patches[i], conversion, index, c);
    }
    return value;
  };
  const auto before_mixing = [&](const Source& source) {
    const Sample sample = reinterpret_cast<const Sample*>(source.samples)[index];
    return erased(Converted(conversion, sample, c), source.patches, 0, source.early_patches);
  };
  float value = before_mixing(ending.own);
  if (ending.partner.samples && (mixing.kind == Mixing::kBlend || Covers(mixing.pasted, y, x))) {
    const float other = before_mixing(ending.partner);
    value = mixing.kind == Mixing::kBlend ? Blended(value, other, mixing.share) : other;
  }
  return erased(value, ending.own.patches, ending.own.early_patches, ending.own.all_patches);
}

union FloatBits {
  float value;
  uint32_t bits;
};

// Shifts right, and rounds to the nearest or else to the even.
constexpr uint32_t ShiftedToEven(uint32_t bits, uint32_t shift) {
  return (bits + (1u << (shift - 1)) - 1 + (bits >> shift & 1)) >> shift;
}

// These two take finite values.
inline uint16_t AsBfloat16(float value) { return ShiftedToEven(FloatBits{value}.bits, 16); }

inline uint16_t AsFloat16(float value) {
  const uint32_t bits = FloatBits{value}.bits, size = bits & 0x7FFFFFFF, exponent = size >> 23;
  constexpr uint32_t kLeastNormal = 127 - 14, kInfinity = 0x7C00;
  const uint32_t half = exponent >= kLeastNormal
                            ? ShiftedToEven(size - ((kLeastNormal - 1) << 23), 13)
                            : ShiftedToEven((size & 0x7FFFFF) | 0x800000,
                                            Clamped(13 + kLeastNormal - exponent, 14u, 26u));
  return (bits >> 16 & 0x8000) | Clamped(half, 0u, kInfinity);
}

// Writes value `index` of a slot.
template <typename Sample>
void PutValue(float value, Conversion::Type type, uint32_t index, uint8_t* out) {
  if (type == Conversion::kSamples) {
    reinterpret_cast<Sample*>(out)[index] = int(value + 0.5f);
  } else if (type == Conversion::kFloat32) {
    reinterpret_cast<float*>(out)[index] = value;
  } else {
    reinterpret_cast<uint16_t*>(out)[index] =
        type == Conversion::kFloat16 ? AsFloat16(value) : AsBfloat16(value);
  }
}

}  // namespace liquid::augment
