// Every stored byte passes through here on its way to the decoder, so this uses the CPU's
// instruction, on three stretches at once to hide its latency.
#include "custom_ops/codec/crc32c.h"

#include "custom_ops/codec/bytes.h"

#if defined(__x86_64__)
#include <nmmintrin.h>
#define LIQUID_CRC_TARGET __attribute__((target("sse4.2")))
#define LIQUID_CRC_WORD _mm_crc32_u64
#define LIQUID_CRC_BYTE _mm_crc32_u8
#else
#include <arm_acle.h>
#define LIQUID_CRC_TARGET __attribute__((target("+crc")))
#define LIQUID_CRC_WORD __crc32cd
#define LIQUID_CRC_BYTE __crc32cb
#endif

namespace liquid {
namespace {

constexpr size_t kStretch = 1024;

// What kStretch zero bytes do to a CRC's state. The map is linear, so it splits by byte.
struct Skip {
  uint32_t by_byte[4][256];

  LIQUID_CRC_TARGET Skip() {
    for (uint32_t i = 0; i < 4 * 256; ++i) {
      uint64_t state = (i % 256) << (8 * (i / 256));
      for (size_t n = 0; n < kStretch; n += 8) state = LIQUID_CRC_WORD(state, 0);
      by_byte[i / 256][i % 256] = state;
    }
  }

  uint32_t operator()(uint32_t state) const {
    return by_byte[0][state & 255] ^ by_byte[1][state >> 8 & 255] ^ by_byte[2][state >> 16 & 255] ^
           by_byte[3][state >> 24];
  }
};

}  // namespace

LIQUID_CRC_TARGET uint32_t Crc32c(const uint8_t* data, size_t size, uint32_t before) {
  static const Skip skip;
  uint64_t state = ~before;
  for (; size >= 3 * kStretch; data += 3 * kStretch, size -= 3 * kStretch) {
    uint64_t second = 0, third = 0;
    for (size_t line = 0; line < kStretch; line += 64) {
      // The CPU's own prefetcher does not follow three short streams.
      for (size_t i = 0; i < 3; ++i) __builtin_prefetch(data + 3 * (kStretch + line) + 64 * i);
#pragma GCC unroll 8
      for (size_t i = 0; i < 64; i += 8) {
        state = LIQUID_CRC_WORD(state, Get<uint64_t>(data + line + i));
        second = LIQUID_CRC_WORD(second, Get<uint64_t>(data + kStretch + line + i));
        third = LIQUID_CRC_WORD(third, Get<uint64_t>(data + 2 * kStretch + line + i));
      }
    }
    state = skip(skip(state) ^ second) ^ third;
  }
  for (; size >= 8; data += 8, size -= 8) state = LIQUID_CRC_WORD(state, Get<uint64_t>(data));
  for (; size > 0; ++data, --size) state = LIQUID_CRC_BYTE(state, *data);
  return ~static_cast<uint32_t>(state);
}

}  // namespace liquid
