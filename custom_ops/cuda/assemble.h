// Assembles a batch on a CUDA device: decodes, crops, resizes, flips and fills its slots.
// This is plain C. Nothing here allocates or waits for the device. docs/cuda.md has the design.
#pragma once

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

struct CUstream_st;  // A cudaStream_t points to one.

// custom_ops/geometry/placement.h defines Slot, Placement, Canvas and Filter.
typedef struct {
  const uint8_t* excerpts;  // Device, at any alignment.
  size_t excerpts_size;
  const uint8_t* ready;  // Device, at any alignment.
  size_t ready_size;

  size_t count;
  const int64_t* slots;       // Host: `count` of Slot.
  const int32_t* placements;  // Host: `count` of Placement. Those of kReady slots are ignored.

  uint32_t height, width, channels, depth, filter, fill;  // The Canvas.
  const void* class_map;  // Device: null, or 2^(8 depth) samples, aligned to a sample.

  void* out;  // Device: count x height x width x channels samples, aligned to a sample.
} LiquidBatch;

// Both parts are aligned to 16 bytes, and belong to one call until its stream has passed it.
typedef struct {
  void* host;  // Pinned, or else the call waits for its stream.
  size_t host_size;
  void* device;
  size_t device_size;
} LiquidScratch;

// The next two return null, or a message that lives for ever.

// Sets the sizes of the scratch that the batch needs. It reads only host memory.
const char* liquid_cuda_size_scratch(const LiquidBatch* batch, LiquidScratch* scratch);

// Queues the work on `stream`, which is one of the current device's.
const char* liquid_cuda_assemble(const LiquidBatch* batch, const LiquidScratch* scratch,
                                 struct CUstream_st* stream);

// Once the stream has passed the call: the lowest slot whose Slot, Placement or bytes are
// malformed, or -1. Malformed slots hold nothing of use, and the others are complete.
int64_t liquid_cuda_malformed_slot(const LiquidScratch* scratch);

#ifdef __cplusplus
}
#endif
