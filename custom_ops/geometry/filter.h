// The arithmetic of resizing. Samples meet only integers, so that every instruction set and the GPU
// give the same bits. CUDA code includes this file.
//
// Each filter takes two passes, one down and one across. The first gives
// mid = Mid(sum of weight * sample), and the second out = Out(sum of weight * mid).
#pragma once

#include <cstdint>
#include <type_traits>

#include "custom_ops/geometry/placement.h"

namespace liquid {

constexpr bool IsBicubic(Filter filter) { return filter >= Filter::kBicubic; }

// Whether the filter is stretched to cover every input sample, which antialiases a reduction.
constexpr bool Stretches(const Axis& axis, Filter filter) {
  return axis.in > axis.out &&
         (filter == Filter::kAntialias || filter == Filter::kBicubicAntialias);
}

// No output sample has more taps than this.
constexpr uint32_t MostTaps(const Axis& axis, Filter filter) {
  const uint32_t width = IsBicubic(filter) ? 4 : 2;
  // Bicubic finds its ends in floating point, which can add a tap of no weight.
  return (Stretches(axis, filter) ? DivideUp(width * axis.in, axis.out) : width) +
         IsBicubic(filter);
}

// Clamping makes the order of bicubic's passes matter, so it is that of Pillow 13.
constexpr bool GoesDownFirst(const Placement& placement, Filter filter) {
  const int64_t fewer_rows = int64_t{placement.down().in} - placement.down().out;
  const int64_t fewer_columns = int64_t{placement.across().in} - placement.across().out;
  return !IsBicubic(filter) || (fewer_rows > 0 && fewer_rows > 2 * fewer_columns);
}

// Nearly all of our divisions fit 32 bits, where they are several times as fast.
constexpr uint64_t Quotient(uint64_t a, uint64_t b) {
  return (a | b) >> 32 ? a / b : uint32_t(a) / uint32_t(b);
}

// Here and below, outputs count from the start of Placement::to, and inputs from that of `from`.

// The input sample under the centre of output sample i.
constexpr uint32_t Nearest(uint32_t i, const Axis& axis) {
  return Quotient((2 * uint64_t{axis.first_out + i} + 1) * axis.in, 2 * uint64_t{axis.out}) -
         axis.first_in;
}

// The triangle filter of output sample i, with half-pixel centres. It reaches one input sample to
// each side or, to antialias a reduction, one output sample. Lengths count in 1 / (2 in out).
template <typename Sample>
class Bilinear {
 public:
  // For uint8, weights and mid values both fit int16, which SIMD multiplies fastest.
  static constexpr int kWeightBits = sizeof(Sample) == 1 ? 14 : 22;
  static constexpr int kMidBits = 7;  // Bits below the point that survive the first pass.
  using Weight = uint32_t;
  using Middle = std::conditional_t<sizeof(Sample) == 1, uint16_t, uint32_t>;
  using Sum = std::conditional_t<sizeof(Sample) == 1, uint32_t, uint64_t>;

  static constexpr Middle Mid(Sum sum) { return Round(sum, kWeightBits - kMidBits); }
  static constexpr Sample Out(Sum sum) { return Round(sum, kWeightBits + kMidBits); }

  constexpr Bilinear(uint32_t i, const Axis& axis, Filter filter)
      : step_(2 * int64_t{axis.out}),
        centre_((2 * int64_t{axis.first_out + i} + 1) * axis.in - axis.out),
        reach_(Stretches(axis, filter) ? 2 * int64_t{axis.in} : step_),
        origin_(axis.first_in) {
    const uint64_t end = Quotient(centre_ + reach_ + step_ - 1, step_);
    first_ = next_ = centre_ < reach_ ? 0 : Quotient(centre_ - reach_, step_) + 1;
    end_ = end < axis.in ? end : axis.in;
    for (uint32_t j = first_; j < end_; ++j) total_ += Height(j);
  }

  constexpr uint32_t first() const { return first_ - origin_; }
  constexpr uint32_t count() const { return end_ - first_; }

  // The weight of the next input sample. Running sums are rounded, not single weights, so the
  // count() of them add up to exactly 2^kWeightBits.
  constexpr Weight Next() {
    sum_ += Height(next_++);
    const uint32_t before = given_;
    given_ =
        next_ == end_ ? 1u << kWeightBits : Quotient((sum_ << kWeightBits) + total_ / 2, total_);
    return given_ - before;
  }

 private:
  static constexpr Sum Round(Sum sum, int bits) { return (sum + (Sum{1} << (bits - 1))) >> bits; }

  constexpr uint64_t Height(uint32_t j) const {
    const int64_t distance = j * step_ - centre_;
    return reach_ - (distance < 0 ? -distance : distance);
  }

  int64_t step_, centre_, reach_;
  uint32_t origin_, first_ = 0, end_ = 0, next_ = 0, given_ = 0;
  uint64_t total_ = 0, sum_ = 0;
};

// Keys's cubic filter with a = -0.5, which reaches twice as far. Each pass rounds and clamps to a
// sample. Weights are rounded where Pillow rounds them, since its second pass can turn a difference
// of one level into two. That takes doubles, which round alike everywhere if none is contracted.
template <typename Sample>
class Bicubic {
 public:
  static constexpr int kWeightBits = sizeof(Sample) == 1 ? 22 : 30;
  using Weight = int;
  using Middle = Sample;
  using Sum = std::conditional_t<sizeof(Sample) == 1, int, int64_t>;

  static constexpr Sample Mid(Sum sum) { return Out(sum); }
  static constexpr Sample Out(Sum sum) {
    const Sum level = (sum + (Sum{1} << (kWeightBits - 1))) >> kWeightBits, most = Sample(~0u);
    return level < 0 ? 0 : level > most ? most : level;
  }

  constexpr Bicubic(uint32_t i, const Axis& axis, Filter filter) : origin_(axis.first_in) {
    const double scale = double(axis.in) / axis.out, stretch = Stretches(axis, filter) ? scale : 1;
    centre_ = (axis.first_out + i + 0.5) * scale;
    step_ = 1 / stretch;
    const int64_t first = centre_ - 2 * stretch + 0.5, end = centre_ + 2 * stretch + 0.5;
    first_ = next_ = first < 0 ? 0 : first;
    end_ = end < axis.in ? end : axis.in;
    for (uint32_t j = first_; j < end_; ++j) total_ += Height(j);
  }

  constexpr uint32_t first() const { return first_ - origin_; }
  constexpr uint32_t count() const { return end_ - first_; }

  constexpr Weight Next() {
    const double weight = Height(next_++) / total_ * (1 << kWeightBits);
    return weight + (weight < 0 ? -0.5 : 0.5);
  }

 private:
  constexpr double Height(uint32_t j) const {
    const double offset = (j - centre_ + 0.5) * step_, x = offset < 0 ? -offset : offset;
    if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
    return x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
  }

  uint32_t origin_, first_ = 0, end_ = 0, next_ = 0;
  double centre_ = 0, step_ = 0, total_ = 0;
};

}  // namespace liquid
