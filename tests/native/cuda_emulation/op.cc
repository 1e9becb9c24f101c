// The GPU op over the emulation, as a CPU kernel that a graph can ask for by its label.
#include "custom_ops/ops/gpu/assemble_kernel.h"

namespace liquid::cuda {
namespace {

cudaStream_t NoStream(OpKernelContext*) { return nullptr; }

REGISTER_KERNEL_BUILDER(Name("LiquidAssemble").Device(tensorflow::DEVICE_CPU).Label("emulated"),
                        AssembleKernel<NoStream>);

}  // namespace
}  // namespace liquid::cuda
