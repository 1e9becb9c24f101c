// Resizes, flips and pads one example's pixels into its slot of a batch.
#pragma once

#include <functional>
#include <vector>

#include "custom_ops/codec/codec.h"
#include "custom_ops/geometry/placement.h"
#include "custom_ops/geometry/resize.h"

namespace liquid {

// Keeps its working memory from one example to the next. One to a thread.
// Every placement's `to` must fit the canvas.
class Placer {
 public:
  explicit Placer(Target target = BestTarget()) : target_(target) {}

  // `window` holds the pixels of placement.from, with the canvas's channels and depth.
  void Place(Pixels<const uint8_t> window, const Placement& placement, const Canvas& canvas,
             uint8_t* slot);

  // The same for an excerpt of placement.from. Where only a crop is
  // asked for, it decodes straight into the slot, with DecodeOptions::stream as given. Otherwise it
  // calls `before_resize` between its two steps.
  Status Place(
      const Excerpt& excerpt, const Placement& placement, const Canvas& canvas, uint8_t* slot,
      bool stream, const std::function<void()>& before_resize = [] {});

  // Decodes an excerpt's window into memory of its own, which lasts until the next excerpt or Trim.
  // `like` gives the channels and the depth that it must have.
  Status DecodeWindow(const Excerpt& excerpt, const Shape& like, Pixels<const uint8_t>* window);

  // Lets go of memory that only an unusually large image needed.
  void Trim();

  Scratch* scratch() { return &scratch_; }

 private:
  Scratch scratch_;
  Target target_;
  std::vector<uint8_t> decoded_;
  std::vector<uint32_t> columns_;
  ResizeMemory resize_memory_;
};

// Turns pixels as EXIF orientation 1 to 8 asks. `upright` is the shape of the result.
void Orient(Pixels<const uint8_t> stored, int orientation, const Shape& upright, uint8_t* out);

// Where a window of the upright image lies before that turn.
Window StoredWindow(const Window& window, int orientation, const Shape& upright);

}  // namespace liquid
