#include "custom_ops/codec/container.h"

#include <algorithm>

#include "custom_ops/codec/crc32c.h"
#include "custom_ops/codec/dct.h"

namespace liquid {
namespace {

bool ChunkSizesArePossible(const Header& header) {
  const Shape& shape = header.shape;
  const uint32_t descriptors = header.format == Format::kDct
                                   ? 2 * dct::FrameOf(header).tile_groups()
                                   : kDescriptorBytes * shape.planes();
  const int64_t least =
      header.version() == 1 ? int64_t{shape.tiles_across()} * (4 + descriptors) : descriptors;
  const uint32_t count = header.grid.count();
  const uint8_t* entry = header.entry(0);
  int64_t begin = header.size;
  for (uint32_t chunk = 0; chunk < count; ++chunk, entry += kChunkEntryBytes) {
    const int64_t size = Get<uint32_t>(entry) - begin;
    begin += size;
    if (header.format == Format::kRaw) {
      const uint32_t rows = std::min(kTile, shape.height - chunk * kTile);
      if (size != rows * int64_t(shape.row_bytes())) return false;
    } else if (size < least) {
      return false;
    }
  }
  return true;
}

Status CompareSizes(size_t actual, size_t expected) {
  if (actual < expected) return Status::kCutOff;
  return actual == expected ? Status::kOk : Status::kMalformed;
}

}  // namespace

const char* Describe(Status status) {
  switch (status) {
    case Status::kOk:
      return "is sound";
    case Status::kNotOurs:
      return "does not start as a liquid_tf image does";
    case Status::kNewerVersion:
      return "is damaged, or was written by a newer liquid_tf";
    case Status::kTooLarge:
      return "is past the limit of 2^28 pixels, 2^20 a side and 1 GiB";
    case Status::kCutOff:
      return "is cut off";
    case Status::kBadChecksum:
      return "fails its checksum";
    case Status::kMalformed:
      break;
  }
  return "is malformed";
}

uint32_t Header::BytesOf(const Window& chunks) const {
  uint32_t bytes = 0;
  for (uint32_t row = chunks.top; row < chunks.bottom(); ++row) {
    bytes += begin(row, chunks.right()) - begin(row, chunks.left);
  }
  return bytes;
}

Status ParseHeader(const uint8_t* data, size_t size, Header* header) {
  if (size >= sizeof kMagic && std::memcmp(data, kMagic, sizeof kMagic) != 0) {
    return Status::kNotOurs;
  }
  if (size < kFixedHeaderBytes) return Status::kCutOff;
  const uint32_t version = data[4];
  if (version < 1 || version > kVersion) return Status::kNewerVersion;
  const auto format = static_cast<Format>(data[5]);
  const Shape shape{Get<uint32_t>(data + 8), Get<uint32_t>(data + 12), data[7], data[6]};
  if (!IsKnown(format, version) || !shape.well_formed()) {
    return Status::kMalformed;
  }
  if (!shape.within_limits()) return Status::kTooLarge;
  if (version == 1) {
    const Grid grid = GridOf(format, shape, 1, 0, version);
    *header = {format, shape, grid, data, kVersion1FixedBytes + grid.table_bytes()};
  } else {
    const Grid grid = GridOf(format, shape, data[20], data[21]);
    *header = {format, shape, grid, data, Get<uint32_t>(data + 16)};
    if (!SuitsFormat(format, grid, header->size)) return Status::kMalformed;
  }
  if (size < header->size) return Status::kCutOff;
  if (Crc32c(data, header->size - 4) != header->checksum()) return Status::kBadChecksum;
  if (format == Format::kDct &&
      !dct::FrameOf(*header).suits(shape, header->grid.margin, header->own_size())) {
    return Status::kMalformed;
  }
  return ChunkSizesArePossible(*header) ? Status::kOk : Status::kMalformed;
}

Status ParseImage(const uint8_t* data, size_t size, Header* header) {
  if (const Status status = ParseHeader(data, size, header); status != Status::kOk) return status;
  return CompareSizes(size, header->image_size());
}

Status ParseExcerpt(const uint8_t* data, size_t size, const Window& window, Excerpt* excerpt) {
  Header header;
  if (const Status status = ParseHeader(data, size, &header); status != Status::kOk) return status;
  if (!window.fits(header.shape.height, header.shape.width)) return Status::kMalformed;
  *excerpt = Excerpt::At(header, window, data + header.size, false);
  return CompareSizes(size - header.size, excerpt->size);
}

Excerpt Excerpt::At(const Header& header, const Window& window, const uint8_t* data, bool gaps) {
  const Window chunks = header.grid.Under(window);
  const uint32_t size = gaps ? header.ExtentOf(chunks) : header.BytesOf(chunks);
  return {header, window, chunks, data, size, gaps, false};
}

Excerpt Excerpt::OfImage(const Header& header, const Window& window) {
  Excerpt excerpt = At(header, window, header.bytes, true);
  excerpt.data += header.begin(excerpt.chunks.top, excerpt.chunks.left);
  return excerpt;
}

Run Excerpt::RunAt(uint32_t row, const uint8_t* at) const {
  const uint32_t first = row * header.grid.columns() + chunks.left, begin = header.begin(first);
  const uint32_t size = header.begin(first + chunks.width) - begin;
  return {row, at, begin, size, chunks.left, header.entry(first)};
}

Run Excerpt::after(const Run& run) const {
  if (run.row + 1 == chunks.bottom()) return {chunks.bottom(), end(), 0, 0, 0, nullptr};
  const uint32_t step = gaps ? header.begin(run.row + 1, chunks.left) - run.begin : run.size;
  return RunAt(run.row + 1, run.data + step);
}

bool Excerpt::Sound(const Chunk& chunk) const {
  return verified || Crc32c(chunk.data, chunk.size) == chunk.checksum;
}

Status Excerpt::Verify() {
  for (Run run = first_run(); !verified && run.row < chunks.bottom(); run = after(run)) {
    for (uint32_t column = chunks.left; column < chunks.right(); ++column) {
      if (!Sound(run.chunk(column))) return Status::kBadChecksum;
    }
  }
  verified = true;
  return Status::kOk;
}

void Excerpt::Gather(uint8_t* out) const {
  out = std::copy_n(header.bytes, header.size, out);
  for (Run run = first_run(); run.row < chunks.bottom(); run = after(run)) {
    out = std::copy_n(run.data, run.size, out);
  }
}

ImageWriter::ImageWriter(Format format, const Shape& upright, uint8_t* image, const uint8_t* own,
                         uint32_t own_size, uint32_t orientation, uint32_t margin)
    : image_(image),
      entry_(std::copy_n(own, own_size, image + kFixedHeaderBytes)),
      size_(entry_ - image + GridOf(format, upright, orientation).table_bytes()) {
  std::memcpy(image, kMagic, sizeof kMagic);
  image[4] = kVersion;
  image[5] = static_cast<uint8_t>(format);
  image[6] = upright.depth;
  image[7] = upright.channels;
  Put(upright.height, image + 8);
  Put(upright.width, image + 12);
  Put(size_, image + 16);
  image[20] = orientation;
  image[21] = margin;
}

void ImageWriter::Add(uint32_t size) {
  Put(Crc32c(next(), size), entry_ + 4);
  Put(size_ += size, entry_);
  entry_ += kChunkEntryBytes;
}

size_t ImageWriter::Seal() {
  Put(Crc32c(image_, entry_ - image_), entry_);
  return size_;
}

}  // namespace liquid
