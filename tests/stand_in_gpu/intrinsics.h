// CUDA's built-in functions, so that a C++ compiler builds the kernels unchanged for the CPU. It
// has only what this project uses.
#pragma once

#include <cstdint>

#include "tests/stand_in_gpu/threads.h"

#define __global__
#define __device__
#define __shared__
#define __forceinline__ inline
#define __launch_bounds__(...)

// Arithmetic, as the CUDA Math API defines it.

inline int __popc(uint32_t x) { return __builtin_popcount(x); }
inline int __popcll(uint64_t x) { return __builtin_popcountll(x); }
inline int __ffs(uint32_t x) { return __builtin_ffs(x); }

inline uint32_t __funnelshift_r(uint32_t low, uint32_t high, uint32_t shift) {
  return (uint64_t{high} << 32 | low) >> shift % 32;
}

inline uint32_t __byte_perm(uint32_t low, uint32_t high, uint32_t selector) {
  const uint64_t bytes = uint64_t{high} << 32 | low;
  uint32_t out = 0;
  for (int i = 0; i < 4; ++i) out |= (bytes >> 8 * (selector >> 4 * i & 7) & 255) << 8 * i;
  return out;
}

inline uint32_t __dp4a(uint32_t a, uint32_t b, uint32_t sum) {
  for (int i = 0; i < 32; i += 8) sum += (a >> i & 255) * (b >> i & 255);
  return sum;
}

// Memory. UBSan checks the alignment of each access, as a GPU does.

template <typename T>
T __ldg(const T* address) {
  return *address;
}

inline void atomicAdd(uint32_t* address, uint32_t value) { *address += value; }

inline void atomicMin(uint32_t* address, uint32_t value) {
  if (value < *address) *address = value;
}

// Meetings of a warp or a block. Only full masks are emulated.

namespace emulation {

inline const uint64_t* Exchange(uint32_t mask, uint64_t value, int line) {
  if (mask != ~0u) Fail("a warp meets with a partial mask");
  return MeetWarp(value, line);
}

}  // namespace emulation

template <typename T>
T __shfl_sync(uint32_t mask, T value, uint32_t lane, int line = __builtin_LINE()) {
  return emulation::Exchange(mask, value, line)[lane % 32];
}

template <typename T>
T __shfl_up_sync(uint32_t mask, T value, uint32_t distance, int line = __builtin_LINE()) {
  const uint32_t lane = threadIdx.x % 32;
  return emulation::Exchange(mask, value, line)[lane < distance ? lane : lane - distance];
}

inline uint32_t __ballot_sync(uint32_t mask, bool vote, int line = __builtin_LINE()) {
  const uint64_t* votes = emulation::Exchange(mask, vote, line);
  uint32_t ballot = 0;
  for (int lane = 0; lane < 32; ++lane) ballot |= votes[lane] << lane;
  return ballot;
}

inline bool __any_sync(uint32_t mask, bool vote, int line = __builtin_LINE()) {
  return __ballot_sync(mask, vote, line) != 0;
}

inline void __syncwarp(int line = __builtin_LINE()) { emulation::MeetWarp(0, line); }
inline void __syncthreads(int line = __builtin_LINE()) { emulation::MeetBlock(false, line); }
inline bool __syncthreads_or(bool vote, int line = __builtin_LINE()) {
  return emulation::MeetBlock(vote, line);
}
