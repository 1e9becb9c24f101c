// Encodes and decodes whole images. Nothing in this folder allocates or does I/O.
#pragma once

#include "custom_ops/codec/container.h"
#include "custom_ops/codec/tile.h"

namespace liquid {

// The room that Encode needs.
size_t EncodedBound(Format format, const Shape& shape);

// For any format but `dct`, which dct.h makes of coefficients.
// `shape` is well formed and within the limits. Returns the size. All targets give the same bytes.
size_t Encode(Format format, const Shape& shape, const uint8_t* pixels, uint8_t* out,
              Scratch* scratch, Target target = BestTarget());

struct DecodeOptions {
  bool stream = false;  // Write past the cache: for output that is too large to stay in it.
  Target target = BestTarget();
};

// Writes the excerpt's window to `out`, and verifies its chunks unless that has been done. After an
// error, the window holds nothing of use.
Status Decode(const Excerpt& excerpt, Pixels<uint8_t> out, Scratch* scratch,
              const DecodeOptions& options = {});

}  // namespace liquid
