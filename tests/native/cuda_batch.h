// A batch for the CUDA checks, and what the references say that it should hold.
#pragma once

#include "custom_ops/geometry/reference.h"
#include "tests/native/gpu.h"

namespace liquid::testing {

using cuda::Slot;

// These run what holds on a GPU and on the stand-in alike, and exit at the first failure. The
// second is short enough for a race checker.
void RunCudaChecks();
void RunBarrierChecks();

inline Window Whole(const Shape& shape) { return {0, 0, shape.height, shape.width}; }

struct Batch {
  explicit Batch(const Canvas& canvas) : canvas(canvas) {}
  explicit Batch(const Shape& shape) : canvas{shape, Filter::kBilinear, 0, nullptr} {}

  // `pixels` are those of the whole image.
  void AddExcerpt(const Bytes& excerpt, const Shape& shape, const Bytes& pixels,
                  const Placement& placement) {
    const Bytes window = Cropped(pixels, shape, placement.from);
    Bytes slot(canvas.shape.bytes());
    if (!placement.resizes() && !placement.flip && !canvas.class_map &&
        window.size() == slot.size()) {
      slot = window;
    } else if (shape.depth == 1) {
      PlaceReference(window.data(), placement, canvas, slot.data());
    } else {
      PlaceReference(reinterpret_cast<const uint16_t*>(window.data()), placement, canvas,
                     reinterpret_cast<uint16_t*>(slot.data()));
    }
    Add(Slot::kExcerpt, excerpt, placement, slot);
  }

  void AddImage(const Case& c, const Placement& placement) {
    AddExcerpt(ExcerptBytes(ImageOf(c), placement.from), c.shape, c.pixels, placement);
  }

  void AddReady(const Bytes& pixels) {
    Add(Slot::kReady, pixels, {{~0u, 5, ~0u, 0}, {9, ~0u, 1, 1}, 7}, pixels);
  }

  // Assembles it into `out`, and returns the malformed slot. run(queue) may queue it many times.
  template <class Runner>
  int64_t RunWith(Random& random, bool skewed, Runner run) {
    const auto skew = [&] { return skewed * (random() % 2) * (random() % 16); };
    const Shape& shape = canvas.shape;
    const auto* map = static_cast<const uint8_t*>(canvas.class_map);
    const DeviceBytes class_map(map ? Bytes(map, map + (shape.depth << 8 * shape.depth)) : Bytes(),
                                0);
    const DeviceBytes input_bytes(input, skew());
    const DeviceBytes out_bytes(Bytes(slots.size() * shape.bytes(), random()),
                                skew() / shape.depth * shape.depth);
    const cuda::Part part{{shape, canvas.filter, canvas.fill, class_map.data()},
                          slots,
                          placements,
                          {input_bytes.data(), input.size()},
                          out_bytes.data()};
    const size_t scratch_bytes = std::min(needed_scratch_, most_scratch);
    const DeviceBytes scratch(Bytes(scratch_bytes, random()), 0);
    Bytes jobs(slots.size() * sizeof(cuda::Job)), status(sizeof(uint32_t), 0xFF);
    const std::vector<cuda::Slice> slices =
        PlanPart(part, scratch.data(), scratch_bytes, reinterpret_cast<cuda::Job*>(jobs.data()),
                 reinterpret_cast<uint32_t*>(status.data()));
    const DeviceBytes job_bytes(jobs, 0), status_bytes(status, 0);
    run([&] {
      cuda::Device::Current().Assemble(part, slices, reinterpret_cast<cuda::Job*>(job_bytes.data()),
                                       reinterpret_cast<uint32_t*>(status_bytes.data()), nullptr);
    });
    out = out_bytes.Read();
    return Get<int32_t>(status_bytes.Read().data());
  }

  // Once, from buffers at random alignments.
  int64_t Run(Random& random) {
    return RunWith(random, true, [](auto queue) { queue(); });
  }

  bool SlotIsRight(size_t slot) const {
    return std::equal(expected[slot].begin(), expected[slot].end(),
                      out.begin() + slot * canvas.shape.bytes());
  }

  void RunAndCompare(Random& random) {
    CHECK(Run(random) == -1);
    for (size_t slot = 0; slot < slots.size(); ++slot) CHECK(SlotIsRight(slot));
  }

  Canvas canvas;
  size_t most_scratch = SIZE_MAX;
  Bytes input, out;
  std::vector<Slot> slots;
  std::vector<Placement> placements;
  std::vector<Bytes> expected;

 private:
  void Add(Slot::Kind kind, const Bytes& bytes, const Placement& placement, const Bytes& slot) {
    const bool is_dct = bytes.size() > 5 && Format(bytes[5]) == Format::kDct;
    slots.push_back({kind, input.size(), bytes.size(), is_dct});
    input.insert(input.end(), bytes.begin(), bytes.end());
    if (kind == Slot::kExcerpt) needed_scratch_ += cuda::ScratchBytes(placement, canvas);
    placements.push_back(placement);
    expected.push_back(slot);
  }

  size_t needed_scratch_ = 0;
};

}  // namespace liquid::testing
