#include "custom_ops/cuda/plan.h"

#include <algorithm>

#include "custom_ops/geometry/filter.h"

namespace liquid::cuda {
namespace {

// Half of CUDA's limit on a grid. No single slot takes the other half.
constexpr uint32_t kSliceBlocks = 1u << 30;

constexpr size_t RoundUp16(size_t n) { return (n + 15) / 16 * 16; }

Shape WindowShape(const Window& window, const Shape& like) {
  return {window.height, window.width, like.channels, like.depth};
}

// The skew puts the edges between tiles on 16-byte boundaries.
Rows WindowAt(uint8_t* room, const Window& window, const Shape& like) {
  return {room + window.left * like.planes() % 16,
          RoundUp16(WindowShape(window, like).row_bytes())};
}

uint32_t TilesUnder(const Window& from) {
  return (from.end_band() - from.first_band()) *
         (DivideUp(from.right(), kTile) - from.left / kTile);
}

uint32_t TableStride(const Axis& axis, Filter filter) { return 2 + MostTaps(axis, filter); }

size_t TableBytes(const Axis& axis, uint32_t outputs, Filter filter) {
  return RoundUp16(sizeof(uint32_t) * TableStride(axis, filter) * outputs);
}

// Of the first pass's result. Its depth is that of a mid value.
Shape MiddleShape(const Placement& placement, const Canvas& canvas) {
  const Window &from = placement.from, &to = placement.to;
  const uint32_t channels = canvas.shape.channels;
  const uint32_t depth = canvas.shape.depth * (IsBicubic(canvas.filter) ? 1 : 2);
  if (canvas.filter == Filter::kNearest) return {0, 0, channels, depth};
  return GoesDownFirst(placement, canvas.filter) ? Shape{to.height, from.width, channels, depth}
                                                 : Shape{from.height, to.width, channels, depth};
}

bool LiesInInput(const Slot& slot, const Part& part) {
  return slot.offset <= part.input.size && slot.size <= part.input.size - slot.offset;
}

bool CanBeExcerpt(const Slot& slot, const Window& from, const Shape& like) {
  const Shape window = WindowShape(from, like);
  if (slot.kind != Slot::kExcerpt || !from.fits(kMaxSide, kMaxSide) || !window.within_limits()) {
    return false;
  }
  if (slot.is_dct && like.depth != 1) return false;
  const size_t least_coded =
      size_t{TilesUnder(from)} * (4 + (slot.is_dct ? 0 : kDescriptorBytes * like.planes()));
  return slot.size >= kFixedHeaderBytes + std::min(least_coded, window.bytes());
}

bool IsWellFormed(const Slot& slot, const Placement& placement, const Part& part) {
  const Shape& shape = part.canvas.shape;
  if (!LiesInInput(slot, part)) return false;
  if (slot.kind == Slot::kReady) return slot.size == shape.bytes();
  return placement.to.fits(shape.height, shape.width) &&
         (!part.decoded.empty() || CanBeExcerpt(slot, placement.from, shape));
}

// Returns the scratch that is left.
uint8_t* AddResize(const Canvas& canvas, uint8_t* scratch, Job* job, Slice* slice) {
  const Window& to = job->placement.to;
  const auto table = [&](const Axis& axis, uint32_t outputs) {
    auto* words = reinterpret_cast<uint32_t*>(scratch);
    scratch += TableBytes(axis, outputs, canvas.filter);
    return TapTable{words, TableStride(axis, canvas.filter)};
  };
  job->down = table(job->placement.down(), to.height);
  job->across = table(job->placement.across(), to.width);
  const Shape middle = MiddleShape(job->placement, canvas);
  job->middle = scratch;
  job->middle_height = middle.height;
  job->middle_size = middle.width * middle.channels;
  slice->blocks[kDecode] += DivideUp(to.height + to.width, kTapEntries);
  slice->blocks[kFirstPass] +=
      DivideUp(middle.height, kResizeRows) * DivideUp(job->middle_size, kMaxThreads);
  slice->blocks[kSecondPass] += DivideUp(to.height, kResizeRows) * DivideUp(to.width, kTile);
  return scratch + RoundUp16(middle.bytes());
}

void AddTiles(const Slot& slot, Job* job, Slice* slice) {
  if (slot.is_dct) {
    slice->blocks[kDecodeDct] += TilesUnder(job->placement.from);
  } else {
    slice->blocks[kDecode] += job->tiles = TilesUnder(job->placement.from);
  }
}

void AddExcerpt(const Part& part, size_t index, uint8_t* scratch, Job* job, Slice* slice) {
  const Shape& shape = part.canvas.shape;
  const Window &from = job->placement.from, &to = job->placement.to;
  if (to.height != shape.height || to.width != shape.width) {
    slice->blocks[kDecode] += job->fills = DivideUp(shape.height, kFillRows);
  }
  if (!part.decoded.empty()) {
    AddResize(part.canvas, scratch, job, slice);
    job->window = part.decoded[index];
    return;
  }
  AddTiles(part.slots[index], job, slice);
  if (job->placement.resizes()) {
    job->window = WindowAt(AddResize(part.canvas, scratch, job, slice), from, shape);
  } else {
    uint8_t* const slot = part.out + index * shape.bytes();
    job->window = {slot + to.top * shape.row_bytes() + to.left * shape.planes(), shape.row_bytes()};
  }
}

}  // namespace

size_t WindowBytes(const Window& window, const Shape& like) {
  return 16 + window.height * RoundUp16(WindowShape(window, like).row_bytes());
}

Rows SharedWindows::Find(size_t slot, const Window& from, const Shape& like) const {
  const auto [window, offset] = rooms[slot];
  const Rows rows = WindowAt(memory + offset, window, like);
  const size_t down = from.top - window.top, across = from.left - window.left;
  return {rows.data + down * rows.stride + across * like.planes(), rows.stride};
}

size_t ScratchBytes(const Placement& placement, const Canvas& canvas, bool is_view) {
  if (!is_view && !placement.resizes()) return 0;
  return TableBytes(placement.down(), placement.to.height, canvas.filter) +
         TableBytes(placement.across(), placement.to.width, canvas.filter) +
         RoundUp16(MiddleShape(placement, canvas).bytes()) +
         (is_view ? 0 : WindowBytes(placement.from, canvas.shape));
}

Slice PlanWindows(const Part& first_view, const SharedWindows& windows, Job* jobs,
                  uint32_t* status) {
  const Shape& like = first_view.canvas.shape;
  Slice slice{0, uint32_t(first_view.slots.size()), {}};
  for (uint32_t index = 0; index < slice.count; ++index) {
    const Slot& slot = first_view.slots[index];
    const Window& window = windows.rooms[index].window;
    Job& job = jobs[index] = {};
    std::copy_n(slice.blocks, int{kLaunches}, job.first_block);
    if (slot.kind == Slot::kReady) continue;
    if (!LiesInInput(slot, first_view) || !CanBeExcerpt(slot, window, like)) {
      *status = std::min(*status, index);
      continue;
    }
    job.bytes = {first_view.input.data + slot.offset, slot.size};
    job.placement = {window, {0, 0, window.height, window.width}, 0};
    job.window = windows.Find(index, window, like);
    AddTiles(slot, &job, &slice);
  }
  return slice;
}

std::vector<Slice> PlanPart(const Part& part, uint8_t* scratch, size_t scratch_bytes, Job* jobs,
                            uint32_t* status) {
  const size_t slot_bytes = part.canvas.shape.bytes();
  std::vector<Slice> slices;
  size_t used = 0;
  for (uint32_t index = 0; index < part.slots.size(); ++index) {
    const Slot& slot = part.slots[index];
    const Placement& placement = part.placements[index];
    bool sound = IsWellFormed(slot, placement, part);
    size_t needed = sound && slot.kind == Slot::kExcerpt
                        ? ScratchBytes(placement, part.canvas, !part.decoded.empty())
                        : 0;
    if (needed > scratch_bytes) sound = false, needed = 0;
    if (slices.empty() || needed > scratch_bytes - used ||
        *std::max_element(slices.back().blocks, slices.back().blocks + kLaunches) > kSliceBlocks) {
      slices.push_back({index, 0, {}});
      used = 0;
    }
    Slice& slice = slices.back();
    Job& job = jobs[index] = {};
    std::copy_n(slice.blocks, int{kLaunches}, job.first_block);
    ++slice.count;
    if (!sound) {
      *status = std::min(*status, index);
      continue;
    }
    job.bytes = {part.input.data + slot.offset, slot.size};
    if (slot.kind == Slot::kReady) {
      slice.blocks[kDecode] += job.copies = DivideUp(slot_bytes, kCopyBytes);
      continue;
    }
    job.placement = placement;
    AddExcerpt(part, index, scratch + used, &job, &slice);
    used += needed;
  }
  return slices;
}

}  // namespace liquid::cuda
