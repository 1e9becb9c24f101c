// The format `dct`: from a JPEG's coefficients to its bytes, and from those to pixels or back.
#pragma once

#include <functional>

#include "custom_ops/codec/container.h"
#include "custom_ops/codec/dct_tables.h"
#include "custom_ops/codec/tile.h"

namespace liquid::dct {

// A block's 64 numbers are in rows here, as libjpeg has them.
struct Coefficients {
  Frame frame;
  uint16_t tables[kMaxComponents][kPositions];
  // The blocks of one row of a component, one after another.
  std::function<int16_t*(uint32_t component, uint32_t row)> blocks;
};

// kSpeed does without patches. It takes 40% less time to encode, and about a sixth more bytes.
enum class Aim { kSize, kSpeed };

// The room that Encode needs.
size_t EncodedBound(const Frame& frame);

// The image decodes to `channels` channels, turned as EXIF's `orientation` asks. Returns its size,
// or 0 if a block is one that no 8-bit samples lead to. Decoders disagree on such blocks.
size_t Encode(const Coefficients& coefficients, uint32_t orientation, uint32_t channels,
              uint8_t* out, Aim aim = Aim::kSize, Target target = BestTarget());

inline Frame FrameOf(const Header& header) {
  const uint8_t* const own = header.own();
  return {header.grid.height, header.grid.width, Colors(own[0]), own[1], own[2]};
}

inline const uint8_t* TableOf(const Header& header, uint32_t component) {
  return header.own() + kFrameBytes + component * kTableBytes;
}

// Finds a group in its tile. Returns false if the tile is malformed.
inline bool FindGroup(const Chunk& tile, uint32_t groups, uint32_t index, Chunk* group) {
  if (tile.size < 2 * groups) return false;
  const uint32_t begin = index == 0 ? 2 * groups : Get<uint16_t>(tile.data + 2 * index - 2);
  const uint32_t end = Get<uint16_t>(tile.data + 2 * index);
  if (begin < 2 * groups || begin > end || end > tile.size) return false;
  *group = {tile.data + begin, end - begin, 0};
  return true;
}

// As liquid::Decode, which calls it.
Status Decode(const Excerpt& excerpt, Pixels<uint8_t> out, Memory* memory, Target target);

// Fills in the blocks of `coefficients`, whose frame is the image's.
Status ReadBlocks(const Header& header, const Coefficients& coefficients, Memory* memory);

}  // namespace liquid::dct
