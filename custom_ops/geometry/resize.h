// The triangle filters of filter.h, in SIMD.
#pragma once

#include <vector>

#include "custom_ops/codec/tile.h"
#include "custom_ops/geometry/placement.h"

namespace liquid {

// Reused from call to call.
struct ResizeMemory {
  std::vector<uint32_t> row_weights, column_weights, starts;
  std::vector<int16_t> mid8;
  std::vector<uint32_t> mid16;
  std::vector<uint64_t> sums;
  std::vector<uint8_t> row;
};

// `in` holds placement.from, and `out` is placement.to.
using ResizeFn = void(Pixels<const uint8_t> in, const Placement& placement, const Canvas& canvas,
                      Pixels<uint8_t> out, ResizeMemory* memory);
ResizeFn* Resizer(Target target);

}  // namespace liquid
