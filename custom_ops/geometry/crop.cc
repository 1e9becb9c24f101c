#include "custom_ops/geometry/crop.h"

#include <algorithm>
#include <cmath>

#include "custom_ops/geometry/filter.h"

namespace liquid {
namespace {

Size Rounded(double height, double width, Size most) {
  const auto round = [](double length, uint32_t limit) {
    return uint32_t(std::clamp<double>(std::round(length), 1, limit));
  };
  return {round(height, most.height), round(width, most.width)};
}

// The largest size with the proportions of `shape` that fits `room`, times `fraction`.
Size Fitted(double height, double width, Size room, double fraction = 1) {
  const double scale = fraction * std::min(room.height / height, room.width / width);
  return Rounded(scale * height, scale * width, room);
}

Window Whole(Size size) { return {0, 0, size.height, size.width}; }

Window Centred(Size size, Size room) {
  return {(room.height - size.height) / 2, (room.width - size.width) / 2, size.height, size.width};
}

Window Anywhere(Size size, Size room, Draws& draws) {
  return {draws.UpTo(room.height - size.height), draws.UpTo(room.width - size.width), size.height,
          size.width};
}

Placement ScaleJitter(const Crop& crop, Size image, Size slot, Draws& draws) {
  const double scale = draws.Between(crop.scale.low, crop.scale.high);
  const Size to = Rounded(image.height * scale, image.width * scale, slot);
  const Size from = Rounded(slot.height / scale, slot.width / scale, image);
  return {Anywhere(from, image, draws), Anywhere(to, slot, draws), 0};
}

// The Inception recipe: ten tries, then the largest central window of an allowed aspect ratio.
Window RandomArea(const Crop& crop, Size image, Draws& draws) {
  const auto [narrowest, widest] = crop.aspect;
  for (int tries = 0; tries < 10; ++tries) {
    const double area = draws.Between(crop.area.low, crop.area.high) * image.height * image.width;
    const double aspect = std::exp(draws.Between(std::log(narrowest), std::log(widest)));
    const double height = std::sqrt(area / aspect), width = std::sqrt(area * aspect);
    if (std::round(height) <= image.height && std::round(width) <= image.width) {
      return Anywhere(Rounded(height, width, image), image, draws);
    }
  }
  const double aspect = std::clamp(double(image.width) / image.height, narrowest, widest);
  return Centred(Fitted(1, aspect, image), image);
}

// As torchvision's Resize and then its CenterCrop, which pads what is too small. liquid_tf/tfdata/
// portable.py repeats this.
Placement ResizeThenCentre(const Crop& crop, Size image, Size slot) {
  const auto scaled = [&](uint64_t side) {
    return uint32_t(std::min<uint64_t>(side * crop.short_side / std::min(image.height, image.width),
                                       INT32_MAX));
  };
  const Size resized =
      crop.short_side > 0 ? Size{scaled(image.height), scaled(image.width)} : crop.resized;
  const Size size{std::min(resized.height, slot.height), std::min(resized.width, slot.width)};
  // Python rounds a half to the even number.
  const auto half = [](uint32_t spare) { return spare / 2 + (spare % 4 == 3); };
  const Window kept{half(resized.height - size.height), half(resized.width - size.width),
                    size.height, size.width};
  return CutFromResized(image, resized, kept, Centred(size, slot));
}

// Sets `axis.first_in` to the first input that any filter takes for `count` outputs, and returns
// how many it takes. Bicubic with antialiasing reaches the farthest.
uint32_t FindInputs(Axis* axis, uint32_t count) {
  const Bicubic<uint8_t> first(0, *axis, Filter::kBicubicAntialias),
      last(count - 1, *axis, Filter::kBicubicAntialias);
  axis->first_in = first.first();
  return last.first() + last.count() - first.first();
}

Crop::Range RangeOf(const Fields& fields) { return {fields.Real("low"), fields.Real("high")}; }

}  // namespace

Crop::Crop(const Fields& fields)
    : kind(fields.Choice("kind", kLetterbox)),
      fraction(fields.Real("fraction")),
      short_side(fields.Integer("short_side")),
      resized{uint32_t(fields.Group("resized").Integer("height")),
              uint32_t(fields.Group("resized").Integer("width"))},
      scale(RangeOf(fields.Group("scale"))),
      area(RangeOf(fields.Group("area"))),
      aspect(RangeOf(fields.Group("aspect"))),
      flip(fields.Choice("flip", kAlways)) {}

Placement CutFromResized(Size image, Size resized, const Window& kept, const Window& to) {
  if (resized.height == image.height && resized.width == image.width) return {kept, to, 0};
  Axis down{image.height, resized.height, 0, kept.top};
  Axis across{image.width, resized.width, 0, kept.left};
  const uint32_t height = FindInputs(&down, kept.height), width = FindInputs(&across, kept.width);
  return {{down.first_in, across.first_in, height, width}, to, 0, down, across};
}

Placement DrawPlacement(const Crop& crop, Size image, Size slot, Draws draws) {
  // Always drawn, so that turning flips on moves no window.
  const bool flip = (draws.UpTo(1) == 1 && crop.flip == Crop::kHalf) || crop.flip == Crop::kAlways;
  Placement placement{Whole(image), Whole(slot), 0};
  if (crop.kind == Crop::kCenter && (crop.short_side > 0 || crop.resized.height > 0)) {
    placement = ResizeThenCentre(crop, image, slot);
  } else if (crop.kind == Crop::kCenter) {
    placement.from = Centred(Fitted(slot.height, slot.width, image, crop.fraction), image);
  } else if (crop.kind == Crop::kRandom) {
    placement = ScaleJitter(crop, image, slot, draws);
  } else if (crop.kind == Crop::kRandomResized) {
    placement.from = RandomArea(crop, image, draws);
  } else if (crop.kind == Crop::kLetterbox) {
    placement.to = Centred(Fitted(image.height, image.width, slot), slot);
  }
  if (flip) {
    placement.flip = 1;
    placement.to.left = slot.width - placement.to.right();
  }
  return placement;
}

}  // namespace liquid
