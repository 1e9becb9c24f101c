// The SIMD encoder of a tile: the steps of decode_tile.cc, backwards.
#include "custom_ops/codec/simd_config.h"

#define HWY_TARGET_INCLUDE "custom_ops/codec/encode_tile.cc"
#include "hwy/foreach_target.h"

#include "custom_ops/codec/plane_writer-inl.h"

HWY_BEFORE_NAMESPACE();
namespace liquid::HWY_NAMESPACE {
namespace {

// Fills Scratch::columns with each sample's difference from the one above, and 0 below the tile.
template <int kDepth>
void ReadColumns(const Shape& shape, Pixels<const uint8_t> in, Scratch* scratch) {
  const size_t pitch = kTile * shape.planes();
  for (size_t top = 0; top < kTile; top += 16) {
    for (size_t i = 0; i < 16; ++i) {
      const size_t y = HWY_MIN(top + i, shape.height - 1);
      std::memcpy(scratch->rows + i * pitch, in.data + y * in.stride, shape.row_bytes());
    }
    for (size_t at = 0; at < shape.row_bytes(); at += kLanes) {
      V v[16];
      auto above = As<Sample<kDepth>>(top == 0 ? Bytes(0) : hn::Load(D(), scratch->above + at));
      LIQUID_UNROLL for (size_t i = 0; i < 16; ++i) {
        const auto row = As<Sample<kDepth>>(hn::Load(D(), scratch->rows + i * pitch + at));
        v[i] = As<uint8_t>(row - above);
        above = row;
      }
      hn::Store(As<uint8_t>(above), D(), scratch->above + at);
      Transpose<uint8_t>(v);
      LIQUID_UNROLL for (size_t i = 0; i < 16; ++i) {
        StoreSpaced(v[i], &scratch->columns[at + i][top], 16 * kTile);
      }
    }
  }
}

// One channel of Scratch::columns, with or without the colour transform.
template <int kDepth, bool kMinus>
struct Channel {
  const Shape& shape;
  const Scratch* scratch;
  size_t channel;

  HWY_INLINE Samples<kDepth> Column(size_t x, size_t row) const {
    const uint8_t* pixel = &scratch->columns[x * shape.planes()][row];
    const auto own = Samples<kDepth>::Load(pixel + channel * kDepth * kTile, kTile);
    return kMinus ? own.Minus(Samples<kDepth>::Load(pixel + kDepth * kTile, kTile)) : own;
  }

  // What the first column is predicted from: the first sample itself, and nothing below it.
  HWY_INLINE Samples<kDepth> Start(size_t row) const { return Column(0, row).Masked(TopRow(row)); }

  // Bit-packed sizes under the up and the gradient predictor. They rank Rice sizes well too.
  HWY_INLINE void Measure(uint64_t (&sizes)[2]) const {
    const hn::ScalableTag<uint64_t> d64;
    auto up_size = hn::Zero(d64), gradient_size = hn::Zero(d64);
    for (size_t row = 0; row < shape.height; row += kLanes) {
      const V top_row = TopRow(row);
      auto left = Start(row);
      for (size_t x = 0; x < shape.width;) {
        auto up = Samples<kDepth>::Zero(), gradient = up;
        for (const size_t end = HWY_MIN(x + kBlock, shape.width); x < end; ++x) {
          const auto here = Column(x, row);
          const auto a = here.Minus(left.Masked(top_row)).Zigzag(), b = here.Minus(left).Zigzag();
          for (int i = 0; i < kDepth; ++i) up.byte[i] |= a.byte[i], gradient.byte[i] |= b.byte[i];
          left = here;
        }
        for (int i = 0; i < kDepth; ++i) {
          up_size += hn::SumsOf8(BitWidth(up.byte[i]));
          gradient_size += hn::SumsOf8(BitWidth(gradient.byte[i]));
        }
      }
    }
    sizes[0] = hn::ReduceSum(d64, up_size);
    sizes[1] = hn::ReduceSum(d64, gradient_size);
  }

  // Fills the residuals up to the end of the last strip, and `first` with the first sample.
  HWY_INLINE void Predict(bool gradient, uint8_t (&residuals)[2][kTile][kTile],
                          uint8_t* first) const {
    for (size_t row = 0; row < kTile; row += kLanes) {
      const V from_left = gradient ? Bytes(255) : TopRow(row);
      auto left = Start(row);
      size_t x = 0;
      for (; x < shape.width; ++x) {
        const auto here = Column(x, row);
        here.Minus(left.Masked(from_left)).Zigzag().Store(&residuals[0][x][row], kTile * kTile);
        left = here;
      }
      for (; x % kBlock != 0; ++x)
        Samples<kDepth>::Zero().Store(&residuals[0][x][row], kTile * kTile);
    }
    for (int i = 0; i < kDepth; ++i) first[i] = hn::GetLane(Column(0, 0).byte[i]);
  }
};

// Leaves the channel's cheapest residuals in the scratch, and returns the flags that describe them.
template <int kDepth>
uint8_t PredictChannel(const Shape shape, size_t channel, bool may_subtract, uint8_t* first,
                       Scratch* scratch) {
  const Channel<kDepth, false> plain{shape, scratch, channel};
  const Channel<kDepth, true> minus{shape, scratch, channel};
  uint64_t plain_sizes[2], minus_sizes[2] = {UINT64_MAX, UINT64_MAX};
  plain.Measure(plain_sizes);
  if (may_subtract) minus.Measure(minus_sizes);
  const bool subtract =
      HWY_MIN(minus_sizes[0], minus_sizes[1]) < HWY_MIN(plain_sizes[0], plain_sizes[1]);
  const uint64_t* sizes = subtract ? minus_sizes : plain_sizes;
  const bool gradient = sizes[1] < sizes[0];
  subtract ? minus.Predict(gradient, scratch->residuals, first)
           : plain.Predict(gradient, scratch->residuals, first);
  return (gradient ? kGradient : 0) | (subtract ? kMinusGreen : 0);
}

template <int kDepth>
size_t EncodeAtDepth(Format format, const Shape& shape, Pixels<const uint8_t> in, uint8_t* out,
                     Scratch* scratch) {
  ReadColumns<kDepth>(shape, in, scratch);
  size_t size = kDescriptorBytes * shape.planes();
  for (uint32_t plane = 0; plane < shape.planes(); plane += kDepth) {
    uint8_t first[kDepth];
    const bool may_subtract = AllowedFlags(format, shape, plane) & kMinusGreen;
    const uint8_t flags =
        PredictChannel<kDepth>(shape, plane / kDepth, may_subtract, first, scratch);
    for (int i = 0; i < kDepth; ++i) {
      bool rice;
      PlaneWriter writer(scratch->residuals[i], DivideUp(shape.width, kBlock));
      const size_t body = writer.Write(format, out + size, &rice, scratch);
      uint8_t* descriptor = out + kDescriptorBytes * (plane + i);
      descriptor[0] = (i == 0 ? flags : 0) | (rice ? kRice : 0);
      descriptor[1] = first[i];
      Put<uint16_t>(body, descriptor + 2);
      size += body;
    }
  }
  return size;
}

}  // namespace

size_t EncodeTile(Format format, const Shape& shape, Pixels<const uint8_t> in, uint8_t* out,
                  Scratch* scratch) {
  return (shape.depth == 1 ? EncodeAtDepth<1> : EncodeAtDepth<2>)(format, shape, in, out, scratch);
}

}  // namespace liquid::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
liquid::EncodeTileFn* liquid::TileEncoder(Target target) {
  constexpr EncodeTileFn* kEncoders[kTargets] = LIQUID_PER_TARGET(EncodeTile);
  return kEncoders[target];
}
#endif
