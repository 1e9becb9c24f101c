#include "custom_ops/cuda/assemble.h"

#include <algorithm>

#include "custom_ops/cuda/kernels.cuh"
#include "custom_ops/cuda/plan.h"

#define LIQUID_TRY(call)                                                                          \
  do {                                                                                            \
    if (const cudaError_t error = (call); error != cudaSuccess) return cudaGetErrorString(error); \
  } while (false)

namespace liquid::cuda {
namespace {

cudaError_t Queue(void (*kernel)(Work), const Work& work, uint32_t blocks, uint32_t threads,
                  size_t shared_bytes, cudaStream_t stream) {
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(blocks);
  config.blockDim = dim3(threads);
  config.dynamicSmemBytes = shared_bytes;
  config.stream = stream;
  return cudaLaunchKernelEx(&config, kernel, work);
}

template <typename Sample>
const char* LaunchKernels(const Plan& plan, Work work, cudaStream_t stream) {
  int device, shared_limit;
  LIQUID_TRY(cudaGetDevice(&device));
  LIQUID_TRY(
      cudaDeviceGetAttribute(&shared_limit, cudaDevAttrMaxSharedMemoryPerBlockOptin, device));
  const uint32_t room = shared_limit / kSharedBytesAPlane / sizeof(Sample) * sizeof(Sample);
  if (room < kMinPassPlanes) return "the device has too little shared memory";
  // Always the limit and not this batch's need, since other threads launch the same kernel.
  LIQUID_TRY(cudaFuncSetAttribute(DecodeKernel<Sample>, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                  shared_limit));

  work.pass_planes = std::min(plan.canvas.shape.planes(), room);
  LIQUID_TRY(Queue(DecodeKernel<Sample>, work, plan.blocks[kDecode],
                   std::min(work.pass_planes * kWarp, kMaxThreads),
                   work.pass_planes * kSharedBytesAPlane, stream));
  if (plan.blocks[kResize] == 0) return nullptr;
  LIQUID_TRY(Queue(ResizeKernel<Sample>, work, plan.blocks[kResize], kMaxThreads,
                   kWriteSamplesSharedBytes, stream));
  return nullptr;
}

bool Aligned(const void* address, size_t unit) {
  return reinterpret_cast<uintptr_t>(address) % unit == 0;
}

const char* Assemble(const LiquidBatch& batch, const LiquidScratch& scratch, cudaStream_t stream) {
  Plan plan;
  if (const char* error = PlanBatch(batch, nullptr, &plan)) return error;
  if (scratch.host_size < plan.host_size || scratch.device_size < plan.device_size) {
    return "the scratch is too small";
  }
  if (!Aligned(scratch.host, 16) || !Aligned(scratch.device, 16) ||
      !Aligned(batch.out, batch.depth) || !Aligned(batch.class_map, batch.depth)) {
    return "the scratch, the output or the class map is misaligned";
  }
  if (const char* error = PlanBatch(batch, &scratch, &plan)) return error;
  if (plan.blocks[kDecode] == 0) return nullptr;

  auto* device = static_cast<uint8_t*>(scratch.device);
  const Work work{reinterpret_cast<const Job*>(device + kJobsAt),
                  uint32_t(batch.count),
                  0,
                  reinterpret_cast<uint32_t*>(device),
                  {batch.excerpts, batch.excerpts_size},
                  plan.canvas,
                  static_cast<uint8_t*>(batch.out)};
  LIQUID_TRY(cudaMemcpyAsync(device, scratch.host, plan.host_size, cudaMemcpyHostToDevice, stream));
  const auto launch = batch.depth == 1 ? LaunchKernels<uint8_t> : LaunchKernels<uint16_t>;
  if (const char* error = launch(plan, work, stream)) return error;
  LIQUID_TRY(
      cudaMemcpyAsync(scratch.host, device, sizeof(uint32_t), cudaMemcpyDeviceToHost, stream));
  return nullptr;
}

}  // namespace
}  // namespace liquid::cuda

const char* liquid_cuda_size_scratch(const LiquidBatch* batch, LiquidScratch* scratch) {
  liquid::cuda::Plan plan;
  if (const char* error = PlanBatch(*batch, nullptr, &plan)) return error;
  scratch->host_size = plan.host_size;
  scratch->device_size = plan.device_size;
  return nullptr;
}

const char* liquid_cuda_assemble(const LiquidBatch* batch, const LiquidScratch* scratch,
                                 cudaStream_t stream) {
  return liquid::cuda::Assemble(*batch, *scratch, stream);
}

int64_t liquid_cuda_malformed_slot(const LiquidScratch* scratch) {
  const uint32_t status = *static_cast<const uint32_t*>(scratch->host);
  return status == liquid::cuda::kNoSlot ? -1 : int64_t{status};
}
