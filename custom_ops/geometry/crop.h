// Chooses an example's placement.
#pragma once

#include "custom_ops/base/fields.h"
#include "custom_ops/base/random.h"
#include "custom_ops/geometry/placement.h"

namespace liquid {

struct Size {
  uint32_t height, width;
};

// liquid_tf/loading/geometry.py documents the kinds, and checks their numbers.
struct Crop {
  enum Kind { kWhole, kCenter, kRandom, kRandomResized, kLetterbox };
  enum Flip { kNever, kHalf, kAlways };
  struct Range {
    double low, high;
  };

  explicit Crop(const Fields& fields);

  Kind kind;
  // For kCenter, which takes `fraction` of the image unless one of the next two is set.
  double fraction;
  uint32_t short_side;  // The image is resized to this first, in its own proportions.
  Size resized;         // Or to this.
  Range scale;          // For kRandom.
  Range area, aspect;   // For kRandomResized.
  Flip flip;
};

// Resizes a whole image to `resized`, and takes the part `kept` of that to `to`, which is as large.
Placement CutFromResized(Size image, Size resized, const Window& kept, const Window& to);

Placement DrawPlacement(const Crop& crop, Size image, Size slot, Draws draws);

}  // namespace liquid
