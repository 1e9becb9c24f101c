// The tables and the working memory of the SIMD decoder of `dct`.
#pragma once

#include "custom_ops/codec/bytes.h"
#include "custom_ops/codec/dct_format.h"

namespace liquid::dct {

// The inputs that the transform takes together, for a whole block and for its corner.
constexpr uint8_t kPairs[2][4][2] = {{{0, 4}, {1, 3}, {2, 6}, {5, 7}}, {{0, 2}, {1, 3}}};

// For one width. A 16-bit lane takes the two `bytes` that hold its number, and multiplies by
// `to_top` to drop the bits above it. The high half of its product with `scale` is then the number.
struct alignas(128) Unpacking {
  uint8_t bytes[2 * kGroupBlocks];
  int16_t to_top[kGroupBlocks], scale[kGroupBlocks];
};

struct Tables {
  Unpacking unpacking[kMaxWidth + 1] = {};
  int16_t steps[256] = {};                       // What each patch adds.
  uint16_t value_offsets[2][kBlock][4][2] = {};  // By column, for each of kPairs.
  int32_t column_biases[kBlock] = {};

  constexpr Tables() {
    for (uint32_t width = 0; width <= kMaxWidth; ++width) {
      for (uint32_t lane = 0; lane < kGroupBlocks; ++lane) {
        const uint32_t bit = lane % 8 * width;
        unpacking[width].bytes[2 * lane] = bit / 8;
        unpacking[width].bytes[2 * lane + 1] = bit / 8 + 1;
        unpacking[width].to_top[lane] = int16_t(1 << (16 - width - bit % 8));
        unpacking[width].scale[lane] = 1 << width;
      }
    }
    for (uint32_t code = 0; code < 2 * kSkip; ++code) steps[code] = code % 2 ? -1 : 1;
    uint32_t positions[kPositions] = {};
    for (uint32_t position = 0; position < kPositions; ++position) {
      positions[kOrder[position]] = position;
    }
    for (uint32_t column = 0; column < kBlock; ++column) {
      column_biases[column] = (1 << 10) + (column == 0 ? kColumnBias << 11 : 0);
      for (uint32_t i = 0; i < 16; ++i) {
        const uint32_t row = kPairs[i / 8][i / 2 % 4][i % 2];
        value_offsets[i / 8][column][i / 2 % 4][i % 2] = positions[8 * row + column] * kGroupBlocks;
      }
    }
  }
};

inline constexpr Tables kTables;

// A quantisation table, in the order of Tables::value_offsets.
struct Quantizer {
  uint32_t pairs[2][kBlock][4];

  void Load(const uint8_t* table) {
    const auto step = [&](uint32_t offset) -> uint32_t {
      return Get<uint16_t>(table + 2 * (offset / kGroupBlocks));
    };
    for (uint32_t i = 0; i < 2 * kBlock * 4; ++i) {
      const uint16_t* const at = kTables.value_offsets[i / 32][i / 4 % kBlock][i % 4];
      pairs[i / 32][i / 4 % kBlock][i % 4] = step(at[0]) | step(at[1]) << 16;
    }
  }
};

constexpr uint32_t kMostPackedBytes = kHeadBytes + kPositions / 2 + 2 * kMaxWidth * kPositions;
constexpr uint32_t kOverread = 32;

struct alignas(64) GroupMemory {
  int16_t values[kGroupValues + 32];  // Position by position.
  // A copy of a group that lies too near the end of the input for whole vectors.
  uint8_t padded[kMostPackedBytes + kOverread];
};

// A wider window is decoded in strips, so that its rows of samples stay in the cache.
constexpr uint32_t kStripWidth = 1024;
constexpr uint32_t kRowPadding = 64;
constexpr uint32_t kTurnedRows = 32;

struct alignas(64) Memory {
  GroupMemory group;
  // For each component, a row of groups, and the row of samples above it.
  uint8_t samples[kMaxComponents][(kGroupSide + 2) * (kStripWidth + kRowPadding)];
  uint8_t upsampled[2][kStripWidth + 4 * kRowPadding];
  uint8_t rgb[3 * kStripWidth];
  uint8_t unturned[kTurnedRows * 4 * kStripWidth];  // Rows that wait for their EXIF turn.
  Quantizer quantizers[kMaxComponents];
};

}  // namespace liquid::dct
