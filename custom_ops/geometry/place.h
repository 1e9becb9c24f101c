// Resizes, flips and pads one example's pixels into its slot of a batch.
#pragma once

#include <functional>

#include "custom_ops/codec/codec.h"
#include "custom_ops/geometry/nearest.h"
#include "custom_ops/geometry/placement.h"
#include "custom_ops/geometry/resize.h"

namespace liquid {

// Reads bytes of an encoded image, and returns false if they are not all there. Where one is given,
// the excerpt has only its header, and is not `dct`. Each band is then read just before it is
// verified and decoded, so its bytes never leave the core's cache.
using ReadBytes = std::function<bool(size_t offset, size_t size, uint8_t* out)>;

// Keeps its working memory from one example to the next. One to a thread.
// Every placement's `to` must fit the canvas.
class Placer {
 public:
  explicit Placer(Target target = BestTarget()) : target_(target) {}

  // `window` holds the pixels of placement.from, with the canvas's channels and depth. With
  // `stream`, it writes past the cache where that gains.
  void Place(Pixels<const uint8_t> window, const Placement& placement, const Canvas& canvas,
             uint8_t* slot, bool stream = false);

  // The same for an excerpt of placement.from. If it has to decode the whole window first, it calls
  // `before_resize` between its two steps.
  Status Place(
      const Excerpt& excerpt, const Placement& placement, const Canvas& canvas, uint8_t* slot,
      bool stream, const ReadBytes& read = nullptr,
      const std::function<void()>& before_resize = [] {});

  // Decodes an excerpt's window into memory of its own, which lasts until the next excerpt or Trim.
  // `like` gives the channels and the depth that it must have.
  Status DecodeWindow(const Excerpt& excerpt, const Shape& like, Pixels<const uint8_t>* window,
                      const ReadBytes& read = nullptr);

  // Lets go of memory that only an unusually large image needed.
  void Trim();

  Scratch* scratch() { return &scratch_; }

 private:
  Status DecodeTo(const Excerpt& excerpt, const ReadBytes& read, Pixels<uint8_t> out, bool stream);
  Status PickRawBand(const Excerpt& band, Pixels<uint8_t> out);
  Status PickByBand(const Excerpt& excerpt, const ReadBytes& read, Pixels<uint8_t> out);
  void ResizeTo(const GetRows& rows, const Placement& placement, const Canvas& canvas,
                Pixels<uint8_t> out, bool stream);
  Status ResizeByBand(const Excerpt& excerpt, const ReadBytes& read, const Placement& placement,
                      const Canvas& canvas, Pixels<uint8_t> out, bool stream);
  Pixels<uint8_t> RoomFor(const Excerpt& excerpt);

  Scratch scratch_;
  Target target_;
  Room stored_band_, decoded_, resized_;
  RowPicker picker_;
  ResizeMemory resize_memory_;
};

// Turns pixels as EXIF orientation 1 to 8 asks. `upright` is the shape of the result.
void Orient(Pixels<const uint8_t> stored, int orientation, const Shape& upright, uint8_t* out);

// Where a window of the upright image lies before that turn.
Window StoredWindow(const Window& window, int orientation, const Shape& upright);

}  // namespace liquid
