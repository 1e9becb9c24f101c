// Which examples a step takes. It is a pure function of the seed, the epoch and the step, and
// users' seeds depend on all of it.
#pragma once

#include <vector>

#include "custom_ops/base/fields.h"
#include "custom_ops/base/random.h"
#include "custom_ops/order/mixture.h"

namespace liquid {

// Names one worker's batch.
struct Step {
  int64_t worker, seed, epoch, number;
  // How many passes over this epoch the worker has abandoned. Each new one has the same share of
  // the examples, with new crops. Unless it is negative, they are also in a new order.
  int64_t retry;
};

// Records that are read with one request. Places count the records of all shards in turn.
struct Block {
  int64_t first_place, end_place;
};

// One slot of a batch.
struct Draw {
  int64_t position;  // In the epoch, which all workers share.
  int64_t index;     // The position after the shuffle. It decides the example and its crop.
  bool real;         // False for padding, and for the replacement of a damaged example.
  Block block;       // Empty unless the shuffle is by blocks.
};

// The random numbers for the crop and the flip of a draw.
Draws GeometryDraws(const Step& step, int64_t index);

class Order {
 public:
  enum class Remainder { kKeep, kDrop, kPad };
  enum class Shuffle { kNone, kGlobal, kBlocks };

  explicit Order(const Fields& fields);

  int64_t batch_size() const { return batch_size_; }
  int64_t workers() const { return workers_; }
  bool pads() const { return remainder_ == Remainder::kPad; }
  int64_t steps_per_epoch() const;

  std::vector<Draw> DrawsOf(const Step& step) const;
  // What takes the place of a damaged example. Attempts count from 1.
  Draw Replacement(const Step& step, const Draw& damaged, int64_t attempt) const;
  int64_t ExampleOf(const Step& step, const Draw& draw) const;

 private:
  int64_t together() const { return batch_size_ * workers_; }
  int64_t Retried(const Step& step, int64_t position) const;
  int64_t ShuffledNearby(uint64_t key, int64_t position) const;

  int64_t length_, batch_size_, workers_;
  Remainder remainder_;
  Shuffle shuffle_;
  std::vector<double> cumulative_weights_;  // With sampling. They end at 1.
  Mixture mixture_;
  // With blocks: the most examples in one, where each shard starts and the last one ends, and the
  // example at each place.
  int64_t block_size_;
  std::vector<int64_t> shard_edges_, example_at_;
};

}  // namespace liquid
