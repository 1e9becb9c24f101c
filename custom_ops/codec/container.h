// An encoded image above the level of tiles: its header, its bands and their checksums.
#pragma once

#include "custom_ops/codec/bytes.h"
#include "custom_ops/codec/format.h"

namespace liquid {

enum class [[nodiscard]] Status {
  kOk,
  kNotOurs,
  kNewerVersion,
  kTooLarge,
  kCutOff,
  kBadChecksum,
  kMalformed,
};

// Completes the sentence "The image ...".
const char* Describe(Status status);

// A checked header. It points into the bytes that it was parsed from.
struct Header {
  Format format;
  Shape shape;
  const uint8_t* bytes;

  // From the start of the image. band_begin(bands) is the image's size.
  uint32_t band_begin(uint32_t band) const {
    return band == 0 ? shape.header_bytes() : Get<uint32_t>(entry(band - 1));
  }
  uint32_t band_checksum(uint32_t band) const { return Get<uint32_t>(entry(band) + 4); }
  // It covers the bands' checksums, and so stands for the whole image.
  uint32_t checksum() const { return Get<uint32_t>(entry(shape.bands())); }
  // The size of the bands under `window`.
  uint32_t band_bytes(const Window& window) const {
    return band_begin(window.end_band()) - band_begin(window.first_band());
  }

 private:
  const uint8_t* entry(uint32_t band) const { return bytes + kFixedHeaderBytes + 8 * band; }
};

// Checks the limits, the header's checksum, and that each band is large enough for its tiles.
// `size` need only cover the header.
Status ParseHeader(const uint8_t* data, size_t size, Header* header);

// As ParseHeader, and checks that `size` is that of the whole image.
Status ParseImage(const uint8_t* data, size_t size, Header* header);

// All that decoding a window needs: the header, and the bands under the window.
struct Excerpt {
  Header header;
  Window window;         // Fits the image.
  const uint8_t* bands;  // header.band_bytes(window) bytes.

  static Excerpt OfImage(const Header& header, const Window& window) {
    return {header, window, header.bytes + header.band_begin(window.first_band())};
  }
  const uint8_t* band(uint32_t number) const {
    return bands + (header.band_begin(number) - header.band_begin(window.first_band()));
  }
  uint32_t band_size(uint32_t number) const {
    return header.band_begin(number + 1) - header.band_begin(number);
  }
  Status VerifyBand(uint32_t number) const;
  Status Verify() const;
};

// Parses the form in which the loader moves an excerpt: the header, then directly the bands.
Status ParseExcerpt(const uint8_t* data, size_t size, const Window& window, Excerpt* excerpt);

// Writes the header of an image whose bands are in place, and whose band table holds their ends.
void SealImage(Format format, const Shape& shape, uint8_t* image);

}  // namespace liquid
