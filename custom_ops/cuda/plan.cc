#include "custom_ops/cuda/plan.h"

#include <algorithm>

#include "custom_ops/geometry/filter.h"

namespace liquid::cuda {
namespace {

// Half of CUDA's limit on a grid. No single slot takes the other half.
constexpr uint32_t kSliceBlocks = 1u << 30;

constexpr size_t RoundUp16(size_t n) { return (n + 15) / 16 * 16; }

Shape WindowShape(const Placement& placement, const Canvas& canvas) {
  return {placement.from.height, placement.from.width, canvas.shape.channels, canvas.shape.depth};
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

bool IsWellFormed(const Slot& slot, const Placement& placement, const Part& part) {
  const Shape &shape = part.canvas.shape, window = WindowShape(placement, part.canvas);
  if (slot.offset > part.input.size || slot.size > part.input.size - slot.offset) return false;
  if (slot.kind == Slot::kReady) return slot.size == shape.bytes();
  if (slot.kind != Slot::kExcerpt || !placement.to.fits(shape.height, shape.width) ||
      !placement.from.fits(kMaxSide, kMaxSide) || !window.within_limits()) {
    return false;
  }
  if (slot.is_dct && shape.depth != 1) return false;
  const size_t least_coded = size_t{TilesUnder(placement.from)} *
                             (4 + (slot.is_dct ? 0 : kDescriptorBytes * shape.planes()));
  return slot.size >= kFixedHeaderBytes + std::min(least_coded, window.bytes());
}

void AddResize(const Canvas& canvas, uint8_t* scratch, Job* job, Slice* slice) {
  const Window &from = job->placement.from, &to = job->placement.to;
  const Shape window = WindowShape(job->placement, canvas);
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
  scratch += RoundUp16(middle.bytes());
  // The skew puts the edges between tiles on 16-byte boundaries.
  job->window = {scratch + from.left * window.planes() % 16, RoundUp16(window.row_bytes())};
  slice->blocks[kDecode] += DivideUp(to.height + to.width, kTapEntries);
  slice->blocks[kFirstPass] +=
      DivideUp(middle.height, kResizeRows) * DivideUp(job->middle_size, kMaxThreads);
  slice->blocks[kSecondPass] += DivideUp(to.height, kResizeRows) * DivideUp(to.width, kTile);
}

void AddExcerpt(const Canvas& canvas, bool is_dct, uint8_t* slot, uint8_t* scratch, Job* job,
                Slice* slice) {
  const Shape& shape = canvas.shape;
  const Window& to = job->placement.to;
  if (is_dct) {
    slice->blocks[kDecodeDct] += TilesUnder(job->placement.from);
  } else {
    job->tiles = TilesUnder(job->placement.from);
  }
  if (to.height != shape.height || to.width != shape.width) {
    job->fills = DivideUp(shape.height, kFillRows);
  }
  slice->blocks[kDecode] += job->tiles + job->fills;
  if (job->placement.resizes()) return AddResize(canvas, scratch, job, slice);
  job->window = {slot + to.top * shape.row_bytes() + to.left * shape.planes(), shape.row_bytes()};
}

}  // namespace

size_t ScratchBytes(const Placement& placement, const Canvas& canvas) {
  if (!placement.resizes()) return 0;
  const Window &from = placement.from, &to = placement.to;
  return TableBytes(placement.down(), to.height, canvas.filter) +
         TableBytes(placement.across(), to.width, canvas.filter) +
         RoundUp16(MiddleShape(placement, canvas).bytes()) + 16 +
         from.height * RoundUp16(WindowShape(placement, canvas).row_bytes());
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
    size_t needed = sound && slot.kind == Slot::kExcerpt ? ScratchBytes(placement, part.canvas) : 0;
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
    AddExcerpt(part.canvas, slot.is_dct, part.out + index * slot_bytes, scratch + used, &job,
               &slice);
    used += needed;
  }
  return slices;
}

}  // namespace liquid::cuda
