#include "custom_ops/codec/codec.h"

#include <algorithm>

#include "custom_ops/codec/dct.h"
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

Status CopyRawBand(const Excerpt& excerpt, const Run& run, Pixels<uint8_t> out) {
  if (!excerpt.Sound(run.chunk(0))) return Status::kBadChecksum;
  const Shape& shape = excerpt.header.shape;
  const Window& window = excerpt.window;
  const Window part = PartInTile(window, run.row, window.left / kTile);
  const uint8_t* row =
      run.data + part.top * shape.row_bytes() + size_t{window.left} * shape.planes();
  for (uint32_t y = 0; y < part.height; ++y, row += shape.row_bytes(), out.data += out.stride) {
    std::memcpy(out.data, row, size_t{window.width} * shape.planes());
  }
  return Status::kOk;
}

// In version 1, a band starts with the ends of its tiles.
bool FindTileInBand(const Run& band, uint32_t tiles_across, uint32_t tile, Chunk* found) {
  const uint32_t table_bytes = 4 * tiles_across, end = Get<uint32_t>(band.data + 4 * tile);
  const uint32_t begin = tile == 0 ? table_bytes : Get<uint32_t>(band.data + 4 * (tile - 1));
  if (begin < table_bytes || begin > end || end > band.size) return false;
  *found = {band.data + begin, end - begin, 0};
  return true;
}

// `below` is where the next run starts, for prefetching.
Status DecodeBand(const Excerpt& excerpt, const Run& run, const uint8_t* below, Pixels<uint8_t> out,
                  Scratch* scratch, const DecodeOptions& options) {
  const Header& header = excerpt.header;
  const Window& window = excerpt.window;
  const bool in_band = header.version() == 1;
  if (in_band && !excerpt.Sound(run.chunk(0))) return Status::kBadChecksum;
  DecodeTileFn* const decode_tile = TileDecoder(options.target);
  const uint32_t first = window.left / kTile, last = (window.right() - 1) / kTile;

  for (uint32_t column = first; column <= last; ++column) {
    Chunk tile;
    if (in_band) {
      if (!FindTileInBand(run, header.shape.tiles_across(), column, &tile)) {
        return Status::kMalformed;
      }
    } else if (!excerpt.Sound(tile = run.chunk(column))) {
      return Status::kBadChecksum;
    }
    const EncodedTile encoded{header.format, TileShape(header.shape, run.row, column),
                              tile.data,     tile.size,
                              excerpt.end(), column < last ? tile.data + tile.size : below};
    const Window part = PartInTile(window, run.row, column);
    if (!decode_tile(encoded, part, out, options.stream, scratch)) return Status::kMalformed;
    out.data += part.width * header.shape.planes();
  }
  return Status::kOk;
}

}  // namespace

size_t EncodedBound(Format format, const Shape& shape) {
  const Grid grid = GridOf(format, shape);
  const size_t header = kFixedHeaderBytes + grid.table_bytes();
  if (format == Format::kRaw) return header + shape.bytes();
  // No plane is larger than its bit-packed form, with every block present at full width.
  const size_t blocks = size_t{DivideUp(shape.height, kBlock)} * DivideUp(shape.width, kBlock);
  const size_t plane = grid.count() * (kDescriptorBytes + kStrips) + blocks * (4 + kBlock * kBlock);
  return header + shape.planes() * plane + kEncodeSlack;
}

size_t Encode(Format format, const Shape& shape, const uint8_t* pixels, uint8_t* out,
              Scratch* scratch, Target target) {
  ImageWriter writer(format, shape, out);
  for (uint32_t band = 0; band < shape.bands(); ++band) {
    const uint8_t* rows = pixels + band * kTile * shape.row_bytes();
    if (format == Format::kRaw) {
      const size_t size = TileShape(shape, band, 0).height * shape.row_bytes();
      std::memcpy(writer.next(), rows, size);
      writer.Add(size);
      continue;
    }
    for (uint32_t tile = 0; tile < shape.tiles_across(); ++tile) {
      const Pixels<const uint8_t> in{rows + tile * kTile * shape.planes(), shape.row_bytes()};
      const Shape size = TileShape(shape, band, tile);
      writer.Add(TileEncoder(target)(format, size, in, writer.next(), scratch));
    }
  }
  return writer.Seal();
}

Status Decode(const Excerpt& excerpt, Pixels<uint8_t> out, Scratch* scratch,
              const DecodeOptions& options) {
  if (excerpt.header.format == Format::kDct) {
    return dct::Decode(excerpt, out, &scratch->dct, options.target);
  }
  const Window& window = excerpt.window;
  Status status = Status::kOk;
  for (Run run = excerpt.first_run(); status == Status::kOk && run.row < excerpt.chunks.bottom();) {
    const Run below = excerpt.after(run);
    const size_t y = std::max(window.top, run.row * kTile) - window.top;
    const Pixels<uint8_t> rows{out.data + y * out.stride, out.stride};
    status = excerpt.header.format == Format::kRaw
                 ? CopyRawBand(excerpt, run, rows)
                 : DecodeBand(excerpt, run, below.data, rows, scratch, options);
    run = below;
  }
  if (options.stream) hwy::FlushStream();
  return status;
}

}  // namespace liquid
