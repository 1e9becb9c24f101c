// The constants and the arithmetic of the format `dct`, which holds a JPEG's quantised
// coefficients. docs/dct.md specifies the bytes. CUDA code includes this file, so it holds nothing
// but constexpr.
#pragma once

#include "custom_ops/codec/format.h"

namespace liquid::dct {

constexpr uint32_t kGroupSide = 4 * kBlock;  // In samples of one component.
constexpr uint32_t kGroupBlocks = 16;
constexpr uint32_t kPositions = kBlock * kBlock;
constexpr uint32_t kGroupValues = kPositions * kGroupBlocks;
constexpr uint32_t kCornerPositions = 16;  // The first positions are the 4x4 lowest frequencies.
constexpr uint32_t kMaxWidth = 10;
constexpr uint32_t kSkip = 127;  // A patch that advances this far changes no value.
constexpr uint32_t kMaxComponents = 3;

// Where each position lies in a block, as 8 * row + column.
#define LIQUID_DCT_ORDER                                                                   \
  {0,  1,  8,  16, 9,  2,  3,  10, 17, 24, 25, 18, 11, 19, 26, 27, 32, 4,  5,  12, 33, 40, \
   48, 41, 34, 20, 13, 6,  7,  14, 21, 28, 35, 42, 49, 56, 57, 50, 43, 36, 29, 22, 15, 23, \
   30, 37, 44, 51, 58, 59, 52, 45, 38, 31, 39, 46, 53, 60, 61, 54, 47, 55, 62, 63}
constexpr uint8_t kOrder[kPositions] = LIQUID_DCT_ORDER;

// A group starts with 16 bits: its pairs of packed positions less one, and above them its base.
constexpr uint32_t kHeadBytes = 2;
constexpr uint32_t PairsOf(uint32_t head) { return (head & 31) + 1; }
constexpr int32_t BaseOf(uint32_t head) { return int16_t(head) >> 5; }

enum class Colors : uint8_t { kGrey = 0, kYCbCr = 1, kRgb = 2 };

// The header's own bytes are the colours, the two shifts, and each component's quantisation table.
constexpr uint32_t kFrameBytes = 3;
constexpr uint32_t kTableBytes = 2 * kPositions;

// One component of an image. A sample covers 2^shift pixels in each direction.
struct Component {
  uint32_t height, width;  // In samples.
  uint32_t shift_y, shift_x;
  uint32_t first_group;  // Among a tile's.

  // The number, within its tile, of the group in that row and column of the component.
  constexpr uint32_t GroupInTile(uint32_t row, uint32_t column) const {
    return first_group + (shift_y ? 0 : row % 2) * (2 >> shift_x) + (shift_x ? 0 : column % 2);
  }
  constexpr uint32_t TileRow(uint32_t row) const { return shift_y ? row : row / 2; }
  constexpr uint32_t TileColumn(uint32_t column) const { return shift_x ? column : column / 2; }

  // libjpeg-turbo repeats the samples of so narrow a component, and interpolates all others.
  constexpr bool repeats() const { return shift_x && width <= 2; }

  // The rows and columns of groups or blocks, by their `side`, that hold the samples of the pixels
  // in `window` and the neighbours that upsampling takes.
  constexpr Window Under(const Window& window, uint32_t side) const {
    const uint32_t top = window.top < shift_y ? 0 : (window.top - shift_y) >> shift_y;
    const uint32_t left = window.left < shift_x ? 0 : (window.left - shift_x) >> shift_x;
    const uint32_t bottom = (window.bottom() >> shift_y) + shift_y;
    const uint32_t right = (window.right() >> shift_x) + shift_x;
    return {top / side, left / side, DivideUp(bottom < height ? bottom : height, side) - top / side,
            DivideUp(right < width ? right : width, side) - left / side};
  }
};

// An image as its JPEG lays it out, before any EXIF turn.
struct Frame {
  uint32_t height, width;
  Colors colors;
  uint32_t shift_y, shift_x;  // Of the second and the third component.

  constexpr uint32_t components() const { return colors == Colors::kGrey ? 1 : kMaxComponents; }
  constexpr uint32_t margin() const { return shift_y | shift_x; }
  constexpr uint32_t own_bytes() const { return kFrameBytes + components() * kTableBytes; }
  constexpr uint32_t tile_groups() const {
    return 4 + (components() - 1) * (4 >> shift_y >> shift_x);
  }
  constexpr Component component(uint32_t index) const {
    if (index == 0) return {height, width, 0, 0, 0};
    return {(height + shift_y) >> shift_y, (width + shift_x) >> shift_x, shift_y, shift_x,
            4 + (index - 1) * (4 >> shift_y >> shift_x)};
  }

  // Whether it is well formed, and agrees with the rest of its header.
  constexpr bool suits(const Shape& shape, uint32_t stated_margin, uint32_t stated_bytes) const {
    return colors <= Colors::kRgb && margin() <= (colors == Colors::kGrey ? 0 : 1) &&
           margin() == stated_margin && own_bytes() == stated_bytes && shape.depth == 1 &&
           shape.channels <= 4;
  }
};

// What upsampling adds to 16 times a sample before it divides, for the pixel in row y and column x.
constexpr uint32_t UpsamplingBias(const Component& component, uint32_t y, uint32_t x) {
  if (component.shift_x && component.shift_y) return 8 - x % 2;
  return 4 + 4 * ((component.shift_x ? x : y) % 2);
}

// Pillow's conversion to grey.
constexpr uint8_t Luma(uint32_t red, uint32_t green, uint32_t blue) {
  return (19595 * red + 38470 * green + 7471 * blue + 0x8000) >> 16;
}

// The first pass of the inverse DCT adds this to its column 0. The second pass thereby rounds its
// results, and adds 128 to them.
constexpr int32_t kColumnBias = 16 + 128 * 32;

}  // namespace liquid::dct
