// The arithmetic of resizing. It is all in integers, so that every instruction set and the GPU
// give the same bits. CUDA code includes this file.
//
// Columns are filtered first: mid = Precision::Mid(sum of weight * sample). Then rows:
// out = Precision::Out(sum of weight * mid).
#pragma once

#include <cstdint>
#include <type_traits>

namespace liquid {

template <typename Sample>
struct Precision {
  // For uint8, weights and mid values both fit int16, which SIMD multiplies fastest.
  static constexpr int kWeightBits = sizeof(Sample) == 1 ? 14 : 22;
  static constexpr int kMidBits = 7;  // Bits below the point that survive the first pass.
  using Sum = std::conditional_t<sizeof(Sample) == 1, uint32_t, uint64_t>;

  static constexpr uint32_t Mid(Sum sum) { return Round(sum, kWeightBits - kMidBits); }
  static constexpr Sample Out(Sum sum) { return Round(sum, kWeightBits + kMidBits); }

 private:
  static constexpr Sum Round(Sum sum, int bits) { return (sum + (Sum{1} << (bits - 1))) >> bits; }
};

// The input sample under the centre of output sample i.
constexpr uint32_t Nearest(uint32_t i, uint32_t in, uint32_t out) {
  return (2 * uint64_t{i} + 1) * in / (2 * uint64_t{out});
}

// The triangle filter of output sample i, with half-pixel centres. It reaches one input sample to
// each side or, to antialias a reduction, one output sample. Lengths count in 1 / (2 in out).
class Taps {
 public:
  constexpr Taps(uint32_t i, uint32_t in, uint32_t out, bool antialias)
      : step_(2 * int64_t{out}),
        centre_((2 * int64_t{i} + 1) * in - out),
        reach_(antialias && in > out ? 2 * int64_t{in} : step_) {
    const int64_t end = (centre_ + reach_ + step_ - 1) / step_;
    first_ = next_ = centre_ < reach_ ? 0 : (centre_ - reach_) / step_ + 1;
    end_ = end < in ? end : in;
    for (uint32_t j = first_; j < end_; ++j) total_ += Height(j);
  }

  constexpr uint32_t first() const { return first_; }
  constexpr uint32_t count() const { return end_ - first_; }

  // The weight of the next input sample. Running sums are rounded, not single weights, so the
  // count() of them add up to exactly 2^bits.
  constexpr uint32_t Next(int bits) {
    sum_ += Height(next_++);
    const uint32_t before = given_;
    given_ = next_ == end_ ? 1u << bits : ((sum_ << bits) + total_ / 2) / total_;
    return given_ - before;
  }

 private:
  constexpr uint64_t Height(uint32_t j) const {
    const int64_t distance = j * step_ - centre_;
    return reach_ - (distance < 0 ? -distance : distance);
  }

  int64_t step_, centre_, reach_;
  uint32_t first_ = 0, end_ = 0, next_ = 0, given_ = 0;
  uint64_t total_ = 0, sum_ = 0;
};

}  // namespace liquid
