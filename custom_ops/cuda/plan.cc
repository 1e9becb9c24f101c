#include "custom_ops/cuda/plan.h"

#include <algorithm>
#include <cstring>

namespace liquid::cuda {
namespace {

constexpr uint64_t kMaxBlocks = (1u << 31) - 1;  // CUDA's limit on a grid.

constexpr size_t RoundUp16(size_t n) { return (n + 15) / 16 * 16; }

bool Locate(const Slot& slot, const uint8_t* buffer, size_t size, Span* bytes) {
  const uint64_t offset = slot.offset, length = slot.size;
  if (offset > size || length > size - offset) return false;
  *bytes = {buffer + offset, length};
  return true;
}

class Planner {
 public:
  // `device` is null when only the sizes are wanted.
  Planner(const LiquidBatch& batch, uint8_t* device, Plan* plan)
      : batch_(batch), shape_(plan->canvas.shape), device_(device), plan_(*plan) {}

  bool Add(size_t index, Job* job) {
    *job = {};
    std::copy_n(plan_.blocks, int{kLaunches}, job->first_block);
    Slot slot;
    std::memcpy(&slot, batch_.slots + 4 * index, sizeof slot);
    if (slot.kind == Slot::kReady) return AddReady(slot, job);
    std::memcpy(&job->placement, batch_.placements + 9 * index, sizeof(Placement));
    return slot.kind == Slot::kExcerpt && AddExcerpt(slot, index, job);
  }

 private:
  bool AddReady(const Slot& slot, Job* job) {
    if (!Locate(slot, batch_.ready, batch_.ready_size, &job->bytes)) return false;
    if (job->bytes.size != shape_.bytes()) return false;
    job->copies = DivideUp(shape_.bytes(), kCopyBytes);
    plan_.blocks[kDecode] += job->copies;
    return true;
  }

  bool AddExcerpt(const Slot& slot, size_t index, Job* job) {
    const Window &from = job->placement.from, &to = job->placement.to;
    const Shape window{from.height, from.width, shape_.channels, shape_.depth};
    if (!Locate(slot, batch_.excerpts, batch_.excerpts_size, &job->bytes)) return false;
    if (!to.fits(shape_.height, shape_.width)) return false;
    if (!from.fits(kMaxSide, kMaxSide) || !window.within_limits()) return false;
    const uint32_t tiles =
        (from.end_band() - from.first_band()) * (DivideUp(from.right(), kTile) - from.left / kTile);
    // This keeps a damaged placement from claiming more scratch than its bytes could fill.
    const size_t least_coded = size_t{tiles} * (4 + kDescriptorBytes * shape_.planes());
    if (job->bytes.size < kFixedHeaderBytes + std::min(least_coded, window.bytes())) return false;

    job->tiles = tiles;
    if (to.height != shape_.height || to.width != shape_.width) {
      job->fills = DivideUp(shape_.height, kFillRows);
    }
    plan_.blocks[kDecode] += job->tiles + job->fills;
    if (job->placement.resizes()) {
      AddResize(window, job);
    } else if (device_) {
      const size_t corner = to.top * shape_.row_bytes() + to.left * shape_.planes();
      job->window = {static_cast<uint8_t*>(batch_.out) + index * shape_.bytes() + corner,
                     shape_.row_bytes()};
    }
    return true;
  }

  void AddResize(const Shape& window, Job* job) {
    const Window &from = job->placement.from, &to = job->placement.to;
    // The skew puts the edges between tiles on 16-byte boundaries.
    const size_t skew = from.left * window.planes() % 16;
    const size_t stride = RoundUp16(window.row_bytes());
    job->window = {Take(window.height * stride, skew), stride};
    job->down = TakeTable(from.height, to.height);
    job->across = TakeTable(from.width, to.width);
    plan_.blocks[kDecode] += DivideUp(to.height + to.width, kTapEntries);
    plan_.blocks[kResize] += DivideUp(to.height, kResizeRows) * DivideUp(to.width, kTile);
  }

  TapTable TakeTable(uint32_t in, uint32_t out) {
    const bool widened = plan_.canvas.filter == Filter::kAntialias && in > out;
    const uint32_t stride = 2 + (widened ? DivideUp(2 * in, out) : 2);
    return {reinterpret_cast<uint32_t*>(Take(sizeof(uint32_t) * stride * out, 0)), stride};
  }

  uint8_t* Take(size_t size, size_t skew) {
    const size_t at = RoundUp16(plan_.device_size) + skew;
    plan_.device_size = at + size;
    return device_ ? device_ + at : nullptr;
  }

  const LiquidBatch& batch_;
  const Shape shape_;
  uint8_t* const device_;
  Plan& plan_;
};

}  // namespace

const char* PlanBatch(const LiquidBatch& batch, const LiquidScratch* scratch, Plan* plan) {
  static_assert(sizeof(Slot) == 4 * sizeof(int64_t) && sizeof(Placement) == 9 * sizeof(int32_t));
  const Shape shape{batch.height, batch.width, batch.channels, batch.depth};
  const auto filter = static_cast<Filter>(batch.filter);
  if (!shape.well_formed() || !shape.within_limits()) {
    return "a slot's shape is empty, or past the limits of an image";
  }
  if (filter > Filter::kNearest) return "the filter is unknown";
  if (batch.class_map && filter != Filter::kNearest) return "a class map needs the nearest filter";
  if (batch.count > kMaxBlocks) return "the batch is too large for one launch";

  const size_t jobs_end = kJobsAt + batch.count * sizeof(Job);
  *plan = {{shape, filter, batch.fill, batch.class_map}, {}, jobs_end, jobs_end};
  auto* host = static_cast<uint8_t*>(scratch ? scratch->host : nullptr);
  Planner planner(batch, static_cast<uint8_t*>(scratch ? scratch->device : nullptr), plan);
  uint32_t status = kNoSlot;
  for (uint32_t index = 0; index < batch.count; ++index) {
    Job job;
    if (!planner.Add(index, &job)) status = std::min(status, index);
    if (host) std::memcpy(host + kJobsAt + index * sizeof job, &job, sizeof job);
  }
  if (host) std::memcpy(host, &status, sizeof status);
  if (std::max(plan->blocks[kDecode], plan->blocks[kResize]) > kMaxBlocks) {
    return "the batch is too large for one launch";
  }
  return nullptr;
}

}  // namespace liquid::cuda
