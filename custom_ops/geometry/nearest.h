// Steps that pick samples and never blend them: the nearest filter, flips, and a mask's tables.
#pragma once

#include <vector>

#include "custom_ops/codec/target.h"
#include "custom_ops/geometry/placement.h"

namespace liquid {

// Makes a row of Placement::to from one of Placement::from. It is reused from example to example.
class RowPicker {
 public:
  struct Picks {
    size_t in_bytes, out_bytes;
    uint32_t depth;
    bool stream;
    const void* class_map;
    std::vector<uint32_t> sources;  // For each byte of the output. Empty if a row is only copied.
    // For each vector of the output, where the two vectors that it is picked from start, and its
    // bytes' places in those. Both are empty if the sources of some vector lie further apart.
    std::vector<uint32_t> starts;
    std::vector<uint8_t> places;
  };

  // With `stream`, it may write past the cache, and the caller must fence.
  void Plan(const Placement& placement, const Canvas& canvas, bool stream, Target target);
  void Pick(const uint8_t* in, uint8_t* out) const { pick_(picks_, in, out); }

  // Whether Pick would write that many bytes as they are, past the cache.
  bool only_streams(size_t bytes) const {
    return picks_.stream && picks_.sources.empty() && picks_.out_bytes == bytes;
  }

 private:
  Picks picks_;
  void (*pick_)(const Picks&, const uint8_t*, uint8_t*);
};

// Copies with the whole cache lines of `to` written past the cache. The caller must fence.
using StreamBytesFn = void(const uint8_t* from, size_t size, uint8_t* to);
StreamBytesFn* ByteStreamer(Target target);

// Gives each pixel of one mask the weight of its class, times `weight`. With `stream`, it writes
// past the cache.
using WeighPixelsFn = void(const uint8_t* mask, const Shape& shape, const float* by_class,
                           float weight, bool stream, float* out);
WeighPixelsFn* PixelWeigher(Target target);

}  // namespace liquid
