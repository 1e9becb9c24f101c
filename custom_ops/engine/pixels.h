// Decodes one image or map into its slot, on the CPU.
#pragma once

#include "custom_ops/engine/example.h"
#include "custom_ops/geometry/place.h"

namespace liquid {

// This thread's own.
Placer& ThreadPlacer();

// Writing past the cache loses on rows of a single cache line, and on output that stays in it. On
// a shared server, a core can count on only a few MB.
inline bool ShouldStream(const Shape& shape, size_t count) {
  return shape.planes() >= 3 && count * shape.bytes() >= 4 << 20;
}

// A fetched part of an example, decoded once for all of its views. A thread has one at a time.
class DecodedPart {
 public:
  DecodedPart(Dataset& dataset, const Example& example, size_t part);
  DecodedPart(const DecodedPart&) = delete;
  ~DecodedPart();

  // The pixels of placement.from.
  Pixels<const uint8_t> Under(const Placement& placement) const;
  void Place(const Placement& placement, const Canvas& canvas, uint8_t* slot) const;

 private:
  Window window_;
  uint32_t planes_;
  Pixels<const uint8_t> pixels_;
};

// For a fetched part with one view, which may be decoded straight into its slot. `stream` is as in
// DecodeOptions.
void PlacePixels(Dataset& dataset, const Example& example, size_t part, const Canvas& canvas,
                 uint8_t* slot, bool stream);

// Gives each pixel of one mask the weight of its class, times `weight`.
void WeighPixels(const uint8_t* mask, const Shape& shape, const float* by_class, float weight,
                 float* out);

}  // namespace liquid
