// Where an example's pixels go in a batch. CUDA code includes this file.
#pragma once

#include "custom_ops/codec/format.h"

namespace liquid {

// Every crop comes down to this: `from` is resized to `to`, and the rest of the slot is filled.
struct Placement {
  Window from;    // In the image.
  Window to;      // In the slot.
  uint32_t flip;  // Mirrors left and right, inside `to`.

  constexpr bool resizes() const { return from.height != to.height || from.width != to.width; }
};

enum class Filter : uint32_t { kBilinear = 0, kAntialias = 1, kNearest = 2 };

// What all the slots of a batch share.
struct Canvas {
  Shape shape;  // Of one slot.
  Filter filter;
  uint32_t fill;  // Every sample outside Placement::to.
  // Null, or a new value for each of the 2^8 or 2^16 that a sample can hold, in the samples' own
  // type. It goes with kNearest only, and does not apply to `fill`.
  const void* class_map;
};

}  // namespace liquid
