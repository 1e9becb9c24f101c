// Look-up tables of the SIMD code, made at compile time.
#pragma once

#include <cstddef>
#include <cstdint>

namespace liquid {

// Byte shuffles for two groups of given widths. Stored, the first group's bit planes come before
// the second's. Spread, plane p of group g is byte 2p + g.
struct GroupShuffles {
  alignas(16) uint8_t spread[9 * 9 * 16];
  alignas(16) uint8_t gather[9 * 9 * 16];

  static constexpr size_t Offset(size_t first, size_t second) { return 16 * (first + 9 * second); }

  constexpr GroupShuffles() : spread(), gather() {
    for (int first = 0; first <= 8; ++first) {
      for (int second = 0; second <= 8; ++second) {
        const size_t at = Offset(first, second);
        for (int byte = 0; byte < 16; ++byte) {
          const int plane = byte / 2, stored = byte % 2 ? first + plane : plane;
          const bool exists = plane < (byte % 2 ? second : first);
          spread[at + byte] = exists ? stored : 0x80;
          if (exists) gather[at + stored] = byte;
        }
      }
    }
  }
};
inline constexpr GroupShuffles kGroupShuffles;

// The positions of a byte's ones, one to a byte, when it is byte `i` of a 32-bit word.
struct OnePositions {
  uint64_t of[4][256];

  constexpr OnePositions() : of() {
    for (int i = 0; i < 4; ++i) {
      for (int byte = 0; byte < 256; ++byte) {
        for (int bit = 7; bit >= 0; --bit) {
          if (byte >> bit & 1) of[i][byte] = of[i][byte] << 8 | (8 * i + bit);
        }
      }
    }
  }
};
inline constexpr OnePositions kOnePositions;

constexpr uint64_t kEachByte = 0x0101010101010101;

// By the presence bits of four blocks: the shuffle that gives each its four bytes of widths, or 0.
struct BlockSpread {
  alignas(16) uint8_t of[16][16] = {};

  constexpr BlockSpread() {
    for (size_t present = 0; present < 16; ++present) {
      uint8_t next = 0;
      for (size_t i = 0; i < 16; ++i) of[present][i] = present >> (i / 4) & 1 ? next++ : 0x80;
    }
  }
};
inline constexpr BlockSpread kBlockSpread;

}  // namespace liquid
