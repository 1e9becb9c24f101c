// Encodes the JPEG and PNG files that leave nothing to decide, which is most files of a folder.
// liquid_tf/images reads all others, and reports the bad ones.
#pragma once

#include <optional>
#include <string_view>

#include "custom_ops/codec/codec.h"
#include "custom_ops/source/transcode.h"

namespace liquid {

struct PlainImage {
  Encoded encoded;
  Format format;
  Shape shape;
};

// Gives an 8-bit image of these channels, in `dct` or `packed`. There is none if the file is
// damaged, may be rotated, or would lose anything.
std::optional<PlainImage> EncodePlainFile(std::string_view file, uint32_t channels,
                                          Scratch* scratch);

}  // namespace liquid
