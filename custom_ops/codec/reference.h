// A plain decoder that follows docs/format.md a sample at a time. The fast decoders are tested
// against it. It shares only the header's parser with them.
#pragma once

#include "custom_ops/codec/container.h"

namespace liquid {

// Decodes the whole image, whose header ParseImage accepted, to header.shape.bytes() of `out`.
Status DecodeReference(const Header& header, uint8_t* out);

// Decodes a window of a `dct` image, whose rows follow each other in `out`. See docs/dct.md.
Status DecodeDctReference(const Excerpt& excerpt, uint8_t* out);

}  // namespace liquid
