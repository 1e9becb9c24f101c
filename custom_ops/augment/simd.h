// Applies operations to one image on the CPU, with the results of arithmetic.h.
#pragma once

#include <vector>

#include "custom_ops/augment/ops.h"
#include "custom_ops/codec/target.h"

namespace liquid::augment {

// How much room an image needs to be worked on. Vectors run past its end, and a warp frames it.
constexpr size_t RoomBytes(const Shape& shape) {
  return size_t{shape.height + 3} * (shape.width + 3) * shape.planes() + 512;
}

// `image` and `spare` each have RoomBytes, and both are overwritten. Returns the one that has the
// result.
uint8_t* Apply(const std::vector<Op>& ops, const Shape& shape, uint8_t* image, uint8_t* spare,
               Target target = BestTarget());

// The last pass. It touches nothing outside the images and the slot. With `stream`, it may write
// past the cache, which keeps the next example's work there.
void Finish(const Ending& ending, const Shape& shape, const Conversion& conversion,
            const Mixing& mixing, bool stream, Target target = BestTarget());

}  // namespace liquid::augment
