// Runs a grid on one CPU thread: a block at a time, with a fibre for each of its threads.
//
// A thread runs alone until it meets its warp or its block, and a warp runs alone until it meets
// its block. Blocks, warps and lanes take their turns in changing orders, so a missing barrier
// gives wrong results. Shared memory starts as noise, and ASan guards what lies past it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

struct alignas(16) uint4 {
  uint32_t x, y, z, w;
};

struct dim3 {
  dim3(uint32_t x = 1) : x(x) {}
  uint32_t x;
};

inline dim3 threadIdx, blockIdx, blockDim;

namespace emulation {

// The most shared memory that a block may have, on the smallest and the largest GPUs.
constexpr size_t kTuringSharedBytes = 64 << 10, kHopperSharedBytes = 227 << 10;

void Launch(uint32_t blocks, uint32_t threads, size_t shared_bytes,
            const std::function<void()>& kernel);

// All lanes must call it from the same `line`. Returns their values.
const uint64_t* MeetWarp(uint64_t value, int line);

// All threads must call it from the same `line`. Returns whether any voted.
bool MeetBlock(bool vote, int line);

[[noreturn]] void Fail(const char* what);

}  // namespace emulation
