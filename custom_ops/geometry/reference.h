// Placement a sample at a time: the definition that the fast versions are tested against.
#pragma once

#include "custom_ops/geometry/filter.h"
#include "custom_ops/geometry/placement.h"

namespace liquid {

// `window` holds the pixels of placement.from, and `slot` has room for canvas.shape.
template <typename Sample>
void PlaceReference(const Sample* window, const Placement& placement, const Canvas& canvas,
                    Sample* slot) {
  using P = Precision<Sample>;
  const Window &from = placement.from, &to = placement.to;
  const uint32_t channels = canvas.shape.channels;
  const bool antialias = canvas.filter == Filter::kAntialias;
  const auto at = [&](size_t y, size_t x, uint32_t c) {
    return window[(y * from.width + x) * channels + c];
  };
  const auto resized = [&](uint32_t y, uint32_t x, uint32_t c) -> Sample {
    if (canvas.filter == Filter::kNearest) {
      const Sample id = at(Nearest(y, from.height, to.height), Nearest(x, from.width, to.width), c);
      return canvas.class_map ? static_cast<const Sample*>(canvas.class_map)[id] : id;
    }
    typename P::Sum sum = 0;
    Taps across(x, from.width, to.width, antialias);
    for (uint32_t j = 0; j < across.count(); ++j) {
      typename P::Sum column = 0;
      Taps down(y, from.height, to.height, antialias);
      for (uint32_t i = 0; i < down.count(); ++i) {
        column += typename P::Sum{down.Next(P::kWeightBits)} *
                  at(down.first() + i, across.first() + j, c);
      }
      sum += typename P::Sum{across.Next(P::kWeightBits)} * P::Mid(column);
    }
    return P::Out(sum);
  };

  for (uint32_t y = 0; y < canvas.shape.height; ++y) {
    for (uint32_t x = 0; x < canvas.shape.width; ++x) {
      const bool inside = y >= to.top && y < to.bottom() && x >= to.left && x < to.right();
      const uint32_t column = placement.flip ? to.right() - 1 - x : x - to.left;
      for (uint32_t c = 0; c < channels; ++c) {
        *slot++ = inside ? resized(y - to.top, column, c) : canvas.fill;
      }
    }
  }
}

}  // namespace liquid
