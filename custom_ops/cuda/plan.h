// Checks a batch's slots and placements on the host, and shares out blocks and scratch among them.
#pragma once

#include "custom_ops/cuda/assemble.h"
#include "custom_ops/cuda/job.h"

namespace liquid::cuda {

// Both parts of the scratch start with the status word and, from here, the jobs.
constexpr size_t kJobsAt = 16;

struct Plan {
  Canvas canvas;
  uint64_t blocks[kLaunches];
  size_t host_size, device_size;
};

// Returns null, or what is wrong with the batch as a whole. A malformed slot only gets no blocks.
// Given a `scratch` of the planned sizes, it also writes the status word and jobs to its host part.
const char* PlanBatch(const LiquidBatch& batch, const LiquidScratch* scratch, Plan* plan);

}  // namespace liquid::cuda
