// The constants and plain types of an encoded image. docs/format.md specifies the bytes.
// CUDA code includes this file, so it holds nothing but constexpr.
#pragma once

#include <cstddef>
#include <cstdint>

namespace liquid {

// The numbers are those in image headers and in a dataset's index. No header holds kSource.
enum class Format : uint8_t { kSource = 0, kDense = 1, kPacked = 2, kRaw = 3 };

constexpr uint8_t kMagic[4] = {'L', 'Q', 'T', 'F'};
constexpr uint8_t kVersion = 1;
constexpr uint32_t kFixedHeaderBytes = 16;

constexpr uint32_t kMaxChannels = 16;
constexpr uint32_t kMaxSide = 1u << 20;
constexpr uint64_t kMaxPixels = 1u << 28;
constexpr uint64_t kMaxImageBytes = 1u << 30;

constexpr uint32_t kTile = 64;  // A tile's side, and a band's height.
constexpr uint32_t kBlock = 8;  // A block's side, and a strip's width.
constexpr uint32_t kStrips = kTile / kBlock;
constexpr uint32_t kMaxPlanes = 2 * kMaxChannels;

// A plane's descriptor is its flags, its first sample, and the uint16 size of its body.
constexpr uint32_t kDescriptorBytes = 4;
constexpr uint8_t kRice = 1;
constexpr uint8_t kGradient = 2;
constexpr uint8_t kMinusGreen = 4;

constexpr uint32_t DivideUp(uint32_t n, uint32_t unit) { return (n + unit - 1) / unit; }

struct Shape {
  uint32_t height, width, channels;
  uint32_t depth;  // Bytes a sample: 1 or 2.

  // A pixel has one byte in each plane.
  constexpr uint32_t planes() const { return channels * depth; }
  constexpr size_t row_bytes() const { return size_t{width} * planes(); }
  constexpr size_t bytes() const { return height * row_bytes(); }
  constexpr uint32_t bands() const { return DivideUp(height, kTile); }
  constexpr uint32_t tiles_across() const { return DivideUp(width, kTile); }
  constexpr uint32_t header_bytes() const { return kFixedHeaderBytes + 8 * bands() + 4; }

  constexpr bool well_formed() const {
    return height >= 1 && width >= 1 && channels >= 1 && channels <= kMaxChannels &&
           (depth == 1 || depth == 2);
  }
  constexpr bool within_limits() const {
    return height <= kMaxSide && width <= kMaxSide && uint64_t{height} * width <= kMaxPixels &&
           bytes() <= kMaxImageBytes;
  }
};

struct Window {
  uint32_t top, left, height, width;

  constexpr uint32_t bottom() const { return top + height; }
  constexpr uint32_t right() const { return left + width; }
  constexpr uint32_t first_band() const { return top / kTile; }
  constexpr uint32_t end_band() const { return DivideUp(bottom(), kTile); }

  // True if it is not empty and lies inside an image of that size.
  constexpr bool fits(uint32_t rows, uint32_t columns) const {
    return height >= 1 && width >= 1 && uint64_t{top} + height <= rows &&
           uint64_t{left} + width <= columns;
  }
};

// The flags that plane `plane` of a tile may carry.
constexpr uint8_t AllowedFlags(Format format, const Shape& shape, uint32_t plane) {
  const uint8_t coding = format == Format::kDense ? kRice : 0;
  if (plane % shape.depth != 0) return coding;
  const uint32_t channel = plane / shape.depth;
  const bool red_or_blue = shape.channels >= 3 && (channel == 0 || channel == 2);
  return coding | kGradient | (red_or_blue ? kMinusGreen : 0);
}

}  // namespace liquid
