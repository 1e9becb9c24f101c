// The small tools that all kernels use: lanes, scans, and loads at any alignment.
#pragma once

#include "custom_ops/cuda/job.h"

#define LIQUID_DEVICE __device__ __forceinline__
#define LIQUID_UNROLLED _Pragma("unroll")
#define LIQUID_ROLLED _Pragma("unroll 1")

namespace liquid::cuda {

constexpr uint32_t kAllLanes = ~0u;
constexpr uint32_t kEachByte = 0x01010101;

extern __shared__ uint4 shared_memory[];

LIQUID_DEVICE uint8_t* Shared() { return reinterpret_cast<uint8_t*>(shared_memory); }
LIQUID_DEVICE uint32_t Lane() { return threadIdx.x % kWarp; }
LIQUID_DEVICE uint32_t Warp() { return threadIdx.x / kWarp; }
LIQUID_DEVICE uint32_t Warps() { return blockDim.x / kWarp; }

LIQUID_DEVICE uint32_t Min(uint32_t a, uint32_t b) { return a < b ? a : b; }
LIQUID_DEVICE uint32_t Max(uint32_t a, uint32_t b) { return a > b ? a : b; }
LIQUID_DEVICE uint32_t LowBits(uint32_t count) { return (1u << count) - 1; }  // Up to 31.

// How far `address` is past a 16-byte boundary.
LIQUID_DEVICE uint32_t Skew(const void* address) {
  return reinterpret_cast<uintptr_t>(address) % 16;
}

template <typename T>
LIQUID_DEVICE T FromLane(T value, uint32_t lane) {
  return __shfl_sync(kAllLanes, value, lane);
}

// The sum over this lane and those below it.
template <typename T>
LIQUID_DEVICE T InclusiveSum(T value) {
  LIQUID_UNROLLED
  for (uint32_t distance = 1; distance < kWarp; distance *= 2) {
    const T below = __shfl_up_sync(kAllLanes, value, distance);
    if (Lane() >= distance) value += below;
  }
  return value;
}

// A little-endian number in global memory, at any alignment.
template <typename T>
LIQUID_DEVICE uint32_t LoadLittle(const uint8_t* from) {
  uint32_t value = 0;
  LIQUID_UNROLLED
  for (uint32_t i = 0; i < sizeof(T); ++i) value |= uint32_t{__ldg(from + i)} << 8 * i;
  return value;
}

// The word at byte `at` of `span`, with zeros for the bytes that lie outside it.
LIQUID_DEVICE uint32_t LoadClipped(Span span, int64_t at) {
  uint32_t word = 0;
  LIQUID_ROLLED
  for (int i = 0; i < 4; ++i) {
    if (size_t(at + i) < span.size) word |= uint32_t{__ldg(span.data + at + i)} << 8 * i;
  }
  return word;
}

// The 32 bits from bit `at` on. It reads that bit's word and the next.
template <class Words>
LIQUID_DEVICE uint32_t BitsAt(const Words& words, uint32_t at) {
  return __funnelshift_r(words[at / 32], words[at / 32 + 1], at);
}

// The class map's value for `sample`, if there is a map.
template <typename Sample>
LIQUID_DEVICE Sample Mapped(const void* class_map, Sample sample) {
  return class_map ? __ldg(static_cast<const Sample*>(class_map) + sample) : sample;
}

}  // namespace liquid::cuda
