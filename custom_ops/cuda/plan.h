// Checks a part's slots and placements on the host, and shares out blocks and scratch among them.
#pragma once

#include <vector>

#include "custom_ops/cuda/job.h"

namespace liquid::cuda {

// Where the bytes for one slot of a batch lie.
struct Slot {
  enum Kind : uint64_t {
    kExcerpt,  // An excerpt of Placement::from, as ParseExcerpt reads it, checksums verified.
    kReady,    // The finished pixels of the whole slot. Its placement is ignored.
  } kind;
  uint64_t offset, size;  // In the input, at any alignment.
  bool is_dct = false;    // For an excerpt. The kernels refuse one whose header disagrees.
};

// The images, or the masks, of a batch.
struct Part {
  Canvas canvas;  // Its class map is on the device.
  std::vector<Slot> slots;
  std::vector<Placement> placements;
  Span input;    // On the device.
  uint8_t* out;  // On the device: all slots, aligned to a sample.
  // For a view: where each excerpt's Placement::from lies on the device, once SharedWindows has
  // been decoded. The part then only resizes.
  std::vector<Rows> decoded = {};
};

// The windows that all views of a part are made from.
struct SharedWindows {
  struct Room {
    Window window;  // In the image.
    size_t offset;  // In `memory`. It is a multiple of 16, and has WindowBytes.
  };

  // Where the part `from` of a slot's window lies.
  Rows Find(size_t slot, const Window& from, const Shape& like) const;

  std::vector<Room> rooms;  // One for each slot. Only those of excerpts count.
  uint8_t* memory;          // On the device.
};

// The room that a decoded window takes, with the channels and the depth of `like`.
size_t WindowBytes(const Window& window, const Shape& like);

// Slots that are launched together, and have the scratch to themselves.
struct Slice {
  uint32_t first, count;
  uint32_t blocks[kLaunches];
};

// The most scratch that an excerpt takes. It is 0 unless the placement resizes, or is of a view.
size_t ScratchBytes(const Placement& placement, const Canvas& canvas, bool is_view = false);

// Writes a job for each slot. `scratch` is on the device, and aligned to 16 bytes. A slot that is
// malformed, or needs more scratch than there is, gets no blocks, and lowers `status` to its
// number.
std::vector<Slice> PlanPart(const Part& part, uint8_t* scratch, size_t scratch_bytes, Job* jobs,
                            uint32_t* status);

// The same for the jobs that decode the excerpts of a part's first view into their shared windows.
Slice PlanWindows(const Part& first_view, const SharedWindows& windows, Job* jobs,
                  uint32_t* status);

}  // namespace liquid::cuda
