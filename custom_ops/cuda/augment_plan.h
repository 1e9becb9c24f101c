// Turns what was drawn for one part of a batch into launches. Round n has each slot's n-th
// operation, and a slot's samples go back and forth between two buffers until the last pass.
#pragma once

#include <vector>

#include "custom_ops/augment/draw.h"
#include "custom_ops/cuda/augment_job.h"

namespace liquid::cuda {

struct AugmentPlan {
  // All are aligned to 64 bytes, and all but `table` are on the device.
  struct Memory {
    uint8_t* table;           // TableBytes, which the plan writes.
    const uint8_t* uploaded;  // Where those will be.
    uint8_t* room;            // RoomBytes, which start with the cropped pixels of all slots.
    uint8_t* out;
  };
  struct Launch {
    Round round;
    uint32_t tasks;
    bool measures;
  };

  // These two are 0 if there is no effect.
  static size_t TableBytes(const augment::Effect& effect, size_t count);
  static size_t RoomBytes(const augment::Effect& effect, const Shape& shape, size_t count);

  AugmentPlan(const augment::Effect& effect, const Shape& shape, const augment::Drawn& drawn,
              const Memory& memory);

  std::vector<Launch> launches;
  LastPass last_pass;
  uint32_t slots;
};

}  // namespace liquid::cuda
