// Splits decoding between the CPU and one GPU: after each batch, the side that took longer gives up
// a little of its share. The rule knows no speed in advance, and so needs no tuning.
#pragma once

#include <algorithm>
#include <cstddef>

namespace liquid::cuda {

// What one batch cost.
struct Costs {
  double cpu_seconds;  // Divided by the threads that serve this GPU.
  double upload_seconds, kernel_seconds;
  size_t upload_bytes;
  size_t excerpt_bytes, excerpt_pixel_bytes;  // Of what the GPU decoded: before, and after.
};

class Share {
 public:
  // How many of the next `count` examples go to the GPU.
  size_t Take(size_t count) {
    const size_t steps = owed_ + steps_ * count;
    owed_ = steps % kSteps;
    return steps / kSteps;
  }

  void Update(const Costs& costs) {
    if (costs.cpu_seconds >= costs.upload_seconds + costs.kernel_seconds) {
      steps_ = std::min(steps_ + 1, kSteps);
    } else if (costs.excerpt_bytes > 0) {
      // What the CPU decodes must still be uploaded, and is larger. If the link is what holds the
      // GPU up, the GPU gains by taking more.
      const double growth = double(costs.excerpt_pixel_bytes) - double(costs.excerpt_bytes);
      const bool relieves =
          costs.kernel_seconds * costs.upload_bytes > growth * costs.upload_seconds;
      steps_ = std::clamp<size_t>(relieves ? steps_ - 1 : steps_ + 1, 1, kSteps);
    }
  }

 private:
  // The GPU keeps at least one step, so that it is still measured.
  static constexpr size_t kSteps = 32;
  size_t steps_ = kSteps / 2, owed_ = 0;
};

}  // namespace liquid::cuda
