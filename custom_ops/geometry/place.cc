#include "custom_ops/geometry/place.h"

#include <algorithm>

#include "custom_ops/geometry/filter.h"

namespace liquid {
namespace {

template <typename Sample>
void FillAround(const Window& to, const Canvas& canvas, uint8_t* slot) {
  const Shape& shape = canvas.shape;
  Sample* const samples = reinterpret_cast<Sample*>(slot);
  const auto at = [&](size_t y, size_t x) {
    return samples + (y * shape.width + x) * (shape.planes() / sizeof(Sample));
  };
  Sample* gap = samples;
  for (uint32_t y = to.top; y < to.bottom(); ++y) {
    std::fill(gap, at(y, to.left), Sample(canvas.fill));
    gap = at(y, to.right());
  }
  std::fill(gap, at(shape.height, 0), Sample(canvas.fill));
}

// Fills the slot outside `to`, and returns the rest.
Pixels<uint8_t> Frame(const Window& to, const Canvas& canvas, uint8_t* slot) {
  const auto fill = canvas.shape.depth == 1 ? FillAround<uint8_t> : FillAround<uint16_t>;
  (canvas.has_wide_fill ? FillAround<uint32_t> : fill)(to, canvas, slot);
  const size_t stride = canvas.shape.row_bytes();
  return {slot + to.top * stride + size_t{to.left} * canvas.shape.planes(), stride};
}

bool OnlyCopies(const Placement& placement, const Canvas& canvas) {
  return !placement.resizes() && !placement.flip && canvas.class_map == nullptr;
}

bool HasSamplesOf(const Excerpt& excerpt, const Shape& like) {
  const Shape& stored = excerpt.header.shape;
  return stored.channels == like.channels && stored.depth == like.depth;
}

template <typename Sample>
void PickNearest(Pixels<const uint8_t> in, const Placement& placement, const Canvas& canvas,
                 Pixels<uint8_t> out, std::vector<uint32_t>& columns) {
  const Window& to = placement.to;
  const uint32_t channels = canvas.shape.channels;
  columns.clear();
  for (uint32_t x = 0; x < to.width; ++x) {
    const uint32_t column = Nearest(placement.flip ? to.width - 1 - x : x, placement.across());
    for (uint32_t c = 0; c < channels; ++c) columns.push_back(column * channels + c);
  }
  const size_t count = columns.size();
  const uint32_t* __restrict picks = columns.data();
  const auto* __restrict class_map = static_cast<const Sample*>(canvas.class_map);
  for (uint32_t y = 0; y < to.height; ++y) {
    const auto* __restrict source =
        reinterpret_cast<const Sample*>(in.data + Nearest(y, placement.down()) * in.stride);
    auto* __restrict row = reinterpret_cast<Sample*>(out.data + y * out.stride);
    if (class_map != nullptr) {
      for (size_t i = 0; i < count; ++i) row[i] = class_map[source[picks[i]]];
    } else {
      for (size_t i = 0; i < count; ++i) row[i] = source[picks[i]];
    }
  }
}

// The mirrors apply to the upright image.
struct Turn {
  explicit Turn(int n)
      : transposed(n >= 5),
        mirror_x(n == 2 || n == 3 || n == 6 || n == 7),
        mirror_y(n == 3 || n == 4 || n == 7 || n == 8) {}

  const bool transposed, mirror_x, mirror_y;
};

}  // namespace

void Placer::Place(Pixels<const uint8_t> window, const Placement& placement, const Canvas& canvas,
                   uint8_t* slot) {
  const Pixels<uint8_t> out = Frame(placement.to, canvas, slot);
  if (OnlyCopies(placement, canvas)) {
    for (size_t y = 0; y < placement.to.height; ++y) {
      std::memcpy(out.data + y * out.stride, window.data + y * window.stride,
                  size_t{placement.to.width} * canvas.shape.planes());
    }
  } else if (canvas.filter == Filter::kNearest) {
    (canvas.shape.depth == 1 ? PickNearest<uint8_t> : PickNearest<uint16_t>)(window, placement,
                                                                             canvas, out, columns_);
  } else {
    Resize(window, placement, canvas, out, &resize_memory_, target_);
  }
}

Status Placer::Place(const Excerpt& excerpt, const Placement& placement, const Canvas& canvas,
                     uint8_t* slot, bool stream, const std::function<void()>& before_resize) {
  if (OnlyCopies(placement, canvas) && HasSamplesOf(excerpt, canvas.shape)) {
    return Decode(excerpt, Frame(placement.to, canvas, slot), &scratch_, {stream, target_});
  }
  Pixels<const uint8_t> window;
  const Status status = DecodeWindow(excerpt, canvas.shape, &window);
  if (status != Status::kOk) return status;
  before_resize();
  Place(window, placement, canvas, slot);
  return status;
}

Status Placer::DecodeWindow(const Excerpt& excerpt, const Shape& like,
                            Pixels<const uint8_t>* window) {
  if (!HasSamplesOf(excerpt, like)) return Status::kMalformed;
  const size_t stride = size_t{excerpt.window.width} * like.planes();
  if (decoded_.size() < excerpt.window.height * stride) {
    decoded_.resize(excerpt.window.height * stride);
  }
  *window = {decoded_.data(), stride};
  return Decode(excerpt, {decoded_.data(), stride}, &scratch_, {false, target_});
}

void Placer::Trim() {
  constexpr size_t kKeptBytes = 32 << 20;  // A 4K frame fits.
  if (decoded_.size() > kKeptBytes) decoded_ = std::vector<uint8_t>();
}

void Orient(Pixels<const uint8_t> stored, int orientation, const Shape& upright, uint8_t* out) {
  const Turn turn(orientation);
  const size_t pixel = upright.planes();
  const size_t across = turn.transposed ? stored.stride : pixel;
  const size_t down = turn.transposed ? pixel : stored.stride;
  for (size_t y = 0; y < upright.height; ++y) {
    for (size_t x = 0; x < upright.width; ++x) {
      const uint8_t* from = stored.data + (turn.mirror_x ? upright.width - 1 - x : x) * across +
                            (turn.mirror_y ? upright.height - 1 - y : y) * down;
      for (size_t i = 0; i < pixel; ++i) *out++ = from[i];
    }
  }
}

Window StoredWindow(const Window& window, int orientation, const Shape& upright) {
  return GridOf(Format::kRaw, upright, orientation).Stored(window);
}

}  // namespace liquid
