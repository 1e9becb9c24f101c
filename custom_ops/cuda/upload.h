// One batch in pinned memory, as the CPU's threads prepare it for the GPU.
//
// The bytes are the status word, the jobs, the tables, and then each example's excerpts or finished
// pixels. They go up in one copy. The other outputs, such as labels, follow them and take a second.
#pragma once

#include <atomic>
#include <memory>
#include <optional>

#include "custom_ops/cuda/augment_plan.h"
#include "custom_ops/cuda/plan.h"

namespace liquid::cuda {

// What the images, or the masks, of a batch are to become.
struct Target {
  Canvas canvas;  // Its class map is on the host.
  // For masks: null, or a weight for every value of a sample, to make an output of pixel weights.
  const float* class_weights;
  augment::Effect effect;
  std::shared_ptr<const augment::Drawn> drawn;  // Null until the batch is decoded.
  // How many targets, from this one on, are views of one excerpt. It is 0 in all but the first.
  size_t views = 1;

  size_t slot_bytes() const { return effect.slot_bytes(canvas.shape); }  // In the output.
};

// Where everything lies for a batch of some size.
struct Layout {
  struct Offsets {
    size_t jobs, window_jobs, class_map, class_weights, augment_table;  // In the upload.
    size_t pixels, pixel_weights;                                       // In the output.
  };

  Layout(const std::vector<Target>& targets, size_t count);

  std::vector<Offsets> parts;
  size_t slot_weights;  // In the upload.
  size_t table_bytes;   // Of the upload, up to the first example's bytes.
  size_t upload_bytes;  // If every example is finished pixels.
  size_t output_bytes;
  size_t augment_bytes;  // The room for augmenting, which the parts use one after another.
  bool has_views = false;
};

// The memory that a queue has for each batch.
struct Capacity {
  size_t upload_bytes, output_bytes, value_bytes, scratch_bytes, augment_bytes;
  size_t window_bytes;  // For the decoded windows that views share.
};

// The Claim functions may run on many threads, one for each slot.
class Upload {
 public:
  // `pinned` has room for the capacity's upload and values, which `layout` fits. The GPU is offered
  // the first `gpu_examples`.
  Upload(std::vector<Target> targets, Layout layout, const Capacity& capacity, size_t count,
         size_t gpu_examples, std::shared_ptr<uint8_t> pinned);

  // Room for an excerpt of `window`, or null if the CPU is to decode it. It serves all of the
  // part's views, and there is a placement for each.
  uint8_t* ClaimExcerpt(size_t part, size_t slot, const Window& window, const Placement* placements,
                        size_t size);
  // Once the excerpt's header is known.
  void SetFormat(size_t part, size_t slot, Format format) {
    parts_[part].slots[slot].is_dct = format == Format::kDct;
  }
  uint8_t* ClaimPixels(size_t part, size_t slot);
  bool has_excerpt(size_t part, size_t slot) const {
    return parts_[part].slots[slot].kind == Slot::kExcerpt;
  }
  float* slot_weights() const { return reinterpret_cast<float*>(at(layout_.slot_weights)); }

  // These three give offsets in the output.
  size_t pixels(size_t part) const { return layout_.parts[part].pixels; }
  size_t pixel_weights(size_t part) const { return layout_.parts[part].pixel_weights; }
  // None if there is no room left for it.
  std::optional<size_t> AddValue(const uint8_t* data, size_t size);

  std::atomic<int64_t> cpu_nanoseconds = 0;

 private:
  friend class Queue;

  uint8_t* at(size_t offset) const { return pinned_.get() + offset; }
  uint8_t* Claim(size_t part, size_t slot, Slot::Kind kind, size_t size);
  // Writes the jobs that decode the windows of a part's views into `memory`, and tells each view
  // where its pixels will then lie.
  Slice PlanViews(size_t part, uint8_t* memory, uint32_t* status);

  const std::vector<Target> targets_;
  const Layout layout_;
  const Capacity capacity_;
  const size_t count_, gpu_examples_;
  const std::shared_ptr<uint8_t> pinned_;
  std::vector<Part> parts_;
  std::vector<SharedWindows> windows_;  // For each part. Only the first of several views has any.
  std::atomic<size_t> used_bytes_, window_bytes_ = 0;
  // Every slot has a right to the room of its finished pixels. Larger excerpts draw on this.
  std::atomic<int64_t> spare_bytes_;
  size_t value_bytes_ = 0;
};

}  // namespace liquid::cuda
