// A block finds its tile in an excerpt, trusting none of the bytes, and writes its part of the
// window. The checks are those of ParseExcerpt, but for the checksum and other blocks' bands.
#pragma once

#include "custom_ops/cuda/tile.cuh"

namespace liquid::cuda {

constexpr uint32_t kMagicWord = kMagic[0] | kMagic[1] << 8 | kMagic[2] << 16 | kMagic[3] << 24;

struct Band {
  Format format;
  Shape image;
  Span bytes;
};

// Fails on all lanes unless the band lies in the job's bytes, in an image that suits the job.
template <typename Sample>
LIQUID_DEVICE bool FindBand(const Job& job, uint32_t channels, uint32_t number, Band* band) {
  const Window& from = job.placement.from;
  // Lanes 0 to 3 fetch a word each, here and for the band table.
  const uint32_t fixed = LoadLittle<uint32_t>(job.bytes.data + 4 * (Lane() % 4));
  const uint32_t magic = FromLane(fixed, 0), kinds = FromLane(fixed, 1);
  const auto format = static_cast<Format>(kinds >> 8 & 255);
  const Shape image{FromLane(fixed, 2), FromLane(fixed, 3), channels, sizeof(Sample)};
  if (magic != kMagicWord || format < Format::kDense || format > Format::kRaw) return false;
  if ((kinds & 0xFFFF00FF) != (kVersion | image.depth << 16 | channels << 24)) return false;
  if (!image.within_limits() || !from.fits(image.height, image.width)) return false;
  const uint32_t header = image.header_bytes();
  if (job.bytes.size < header) return false;

  const uint32_t edge = Lane() == 0   ? from.first_band()
                        : Lane() == 1 ? from.end_band()
                                      : number + Lane() % 2;
  const uint32_t offset =
      edge == 0 ? header : LoadLittle<uint32_t>(job.bytes.data + kFixedHeaderBytes + 8 * edge - 8);
  const uint32_t first = FromLane(offset, 0), last = FromLane(offset, 1);
  const uint32_t begin = FromLane(offset, 2), end = FromLane(offset, 3);
  if (first > begin || begin > end || end > last) return false;
  if (job.bytes.size - header != last - first) return false;
  *band = {format, image, {job.bytes.data + header + (begin - first), end - begin}};
  if (format == Format::kRaw) {
    return end - begin == Min(kTile, image.height - number * kTile) * image.row_bytes();
  }
  return end - begin >= image.tiles_across() * (4 + kDescriptorBytes * image.planes());
}

LIQUID_DEVICE bool FindTile(const Band& band, uint32_t column, Span* tile) {
  const uint32_t table = 4 * band.image.tiles_across(), edge = column + Lane() % 2;
  const uint32_t offset = edge == 0 ? table : LoadLittle<uint32_t>(band.bytes.data + 4 * edge - 4);
  const uint32_t begin = FromLane(offset, 0), end = FromLane(offset, 1);
  if (begin < table || begin > end || end > band.bytes.size) return false;
  *tile = {band.bytes.data + begin, end - begin};
  return true;
}

template <typename Sample>
LIQUID_DEVICE void CopyRawTile(const Band& band, uint32_t column, const TileTarget& target) {
  const Shape part{target.part.height, target.part.width, band.image.channels, sizeof(Sample)};
  const size_t stride = band.image.row_bytes();
  const size_t first =
      target.part.top * stride + (column * kTile + target.part.left) * part.planes();
  if (!target.flip && !target.class_map) {
    return WriteRows(target.out, part.height, part.row_bytes(),
                     GlobalRows{band.bytes, first, stride});
  }
  WriteSamples<Sample>(target.out, part, [&](uint32_t y, uint32_t x, uint32_t c) {
    const uint32_t at = (target.flip ? part.width - 1 - x : x) * part.planes() + c * part.depth;
    return Mapped<Sample>(target.class_map,
                          LoadLittle<Sample>(band.bytes.data + first + y * stride + at));
  });
}

// Does tile `index` of those under the job's window. Fails on all threads, or on none.
template <typename Sample>
LIQUID_DEVICE bool PlaceTile(const Work& work, const Job& job, uint32_t index) {
  const Window from = job.placement.from;
  const uint32_t across = DivideUp(from.right(), kTile) - from.left / kTile;
  const uint32_t number = from.first_band() + index / across;
  const uint32_t column = from.left / kTile + index % across;
  Band band;
  if (!FindBand<Sample>(job, work.canvas.shape.channels, number, &band)) return false;

  const uint32_t y = number * kTile, x = column * kTile;
  const uint32_t top = Max(from.top, y), bottom = Min(from.bottom(), y + kTile);
  const uint32_t left = Max(from.left, x), right = Min(from.right(), x + kTile);
  // The resize launch flips and maps what it resizes.
  const bool last_step = !job.placement.resizes(), flip = last_step && job.placement.flip;
  const size_t corner = (top - from.top) * job.window.stride +
                        (flip ? from.right() - right : left - from.left) * band.image.planes();
  const TileTarget target{{top - y, left - x, bottom - top, right - left},
                          {job.window.data + corner, job.window.stride},
                          flip,
                          last_step ? work.canvas.class_map : nullptr};
  if (band.format == Format::kRaw) {
    CopyRawTile<Sample>(band, column, target);
    return true;
  }
  const Shape shape{Min(kTile, band.image.height - y), Min(kTile, band.image.width - x),
                    band.image.channels, sizeof(Sample)};
  Span tile;
  return FindTile(band, column, &tile) &&
         TileDecoder<Sample>(work, shape, tile, target).Decode(band.format);
}

}  // namespace liquid::cuda
