#include "custom_ops/cuda/upload.h"

#include <algorithm>
#include <cstring>

namespace liquid::cuda {
namespace {

constexpr size_t Aligned(size_t size) { return (size + 63) / 64 * 64; }

size_t Take(size_t* used, size_t size) {
  const size_t offset = *used;
  *used += Aligned(size);
  return offset;
}

size_t ClassMapBytes(const Target& target) {
  const uint32_t depth = target.canvas.shape.depth;
  return target.canvas.class_map ? depth << 8 * depth : 0;
}

size_t ClassWeightBytes(const Target& target) {
  return target.class_weights ? sizeof(float) << 8 * target.canvas.shape.depth : 0;
}

}  // namespace

Layout::Layout(const std::vector<Target>& targets, size_t count)
    : table_bytes(Aligned(sizeof(uint32_t))), upload_bytes(0), output_bytes(0), augment_bytes(0) {
  slot_weights = Take(&table_bytes, count * sizeof(float));
  for (const Target& target : targets) {
    const Shape& shape = target.canvas.shape;
    const size_t weights = target.class_weights ? count * shape.height * shape.width : 0;
    parts.push_back({Take(&table_bytes, count * sizeof(Job)),
                     Take(&table_bytes, target.views > 1 ? count * sizeof(Job) : 0),
                     Take(&table_bytes, ClassMapBytes(target)),
                     Take(&table_bytes, ClassWeightBytes(target)),
                     Take(&table_bytes, AugmentPlan::TableBytes(target.effect, count)),
                     Take(&output_bytes, count * target.slot_bytes()),
                     Take(&output_bytes, weights * sizeof(float))});
    has_views = has_views || target.views > 1;
    upload_bytes += count * Aligned(shape.bytes());
    augment_bytes = std::max(augment_bytes, AugmentPlan::RoomBytes(target.effect, shape, count));
  }
  upload_bytes += table_bytes;
}

Upload::Upload(std::vector<Target> targets, Layout layout, const Capacity& capacity, size_t count,
               size_t gpu_examples, std::shared_ptr<uint8_t> pinned)
    : targets_(std::move(targets)),
      layout_(std::move(layout)),
      capacity_(capacity),
      count_(count),
      gpu_examples_(gpu_examples),
      pinned_(std::move(pinned)),
      used_bytes_(layout_.table_bytes),
      spare_bytes_(capacity.upload_bytes - layout_.upload_bytes) {
  for (size_t part = 0; part < targets_.size(); ++part) {
    const Target& target = targets_[part];
    const Layout::Offsets& offsets = layout_.parts[part];
    if (const void* table = target.canvas.class_map) {
      std::memcpy(at(offsets.class_map), table, ClassMapBytes(target));
    }
    if (const void* table = target.class_weights) {
      std::memcpy(at(offsets.class_weights), table, ClassWeightBytes(target));
    }
    parts_.push_back({target.canvas,
                      std::vector<Slot>(count, {Slot::kReady, 0, 0}),
                      std::vector<Placement>(count),
                      {},
                      nullptr});
    windows_.emplace_back().rooms.resize(target.views > 1 ? count : 0);
  }
}

uint8_t* Upload::Claim(size_t part, size_t slot, Slot::Kind kind, size_t size) {
  const size_t offset = used_bytes_.fetch_add(Aligned(size));
  parts_[part].slots[slot] = {kind, offset, size};
  return at(offset);
}

uint8_t* Upload::ClaimExcerpt(size_t part, size_t slot, const Window& window,
                              const Placement* placements, size_t size) {
  if (slot >= gpu_examples_) return nullptr;
  const size_t views = targets_[part].views;
  int64_t excess = Aligned(size);
  for (size_t view = 0; view < views; ++view) {
    const Canvas& canvas = parts_[part + view].canvas;
    if (ScratchBytes(placements[view], canvas, views > 1) > capacity_.scratch_bytes) return nullptr;
    excess -= Aligned(canvas.shape.bytes());
  }
  if (views > 1) {
    const size_t bytes = WindowBytes(window, parts_[part].canvas.shape);
    size_t offset = window_bytes_;
    do {
      if (bytes > capacity_.window_bytes - offset) return nullptr;
    } while (!window_bytes_.compare_exchange_weak(offset, offset + bytes));
    windows_[part].rooms[slot] = {window, offset};
  }
  if ((spare_bytes_ -= excess) < 0 && excess > 0) {
    spare_bytes_ += excess;
    return nullptr;
  }
  for (size_t view = 0; view < views; ++view) {
    parts_[part + view].placements[slot] = placements[view];
    parts_[part + view].slots[slot].kind = Slot::kExcerpt;
  }
  return Claim(part, slot, Slot::kExcerpt, size);
}

Slice Upload::PlanViews(size_t part, uint8_t* memory, uint32_t* status) {
  SharedWindows& windows = windows_[part];
  windows.memory = memory;
  for (size_t i = part; i < part + targets_[part].views; ++i) {
    Part& view = parts_[i];
    view.decoded.resize(count_);
    for (size_t slot = 0; slot < count_; ++slot) {
      if (!has_excerpt(i, slot)) continue;
      view.decoded[slot] = windows.Find(slot, view.placements[slot].from, view.canvas.shape);
    }
  }
  auto* const jobs = reinterpret_cast<Job*>(at(layout_.parts[part].window_jobs));
  return PlanWindows(parts_[part], windows, jobs, status);
}

uint8_t* Upload::ClaimPixels(size_t part, size_t slot) {
  return Claim(part, slot, Slot::kReady, parts_[part].canvas.shape.bytes());
}

std::optional<size_t> Upload::AddValue(const uint8_t* data, size_t size) {
  if (Aligned(size) > capacity_.value_bytes - value_bytes_) return {};
  const size_t offset = Take(&value_bytes_, size);
  if (size > 0) std::memcpy(at(capacity_.upload_bytes + offset), data, size);
  return capacity_.output_bytes + offset;
}

}  // namespace liquid::cuda
