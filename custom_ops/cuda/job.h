// What the host tells the kernels.
#pragma once

#include "custom_ops/geometry/placement.h"

namespace liquid::cuda {

constexpr uint32_t kNoSlot = ~0u;  // The status word of a sound batch.

// The work of one block, for each kind of block but a tile's.
constexpr uint32_t kCopyBytes = 16384;
constexpr uint32_t kFillRows = 8;
constexpr uint32_t kTapEntries = 64;
constexpr uint32_t kResizeRows = 16;  // By kTile columns.

struct Span {
  const uint8_t* data;
  size_t size;
};

struct Rows {
  uint8_t* data;
  size_t stride;
};

// For each output sample of one axis, `stride` words: its first input, their count, the weights.
struct TapTable {
  uint32_t* words;
  uint32_t stride;
};

enum Launch { kDecode, kResize, kLaunches };

// One slot's work. The host has checked all of it, but not what `bytes` points to.
struct Job {
  uint32_t first_block[kLaunches];
  // Its blocks of the decode launch: copies alone, or tiles, fills and then those for tap tables.
  uint32_t copies, tiles, fills;
  Placement placement;
  Span bytes;
  Rows window;  // Where Placement::from goes: in the slot, or in scratch if it is to be resized.
  TapTable down, across;
};

// The kernels' argument. All its pointers are to the device.
struct Work {
  const Job* jobs;
  uint32_t count;
  uint32_t pass_planes;  // How many of a tile's planes fit in shared memory at once.
  uint32_t* status;
  Span excerpts;
  Canvas canvas;
  uint8_t* out;
};

}  // namespace liquid::cuda
