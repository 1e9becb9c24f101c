// Where an example's pixels go in a batch. CUDA code includes this file.
#pragma once

#include "custom_ops/codec/format.h"

namespace liquid {

// One direction of a resize: `in` samples become `out`. Of those, Placement::from starts at input
// `first_in`, and Placement::to at output `first_out`.
struct Axis {
  uint32_t in, out, first_in, first_out;

  constexpr Axis Times(uint32_t k) const { return {k * in, k * out, k * first_in, k * first_out}; }
};

// Every crop comes down to this: `from` is resized to `to`, and the rest of the slot is filled.
struct Placement {
  Window from;    // In the image.
  Window to;      // In the slot.
  uint32_t flip;  // Mirrors left and right, inside `to`.
  // Set only if `to` is cut from a larger resized image. `from` then holds all that it depends on.
  Axis cut_down = {}, cut_across = {};

  constexpr Axis down() const {
    return cut_down.in ? cut_down : Axis{from.height, to.height, 0, 0};
  }
  constexpr Axis across() const {
    return cut_across.in ? cut_across : Axis{from.width, to.width, 0, 0};
  }
  constexpr bool resizes() const { return down().in != down().out || across().in != across().out; }

  // The same for an image and a slot that are `k` times as large.
  constexpr Placement Times(uint32_t k) const {
    return {from.Times(k), to.Times(k), flip, cut_down.Times(k), cut_across.Times(k)};
  }
};

enum class Filter : uint32_t {
  kBilinear = 0,
  kAntialias = 1,  // Bilinear.
  kNearest = 2,
  kBicubic = 3,
  kBicubicAntialias = 4,
};

// What all the slots of a batch share.
struct Canvas {
  Shape shape;  // Of one slot.
  Filter filter;
  uint32_t fill;  // Every sample outside Placement::to.
  // Null, or a new value for each of the 2^8 or 2^16 that a sample can hold, in the samples' own
  // type. It goes with kNearest only, and does not apply to `fill`.
  const void* class_map;
  uint32_t has_wide_fill = 0;  // `fill` has 32 bits, for two samples that hold one float.

  // Four bytes of `fill`, from the start of a pixel.
  constexpr uint32_t fill_word() const {
    if (has_wide_fill) return fill;
    return shape.depth == 1 ? (fill & 0xFF) * 0x01010101u : (fill & 0xFFFF) * 0x00010001u;
  }
};

}  // namespace liquid
