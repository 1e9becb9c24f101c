#include "custom_ops/codec/codec.h"

#include <algorithm>

#include "hwy/cache_control.h"

namespace liquid {
namespace {

Shape TileShape(const Shape& image, uint32_t band, uint32_t tile) {
  return {std::min(kTile, image.height - band * kTile), std::min(kTile, image.width - tile * kTile),
          image.channels, image.depth};
}

// The part of `window` that lies in a tile, in the tile's own coordinates.
Window PartInTile(const Window& window, uint32_t band, uint32_t tile) {
  const uint32_t y = band * kTile, x = tile * kTile;
  const uint32_t top = std::max(window.top, y), left = std::max(window.left, x);
  return {top - y, left - x, std::min(window.bottom(), y + kTile) - top,
          std::min(window.right(), x + kTile) - left};
}

void CopyRawBand(const Excerpt& excerpt, uint32_t band, uint8_t* out, size_t stride) {
  const Shape& shape = excerpt.header.shape;
  const Window& window = excerpt.window;
  const Window part = PartInTile(window, band, window.left / kTile);
  const uint8_t* row =
      excerpt.band(band) + part.top * shape.row_bytes() + size_t{window.left} * shape.planes();
  for (uint32_t y = 0; y < part.height; ++y, row += shape.row_bytes(), out += stride) {
    std::memcpy(out, row, size_t{window.width} * shape.planes());
  }
}

// Unchecked. `band` is a band's bytes.
uint32_t TileBegin(const Shape& shape, const uint8_t* band, uint32_t tile) {
  return tile == 0 ? 4 * shape.tiles_across() : Get<uint32_t>(band + 4 * (tile - 1));
}

Status DecodeBand(const Excerpt& excerpt, uint32_t band, Pixels<uint8_t> out, Scratch* scratch,
                  const DecodeOptions& options) {
  const Shape& shape = excerpt.header.shape;
  const Window& window = excerpt.window;
  const uint8_t* bytes = excerpt.band(band);
  const uint8_t* readable_end = excerpt.bands + excerpt.header.band_bytes(window);
  const uint32_t table_bytes = 4 * shape.tiles_across();
  DecodeTileFn* const decode_tile = TileDecoder(options.target);
  const uint32_t first = window.left / kTile, last = (window.right() - 1) / kTile;
  const uint8_t* below = band + 1 < window.end_band() ? excerpt.band(band + 1) : bytes;
  __builtin_prefetch(below + 4 * first);

  for (uint32_t tile = first; tile <= last; ++tile) {
    const uint32_t begin = TileBegin(shape, bytes, tile);
    const uint32_t end = Get<uint32_t>(bytes + 4 * tile);
    if (begin < table_bytes || begin > end || end > excerpt.band_size(band)) {
      return Status::kMalformed;
    }
    const uint8_t* next = tile < last ? bytes + end : below + TileBegin(shape, below, first);
    const EncodedTile encoded{excerpt.header.format, TileShape(shape, band, tile),
                              bytes + begin,         end - begin,
                              readable_end,          next};
    const Window part = PartInTile(window, band, tile);
    if (!decode_tile(encoded, part, out, options.stream, scratch)) return Status::kMalformed;
    out.data += part.width * shape.planes();
  }
  return Status::kOk;
}

size_t EncodeBand(Format format, const Shape& shape, uint32_t band, const uint8_t* pixels,
                  uint8_t* out, Scratch* scratch, Target target) {
  if (format == Format::kRaw) {
    const size_t size = TileShape(shape, band, 0).height * shape.row_bytes();
    std::memcpy(out, pixels, size);
    return size;
  }
  size_t size = 4 * shape.tiles_across();
  for (uint32_t tile = 0; tile < shape.tiles_across(); ++tile) {
    const Pixels<const uint8_t> in{pixels + tile * kTile * shape.planes(), shape.row_bytes()};
    size += TileEncoder(target)(format, TileShape(shape, band, tile), in, out + size, scratch);
    Put<uint32_t>(size, out + 4 * tile);
  }
  return size;
}

}  // namespace

size_t EncodedBound(Format format, const Shape& shape) {
  if (format == Format::kRaw) return shape.header_bytes() + shape.bytes();
  // No plane is larger than its bit-packed form, with every block present at full width.
  const size_t tiles = size_t{shape.bands()} * shape.tiles_across();
  const size_t blocks = size_t{DivideUp(shape.height, kBlock)} * DivideUp(shape.width, kBlock);
  const size_t plane = tiles * (kDescriptorBytes + kStrips) + blocks * (4 + kBlock * kBlock);
  return shape.header_bytes() + 4 * tiles + shape.planes() * plane + kEncodeSlack;
}

size_t Encode(Format format, const Shape& shape, const uint8_t* pixels, uint8_t* out,
              Scratch* scratch, Target target) {
  size_t size = shape.header_bytes();
  for (uint32_t band = 0; band < shape.bands(); ++band) {
    size += EncodeBand(format, shape, band, pixels + band * kTile * shape.row_bytes(), out + size,
                       scratch, target);
    Put<uint32_t>(size, out + kFixedHeaderBytes + 8 * band);
  }
  SealImage(format, shape, out);
  return size;
}

Status Decode(const Excerpt& excerpt, Pixels<uint8_t> out, Scratch* scratch,
              const DecodeOptions& options) {
  const Window& window = excerpt.window;
  Status status = Status::kOk;
  for (uint32_t band = window.first_band(); band < window.end_band(); ++band) {
    // Checking a band just before its decode also pulls it into the cache.
    if (options.verify && (status = excerpt.VerifyBand(band)) != Status::kOk) break;
    uint8_t* rows = out.data + (std::max(window.top, band * kTile) - window.top) * out.stride;
    if (excerpt.header.format == Format::kRaw) {
      CopyRawBand(excerpt, band, rows, out.stride);
    } else if ((status = DecodeBand(excerpt, band, {rows, out.stride}, scratch, options)) !=
               Status::kOk) {
      break;
    }
  }
  if (options.stream) hwy::FlushStream();
  return status;
}

}  // namespace liquid
