// A batch's outputs other than pixels: labels, weights, boxes, points, names and extra features.
#pragma once

#include "custom_ops/engine/example.h"

namespace liquid {

struct Tensor {
  std::vector<int64_t> shape;
  size_t bytes = 0;
  Buffer data;                       // Null if it is on the GPU.
  std::vector<int64_t> string_ends;  // Strings follow each other in `data`.
  size_t gpu_offset = 0;             // In the batch's output there.
};

// What has been drawn for a batch, for each geometry.
using DrawnByGeometry = std::vector<std::shared_ptr<const augment::Drawn>>;

// `sizes` are those of a slot, one for each geometry. The result has a batch dimension.
Tensor MakeValue(Dataset& dataset, const Output& output, const std::vector<Example>& examples,
                 const std::vector<Size>& sizes, const DrawnByGeometry& drawn);

}  // namespace liquid
