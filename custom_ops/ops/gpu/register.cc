// Only the C++ API gives a kernel its stream, so this library suits one version of TensorFlow.
#include "custom_ops/ops/gpu/assemble_kernel.h"
#include "xla/stream_executor/stream.h"

namespace liquid::cuda {
namespace {

// TensorFlow makes the device's context current before it runs a kernel, and our runtime uses that.
cudaStream_t OpStream(OpKernelContext* context) {
  return static_cast<cudaStream_t>(
      context->op_device_context()->stream()->platform_specific_handle().stream);
}

REGISTER_KERNEL_BUILDER(Name("LiquidAssemble")
                            .Device(tensorflow::DEVICE_GPU)
                            .HostMemory("slots")
                            .HostMemory("placements")
                            .HostMemory("size"),
                        AssembleKernel<OpStream>);

}  // namespace
}  // namespace liquid::cuda
