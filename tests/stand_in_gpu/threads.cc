#include "tests/stand_in_gpu/threads.h"

#include <sanitizer/asan_interface.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <random>
#include <vector>

namespace liquid::cuda {
uint4 shared_memory[emulation::kHopperSharedBytes / sizeof(uint4)];
}

namespace emulation {
namespace {

constexpr uint32_t kMaxThreads = 256;
constexpr size_t kStackBytes = 128 << 10;

enum class Stop { kDone, kWarp, kBlock };
using Resume = void* [5];

struct Fibre {
  Resume resume;
  bool started;
  Stop stop;
  int line;
  uint64_t value;
} fibres[kMaxThreads];

alignas(64) char stacks[kMaxThreads][kStackBytes];
Resume scheduler;
const std::function<void()>* running;
uint64_t warp_values[32];
bool block_vote;
std::minstd_rand random;

// swapcontext makes a system call at each switch, so contexts only start the fibres.
[[gnu::noinline, gnu::no_sanitize_address]] void Jump(Resume to) { __builtin_longjmp(to, 1); }

[[gnu::noinline, gnu::no_sanitize_address]] void Switch(Resume from, Resume to, ucontext_t* fresh) {
  if (__builtin_setjmp(from)) return;
  if (fresh) setcontext(fresh);
  Jump(to);
}

void Yield(Stop stop, uint64_t value, int line) {
  Fibre& fibre = fibres[threadIdx.x];
  fibre.stop = stop, fibre.value = value, fibre.line = line;
  Switch(fibre.resume, scheduler, nullptr);
}

void FibreMain() {
  while (true) {
    (*running)();
    Yield(Stop::kDone, 0, 0);
  }
}

void RunThread(uint32_t index) {
  threadIdx.x = index;
  Fibre& fibre = fibres[index];
  if (fibre.started) return Switch(scheduler, fibre.resume, nullptr);
  fibre.started = true;
  static ucontext_t fresh;
  getcontext(&fresh);
  fresh.uc_stack = {stacks[index], 0, kStackBytes};
  makecontext(&fresh, FibreMain, 0);
  Switch(scheduler, nullptr, &fresh);
}

// 0 to count - 1: upwards, downwards or shuffled.
std::vector<uint32_t> SomeOrder(uint32_t count) {
  std::vector<uint32_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  const uint32_t kind = random() % 3;
  if (kind == 1) std::reverse(order.begin(), order.end());
  if (kind == 2) std::shuffle(order.begin(), order.end(), random);
  return order;
}

bool Together(const Fibre* first, uint32_t count) {
  return std::all_of(first, first + count, [&](const Fibre& fibre) {
    return fibre.stop == first->stop && fibre.line == first->line;
  });
}

void RunWarp(uint32_t warp) {
  const Fibre* lanes = fibres + 32 * warp;
  const std::vector<uint32_t> order = SomeOrder(32);
  do {
    for (const uint32_t lane : order) RunThread(32 * warp + lane);
    if (!Together(lanes, 32)) Fail("the lanes of a warp diverge at a meeting");
    for (uint32_t lane = 0; lane < 32; ++lane) warp_values[lane] = lanes[lane].value;
  } while (lanes->stop == Stop::kWarp);
}

void RunBlock(uint32_t threads) {
  do {
    for (const uint32_t warp : SomeOrder(threads / 32)) RunWarp(warp);
    if (!Together(fibres, threads)) Fail("the warps of a block diverge at a barrier");
    block_vote = std::any_of(fibres, fibres + threads, [](const Fibre& f) { return f.value; });
  } while (fibres->stop == Stop::kBlock);
}

}  // namespace

void Launch(uint32_t blocks, uint32_t threads, size_t shared_bytes,
            const std::function<void()>& kernel) {
  if (threads == 0 || threads % 32 != 0 || threads > kMaxThreads) Fail("the block size is odd");
  auto& shared = liquid::cuda::shared_memory;
  ASAN_POISON_MEMORY_REGION(shared, sizeof shared);
  ASAN_UNPOISON_MEMORY_REGION(shared, shared_bytes);
  running = &kernel;
  blockDim.x = threads;
  for (const uint32_t block : SomeOrder(blocks)) {
    blockIdx.x = block;
    uint32_t noise = random();
    for (size_t i = 0; i < shared_bytes / sizeof(uint4); ++i) {
      noise = noise * 2654435761u + 1;
      shared[i] = {noise, ~noise, noise * 3, noise * 5};
    }
    RunBlock(threads);
  }
}

const uint64_t* MeetWarp(uint64_t value, int line) {
  Yield(Stop::kWarp, value, line);
  return warp_values;
}

bool MeetBlock(bool vote, int line) {
  Yield(Stop::kBlock, vote, line);
  return block_vote;
}

void Fail(const char* what) {
  std::fprintf(stderr, "CUDA emulation: %s, in block %u near line %d\n", what, blockIdx.x,
               fibres[threadIdx.x].line);
  std::abort();
}

}  // namespace emulation
