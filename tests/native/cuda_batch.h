// A batch for the CUDA checks, and what the references say that it should hold.
#pragma once

#include <cuda_runtime.h>

#include "custom_ops/cuda/assemble.h"
#include "custom_ops/geometry/reference.h"
#include "tests/native/cases.h"

#define CHECK_CUDA(call)                                                               \
  do {                                                                                 \
    const cudaError_t error = (call);                                                  \
    if (error != cudaSuccess) std::fprintf(stderr, "%s\n", cudaGetErrorString(error)); \
    CHECK(error == cudaSuccess);                                                       \
  } while (false)

namespace liquid::testing {

// Each program defines it: with our own encoder, or with one that needs no Highway.
Bytes ImageOf(const Case& c);

// Runs what holds on a GPU and on the emulation alike, and exits at the first failure.
void RunCudaChecks();

// A copy on the device that starts `skew` bytes into its allocation, and ends with it.
class DeviceBytes {
 public:
  DeviceBytes(const Bytes& bytes, size_t skew) : skew_(skew), size_(bytes.size()) {
    Bytes all(skew, kGuard);
    all.insert(all.end(), bytes.begin(), bytes.end());
    if (all.empty()) return;
    CHECK_CUDA(cudaMalloc(&memory_, all.size()));
    CHECK_CUDA(cudaMemcpy(memory_, all.data(), all.size(), cudaMemcpyHostToDevice));
  }
  DeviceBytes(const DeviceBytes&) = delete;
  ~DeviceBytes() { CHECK_CUDA(cudaFree(memory_)); }

  uint8_t* data() const { return static_cast<uint8_t*>(memory_) + skew_; }

  Bytes Read() const {
    Bytes all(skew_ + size_);
    if (memory_) CHECK_CUDA(cudaMemcpy(all.data(), memory_, all.size(), cudaMemcpyDeviceToHost));
    CHECK(size_t(std::count(all.begin(), all.begin() + skew_, kGuard)) == skew_);
    return Bytes(all.begin() + skew_, all.end());
  }

 private:
  static constexpr uint8_t kGuard = 0xC3;
  void* memory_ = nullptr;
  size_t skew_, size_;
};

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
    const DeviceBytes excerpt_bytes(excerpts, skew()), ready_bytes(ready, skew());
    const DeviceBytes out_bytes(Bytes(slots.size() * shape.bytes(), random()),
                                skew() / shape.depth * shape.depth);
    const LiquidBatch batch{excerpt_bytes.data(),
                            excerpts.size(),
                            ready_bytes.data(),
                            ready.size(),
                            slots.size(),
                            reinterpret_cast<const int64_t*>(slots.data()),
                            reinterpret_cast<const int32_t*>(placements.data()),
                            shape.height,
                            shape.width,
                            shape.channels,
                            shape.depth,
                            uint32_t(canvas.filter),
                            canvas.fill,
                            class_map.data(),
                            out_bytes.data()};
    LiquidScratch scratch;
    CHECK(liquid_cuda_size_scratch(&batch, &scratch) == nullptr);
    const DeviceBytes device(Bytes(scratch.device_size, random()), 0);
    scratch.device = device.data();
    CHECK_CUDA(cudaMallocHost(&scratch.host, scratch.host_size));
    run([&] {
      const char* error = liquid_cuda_assemble(&batch, &scratch, nullptr);
      if (error) std::fprintf(stderr, "%s\n", error);
      CHECK(error == nullptr);
    });
    CHECK_CUDA(cudaStreamSynchronize(nullptr));
    out = out_bytes.Read();
    const int64_t malformed = liquid_cuda_malformed_slot(&scratch);
    CHECK_CUDA(cudaFreeHost(scratch.host));
    return malformed;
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
  Bytes excerpts, ready, out;
  std::vector<Slot> slots;
  std::vector<Placement> placements;
  std::vector<Bytes> expected;

 private:
  void Add(Slot::Kind kind, const Bytes& bytes, const Placement& placement, const Bytes& slot) {
    Bytes& buffer = kind == Slot::kReady ? ready : excerpts;
    slots.push_back({kind, int64_t(buffer.size()), int64_t(bytes.size()), 0});
    buffer.insert(buffer.end(), bytes.begin(), bytes.end());
    placements.push_back(placement);
    expected.push_back(slot);
  }
};

}  // namespace liquid::testing
