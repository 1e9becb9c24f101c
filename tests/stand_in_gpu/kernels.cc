// Our kernels, compiled unchanged for the CPU.
#include "tests/stand_in_gpu/kernels.h"

#include "tests/stand_in_gpu/intrinsics.h"
// After the intrinsics:
#include "custom_ops/cuda/kernels.cu"

namespace emulation {
namespace {

template <typename Argument>
Kernel Wrap(const char* name, void (*kernel)(Argument)) {
  return {name, [kernel](const void* given) -> std::function<void()> {
            return [kernel, argument = *static_cast<const Argument*>(given)] { kernel(argument); };
          }};
}

}  // namespace

std::vector<Kernel> Kernels() {
  using namespace liquid::cuda;
#define KERNEL(name) Wrap(#name, name)
  return {KERNEL(liquid_decode_8),  KERNEL(liquid_decode_16), KERNEL(liquid_resize_8),
          KERNEL(liquid_resize_16), KERNEL(liquid_weigh_8),   KERNEL(liquid_weigh_16),
          KERNEL(liquid_measure),   KERNEL(liquid_augment_8), KERNEL(liquid_augment_16),
          KERNEL(liquid_finish_8),  KERNEL(liquid_finish_16), KERNEL(liquid_decode_dct)};
}

}  // namespace emulation
