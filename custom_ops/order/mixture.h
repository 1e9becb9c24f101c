// A weighted mix of several sets of examples, its *members*. It is one endless stream, in which
// each member has its share of any stretch and goes through shuffles of its own. Users' seeds
// depend on all of this.
#pragma once

#include <numeric>
#include <optional>

#include "custom_ops/base/fields.h"
#include "custom_ops/base/random.h"

namespace liquid {

class Mixture {
 public:
  using Turn = unsigned __int128;  // A place in the stream, which runs through all epochs.

  explicit Mixture(const Fields& fields)
      : lengths_(fields.Array<int64_t>("lengths")),
        weights_(fields.Array<uint32_t>("weights")),
        total_weight_(std::accumulate(weights_.begin(), weights_.end(), uint64_t{0})) {
    Require(lengths_.size() == weights_.size(), "The mixture is malformed.");
    for (size_t i = 0; i < lengths_.size(); ++i) {
      Require(lengths_[i] > 0 && weights_[i] > 0, "The mixture is malformed.");
    }
  }

  bool empty() const { return lengths_.empty(); }

  // The example at this turn, counting through all members. Without a key, none is shuffled.
  int64_t At(Turn turn, std::optional<uint64_t> key) const {
    int64_t first = 0;
    uint64_t weight_left = total_weight_;
    // Each member takes evenly spaced turns among those that the members before it have left.
    for (size_t member = 0;; first += lengths_[member], weight_left -= weights_[member++]) {
      const auto taken_before = [&](Turn own) {
        return (own * weights_[member] + weight_left / 2) / weight_left;
      };
      const Turn taken = taken_before(turn);
      if (taken_before(turn + 1) == taken) {
        turn -= taken;
        continue;
      }
      const uint64_t length = lengths_[member], round = taken / length, place = taken % length;
      return first + (key ? Shuffled(Mix(Mix(*key, member), round), place, length) : place);
    }
  }

 private:
  std::vector<int64_t> lengths_;
  std::vector<uint32_t> weights_;
  uint64_t total_weight_;
};

}  // namespace liquid
