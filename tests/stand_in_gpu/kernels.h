#pragma once

#include <functional>
#include <string>
#include <vector>

namespace emulation {

struct Kernel {
  std::string name;
  // Copies the argument, and gives what each thread runs.
  std::function<std::function<void()>(const void* argument)> bind;
};

std::vector<Kernel> Kernels();

}  // namespace emulation
