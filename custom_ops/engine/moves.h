// Moves boxes and points with their image, from its own pixels into those of a slot.
#pragma once

#include "custom_ops/engine/request.h"

namespace liquid {

// One example's crop, flip and warps in one geometry.
class Moves {
 public:
  // `program` is null if the geometry has no augmentation that moves anything.
  Moves(Size image, const Placement& placement, Size slot, const augment::Program* program)
      : image_(image), slot_(slot), placement_(placement), program_(program) {}

  // `stored` is x0, y0, x1, y1. Returns false if less than `min_visibility` of the box, or none of
  // it, is left in view.
  bool MoveBox(const float* stored, double min_visibility, BoxFormat format, float* out) const;

  // Each point is x, y and a visibility. One that is hidden, or leaves the view, becomes zeros.
  // Under a mirror, point i takes the place of twins[i], if there are any twins.
  void MovePoints(const float* stored, size_t count, const std::vector<int32_t>& twins,
                  float* out) const;

  // All of them as one map.
  augment::Affine Whole() const;

 private:
  augment::Affine Placed() const;

  const Size image_, slot_;
  const Placement& placement_;
  const augment::Program* const program_;
};

}  // namespace liquid
