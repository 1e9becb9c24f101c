// Decodes one image or map into its slot, on the CPU.
#pragma once

#include "custom_ops/engine/example.h"
#include "custom_ops/geometry/place.h"

namespace liquid {

// This thread's own.
Placer& ThreadPlacer();

// For a batch of `count` slots. Tiny ones would gain less than the fence after each costs.
inline bool ShouldStream(size_t slot_bytes, size_t count) {
  return slot_bytes >= 32 << 10 && count * slot_bytes >= kLeastStreamedBytes;
}

// A fetched part of an example, decoded once for all of its views. A thread has one at a time.
class DecodedPart {
 public:
  DecodedPart(Dataset& dataset, const Example& example, size_t part);
  DecodedPart(const DecodedPart&) = delete;
  ~DecodedPart();

  // The pixels of placement.from.
  Pixels<const uint8_t> Under(const Placement& placement) const;
  void Place(const Placement& placement, const Canvas& canvas, uint8_t* slot, bool stream) const;

 private:
  Window window_;
  uint32_t planes_;
  Pixels<const uint8_t> pixels_;
};

// For a fetched part with one view, which may be decoded straight into its slot. `stream` is as in
// DecodeOptions.
void PlacePixels(Dataset& dataset, const Example& example, size_t part, const Canvas& canvas,
                 uint8_t* slot, bool stream);

}  // namespace liquid
