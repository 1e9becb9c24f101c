// What the host tells the kernels.
#pragma once

#include "custom_ops/codec/dct_format.h"
#include "custom_ops/geometry/placement.h"

namespace liquid::cuda {

constexpr uint32_t kNoSlot = ~0u;  // The status word of a sound batch.

constexpr uint32_t kWarp = 32;
constexpr uint32_t kMaxThreads = 8 * kWarp;

// A plane's values in shared memory lie column by column, four rows to a word. The padding gives a
// warp 32 different banks, both when it takes one word from each of 32 columns and when it takes
// all of columns x and x + 32.
constexpr uint32_t kQuads = kTile / 4;  // The words of a column.
constexpr uint32_t kColumnWords = kQuads + 1;
constexpr uint32_t kPlaneWords = kTile * kColumnWords + kQuads;
constexpr uint32_t kPlaneBytes = 4 * kPlaneWords;

// The decode launch's shared memory has the values of a pass's planes, and then as much again:
// first for the warps' stages, and later for the interleaved pixels.
constexpr uint32_t kSharedBytesAPlane = 2 * kPlaneBytes;
// The first pass holds both channels that may need green, and green.
constexpr uint32_t kMinPassPlanes = 3 * sizeof(uint16_t);

// The shared memory that WriteSamples uses, which is all that resizing needs.
constexpr uint32_t kSampleBufferBytes = 8192;
constexpr uint32_t kWriteSamplesSharedBytes = kSampleBufferBytes + 16;
static_assert(kSharedBytesAPlane >= kWriteSamplesSharedBytes);

// The work of one block, for each kind of block but a tile's.
constexpr uint32_t kCopyBytes = 16384;
constexpr uint32_t kFillRows = 8;
constexpr uint32_t kTapEntries = 64;
constexpr uint32_t kResizeRows =
    16;  // By kMaxThreads samples in the first pass, then kTile pixels.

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

// A block of the `dct` launch makes one square of 64x64 pixels, which a turn may leave unaligned.
constexpr uint32_t kDctWarps = 4, kDctThreads = kDctWarps * kWarp;
constexpr uint32_t kDctSide = kTile + kBlock, kDctPitch = kDctSide + 4;
// A warp's values lie frequency by frequency. The padding spreads both the eight columns and the
// eight rows of four neighbouring blocks over all 32 banks.
constexpr uint32_t kDctColumnWords = dct::kGroupBlocks + 4;
constexpr uint32_t kDctRowWords = kBlock * kDctColumnWords + 4;
constexpr uint32_t kDctValueWords = kBlock * kDctRowWords;

// The shared memory of such a block.
struct DctMemory {
  uint32_t values[kDctWarps * kDctValueWords];
  uint32_t positions[dct::kMaxComponents * dct::kPositions];
  Span tiles[3 * 3];
  uint8_t samples[dct::kMaxComponents][kDctSide * kDctPitch];
};
// The finished pixels take the place of the values, and every GPU has this much by default.
static_assert(sizeof(DctMemory::values) >= kTile * kTile * 4 + 16 && sizeof(DctMemory) <= 48 << 10);

enum Launch : uint32_t { kDecode, kDecodeDct, kFirstPass, kSecondPass, kLaunches };

// One slot's work. The host has checked all of it, but not what `bytes` points to.
struct Job {
  uint32_t first_block[kLaunches];
  // Its blocks of the decode launch: copies alone, or tiles, fills and then those for tap tables.
  // The tiles of a `dct` image are not among them, since they have a launch of their own.
  uint32_t copies, tiles, fills;
  Placement placement;
  Span bytes;
  Rows window;  // Where Placement::from goes: in the slot, or in scratch if it is to be resized.
  TapTable down, across;
  // The first pass's result, in scratch: `middle_height` rows of `middle_size` mid values.
  void* middle;
  uint32_t middle_height, middle_size;
};

// The kernels' argument. All its pointers are to the device.
struct Work {
  const Job* jobs;
  uint32_t count;
  uint32_t first_slot;   // The first job's slot in the batch.
  uint32_t pass_planes;  // How many of a tile's planes fit in shared memory at once.
  uint32_t* status;
  Span excerpts;
  Canvas canvas;
  uint8_t* out;  // The first job's slot.
  Launch launch;
};

constexpr uint32_t kWeighPixels = 4096;  // For one block.

// The argument of the kernels that give each pixel of a batch of masks its weight.
struct Weighing {
  const void* masks;
  const float* by_class;  // For every value of a sample.
  const float* by_slot;
  uint32_t pixels;  // In a slot.
  float* out;
};

}  // namespace liquid::cuda
