// What the host tells the kernels that augment. All pointers are to the device.
#pragma once

#include "custom_ops/augment/ops.h"

namespace liquid::cuda {

// The work of one block: a piece of kTile columns of an operation, or values of the last pass.
constexpr uint32_t kPieceRows = 32;
constexpr uint32_t kLastValues = 4096;

// This many blocks each count a share of an image's pixels, into histograms of their own.
constexpr uint32_t kCounters = 8;
constexpr uint32_t kHistogramWords = 3 * 256;

// A blur keeps one channel of its piece between the passes. The histograms and tables need less.
constexpr uint32_t kBlurColumns = kTile + 2 * augment::Kernel::kMostRadius;
constexpr uint32_t kAugmentSharedBytes = kPieceRows * kBlurColumns * sizeof(int16_t);

constexpr uint32_t PiecesOf(const Shape& shape) {
  return DivideUp(shape.height, kPieceRows) * shape.tiles_across();
}

// One operation on one slot.
struct Task {
  augment::Op op;
  const uint8_t* in;
  uint8_t* out;
  uint32_t* histograms;  // Room for kCounters.
};

// Tasks that are launched together. No two have the same slot.
struct Round {
  const Task* tasks;
  Shape shape;
};

struct LastPass {
  const augment::Ending* endings;  // One for each slot.
  const augment::Conversion* conversion;
  augment::Mixing mixing;
  Shape shape;
};

}  // namespace liquid::cuda
