// Placement a sample at a time: the definition that the fast versions are tested against.
#pragma once

#include "custom_ops/geometry/filter.h"
#include "custom_ops/geometry/placement.h"

namespace liquid {

// One output sample. `inner` are the taps of the first pass, and at(i, j) is the input under tap i
// of those and tap j of `outer`.
template <class Taps, class At>
auto FilterReference(const Taps inner, Taps outer, const At& at) {
  using Sum = typename Taps::Sum;
  Sum sum = 0;
  for (uint32_t j = 0; j < outer.count(); ++j) {
    Sum line = 0;
    Taps taps = inner;
    for (uint32_t i = 0; i < taps.count(); ++i) {
      line += Sum{taps.Next()} * at(taps.first() + i, outer.first() + j);
    }
    sum += Sum{outer.Next()} * Taps::Mid(line);
  }
  return Taps::Out(sum);
}

// `window` holds the pixels of placement.from, and `slot` has room for canvas.shape.
template <typename Sample>
void PlaceReference(const Sample* window, const Placement& placement, const Canvas& canvas,
                    Sample* slot) {
  const Window &from = placement.from, &to = placement.to;
  const Axis down = placement.down(), across = placement.across();
  const uint32_t channels = canvas.shape.channels;
  const Filter filter = canvas.filter;
  const auto resized = [&](uint32_t y, uint32_t x, uint32_t c) -> Sample {
    const auto at = [&](size_t row, size_t column) {
      return window[(row * from.width + column) * channels + c];
    };
    if (filter == Filter::kNearest) {
      const Sample id = at(Nearest(y, down), Nearest(x, across));
      return canvas.class_map ? static_cast<const Sample*>(canvas.class_map)[id] : id;
    }
    if (!IsBicubic(filter)) {
      return FilterReference<Bilinear<Sample>>({y, down, filter}, {x, across, filter}, at);
    }
    const Bicubic<Sample> rows(y, down, filter), columns(x, across, filter);
    if (GoesDownFirst(placement, filter)) return FilterReference(rows, columns, at);
    return FilterReference(columns, rows,
                           [&](size_t column, size_t row) { return at(row, column); });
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
