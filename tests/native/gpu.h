// A GPU, real or a stand-in, as a framework would set it up.
#pragma once

#include <fstream>

#include "custom_ops/base/error.h"
#include "custom_ops/cuda/device.h"
#include "tests/native/cases.h"
#include "tests/stand_in_gpu/controls.h"

namespace liquid::testing {

template <typename... Arguments>
void CallDriver(const char* name, Arguments... arguments) {
  const cuda::DriverFunction<Arguments...> function(name);
  function(arguments...);
}

// Makes it current on this thread. The file `kernels` is their image for it.
inline void UseGpu(int number, const std::string& kernels) {
  int device, major, minor;
  cuda::Context context;
  CallDriver("cuInit", 0u);
  CallDriver("cuDeviceGet", &device, number);
  CallDriver("cuDevicePrimaryCtxRetain", &context, device);
  CallDriver("cuCtxSetCurrent", context);
  cuda::driver().device_attribute(&major, cuda::kComputeMajor, device);
  cuda::driver().device_attribute(&minor, cuda::kComputeMinor, device);
  std::ifstream file(kernels, std::ios::binary);
  CHECK(file.good());
  cuda::AddKernels(10 * major + minor, std::string(std::istreambuf_iterator<char>(file), {}));
}

// The stand-in takes any text that names the kernels for their image.
inline void UseStandIn(int number) { UseGpu(number, "custom_ops/cuda/kernels.cu"); }

inline StandInCounts CountStandIn() {
  StandInCounts counts;
  reinterpret_cast<decltype(&stand_in_count)>(cuda::DriverSymbol("stand_in_count"))(&counts);
  return counts;
}

inline void SetStandInSpeed(double seconds_a_block, double bytes_a_second) {
  reinterpret_cast<decltype(&stand_in_set_speed)>(cuda::DriverSymbol("stand_in_set_speed"))(
      seconds_a_block, bytes_a_second);
}

// In augment_checks.cc.
void AugmentKernelsMatchTheReference();

// A copy on the device that starts `skew` bytes into its allocation, and ends with it.
class DeviceBytes {
 public:
  // Inlined at -O3, it gets a false -Wfree-nonheap-object from g++ 12.
  [[gnu::noinline]] DeviceBytes(const Bytes& bytes, size_t skew)
      : skew_(skew), size_(bytes.size()) {
    if (skew + bytes.size() == 0) return;
    Bytes all(skew + bytes.size(), kGuard);
    std::copy(bytes.begin(), bytes.end(), all.begin() + skew);
    CallDriver("cuMemAlloc_v2", &memory_, all.size());
    cuda::driver().copy_to_device(memory_, all.data(), all.size(), nullptr);
    cuda::driver().synchronize_stream(nullptr);
  }
  DeviceBytes(const DeviceBytes&) = delete;
  ~DeviceBytes() {
    if (memory_) CallDriver("cuMemFree_v2", memory_);
  }

  uint8_t* data() const { return static_cast<uint8_t*>(memory_) + skew_; }

  // After the work on `stream`.
  Bytes Read(cuda::Stream stream = nullptr) const {
    Bytes all(skew_ + size_);
    if (memory_) cuda::driver().copy_to_host(all.data(), memory_, all.size(), stream);
    cuda::driver().synchronize_stream(stream);
    CHECK(size_t(std::count(all.begin(), all.begin() + skew_, kGuard)) == skew_);
    return Bytes(all.begin() + skew_, all.end());
  }

 private:
  static constexpr uint8_t kGuard = 0xC3;
  void* memory_ = nullptr;
  size_t skew_, size_;
};

}  // namespace liquid::testing
