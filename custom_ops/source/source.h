// Decodes the `source` format, a user's own JPEG or PNG, with libjpeg-turbo and libpng.
#pragma once

#include "custom_ops/base/buffer.h"
#include "custom_ops/codec/tile.h"

namespace liquid {

struct SourceFile {
  const uint8_t* data;
  size_t size;
  // The size that it must have, before any EXIF turn, and the channels and depth that it is to get.
  Shape shape;
  // It was whole when it was stored, and has passed our checksum since. So the decoder checks less.
  bool trusted;
};

// The pixels of `window`, which lie in `room`. Throws Error with the decoder's reason.
Pixels<const uint8_t> DecodeJpeg(const SourceFile& file, const Window& window, Workspace* room);
Pixels<const uint8_t> DecodePng(const SourceFile& file, const Window& window, Workspace* room);

inline Pixels<const uint8_t> DecodeSource(const SourceFile& file, const Window& window,
                                          Workspace* room) {
  return (file.size > 0 && file.data[0] == 0xFF ? DecodeJpeg : DecodePng)(file, window, room);
}

}  // namespace liquid
