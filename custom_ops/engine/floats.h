// Places and augments the parts that need float arithmetic: float images that are resized or
// augmented, and disparities. It runs on the CPU alone, so every device gets the same bits.
#pragma once

#include <atomic>
#include <functional>

#include "custom_ops/augment/draw.h"
#include "custom_ops/base/buffer.h"
#include "custom_ops/geometry/place.h"

namespace liquid::augment {

// What a part's stored samples mean.
struct Floats {
  enum Type { kNone, kIntegers, kFloat16, kFloat32 };

  explicit Floats(const Fields& fields);

  Type stored;  // With kNone, the part needs no float arithmetic.
  Conversion::Type result;
  bool is_disparity;  // Its values, other than its fill, scale with the width.
};

class FloatSlots {
 public:
  // Gives the memory of a slot. It is called once for each.
  using Claim = std::function<uint8_t*(size_t slot)>;

  // `canvas` has the part's samples as they are stored. The other arguments outlive it.
  FloatSlots(const Floats& floats, const Canvas& canvas, size_t count, const Effect& effect,
             const Drawn& drawn);

  // Call it once for each slot, on any threads. `window` holds the pixels of placement.from.
  void Fill(size_t i, Pixels<const uint8_t> window, const Placement& placement, Placer& placer,
            const Claim& claim);

 private:
  size_t values() const { return size_t{canvas_.shape.height} * canvas_.shape.width * channels_; }
  float* kept(size_t i) const { return reinterpret_cast<float*>(kept_.get()) + i * values(); }

  void Widen(const uint8_t* samples, size_t count, float* out) const;
  void Place(Pixels<const uint8_t> window, const Placement& placement, Placer& placer,
             float* out) const;
  void ScaleDisparity(const Placement& placement, const Program& program, float* image) const;
  void Warp(const augment::Warp& warp, const Transform& transform, const float* in,
            float* out) const;
  void Erase(const Patch& patch, bool converted, float* image) const;
  void Mix(const float* own, const float* partner, float* out) const;
  void Finish(const Program& program, float* image, uint8_t* out) const;

  const Floats& floats_;
  const Canvas canvas_;
  const uint32_t channels_;
  const Effect& effect_;
  const Drawn& drawn_;
  // With mixing, as in Slots:
  Buffer kept_;
  std::vector<uint32_t> takers_;
  std::vector<std::atomic<uint8_t>> ready_;
};

}  // namespace liquid::augment
