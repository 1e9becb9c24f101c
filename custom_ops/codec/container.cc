#include "custom_ops/codec/container.h"

#include <algorithm>

#include "custom_ops/codec/crc32c.h"

namespace liquid {
namespace {

bool BandSizeIsPossible(const Header& header, uint32_t band) {
  const Shape& shape = header.shape;
  const int64_t size = int64_t{header.band_begin(band + 1)} - header.band_begin(band);
  if (header.format == Format::kRaw) {
    return size == std::min(kTile, shape.height - band * kTile) * int64_t(shape.row_bytes());
  }
  return size >= int64_t{shape.tiles_across()} * (4 + kDescriptorBytes * shape.planes());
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

Status ParseHeader(const uint8_t* data, size_t size, Header* header) {
  if (size >= sizeof kMagic && std::memcmp(data, kMagic, sizeof kMagic) != 0) {
    return Status::kNotOurs;
  }
  if (size < kFixedHeaderBytes) return Status::kCutOff;
  if (data[4] != kVersion) return Status::kNewerVersion;
  const auto format = static_cast<Format>(data[5]);
  const Shape shape{Get<uint32_t>(data + 8), Get<uint32_t>(data + 12), data[7], data[6]};
  if (format < Format::kDense || format > Format::kRaw || !shape.well_formed()) {
    return Status::kMalformed;
  }
  if (!shape.within_limits()) return Status::kTooLarge;
  if (size < shape.header_bytes()) return Status::kCutOff;

  *header = {format, shape, data};
  if (Crc32c(data, shape.header_bytes() - 4) != header->checksum()) return Status::kBadChecksum;
  for (uint32_t band = 0; band < shape.bands(); ++band) {
    if (!BandSizeIsPossible(*header, band)) return Status::kMalformed;
  }
  return Status::kOk;
}

Status ParseImage(const uint8_t* data, size_t size, Header* header) {
  if (const Status status = ParseHeader(data, size, header); status != Status::kOk) return status;
  return CompareSizes(size, header->band_begin(header->shape.bands()));
}

Status ParseExcerpt(const uint8_t* data, size_t size, const Window& window, Excerpt* excerpt) {
  Header header;
  if (const Status status = ParseHeader(data, size, &header); status != Status::kOk) return status;
  if (!window.fits(header.shape.height, header.shape.width)) return Status::kMalformed;
  *excerpt = {header, window, data + header.shape.header_bytes()};
  return CompareSizes(size - header.shape.header_bytes(), header.band_bytes(window));
}

Status Excerpt::VerifyBand(uint32_t number) const {
  const bool sound = Crc32c(band(number), band_size(number)) == header.band_checksum(number);
  return sound ? Status::kOk : Status::kBadChecksum;
}

Status Excerpt::Verify() const {
  for (uint32_t number = window.first_band(); number < window.end_band(); ++number) {
    if (const Status status = VerifyBand(number); status != Status::kOk) return status;
  }
  return Status::kOk;
}

void SealImage(Format format, const Shape& shape, uint8_t* image) {
  std::memcpy(image, kMagic, sizeof kMagic);
  image[4] = kVersion;
  image[5] = static_cast<uint8_t>(format);
  image[6] = shape.depth;
  image[7] = shape.channels;
  Put(shape.height, image + 8);
  Put(shape.width, image + 12);
  const Header header{format, shape, image};
  for (uint32_t band = 0; band < shape.bands(); ++band) {
    const uint32_t begin = header.band_begin(band);
    Put(Crc32c(image + begin, header.band_begin(band + 1) - begin),
        image + kFixedHeaderBytes + 8 * band + 4);
  }
  Put(Crc32c(image, shape.header_bytes() - 4), image + shape.header_bytes() - 4);
}

}  // namespace liquid
