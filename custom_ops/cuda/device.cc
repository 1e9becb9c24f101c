#include "custom_ops/cuda/device.h"

#include <algorithm>
#include <map>
#include <mutex>

#include "custom_ops/base/error.h"

namespace liquid::cuda {
namespace {

struct Loaded {
  std::mutex mutex;
  std::map<int, std::string> images;
  std::map<Context, Device> devices;
};

Loaded& loaded = *new Loaded;  // Never destroyed: threads can outlive static objects.

void LaunchKernel(Function kernel, void* argument, uint32_t blocks, uint32_t threads,
                  uint32_t shared_bytes, Stream stream) {
  if (blocks == 0) return;
  driver().launch(kernel, blocks, 1, 1, threads, 1, 1, shared_bytes, stream, &argument, nullptr);
}

}  // namespace

void AddKernels(int architecture, std::string image) {
  const std::lock_guard lock(loaded.mutex);
  loaded.images[architecture] = std::move(image);
}

const Device& Device::Current() {
  Context context;
  driver().current_context(&context);
  const std::lock_guard lock(loaded.mutex);
  const auto found = loaded.devices.find(context);
  if (found != loaded.devices.end()) return found->second;
  return loaded.devices.emplace(context, Device(context)).first->second;
}

Device::Device(Context context) : context_(context) {
  int device, major, minor;
  driver().current_device(&device);
  driver().device_attribute(&major, kComputeMajor, device);
  driver().device_attribute(&minor, kComputeMinor, device);
  driver().device_attribute(&shared_bytes_, kMostSharedBytes, device);
  const auto image = loaded.images.find(10 * major + minor);
  if (image == loaded.images.end() ||
      uint32_t(shared_bytes_) < kMinPassPlanes * kSharedBytesAPlane) {
    throw Error{Code::kFailedPrecondition,
                Text("liquid_tf has no kernels for this GPU, which is sm_", major, minor, ".")};
  }
  Module module;
  driver().load_module(&module, image->second.c_str());
  driver().find_function(&decode_dct_, module, "liquid_decode_dct");
  for (int i = 0; i < 2; ++i) {
    driver().find_function(&decode_[i], module, Text("liquid_decode_", 8 << i).c_str());
    driver().find_function(&resize_[i], module, Text("liquid_resize_", 8 << i).c_str());
    driver().find_function(&weigh_[i], module, Text("liquid_weigh_", 8 << i).c_str());
    driver().find_function(&augment_[i], module, Text("liquid_augment_", 8 << i).c_str());
    driver().find_function(&finish_[i], module, Text("liquid_finish_", 8 << i).c_str());
    driver().set_function_attribute(decode_[i], kMostDynamicSharedBytes, shared_bytes_);
  }
  driver().find_function(&measure_, module, "liquid_measure");
}

void Device::Assemble(const Part& part, const std::vector<Slice>& slices, const Job* jobs,
                      uint32_t* status, Stream stream) const {
  const Shape& shape = part.canvas.shape;
  const uint32_t planes =
      std::min(shape.planes(), shared_bytes_ / kSharedBytesAPlane / shape.depth * shape.depth);
  for (const Slice& slice : slices) {
    Work work{jobs + slice.first,
              slice.count,
              slice.first,
              planes,
              status,
              part.input,
              part.canvas,
              part.out + slice.first * shape.bytes(),
              kDecode};
    LaunchKernel(decode_[shape.depth - 1], &work, slice.blocks[kDecode],
                 std::min(planes * kWarp, kMaxThreads), planes * kSharedBytesAPlane, stream);
    LaunchKernel(decode_dct_, &work, slice.blocks[kDecodeDct], kDctThreads, sizeof(DctMemory),
                 stream);
    for (const Launch pass : {kFirstPass, kSecondPass}) {
      work.launch = pass;
      LaunchKernel(resize_[shape.depth - 1], &work, slice.blocks[pass], kMaxThreads,
                   kWriteSamplesSharedBytes, stream);
    }
  }
}

void Device::Augment(const AugmentPlan& plan, Stream stream) const {
  LastPass pass = plan.last_pass;
  const Shape shape = pass.shape;
  for (AugmentPlan::Launch launch : plan.launches) {
    LaunchKernel(measure_, &launch.round, launch.measures ? launch.tasks * kCounters : 0,
                 kMaxThreads, kAugmentSharedBytes, stream);
    LaunchKernel(augment_[shape.depth - 1], &launch.round, launch.tasks * PiecesOf(shape),
                 kMaxThreads, kAugmentSharedBytes, stream);
  }
  LaunchKernel(finish_[shape.depth - 1], &pass,
               plan.slots * DivideUp(shape.bytes() / shape.depth, kLastValues), kMaxThreads, 0,
               stream);
}

void Device::Weigh(Weighing weighing, uint32_t depth, size_t slots, Stream stream) const {
  LaunchKernel(weigh_[depth - 1], &weighing, slots * DivideUp(weighing.pixels, kWeighPixels),
               kMaxThreads, 0, stream);
}

}  // namespace liquid::cuda
