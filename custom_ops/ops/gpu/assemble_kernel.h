// LiquidAssemble over custom_ops/cuda. The main library defines the op and has its CPU kernel.
#pragma once

#include <cuda_runtime.h>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "custom_ops/cuda/assemble.h"
#include "custom_ops/geometry/placement.h"
#include "custom_ops/ops/meter.h"
#include "tensorflow/core/framework/op_kernel.h"

namespace liquid::cuda {

using tensorflow::OpKernelConstruction;
using tensorflow::OpKernelContext;
using tensorflow::Tensor;

enum Input { kExcerpts, kReady, kSlots, kPlacements, kSize, kClassMap };

inline absl::Status Require(bool holds, const char* rule) {
  return holds ? absl::OkStatus() : absl::InvalidArgumentError(rule);
}

inline absl::Status Checked(const char* error) {
  return error ? absl::InternalError(absl::StrCat("Assembling a batch on the GPU failed: ", error))
               : absl::OkStatus();
}

inline absl::Status Checked(cudaError_t error) {
  return Checked(error == cudaSuccess ? nullptr : cudaGetErrorString(error));
}

class Event {
 public:
  ~Event() {
    if (event_) cudaEventDestroy(event_);
  }

  absl::Status Record(cudaStream_t stream) {
    // A blocking wait leaves the core to the CPU path, which runs at the same time.
    TF_RETURN_IF_ERROR(Checked(cudaEventCreateWithFlags(&event_, cudaEventBlockingSync)));
    return Checked(cudaEventRecord(event_, stream));
  }
  cudaEvent_t get() const { return event_; }

 private:
  cudaEvent_t event_ = nullptr;
};

// The tests give it the emulation's stream, and run it on the CPU.
template <cudaStream_t (*StreamOf)(OpKernelContext*)>
class AssembleKernel : public tensorflow::OpKernel {
 public:
  explicit AssembleKernel(OpKernelConstruction* context) : OpKernel(context) {
    OP_REQUIRES_OK(context, context->GetAttr("channels", &channels_));
    OP_REQUIRES_OK(context, context->GetAttr("filter", &filter_));
    OP_REQUIRES_OK(context, context->GetAttr("fill", &fill_));
    OP_REQUIRES_OK(context, context->GetAttr("meter", &meter_));
  }

  void Compute(OpKernelContext* context) override { OP_REQUIRES_OK(context, Run(context)); }

 private:
  absl::Status Run(OpKernelContext* context) const {
    LiquidBatch batch{};
    int64_t excerpts = 0, nanoseconds = 0;
    TF_RETURN_IF_ERROR(ReadInputs(context, &batch));
    LiquidScratch scratch{};
    if (const char* error = liquid_cuda_size_scratch(&batch, &scratch)) {
      return absl::InvalidArgumentError(absl::StrCat("Cannot assemble the batch: ", error, "."));
    }
    TF_RETURN_IF_ERROR(CheckSlots(batch, &excerpts));

    Tensor *out, host, device;
    TF_RETURN_IF_ERROR(context->allocate_output(
        0, {int64_t(batch.count), batch.height, batch.width, batch.channels}, &out));
    tensorflow::AllocatorAttributes pinned;
    pinned.set_on_host(true);
    pinned.set_gpu_compatible(true);
    TF_RETURN_IF_ERROR(
        context->allocate_temp(tensorflow::DT_UINT8, {int64_t(scratch.host_size)}, &host, pinned));
    TF_RETURN_IF_ERROR(
        context->allocate_temp(tensorflow::DT_UINT8, {int64_t(scratch.device_size)}, &device));
    batch.out = out->data();
    scratch.host = host.data();
    scratch.device = device.data();

    const cudaStream_t stream = StreamOf(context);
    if (absl::Status status = Assemble(batch, scratch, stream, &nanoseconds); !status.ok()) {
      cudaStreamSynchronize(stream);  // A queued copy may still use the host's scratch.
      return status;
    }
    if (const int64_t slot = liquid_cuda_malformed_slot(&scratch); slot >= 0) {
      return absl::DataLossError(absl::StrCat("Example ", Slots(batch)[slot].example,
                                              " is malformed, though its checksums hold."));
    }
    liquid_meter_add(meter_, excerpts, nanoseconds);
    return absl::OkStatus();
  }

  absl::Status ReadInputs(OpKernelContext* context, LiquidBatch* batch) const {
    const Tensor &excerpts = context->input(kExcerpts), &ready = context->input(kReady);
    const Tensor &slots = context->input(kSlots), &placements = context->input(kPlacements);
    const Tensor &size = context->input(kSize), &class_map = context->input(kClassMap);
    TF_RETURN_IF_ERROR(Require(excerpts.dims() == 1 && ready.dims() == 1 && class_map.dims() == 1,
                               "Excerpts, ready pixels and the class map must be vectors."));
    TF_RETURN_IF_ERROR(Require(slots.dims() == 2 && slots.dim_size(1) == 4,
                               "Slots must have the shape [batch, 4]."));
    TF_RETURN_IF_ERROR(Require(placements.shape().IsSameSize({slots.dim_size(0), 9}),
                               "Placements must have the shape [batch, 9]."));
    TF_RETURN_IF_ERROR(
        Require(size.dims() == 1 && size.dim_size(0) == 2, "A size is a height and a width."));
    const uint32_t depth = tensorflow::DataTypeSize(class_map.dtype());
    const int64_t entries = class_map.NumElements();
    TF_RETURN_IF_ERROR(Require(entries == 0 || entries == 1 << 8 * depth,
                               "A class map needs an entry for every value."));
    *batch = {static_cast<const uint8_t*>(excerpts.data()),
              size_t(excerpts.NumElements()),
              static_cast<const uint8_t*>(ready.data()),
              size_t(ready.NumElements()),
              size_t(slots.dim_size(0)),
              static_cast<const int64_t*>(slots.data()),
              static_cast<const int32_t*>(placements.data()),
              uint32_t(size.flat<int32_t>()(0)),
              uint32_t(size.flat<int32_t>()(1)),
              uint32_t(channels_),
              depth,
              uint32_t(filter_),
              uint32_t(fill_),
              entries > 0 ? class_map.data() : nullptr,
              nullptr};
    return absl::OkStatus();
  }

  static const Slot* Slots(const LiquidBatch& batch) {
    return reinterpret_cast<const Slot*>(batch.slots);
  }

  // The decoder would refuse these too, but they are the caller's mistakes and not damage.
  static absl::Status CheckSlots(const LiquidBatch& batch, int64_t* excerpts) {
    const Shape shape{batch.height, batch.width, batch.channels, batch.depth};
    for (size_t i = 0; i < batch.count; ++i) {
      const Slot& slot = Slots(batch)[i];
      const bool ready = slot.kind == Slot::kReady;
      const int64_t room = ready ? batch.ready_size : batch.excerpts_size;
      const Window& to = reinterpret_cast<const Placement*>(batch.placements)[i].to;
      TF_RETURN_IF_ERROR(
          Require(ready || slot.kind == Slot::kExcerpt, "A slot is neither ready nor an excerpt."));
      TF_RETURN_IF_ERROR(
          Require(slot.offset >= 0 && slot.size >= 0 && slot.size <= room - slot.offset,
                  "A slot is outside its buffer."));
      TF_RETURN_IF_ERROR(
          ready ? Require(size_t(slot.size) == shape.bytes(), "Ready pixels must fill their slot.")
                : Require(to.fits(shape.height, shape.width), "A placement is outside its slot."));
      *excerpts += !ready;
    }
    return absl::OkStatus();
  }

  // Waits for its own work, and not for what others queue on the stream after it.
  static absl::Status Assemble(const LiquidBatch& batch, const LiquidScratch& scratch,
                               cudaStream_t stream, int64_t* nanoseconds) {
    Event start, end;
    TF_RETURN_IF_ERROR(start.Record(stream));
    TF_RETURN_IF_ERROR(Checked(liquid_cuda_assemble(&batch, &scratch, stream)));
    TF_RETURN_IF_ERROR(end.Record(stream));
    TF_RETURN_IF_ERROR(Checked(cudaEventSynchronize(end.get())));
    float milliseconds;
    TF_RETURN_IF_ERROR(Checked(cudaEventElapsedTime(&milliseconds, start.get(), end.get())));
    *nanoseconds = milliseconds * 1e6;
    return absl::OkStatus();
  }

  int32_t channels_, filter_;
  int64_t fill_, meter_;
};

}  // namespace liquid::cuda
