// The emulation stops kernels that would go wrong on a GPU.
#include <sys/wait.h>
#include <unistd.h>

#include "tests/native/check.h"
#include "tests/stand_in_gpu/intrinsics.h"

namespace liquid::cuda {
extern uint4 shared_memory[];
}

namespace liquid::testing {
namespace {

uint32_t* Shared() { return reinterpret_cast<uint32_t*>(cuda::shared_memory); }

// Launches 8 blocks of 64 threads and 256 shared bytes, in a child process.
bool Survives(const std::function<void()>& kernel) {
  std::fflush(stdout);
  if (fork() == 0) {
    close(STDERR_FILENO);
    emulation::Launch(8, 64, 256, kernel);
    _exit(0);
  }
  int status;
  CHECK(wait(&status) > 0);
  return status == 0;
}

// Each thread reads what thread `threadIdx.x ^ partner` wrote, and checks it.
bool PassesValues(uint32_t partner, void (*barrier)()) {
  return Survives([=] {
    Shared()[threadIdx.x] = threadIdx.x;
    barrier();
    if (Shared()[threadIdx.x ^ partner] != (threadIdx.x ^ partner)) _exit(1);
  });
}

void AMissingBarrierGivesWrongValues() {
  CHECK(PassesValues(1, [] { __syncwarp(); }));
  CHECK(!PassesValues(1, [] {}));
  CHECK(PassesValues(32, [] { __syncthreads(); }));
  CHECK(!PassesValues(32, [] { __syncwarp(); }));
}

void DivergentMeetingsAreCaught() {
  CHECK(Survives([] { threadIdx.x < 32 && __shfl_sync(~0u, 1, 0); }));
  CHECK(!Survives([] { threadIdx.x < 31 && __shfl_sync(~0u, 1, 0); }));
  CHECK(!Survives([] { threadIdx.x < 32 && __syncthreads_or(true); }));
}

void BadAccessesAreCaught() {
  const auto store = [](size_t word) {
    return Survives([=] { *reinterpret_cast<uint4*>(Shared() + word) = {1, 2, 3, 4}; });
  };
  CHECK(store(60));
  CHECK(!store(58));  // Misaligned.
  CHECK(!store(64));  // Past the end.
}

}  // namespace
}  // namespace liquid::testing

int main() {
  using namespace liquid::testing;
  RUN(AMissingBarrierGivesWrongValues);
  RUN(DivergentMeetingsAreCaught);
  RUN(BadAccessesAreCaught);
}
