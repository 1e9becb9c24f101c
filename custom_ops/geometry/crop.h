// Chooses an example's placement.
#pragma once

#include "custom_ops/geometry/placement.h"
#include "custom_ops/geometry/random.h"

namespace liquid {

struct Size {
  uint32_t height, width;
};

// liquid_tf/loading/crops.py documents the kinds, and checks their numbers.
struct Crop {
  enum Kind { kWhole, kCenter, kRandom, kRandomResized, kLetterbox, kKinds } kind;
  // kCenter: the fraction. kRandom: the range of scales. kRandomResized: the ranges of areas and
  // of aspect ratios.
  double numbers[4];
  bool flip;
};

Placement DrawPlacement(const Crop& crop, Size image, Size slot, Draws draws);

}  // namespace liquid
