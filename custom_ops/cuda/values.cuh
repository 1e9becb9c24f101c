// A plane's values in shared memory. They lie column by column, four rows to a word: the bit
// transpose gives them so, the unary stream runs so, and a sum along rows is then one add a word.
#pragma once

#include "custom_ops/cuda/device.cuh"

namespace liquid::cuda {

constexpr uint32_t kQuads = kTile / 4;  // The words of a column.

// The padding gives a warp 32 different banks, both when it takes one word from each of 32
// columns and when it takes all of columns x and x + 32.
constexpr uint32_t kColumnWords = kQuads + 1;
constexpr uint32_t kPlaneWords = kTile * kColumnWords + kQuads;
constexpr uint32_t kPlaneBytes = 4 * kPlaneWords;

LIQUID_DEVICE uint32_t ColumnAt(uint32_t x) { return x * kColumnWords + x / 32 * kQuads; }

// In steps that run along rows, a lane has four rows of the left or the right 32 columns.
LIQUID_DEVICE uint32_t LaneQuad() { return Lane() % kQuads; }
LIQUID_DEVICE uint32_t LaneHalf() { return Lane() / kQuads; }
LIQUID_DEVICE uint32_t LaneRowsAt() { return ColumnAt(32 * LaneHalf()) + LaneQuad(); }

}  // namespace liquid::cuda
