// Augments one part of a batch on the CPU, while each example is still in its thread's cache.
#pragma once

#include <atomic>
#include <functional>

#include "custom_ops/augment/draw.h"
#include "custom_ops/base/buffer.h"

namespace liquid::augment {

class Slots {
 public:
  // Writes an example's cropped pixels. `is_slot` says that nothing will read them here again.
  using Place = std::function<void(uint8_t* pixels, bool is_slot)>;

  // `effect` and `drawn` outlive it. `drawn` may be null if there is no effect.
  Slots(const Shape& shape, size_t count, const Effect& effect, const Drawn* drawn);

  // Call it once for each slot, on any threads. A mixed slot is written by the thread that has the
  // later of its two examples, so none waits.
  void Fill(size_t i, const Place& place);

  const Buffer& buffer() const { return out_; }
  uint8_t* slot(size_t i) const { return out_.get() + i * effect_.slot_bytes(shape_); }

 private:
  Source SourceOf(size_t i, const uint8_t* samples) const;
  uint8_t* kept(size_t i) const { return kept_.get() + i * shape_.bytes(); }

  const Shape shape_;
  const Effect& effect_;
  const Drawn* const drawn_;
  const Buffer out_;
  const bool streams_;
  // With mixing:
  Buffer kept_;                              // Each example before the last pass.
  std::vector<uint32_t> takers_;             // The slot that has each example as its partner.
  std::vector<std::atomic<uint8_t>> ready_;  // How many of each slot's examples are kept.
};

}  // namespace liquid::augment
