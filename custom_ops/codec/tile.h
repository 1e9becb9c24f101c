// What the loops over an image ask of the per-target code, which works a tile at a time.
#pragma once

#include "custom_ops/codec/dct_tables.h"
#include "custom_ops/codec/format.h"
#include "custom_ops/codec/target.h"

namespace liquid {

// Working memory for one thread. It needs no initialising.
struct alignas(64) Scratch {
  // The tile, transposed: byte b of pixel (y, x) is at columns[x * planes + b][y].
  uint8_t columns[kTile * kMaxPlanes][kTile];
  // Sixteen rows on their way into or out of `columns`, and the row above them.
  uint8_t rows[16 * kTile * kMaxPlanes];
  uint8_t above[kTile * kMaxPlanes];
  // The encoder's residuals, for the low and the high byte of one channel.
  uint8_t residuals[2][kTile][kTile];
  // One plane's unary stream as the positions of its ones, or as its quotients.
  uint8_t unary[64 + kTile * kTile + 128];
  // A copy of bit planes that lie too near the end of the input for whole vectors.
  uint8_t padded[kTile * kTile + 64];
  dct::Memory dct;
};

// A rectangle of pixels in memory.
template <typename Byte>
struct Pixels {
  Byte* data;
  size_t stride;  // Bytes from one row to the next.
};

struct EncodedTile {
  Format format;
  Shape shape;
  const uint8_t* data;
  size_t size;
  const uint8_t* readable_end;  // At or past data + size.
  const uint8_t* next;          // The tile that is decoded next. It is only prefetched.
};

// One plane of a tile, as its descriptor has it.
struct Plane {
  uint8_t flags, first;
  const uint8_t* body;
  size_t size;
};

// Decodes `part` of the tile to `out`. Returns false if the tile is malformed. With `stream`,
// whole cache lines may be written past the cache, and the caller must fence.
using DecodeTileFn = bool(const EncodedTile& tile, const Window& part, Pixels<uint8_t> out,
                          bool stream, Scratch* scratch);
DecodeTileFn* TileDecoder(Target target);

// Returns the size. It may write kEncodeSlack bytes past that.
using EncodeTileFn = size_t(Format format, const Shape& shape, Pixels<const uint8_t> in,
                            uint8_t* out, Scratch* scratch);
EncodeTileFn* TileEncoder(Target target);
constexpr size_t kEncodeSlack = 16;

}  // namespace liquid
