#include "custom_ops/engine/moves.h"

#include <algorithm>
#include <cmath>

namespace liquid {
namespace {

using augment::Affine;

// The stretch of the image that a placement shows, along one axis.
struct Shown {
  Shown(const Placement& placement, bool is_y) {
    const Axis axis = is_y ? placement.down() : placement.across();
    const uint32_t origin = (is_y ? placement.from.top : placement.from.left) - axis.first_in;
    start = origin + double(axis.first_out) * axis.in / axis.out;
    extent = double(is_y ? placement.to.height : placement.to.width) * axis.in / axis.out;
  }

  double start, extent;
};

// Where a coordinate of the image goes, along one axis.
double Moved(double point, Shown shown, double corner, double span, bool mirrored) {
  const double along = std::clamp(point - shown.start, 0.0, shown.extent) * span / shown.extent;
  return corner + (mirrored ? span - along : along);
}

// Gives x0, y0, x1, y1 in the slot. Returns false if no area is left.
bool PlaceBox(const float* stored, const Placement& placement, double* box) {
  const Window& to = placement.to;
  for (const bool is_y : {false, true}) {
    const auto moved = [&](double point) {
      return is_y ? Moved(point, {placement, is_y}, to.top, to.height, false)
                  : Moved(point, {placement, is_y}, to.left, to.width, placement.flip);
    };
    const double a = moved(stored[is_y]), b = moved(stored[2 + is_y]);
    if (!(a < b || b < a)) return false;
    box[is_y] = std::min(a, b), box[2 + is_y] = std::max(a, b);
  }
  return true;
}

void FormatBox(const double* box, Size slot, BoxFormat format, float* out) {
  for (const bool is_y : {false, true}) {
    const double unit = !format.relative ? 1 : is_y ? slot.height : slot.width;
    const double low = box[is_y] / unit, high = box[2 + is_y] / unit;
    out[is_y != format.y_first] = format.centred ? (low + high) / 2 : low;
    out[2 + (is_y != format.y_first)] = format.sized ? high - low : high;
  }
}

// The area of the part of a stored box that `placement` shows.
double AreaInside(const float* stored, const Placement& placement) {
  const auto length = [](double a, double b, Shown shown) {
    const double low = shown.start, high = low + shown.extent;
    return std::abs(std::clamp(b, low, high) - std::clamp(a, low, high));
  };
  return length(stored[0], stored[2], {placement, false}) *
         length(stored[1], stored[3], {placement, true});
}

// Moves a point, and returns whether it then lies in `view` or, but for rounding, on its edge.
bool MoveInto(const Window& view, const Affine& map, double* x, double* y) {
  constexpr double kRounding = 1e-6;
  const double across = map.xx * *x + map.xy * *y + map.x, down = map.yx * *x + map.yy * *y + map.y;
  *x = std::clamp<double>(across, view.left, view.right());
  *y = std::clamp<double>(down, view.top, view.bottom());
  return std::abs(*x - across) < kRounding && std::abs(*y - down) < kRounding;
}

}  // namespace

bool Moves::MoveBox(const float* stored, double min_visibility, BoxFormat format,
                    float* out) const {
  double moved[4];
  if (!PlaceBox(stored, placement_, moved)) return false;
  const double left = program_ ? program_->MoveBox(slot_.height, slot_.width, moved) : 1;
  const Window image{0, 0, image_.height, image_.width};
  const double in_view = left * AreaInside(stored, placement_);
  if (left == 0 || in_view < min_visibility * AreaInside(stored, {image, image, 0})) return false;
  FormatBox(moved, slot_, format, out);
  return true;
}

void Moves::MovePoints(const float* stored, size_t count, const std::vector<int32_t>& twins,
                       float* out) const {
  const Affine placed = Placed(), whole = Whole();
  const bool swaps = twins.size() == count && whole.xx * whole.yy < whole.xy * whole.yx;
  const Window slot{0, 0, slot_.height, slot_.width};
  for (size_t i = 0; i < count; ++i, stored += 3) {
    double x = stored[0], y = stored[1];
    bool shows = stored[2] > 0 && MoveInto(placement_.to, placed, &x, &y);
    for (size_t n = 0; program_ && n < program_->moves.size() && shows; ++n) {
      shows = MoveInto(slot, program_->moves[n].map, &x, &y);
    }
    float* const point = out + 3 * (swaps ? twins[i] : i);
    point[0] = shows ? x : 0, point[1] = shows ? y : 0, point[2] = shows ? stored[2] : 0;
  }
}

Affine Moves::Placed() const {
  const Window& to = placement_.to;
  const Shown across(placement_, false), down(placement_, true);
  const double x = (placement_.flip ? -1.0 : 1.0) * to.width / across.extent;
  const double y = to.height / down.extent;
  return {x, 0, (placement_.flip ? to.right() : to.left) - x * across.start,
          0, y, to.top - y * down.start};
}

Affine Moves::Whole() const {
  Affine whole = Placed();
  for (size_t n = 0; program_ && n < program_->moves.size(); ++n) {
    whole = program_->moves[n].map * whole;
  }
  return whole;
}

}  // namespace liquid
