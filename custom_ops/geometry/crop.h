// Chooses an example's placement.
#pragma once

#include "custom_ops/base/fields.h"
#include "custom_ops/base/random.h"
#include "custom_ops/geometry/placement.h"

namespace liquid {

struct Size {
  uint32_t height, width;
};

// liquid_tf/loading/crops.py documents the kinds, and checks their numbers.
struct Crop {
  enum Kind { kWhole, kCenter, kRandom, kRandomResized, kLetterbox };
  struct Range {
    double low, high;
  };

  explicit Crop(const Fields& fields);

  Kind kind;
  double fraction;     // For kCenter.
  Range scale;         // For kRandom.
  Range area, aspect;  // For kRandomResized.
  bool flip;
};

Placement DrawPlacement(const Crop& crop, Size image, Size slot, Draws draws);

}  // namespace liquid
