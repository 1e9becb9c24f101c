// shuffle="blocks": an order that reads long runs of records and still mixes them widely.
//
// An epoch cuts the stored records into blocks, shuffles the blocks, and deals that sequence into
// lanes of equal length. Successive positions take one example from each lane in turn, and a lane
// gives each block's examples in a shuffled order. A lane always fills the same slot of the
// workers' joint batch, so no two workers read the same block. Users' seeds depend on all of this.
#pragma once

#include <algorithm>

#include "custom_ops/base/random.h"

namespace liquid {

constexpr uint64_t kLeastLanes = 128;

class BlockOrder {
 public:
  // An example, among the records that one lane takes together. Add them modulo the length.
  struct Place {
    uint64_t first, count, offset;
  };

  // `together` is the joint batch's size, and `block` the most examples in a block. None is 0.
  BlockOrder(uint64_t key, uint64_t length, uint64_t together, uint64_t block)
      : key_(key),
        length_(length),
        together_(together),
        lanes_((kLeastLanes + together - 1) / together * together),
        rounds_(length / lanes_),
        block_(std::clamp<uint64_t>(rounds_, 1, block)) {}

  Place At(uint64_t position) const {
    const uint64_t round = position / lanes_, lane = LaneAt(position);
    const uint64_t longer = length_ % lanes_, size = rounds_ + (lane < longer);
    const uint64_t start = lane * rounds_ + std::min(lane, longer);
    // Each lane starts a little way in and wraps round, so that they open blocks at different
    // times.
    const uint64_t entry = start + Mix(Key(kEntry), lane) % block_;
    const uint64_t at = start + (entry - start + round) % size, block = at / block_;
    const uint64_t low = std::max(block * block_, at < entry ? start : entry);
    const uint64_t high = std::min((block + 1) * block_, at < entry ? entry : start + size);

    const uint64_t whole_blocks = length_ / block_;
    const uint64_t stored =
        block < whole_blocks ? Shuffled(Key(kBlocks), block, whole_blocks) : block;
    const uint64_t shift = Key(kShift) % length_;  // Moves the cuts between blocks every epoch.
    return {(shift + stored * block_ + low % block_) % length_, high - low,
            Shuffled(Mix(Key(kWithin), low), at - low, high - low)};
  }

 private:
  enum Purpose { kTurn, kEntry, kBlocks, kShift, kWithin };

  uint64_t Key(Purpose purpose) const { return Mix(key_, purpose); }

  // The lanes that share a slot take it in a new order each round.
  uint64_t LaneAt(uint64_t position) const {
    const uint64_t round = position / lanes_, slot = position % together_;
    if (round == rounds_) return position % lanes_;
    const uint64_t turn = Mix(Key(kTurn), round * together_ + slot) % lanes_;
    return (position % lanes_ + turn * together_) % lanes_;
  }

  const uint64_t key_, length_, together_, lanes_, rounds_, block_;
};

}  // namespace liquid
