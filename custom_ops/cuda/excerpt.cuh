// A block finds its tile in an excerpt, trusting none of the bytes, and writes its part of the
// window. The checks are those of ParseExcerpt, but for the checksum and other blocks' chunks.
#pragma once

#include "custom_ops/cuda/tile.cuh"

namespace liquid::cuda {

constexpr uint32_t kMagicWord = kMagic[0] | kMagic[1] << 8 | kMagic[2] << 16 | kMagic[3] << 24;

struct Image {
  uint32_t version;
  Format format;
  Shape shape;  // Upright.
  Grid grid;
  uint32_t header_bytes;
};

// Fails on all lanes unless the job's bytes start with the header of an image that suits the job.
template <typename Sample>
LIQUID_DEVICE bool FindImage(const Job& job, uint32_t channels, Image* image) {
  if (job.bytes.size < 24) return false;
  // Lanes 0 to 5 fetch a word each.
  const uint32_t fixed = LoadLittle<uint32_t>(job.bytes.data + 4 * Min(Lane(), 5));
  const uint32_t magic = FromLane(fixed, 0), kinds = FromLane(fixed, 1), version = kinds & 255;
  const auto format = static_cast<Format>(kinds >> 8 & 255);
  const Shape shape{FromLane(fixed, 2), FromLane(fixed, 3), channels, sizeof(Sample)};
  const uint32_t stated_bytes = FromLane(fixed, 4), turn = FromLane(fixed, 5);
  if (magic != kMagicWord || !IsKnown(format, version)) return false;
  if (version < 1 || version > kVersion || kinds >> 16 != (shape.depth | channels << 8)) {
    return false;
  }
  if (!shape.within_limits() || !job.placement.from.fits(shape.height, shape.width)) return false;
  if (version == 1) {
    const Grid grid = GridOf(format, shape, 1, 0, version);
    *image = {version, format, shape, grid, kVersion1FixedBytes + grid.table_bytes()};
  } else {
    const Grid grid = GridOf(format, shape, turn & 255, turn >> 8 & 255);
    if (!SuitsFormat(format, grid, stated_bytes)) return false;
    *image = {version, format, shape, grid, stated_bytes};
  }
  return job.bytes.size >= image->header_bytes;
}

// Where a chunk starts in the whole image. The column may be the one past the last.
LIQUID_DEVICE uint32_t ChunkBegin(const Job& job, const Image& image, uint32_t row,
                                  uint32_t column) {
  const uint32_t number = row * image.grid.columns() + column;
  const uint8_t* table = job.bytes.data + image.header_bytes - image.grid.table_bytes();
  return number == 0 ? image.header_bytes
                     : LoadLittle<uint32_t>(table + kChunkEntryBytes * (number - 1));
}

// The chunk is one of those under the job's window. Fails on all lanes unless it lies in the job's
// bytes, and the runs fill those exactly.
LIQUID_DEVICE bool FindChunk(const Job& job, const Image& image, uint32_t row, uint32_t column,
                             Span* chunk) {
  const Window under = image.grid.Under(job.placement.from);
  const uint32_t edge = ChunkBegin(job, image, row, Lane() < 2 ? column + Lane() : under.left);
  uint32_t above = 0, total = 0;
  // Each lane measures one run.
  LIQUID_ROLLED
  for (uint32_t first = under.top; first < under.bottom(); first += kWarp) {
    const uint32_t own = first + Lane();
    const uint32_t size = own < under.bottom() ? ChunkBegin(job, image, own, under.right()) -
                                                     ChunkBegin(job, image, own, under.left)
                                               : 0;
    const uint32_t sum = total + InclusiveSum(size);
    if (row - first < kWarp) above = FromLane(sum - size, row - first);
    total = FromLane(sum, kWarp - 1);
  }
  const uint32_t begin = FromLane(edge, 0), end = FromLane(edge, 1), run = FromLane(edge, 2);
  if (run > begin || begin > end || uint64_t{above} + (end - run) > total) return false;
  if (job.bytes.size - image.header_bytes != total) return false;
  *chunk = {job.bytes.data + image.header_bytes + above + (begin - run), end - begin};
  return true;
}

// In version 1, a band starts with the ends of its tiles.
LIQUID_DEVICE bool FindTileInBand(Span band, uint32_t tiles_across, uint32_t column, Span* tile) {
  const uint32_t table = 4 * tiles_across, edge = column + Lane() % 2;
  if (band.size < table) return false;
  const uint32_t offset = edge == 0 ? table : LoadLittle<uint32_t>(band.data + 4 * edge - 4);
  const uint32_t begin = FromLane(offset, 0), end = FromLane(offset, 1);
  if (begin < table || begin > end || end > band.size) return false;
  *tile = {band.data + begin, end - begin};
  return true;
}

template <typename Sample>
LIQUID_DEVICE void CopyRawTile(const Shape& image, Span band, uint32_t column,
                               const TileTarget& target) {
  const Shape part{target.part.height, target.part.width, image.channels, sizeof(Sample)};
  const size_t stride = image.row_bytes();
  const size_t first =
      target.part.top * stride + (column * kTile + target.part.left) * part.planes();
  if (!target.flip && !target.class_map) {
    return WriteRows(target.out, part.height, part.row_bytes(), GlobalRows{band, first, stride});
  }
  WriteSamples<Sample>(target.out, part, [&](uint32_t y, uint32_t x, uint32_t c) {
    const uint32_t at = (target.flip ? part.width - 1 - x : x) * part.planes() + c * part.depth;
    return Mapped<Sample>(target.class_map,
                          LoadLittle<Sample>(band.data + first + y * stride + at));
  });
}

// One of the squares of 64x64 pixels that the upright image is divided into.
struct Square {
  uint32_t row, column;
  TileTarget target;
};

// Number `index` of those under the job's window.
LIQUID_DEVICE Square SquareOf(const Work& work, const Job& job, uint32_t index) {
  const Window from = job.placement.from;
  const uint32_t across = DivideUp(from.right(), kTile) - from.left / kTile;
  const uint32_t row = from.first_band() + index / across;
  const uint32_t column = from.left / kTile + index % across;
  const uint32_t y = row * kTile, x = column * kTile;
  const uint32_t top = Max(from.top, y), bottom = Min(from.bottom(), y + kTile);
  const uint32_t left = Max(from.left, x), right = Min(from.right(), x + kTile);
  // The second pass of a resize flips and maps by itself.
  const bool last_step = !job.placement.resizes(), flip = last_step && job.placement.flip;
  const size_t corner =
      (top - from.top) * job.window.stride +
      (flip ? from.right() - right : left - from.left) * work.canvas.shape.planes();
  return {row,
          column,
          {{top - y, left - x, bottom - top, right - left},
           {job.window.data + corner, job.window.stride},
           flip,
           last_step ? work.canvas.class_map : nullptr}};
}

// Does tile `index` of those under the job's window. Fails on all threads, or on none.
template <typename Sample>
LIQUID_DEVICE bool PlaceTile(const Work& work, const Job& job, uint32_t index) {
  const auto [row, column, target] = SquareOf(work, job, index);
  Image image;
  Span chunk;
  if (!FindImage<Sample>(job, work.canvas.shape.channels, &image) || image.format == Format::kDct ||
      !FindChunk(job, image, row, column * kTile >> image.grid.column_shift, &chunk)) {
    return false;
  }
  const Shape shape{Min(kTile, image.shape.height - row * kTile),
                    Min(kTile, image.shape.width - column * kTile), image.shape.channels,
                    sizeof(Sample)};
  if (image.format == Format::kRaw) {
    if (chunk.size != shape.height * image.shape.row_bytes()) return false;
    CopyRawTile<Sample>(image.shape, chunk, column, target);
    return true;
  }
  if (image.version == 1 && !FindTileInBand(chunk, image.shape.tiles_across(), column, &chunk)) {
    return false;
  }
  return TileDecoder<Sample>(work, shape, chunk, target).Decode(image.format);
}

}  // namespace liquid::cuda
