// Randomness that is a pure function of its keys. Users' seeds depend on every constant here.
#pragma once

#include <cstdint>

namespace liquid {

// SplitMix64's finaliser, over a running key.
constexpr uint64_t Mix(uint64_t key, uint64_t value) {
  uint64_t x = key + (value + 1) * 0x9E3779B97F4A7C15;
  x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9;
  x = (x ^ x >> 27) * 0x94D049BB133111EB;
  return x ^ x >> 31;
}

class Draws {
 public:
  explicit Draws(uint64_t key) : key_(key) {}

  double Between(double low, double high) {
    return low + (high - low) * ((Next() >> 11) * 0x1p-53);
  }
  // From 0 to `most`, both included.
  uint32_t UpTo(uint32_t most) { return Next() % (uint64_t{most} + 1); }

 private:
  uint64_t Next() { return Mix(key_, drawn_++); }

  uint64_t key_, drawn_ = 0;
};

// The element at `position` of a shuffle of 0 to count - 1: a Feistel network on the next even
// power of two, applied again until it lands in range. Needs position < count.
inline uint64_t Shuffled(uint64_t key, uint64_t position, uint64_t count) {
  int half = 3;  // Narrower halves give visibly uneven permutations.
  while ((count - 1) >> half >> half != 0) ++half;
  const uint64_t mask = (uint64_t{1} << half) - 1;
  do {
    for (int round = 0; round < 8; ++round) {
      const uint64_t low = position & mask;
      position = low << half | ((position >> half ^ Mix(key, low << 3 | round)) & mask);
    }
  } while (position >= count);
  return position;
}

}  // namespace liquid
