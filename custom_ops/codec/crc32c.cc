// Every stored byte passes through here on its way to the decoder, so this uses the CPU's
// instruction, on three stretches at once to hide its latency. Carry-less products of 512 bits are
// faster still, where there are any.
#include "custom_ops/codec/crc32c.h"

#include "custom_ops/codec/bytes.h"

#if defined(__x86_64__)
#include <immintrin.h>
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

// A tile has a few KB, so much of it is left over from the long stretches.
constexpr size_t kLongStretch = 1024, kShortStretch = 128;

// What kStretch zero bytes do to a CRC's state. The map is linear, so it splits by byte.
template <size_t kStretch>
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

// Takes three stretches at a time, for as long as there are three.
template <size_t kStretch>
LIQUID_CRC_TARGET uint64_t TakeStretches(const uint8_t*& from, size_t& size, uint64_t state) {
  static const Skip<kStretch> skip;
  for (; size >= 3 * kStretch; from += 3 * kStretch, size -= 3 * kStretch) {
    const uint8_t* const data = from;
    uint64_t second = 0, third = 0;
    for (size_t line = 0; line < kStretch; line += 64) {
      // The CPU's own prefetcher does not follow three short streams.
      for (size_t i = 0; i < 3; ++i) __builtin_prefetch(data + 3 * (kLongStretch + line) + 64 * i);
#pragma GCC unroll 8
      for (size_t i = 0; i < 64; i += 8) {
        state = LIQUID_CRC_WORD(state, Get<uint64_t>(data + line + i));
        second = LIQUID_CRC_WORD(second, Get<uint64_t>(data + kStretch + line + i));
        third = LIQUID_CRC_WORD(third, Get<uint64_t>(data + 2 * kStretch + line + i));
      }
    }
    state = skip(skip(state) ^ second) ^ third;
  }
  return state;
}

#if defined(__x86_64__)
#define LIQUID_FOLD_TARGET __attribute__((target("sse4.2,avx512f,vpclmulqdq")))

// x to that power, modulo the polynomial, with its bits reversed as the CRC has them.
constexpr uint64_t PowerOfX(size_t exponent) {
  uint32_t power = 1u << 31;
  while (exponent-- > 0) power = power >> 1 ^ (power & 1 ? 0x82F63B78 : 0);
  return power;
}

// Adds to `later` what has the same remainder as `earlier` has, kBytes before it.
template <size_t kBytes>
LIQUID_FOLD_TARGET __m512i Fold(__m512i earlier, __m512i later) {
  constexpr uint64_t kLow = PowerOfX(8 * kBytes + 31), kHigh = PowerOfX(8 * kBytes - 33);
  const __m512i factors = _mm512_set4_epi64(kHigh, kLow, kHigh, kLow);
  return _mm512_clmulepi64_epi128(earlier, factors, 0x00) ^
         _mm512_clmulepi64_epi128(earlier, factors, 0x11) ^ later;
}

constexpr size_t kFoldedBytes = 256;

template <bool kStreams>
LIQUID_FOLD_TARGET __m512i NextVector(const uint8_t*& data, uint8_t*& to) {
  const __m512i vector = _mm512_loadu_si512(data);
  data += 64;
  if constexpr (kStreams) _mm512_stream_si512(reinterpret_cast<__m512i*>(to), vector), to += 64;
  return vector;
}

// Takes all whole vectors. There are at least kFoldedBytes.
template <bool kStreams>
LIQUID_FOLD_TARGET uint64_t TakeVectors(const uint8_t*& from, size_t& size, uint64_t state,
                                        uint8_t* to = nullptr) {
  const uint8_t *data = from, *const end = data + size / 64 * 64;
  __m512i sums[4];
#pragma GCC unroll 4
  for (__m512i& sum : sums) sum = NextVector<kStreams>(data, to);
  sums[0] ^= _mm512_maskz_set1_epi64(1, state);
  while (size_t(end - data) >= kFoldedBytes) {
#pragma GCC unroll 4
    for (__m512i& sum : sums) sum = Fold<kFoldedBytes>(sum, NextVector<kStreams>(data, to));
  }
  __m512i sum = Fold<128>(Fold<64>(sums[0], sums[1]), Fold<64>(sums[2], sums[3]));
  while (data < end) sum = Fold<64>(sum, NextVector<kStreams>(data, to));
  uint64_t words[8];
  _mm512_storeu_si512(words, sum);
  state = 0;
  for (const uint64_t word : words) state = LIQUID_CRC_WORD(state, word);
  from = end, size %= 64;
  return state;
}
#endif

}  // namespace

LIQUID_CRC_TARGET uint32_t Crc32c(const uint8_t* data, size_t size, uint32_t before,
                                  [[maybe_unused]] Target target) {
  uint64_t state = ~before;
#if defined(__x86_64__)
  if (size >= kFoldedBytes && target == kAvx512Vbmi2) state = TakeVectors<false>(data, size, state);
#endif
  state = TakeStretches<kLongStretch>(data, size, state);
  state = TakeStretches<kShortStretch>(data, size, state);
  for (; size >= 8; data += 8, size -= 8) state = LIQUID_CRC_WORD(state, Get<uint64_t>(data));
  for (; size > 0; ++data, --size) state = LIQUID_CRC_BYTE(state, *data);
  return ~static_cast<uint32_t>(state);
}

std::optional<uint32_t> StreamWithCrc32c([[maybe_unused]] const uint8_t* data,
                                         [[maybe_unused]] size_t size, [[maybe_unused]] uint8_t* to,
                                         [[maybe_unused]] Target target) {
#if defined(__x86_64__)
  const bool fills_lines = (reinterpret_cast<uintptr_t>(to) | size) % 64 == 0;
  if (size >= kFoldedBytes && fills_lines && target == kAvx512Vbmi2) {
    return ~static_cast<uint32_t>(TakeVectors<true>(data, size, ~0u, to));
  }
#endif
  return std::nullopt;
}

}  // namespace liquid
