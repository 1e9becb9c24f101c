// A plane's values in shared memory. They lie column by column, four rows to a word: the bit
// transpose gives them so, the unary stream runs so, and a sum along rows is then one add a word.
#pragma once

#include "custom_ops/cuda/device.cuh"

namespace liquid::cuda {

LIQUID_DEVICE uint32_t ColumnAt(uint32_t x) { return x * kColumnWords + x / 32 * kQuads; }

// In steps that run along rows, a lane has four rows of the left or the right 32 columns.
LIQUID_DEVICE uint32_t LaneQuad() { return Lane() % kQuads; }
LIQUID_DEVICE uint32_t LaneHalf() { return Lane() / kQuads; }
LIQUID_DEVICE uint32_t LaneRowsAt() { return ColumnAt(32 * LaneHalf()) + LaneQuad(); }

}  // namespace liquid::cuda
