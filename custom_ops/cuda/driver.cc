#include "custom_ops/cuda/driver.h"

#include <dlfcn.h>

#include "custom_ops/base/error.h"

namespace liquid::cuda {

void* DriverSymbol(const char* name) {
  static void* const library = dlopen("libcuda.so.1", RTLD_NOW);
  void* const symbol = library ? dlsym(library, name) : nullptr;
  if (symbol != nullptr) return symbol;
  throw Error{Code::kFailedPrecondition, Text("There is no NVIDIA driver with ", name, ".")};
}

void CheckResult(int result, const char* name) {
  constexpr int kOutOfMemory = 2;
  if (result == 0) return;
  const char* reason = "an unknown error";
  DriverFunction<int, const char**>("cuGetErrorString").Try(result, &reason);
  throw Error{result == kOutOfMemory ? Code::kResourceExhausted : Code::kInternal,
              Text("Decoding on the GPU failed in ", name, ": ", reason ? reason : "", " (", result,
                   "). Pass device=\"cpu\" to decode on the CPU.")};
}

const Driver& driver() {
  static const Driver loaded;
  return loaded;
}

}  // namespace liquid::cuda
