// Filters, warps and the loop over an image's operations. Rows are written in order, so a vector
// may run past the end of one.
#include <algorithm>
#include <cstring>
#include <utility>

#include "custom_ops/augment/arithmetic.h"
#include "custom_ops/augment/simd.h"
#include "custom_ops/codec/simd_config.h"

#define HWY_TARGET_INCLUDE "custom_ops/augment/apply.cc"
#include "hwy/foreach_target.h"

#include "custom_ops/augment/colour-inl.h"

HWY_BEFORE_NAMESPACE();
namespace liquid::HWY_NAMESPACE {
namespace {

using namespace augment;
using colour::D16;
using colour::Wide;
using colour::Words;
using D32 = hn::ScalableTag<int32_t>;
using HalfBytes = hn::Rebind<uint8_t, D16>;

constexpr size_t kWords = kLanes / 2, kInts = kLanes / 4;

HWY_INLINE Wide LoadWide(const uint8_t* from) {
  return hn::PromoteTo(D16(), hn::LoadU(HalfBytes(), from));
}
HWY_INLINE void StoreNarrow(Wide v, uint8_t* to) {
  hn::StoreU(hn::DemoteTo(HalfBytes(), v), HalfBytes(), to);
}

// Filters.

// Filters `size` values, a few vectors at a time. `pair` gives the sum of the two at a distance.
template <class Pair, class Put>
HWY_INLINE void FilterRow(const Kernel& kernel, size_t size, Pair pair, Put put) {
  constexpr size_t kTogether = 4;
  const size_t radius = kernel.radius;
  for (size_t at = 0; at < size; at += kTogether * kWords) {
    Wide sums[kTogether];
    LIQUID_UNROLL for (Wide& sum : sums) sum = Words(0);
    for (size_t i = 0; i <= radius; ++i) {
      const Wide weight = Words(kernel.weights[i]);
      LIQUID_UNROLL for (size_t k = 0; k < kTogether; ++k) {
        sums[k] += hn::MulFixedPoint15(pair(at + k * kWords, i), weight);
      }
    }
    LIQUID_UNROLL for (size_t k = 0; k < kTogether; ++k) put(sums[k], at + k * kWords);
  }
}

void BlurImage(const Blur& blur, const Shape shape, const uint8_t* in, uint8_t* out) {
  const size_t size = shape.row_bytes(), channels = shape.channels;
  const int margin = blur.across.radius, width = shape.width;
  std::vector<int16_t> room(size + 2 * margin * channels + 2 * kLanes);
  int16_t* const mid = room.data() + margin * channels;
  for (int y = 0; y < int(shape.height); ++y, out += size) {
    const uint8_t *above[Kernel::kMostRadius + 1], *below[Kernel::kMostRadius + 1];
    for (int i = 0; i <= int(blur.down.radius); ++i) {
      above[i] = in + Mirrored(y - i, shape.height) * size;
      below[i] = in + Mirrored(y + i, shape.height) * size;
    }
    FilterRow(
        blur.down, size,
        [&](size_t at, size_t i) HWY_ATTR {
          return hn::ShiftLeft<kBlurBits>(LoadWide(above[i] + at) + LoadWide(below[i] + at));
        },
        [=](Wide sum, size_t at) HWY_ATTR { hn::StoreU(sum, D16(), mid + at); });
    for (int i = 1; i <= margin; ++i) {
      for (const int x : {-i, width - 1 + i}) {
        const int16_t* const from = mid + Mirrored(x, width) * channels;
        for (size_t c = 0; c < channels; ++c) mid[x * ptrdiff_t(channels) + ptrdiff_t(c)] = from[c];
      }
    }
    FilterRow(
        blur.across, size,
        [=](size_t at, size_t i) HWY_ATTR {
          return hn::LoadU(D16(), mid + at - i * channels) +
                 hn::LoadU(D16(), mid + at + i * channels);
        },
        [=](Wide sum, size_t at) HWY_ATTR {
          StoreNarrow(hn::MulFixedPoint15(sum, Words(1 << (15 - kBlurBits))), out + at);
        });
  }
}

void Sharpen(int gain, const Shape shape, const uint8_t* in, uint8_t* out) {
  constexpr int kThirteenth = 5042;  // In 2^-16. It divides every possible sum exactly.
  const size_t size = shape.row_bytes(), pixel = shape.channels;
  for (size_t y = 0; y < shape.height; ++y, in += size, out += size) {
    if (y == 0 || y == shape.height - 1) {
      std::memcpy(out, in, size);
      continue;
    }
    for (size_t at = pixel; at + pixel < size; at += kWords) {
      const Wide own = LoadWide(in + at);
      Wide sum = hn::ShiftLeft<2>(own) + Words(6);
      LIQUID_UNROLL for (const uint8_t* row : {in + at - size, in + at, in + at + size}) {
        sum += LoadWide(row - pixel) + LoadWide(row) + LoadWide(row + pixel);
      }
      StoreNarrow(colour::Stretched(own, hn::MulHigh(sum, Words(kThirteenth)), gain), out + at);
    }
    std::memcpy(out, in, pixel);
    std::memcpy(out + size - pixel, in + size - pixel, pixel);
  }
}

// Warps.

// `count` pixels of the fill.
std::vector<uint8_t> FillOf(const Warp& warp, const Shape& shape, size_t count) {
  std::vector<uint8_t> fill(count * shape.planes());
  for (size_t i = 0; i < shape.planes(); ++i) {
    fill[i] = warp.fill[i / shape.depth] >> 8 * (i % shape.depth);
  }
  for (size_t done = shape.planes(); done < fill.size(); done *= 2) {
    std::memcpy(&fill[done], fill.data(), std::min(done, fill.size() - done));
  }
  return fill;
}

// For a warp that moves each row as a whole.
void ShiftRows(const Warp& warp, const Shape shape, const uint8_t* in, uint8_t* out) {
  const std::vector<uint8_t> fill = FillOf(warp, shape, shape.width);
  const int64_t size = shape.row_bytes();
  for (uint32_t y = 0; y < shape.height; ++y, out += size) {
    const uint64_t row = RowTerm(warp.down, y, false) >> 16;
    const int64_t shift = (RowTerm(warp.across, y, false) >> 16) * shape.planes();
    const int64_t begin = row < shape.height ? std::clamp<int64_t>(-shift, 0, size) : size;
    const int64_t end = std::clamp(size - shift, begin, size);
    std::memcpy(out, fill.data(), begin);
    if (begin < end) std::memcpy(out + begin, in + row * size + (begin + shift), end - begin);
    std::memcpy(out + end, fill.data(), size - end);
  }
}

// The places of each row's pixels, in vectors.
class Places {
 public:
  static bool FitInLanes(const Warp& warp, const Shape& shape) {
    constexpr int64_t kMost = 1 << 30;
    bool fit = std::max(shape.height, shape.width) < kMost >> 16;
    for (const int64_t* axis : {warp.across, warp.down}) {
      fit = fit && std::abs(ColumnTerm(axis, shape.width)) < kMost &&
            std::abs(RowTerm(axis, 0, warp.bilinear)) < kMost &&
            std::abs(RowTerm(axis, shape.height, warp.bilinear)) < kMost;
    }
    return fit;
  }

  Places(const Warp& warp, uint32_t width)
      : warp_(warp), width_(hwy::RoundUpTo(width, kInts)), terms_(2 * width_) {
    for (uint32_t x = 0; x < width; ++x) {
      terms_[x] = ColumnTerm(warp.across, x);
      terms_[width_ + x] = ColumnTerm(warp.down, x);
    }
  }

  size_t width() const { return width_; }  // In whole vectors.

  // Calls use(x, across, down).
  template <class Use>
  HWY_INLINE void OfRow(uint32_t y, Use use) const {
    const auto across = hn::Set(D32(), RowTerm(warp_.across, y, warp_.bilinear));
    const auto down = hn::Set(D32(), RowTerm(warp_.down, y, warp_.bilinear));
    const int32_t* const terms = terms_.data();
    for (size_t x = 0, width = width_; x < width; x += kInts) {
      use(x, hn::LoadU(D32(), terms + x) + across, hn::LoadU(D32(), terms + width + x) + down);
    }
  }

 private:
  const Warp& warp_;
  const size_t width_;
  std::vector<int32_t> terms_;
};

// Each pixel is copied as kBytes, which is at least its size.
template <size_t kBytes>
void Pick(const uint8_t* in, const int32_t* offsets, size_t count, size_t pixel, uint8_t* out) {
  _Pragma("GCC unroll 4") for (size_t x = 0; x < count; ++x) {
    std::memcpy(out + x * pixel, in + offsets[x], kBytes);
  }
}

// A pixel of the fill is put after the image, so that all pixels are picked alike.
void WarpNearest(const Warp& warp, const Shape shape, uint8_t* in, uint8_t* out) {
  const size_t pixel = shape.planes();
  std::memcpy(in + shape.bytes(), FillOf(warp, shape, 1).data(), pixel);
  const Places places(warp, shape.width);
  std::vector<int32_t> room(places.width());
  int32_t* const offsets = room.data();
  for (uint32_t y = 0; y < shape.height; ++y, out += shape.row_bytes()) {
    places.OfRow(y, [=](size_t x, auto across, auto down) HWY_ATTR {
      const auto column = hn::ShiftRight<16>(across), row = hn::ShiftRight<16>(down);
      const auto outside = column | row | (hn::Set(D32(), shape.width - 1) - column) |
                           (hn::Set(D32(), shape.height - 1) - row);
      const auto offset = row * hn::Set(D32(), shape.row_bytes()) + column * hn::Set(D32(), pixel);
      hn::StoreU(hn::IfNegativeThenElse(outside, hn::Set(D32(), shape.bytes()), offset), D32(),
                 offsets + x);
    });
    (pixel <= 4 ? Pick<4> : Pick<kMaxPlanes>)(in, offsets, shape.width, pixel, out);
  }
}

// The four pixels around each place of a row, in a framed copy of the image.
struct Taps {
  const uint8_t* framed;
  size_t stride;
  const int32_t* offsets;    // Of the upper left one.
  const int32_t* fractions;  // Across in the lower half, and down in the upper.
};

// For up to four channels of 8 bits. A block makes four pixels, two at a time. Each of those has
// four words, whatever it needs.
class SmallPixelBlender {
 public:
  explicit SmallPixelBlender(size_t pixel) : pixel_(pixel) {
    for (size_t i = 0; i < 16; ++i) {
      const size_t sample = i / 8 * 8 + i % 8 / 2;
      shuffles_[kLeft][i] = i % 2 ? 0x80 : sample;
      shuffles_[kRight][i] = i % 2 ? 0x80 : sample + pixel;
      shuffles_[kCompact][i] = (i / pixel * 4 + i % pixel) % 16;
      for (size_t k = 0; k < 4; ++k) {
        shuffles_[kFractions + k][i] = k / 2 * 8 + k % 2 * 2 + i / 8 * 4 + i % 2;
      }
    }
  }

  void Row(const Taps taps, size_t width, uint8_t* out) const {
    for (size_t x = 0; x < width; x += kInts) {
      const V fractions = As<uint8_t>(hn::LoadU(D32(), taps.fractions + x));
      Wide pairs[2];
      LIQUID_UNROLL for (size_t pair = 0; pair < 2; ++pair) {
        const Wide across = Shuffled(fractions, kFractions + 2 * pair);
        const Wide down = Shuffled(fractions, kFractions + 2 * pair + 1);
        Wide rows[2];
        LIQUID_UNROLL for (size_t row = 0; row < 2; ++row) {
          const uint8_t* from[2][kBlocks];
          LIQUID_UNROLL for (size_t i = 0; i < 2 * kBlocks; ++i) {
            from[i % 2][i / 2] =
                taps.framed + row * taps.stride + taps.offsets[x + i / 2 * 4 + 2 * pair + i % 2];
          }
          const V both = As<uint8_t>(hn::InterleaveLower(As<uint64_t>(LoadBlocks(from[0])),
                                                         As<uint64_t>(LoadBlocks(from[1]))));
          const Wide left = hn::ShiftLeft<kWarpBits>(Shuffled(both, kLeft));
          const Wide right = hn::ShiftLeft<kWarpBits>(Shuffled(both, kRight));
          rows[row] = left + hn::MulFixedPoint15(right - left, across);
        }
        const Wide value = rows[0] + hn::MulFixedPoint15(rows[1] - rows[0], down);
        pairs[pair] = hn::MulFixedPoint15(value, Words(1 << (15 - kWarpBits)));
      }
      StoreSpaced(As<uint8_t>(Shuffled(colour::Narrow(pairs[0], pairs[1]), kCompact)),
                  out + x * pixel_, 4 * pixel_);
    }
  }

 private:
  enum { kLeft, kRight, kCompact, kFractions };

  HWY_INLINE Wide Shuffled(V v, size_t k) const {
    return As<int16_t>(hn::TableLookupBytesOr0(v, hn::LoadDup128(D(), shuffles_[k])));
  }

  const size_t pixel_;
  alignas(16) uint8_t shuffles_[kFractions + 4][16];
};

// For any other pixels. A lane is a channel, and each product is arranged to fit in its 32 bits.
template <typename Sample>
void BlendLargePixels(const Taps taps, const Shape shape, uint8_t* out) {
  const hn::Rebind<Sample, D32> tag;
  const auto all = [](int value) HWY_ATTR { return hn::Set(D32(), value); };
  const size_t channels = shape.channels;
  auto* pixel = reinterpret_cast<Sample*>(out);
  for (size_t x = 0; x < shape.width; ++x, pixel += channels) {
    const auto across = all(taps.fractions[x] & 0xFFFF), down = all(taps.fractions[x] >> 16);
    for (size_t c = 0; c < channels; c += kInts) {
      const auto along = [&](const uint8_t* row) HWY_ATTR {
        const Sample* const first = reinterpret_cast<const Sample*>(row + taps.offsets[x]) + c;
        const auto left = hn::PromoteTo(D32(), hn::LoadU(tag, first));
        const auto right = hn::PromoteTo(D32(), hn::LoadU(tag, first + channels));
        return hn::ShiftLeft<kWarpBits>(left) +
               hn::ShiftRight<15 - kWarpBits>((right - left) * across + all(1 << (14 - kWarpBits)));
      };
      const auto upper = along(taps.framed), step = along(taps.framed + taps.stride) - upper;
      const auto of_low_byte = hn::ShiftRight<8>((step & all(255)) * down + all(1 << 14));
      const auto value = upper + hn::ShiftRight<7>(hn::ShiftRight<8>(step) * down + of_low_byte);
      const auto rounded = hn::ShiftRight<kWarpBits>(value + all(1 << (kWarpBits - 1)));
      hn::StoreU(hn::DemoteTo(tag, rounded), tag, pixel + c);
    }
  }
}

// The result replaces `image`. A copy in a frame of the fill needs no special case at its edges:
// places outside it are moved onto the frame.
void WarpBilinear(const Warp& warp, const Shape shape, uint8_t* image, uint8_t* framed) {
  const size_t pixel = shape.planes(), size = shape.row_bytes(), stride = size + 3 * pixel;
  const std::vector<uint8_t> fill = FillOf(warp, shape, shape.width + 3);
  for (uint32_t y = 0; y < shape.height + 3; ++y) {
    uint8_t* const row = framed + y * stride;
    std::memcpy(row, fill.data(), stride);
    if (y - 1 < shape.height) std::memcpy(row + pixel, image + (y - 1) * size, size);
  }

  const Places places(warp, shape.width);
  const SmallPixelBlender blender(pixel);
  std::vector<int32_t> room(2 * places.width());
  int32_t *const offsets = room.data(), *const fractions = offsets + places.width();
  const Taps taps{framed, stride, offsets, fractions};
  for (uint32_t y = 0; y < shape.height; ++y, image += size) {
    places.OfRow(y, [=](size_t x, auto across, auto down) HWY_ATTR {
      const auto one = hn::Set(D32(), 1 << 16);
      across = hn::Clamp(across, hn::Neg(one), hn::Set(D32(), shape.width << 16)) + one;
      down = hn::Clamp(down, hn::Neg(one), hn::Set(D32(), shape.height << 16)) + one;
      hn::StoreU(hn::ShiftRight<16>(down) * hn::Set(D32(), stride) +
                     hn::ShiftRight<16>(across) * hn::Set(D32(), pixel),
                 D32(), offsets + x);
      const auto both = hn::OddEven(As<uint16_t>(hn::ShiftLeft<16>(down)), As<uint16_t>(across));
      hn::StoreU(As<int32_t>(hn::ShiftRight<1>(both)), D32(), fractions + x);
    });
    if (shape.depth == 2) {
      BlendLargePixels<uint16_t>(taps, shape, image);
    } else if (shape.channels > 4) {
      BlendLargePixels<uint8_t>(taps, shape, image);
    } else {
      blender.Row(taps, shape.width, image);
    }
  }
}

// For a warp that reaches too far for 32-bit lanes.
template <typename Sample>
void WarpEachPixel(const Warp& warp, const Shape shape, const uint8_t* in, uint8_t* out) {
  const Image<Sample> image{reinterpret_cast<const Sample*>(in), shape};
  auto* pixel = reinterpret_cast<Sample*>(out);
  for (uint32_t y = 0; y < shape.height; ++y) {
    for (uint32_t x = 0; x < shape.width; ++x, pixel += shape.channels) {
      WarpPixel(warp, image, y, x, pixel);
    }
  }
}

// Returns whether the result is in `spare`.
bool WarpImage(const Warp& warp, const Shape& shape, uint8_t* image, uint8_t* spare) {
  const bool fits = Places::FitInLanes(warp, shape);
  if (!warp.bilinear && warp.across[0] == 1 << Warp::kBits && warp.down[0] == 0) {
    ShiftRows(warp, shape, image, spare);
  } else if (!warp.bilinear && fits) {
    WarpNearest(warp, shape, image, spare);
  } else if (fits) {
    WarpBilinear(warp, shape, image, spare);
    return false;
  } else {
    (shape.depth == 1 ? WarpEachPixel<uint8_t> : WarpEachPixel<uint16_t>)(warp, shape, image,
                                                                          spare);
  }
  return true;
}

template <typename Sample>
void Erase(const Patch& patch, const Shape shape, uint8_t* image) {
  auto* const samples = reinterpret_cast<Sample*>(image);
  const Window window = patch.window;
  const uint32_t stride = shape.width * shape.channels, size = window.width * shape.channels;
  for (uint32_t y = window.top; y < window.bottom(); ++y) {
    const uint32_t first = y * stride + window.left * shape.channels;
    if (y > window.top && !patch.noisy) {
      std::copy_n(samples + first - stride, size, samples + first);
      continue;
    }
    for (uint32_t i = 0; i < size; ++i) {
      samples[first + i] = PatchSample<Sample>(patch, first + i, i % shape.channels);
    }
  }
}

}  // namespace

// Colour operations that follow each other share one split into planes.
uint8_t* ApplyOps(const std::vector<augment::Op>& ops, const Shape& shape, uint8_t* image,
                  uint8_t* spare) {
  bool in_planes = false;
  const auto arrange = [&](bool planes) HWY_ATTR {
    if (shape.channels == 1 || std::exchange(in_planes, planes) == planes) return;
    planes ? colour::Split(image, {spare, shape}) : colour::Join({image, shape}, spare);
    std::swap(image, spare);
  };
  for (const Op& op : ops) {
    if (op.kind <= Op::kSharpness || op.kind >= Op::kSaturation)
      arrange(op.kind >= Op::kSaturation);
    const colour::Planes planes(image, shape);
    const size_t samples = in_planes ? planes.channels * planes.stride : shape.bytes();
    switch (op.kind) {
      case Op::kWarp:
        if (WarpImage(op.warp, shape, image, spare)) std::swap(image, spare);
        break;
      case Op::kErase:
        (shape.depth == 1 ? Erase<uint8_t> : Erase<uint16_t>)(op.patch, shape, image);
        break;
      case Op::kBlur:
        BlurImage(op.blur, shape, image, spare);
        std::swap(image, spare);
        break;
      case Op::kSharpness:
        Sharpen(op.amount, shape, image, spare);
        std::swap(image, spare);
        break;
      case Op::kBrightness:
        colour::Scale(image, samples, op.amount, 0);
        break;
      case Op::kSolarize:
        colour::Solarize(image, samples, op.amount);
        break;
      case Op::kPosterize:
        colour::Posterize(image, samples, op.amount);
        break;
      case Op::kSaturation:
        colour::Saturate(planes, op.amount);
        break;
      case Op::kHue:
        colour::TurnHue(planes, op.amount);
        break;
      case Op::kContrast:
      case Op::kAutoContrast:
      case Op::kEqualize:
        colour::Adjust(op, planes);
    }
  }
  arrange(false);
  return image;
}

}  // namespace liquid::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
uint8_t* liquid::augment::Apply(const std::vector<Op>& ops, const Shape& shape, uint8_t* image,
                                uint8_t* spare, Target target) {
  using Function = uint8_t*(const std::vector<Op>&, const Shape&, uint8_t*, uint8_t*);
  constexpr Function* kFunctions[kTargets] = LIQUID_PER_TARGET(ApplyOps);
  return kFunctions[target](ops, shape, image, spare);
}
#endif
