// The constants and plain types of an encoded image. docs/format.md specifies the bytes.
// CUDA code includes this file, so it holds nothing but constexpr.
#pragma once

#include <cstddef>
#include <cstdint>

namespace liquid {

// The numbers are those in image headers and in a dataset's index. No header holds kSource.
enum class Format : uint8_t { kSource = 0, kDense = 1, kPacked = 2, kRaw = 3, kDct = 4 };

constexpr uint8_t kMagic[4] = {'L', 'Q', 'T', 'F'};
constexpr uint8_t kVersion = 2;  // That we write. We read all up to it.
// What every header of that version starts with. Any image is longer than the second.
constexpr uint32_t kVersion1FixedBytes = 16, kFixedHeaderBytes = 22;
constexpr uint32_t kChunkEntryBytes = 8;  // A chunk's end and its checksum.
constexpr uint32_t kMostOwnBytes = 512;   // Of a header's bytes that are its format's own.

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
  constexpr Window Times(uint32_t k) const { return {k * top, k * left, k * height, k * width}; }

  // True if it is not empty and lies inside an image of that size.
  constexpr bool fits(uint32_t rows, uint32_t columns) const {
    return height >= 1 && width >= 1 && uint64_t{top} + height <= rows &&
           uint64_t{left} + width <= columns;
  }
};

// A chunk is what has an offset and a checksum of its own. The chunks lie in rows over the image as
// it is stored, which is before any EXIF turn.
struct Grid {
  uint32_t height, width;            // In pixels, as stored.
  uint32_t row_shift, column_shift;  // A chunk's height and width are 2 to these powers.
  uint32_t orientation;              // EXIF's, 1 to 8.
  uint32_t margin;                   // How many pixels around a window its decoding needs.

  constexpr uint32_t rows() const { return ((height - 1) >> row_shift) + 1; }
  constexpr uint32_t columns() const { return ((width - 1) >> column_shift) + 1; }
  constexpr uint32_t count() const { return rows() * columns(); }
  // The size of the header's table, and of the checksum after it.
  constexpr uint32_t table_bytes() const { return kChunkEntryBytes * count() + 4; }

  // Where a window of the upright image lies before the turn.
  constexpr Window Stored(const Window& window) const {
    const uint32_t n = orientation;
    Window turned = n >= 5 ? Window{window.left, window.top, window.width, window.height} : window;
    if (n == 3 || n == 4 || n == 6 || n == 7) turned.top = height - turned.bottom();
    if (n == 2 || n == 3 || n == 7 || n == 8) turned.left = width - turned.right();
    return turned;
  }

  // The rows and columns of chunks that a window of the upright image needs.
  constexpr Window Under(const Window& window) const {
    const Window stored = Stored(window);
    const uint32_t top = (stored.top > margin ? stored.top - margin : 0) >> row_shift;
    const uint32_t left = (stored.left > margin ? stored.left - margin : 0) >> column_shift;
    const uint32_t bottom = stored.bottom() + margin < height ? stored.bottom() + margin : height;
    const uint32_t right = stored.right() + margin < width ? stored.right() + margin : width;
    return {top, left, ((bottom - 1) >> row_shift) + 1 - top,
            ((right - 1) >> column_shift) + 1 - left};
  }
};

// A chunk is a tile. In `raw`, whose rows are unbroken, and in version 1, it is a whole band.
constexpr Grid GridOf(Format format, const Shape& upright, uint32_t orientation = 1,
                      uint32_t margin = 0, uint32_t version = kVersion) {
  constexpr uint32_t kTileShift = 6, kBandShift = 20;
  static_assert(1u << kTileShift == kTile && 1u << kBandShift == kMaxSide);
  const bool transposed = orientation >= 5, bands = format == Format::kRaw || version == 1;
  return {transposed ? upright.width : upright.height,
          transposed ? upright.height : upright.width,
          kTileShift,
          bands ? kBandShift : kTileShift,
          orientation,
          margin};
}

// Whether a header of that version may name that format.
constexpr bool IsKnown(Format format, uint32_t version) {
  return format >= Format::kDense && format <= (version == 1 ? Format::kRaw : Format::kDct);
}

// No header of an image of that size is larger, whatever its format and version.
constexpr uint32_t MostHeaderBytes(const Shape& shape) {
  return kFixedHeaderBytes + kMostOwnBytes + GridOf(Format::kPacked, shape).table_bytes();
}

// Whether a header of version 2 and that format may have that turn, that margin and that size.
// dct::Frame::suits checks the rest for `dct`.
constexpr bool SuitsFormat(Format format, const Grid& grid, uint32_t header_bytes) {
  const uint32_t own_bytes = header_bytes - kFixedHeaderBytes - grid.table_bytes();
  if (format != Format::kDct) return grid.orientation == 1 && grid.margin == 0 && own_bytes == 0;
  return grid.orientation - 1 < 8 && grid.margin <= 1 && own_bytes <= kMostOwnBytes;
}

// The flags that plane `plane` of a tile may carry.
constexpr uint8_t AllowedFlags(Format format, const Shape& shape, uint32_t plane) {
  const uint8_t coding = format == Format::kDense ? kRice : 0;
  if (plane % shape.depth != 0) return coding;
  const uint32_t channel = plane / shape.depth;
  const bool red_or_blue = shape.channels >= 3 && (channel == 0 || channel == 2);
  return coding | kGradient | (red_or_blue ? kMinusGreen : 0);
}

}  // namespace liquid
