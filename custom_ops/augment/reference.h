// Plain loops over arithmetic.h. Tests compare the SIMD code and the kernels with them.
#pragma once

#include <vector>

#include "custom_ops/augment/arithmetic.h"

namespace liquid::augment {

template <typename Sample>
void ReferenceApply(const Op& op, const Image<Sample>& in, Sample* out) {
  const auto [height, width, channels, depth] = in.shape;
  std::vector<uint8_t> tables(256 * channels);
  if constexpr (sizeof(Sample) == 1) {
    for (uint32_t c = 0; c < channels && op.measures(); ++c) {
      uint32_t counts[256] = {};
      for (uint32_t i = 0; i < height * width; ++i)
        ++counts[Measured(op, in.at(0, i), channels, c)];
      Tabulate(op, counts, height * width, &tables[256 * c]);
    }
    for (uint32_t i = 0; i < in.shape.bytes() && op.kind == Op::kBlur; ++i) {
      const int c = i % channels, x = i / channels % width, y = i / channels / width;
      out[i] = BlurredAcross(op.blur, [&](int d) { return BlurredDown(op.blur, in, y, x + d, c); });
    }
  }
  for (uint32_t i = 0; i < height * width && op.kind != Op::kBlur; ++i) {
    ApplyToPixel(op, in, tables.data(), i / width, i % width, out + i * channels);
  }
}

template <typename Sample>
void ReferenceFinish(const Ending& ending, const Shape& shape, const Conversion& conversion,
                     const Mixing& mixing) {
  for (uint32_t i = 0; i < shape.bytes() / shape.depth; ++i) {
    const uint32_t pixel = i / shape.channels;
    PutValue<Sample>(LastValue<Sample>(ending, shape, conversion, mixing, pixel / shape.width,
                                       pixel % shape.width, i % shape.channels),
                     conversion.type, i, ending.out);
  }
}

}  // namespace liquid::augment
