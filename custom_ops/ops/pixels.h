// What the ops that make or take pixels share.
#pragma once

#include <algorithm>

#include "custom_ops/geometry/place.h"
#include "custom_ops/ops/kernel.h"

namespace liquid {

// On the heap, so that threads that never decode do not pay for it.
inline Placer& ThreadPlacer() {
  thread_local const auto placer = std::make_unique<Placer>();
  return *placer;
}

inline Shape CheckedShape(int64_t height, int64_t width, int64_t channels, size_t depth) {
  const auto narrow = [](int64_t size) {
    return uint32_t(std::clamp<int64_t>(size, 0, UINT32_MAX));
  };
  const Shape shape{narrow(height), narrow(width), narrow(channels), uint32_t(depth)};
  Require(shape.well_formed(),
          "An image needs at least 1x1 pixels and 1 to 16 channels, but its shape is [", height,
          ", ", width, ", ", channels, "].");
  Require(shape.within_limits(), "An image of shape [", height, ", ", width, ", ", channels, "] ",
          Describe(Status::kTooLarge), ".");
  return shape;
}

// Writing past the cache loses on rows of a single cache line, and on output that stays in it. On
// a shared server, a core can count on only a few MB.
inline bool ShouldStream(const Shape& shape, size_t count) {
  return shape.planes() >= 3 && count * shape.bytes() >= 4 << 20;
}

inline const uint8_t* BytesOf(std::string_view text) {
  return reinterpret_cast<const uint8_t*>(text.data());
}

}  // namespace liquid
