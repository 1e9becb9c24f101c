// Our kernels, loaded on one GPU.
#pragma once

#include <string>

#include "custom_ops/cuda/augment_plan.h"
#include "custom_ops/cuda/driver.h"
#include "custom_ops/cuda/plan.h"

namespace liquid::cuda {

// `image` is kernels.cu, compiled for GPUs of this `architecture`, such as 90.
void AddKernels(int architecture, std::string image);

// Its functions need its context to be current, and only queue their work.
class Device {
 public:
  // That of this thread's context. It lives for ever.
  static const Device& Current();

  Context context() const { return context_; }

  // `jobs` and `status` are the copies on the device of what PlanPart wrote. A malformed tile
  // lowers `status` to its slot's number, and harms no other slot.
  void Assemble(const Part& part, const std::vector<Slice>& slices, const Job* jobs,
                uint32_t* status, Stream stream) const;
  void Augment(const AugmentPlan& plan, Stream stream) const;
  // `depth` is that of the masks.
  void Weigh(Weighing weighing, uint32_t depth, size_t slots, Stream stream) const;

 private:
  explicit Device(Context context);

  Context context_;
  int shared_bytes_;
  Function decode_[2], resize_[2], weigh_[2], augment_[2], finish_[2];  // By depth, from 1.
  Function decode_dct_, measure_;
};

}  // namespace liquid::cuda
