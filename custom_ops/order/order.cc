#include "custom_ops/order/order.h"

#include <algorithm>
#include <optional>

#include "custom_ops/order/blocks.h"

namespace liquid {
namespace {

// Keeps the random numbers of one purpose apart from those of another.
enum Purpose { kOrder, kGeometry, kRetry, kMixture };

uint64_t EpochKey(Purpose purpose, int64_t seed, int64_t epoch) {
  return Mix(Mix(Mix(purpose, 0), seed), epoch);
}

}  // namespace

Draws GeometryDraws(const Step& step, int64_t index) {
  const uint64_t key = EpochKey(kGeometry, step.seed, step.epoch);
  return Draws(Mix(step.retry == 0 ? key : Mix(Mix(key, kRetry), step.retry), index));
}

Order::Order(const Fields& fields)
    : length_(fields.Integer("length")),
      batch_size_(fields.Integer("batch_size")),
      workers_(fields.Integer("workers")),
      remainder_(fields.Choice("remainder", Remainder::kPad)),
      shuffle_(fields.Choice("shuffle", Shuffle::kBlocks)),
      cumulative_weights_(fields.Array<double>("cumulative_weights")),
      mixture_(fields.Group("mixture")),
      block_size_(fields.Integer("block_size")),
      shard_edges_(fields.Array<int64_t>("shard_edges")),
      example_at_(fields.Array<int64_t>("example_at")) {
  Require(length_ >= 0 && batch_size_ > 0 && workers_ > 0, "The order is malformed.");
  Require(shuffle_ != Shuffle::kBlocks ||
              (block_size_ > 0 && int64_t(example_at_.size()) == length_ &&
               shard_edges_.size() > 1 && shard_edges_[0] == 0 && shard_edges_.back() == length_),
          "The blocks are malformed.");
}

int64_t Order::steps_per_epoch() const {
  return (length_ + (remainder_ == Remainder::kDrop ? 0 : together() - 1)) / together();
}

// An example keeps its slot of the joint batch, and so its worker, however the slots are shared
// out.
int64_t Order::Retried(const Step& step, int64_t position) const {
  const int64_t full_steps = length_ / together(), slot = position % together();
  if (step.retry <= 0 || shuffle_ == Shuffle::kNone || step.number >= full_steps) return position;
  const uint64_t key = Mix(EpochKey(kRetry, step.seed, step.epoch), step.retry);
  // Blocks are read in long runs only if successive steps stay successive.
  const int64_t other = shuffle_ == Shuffle::kBlocks
                            ? (step.number + key % full_steps) % full_steps
                            : Shuffled(Mix(key, slot), step.number, full_steps);
  return other * together() + slot;
}

// The members of a mixture shuffle their own examples. This only hides the pattern of their turns,
// within stretches of whole batches, so that each stretch keeps the members' shares.
int64_t Order::ShuffledNearby(uint64_t key, int64_t position) const {
  constexpr int64_t kLeastStretch = 16;
  const int64_t stretch = (kLeastStretch + together() - 1) / together() * together();
  const int64_t first = position - position % stretch;
  return first + Shuffled(Mix(key, first), position - first, std::min(stretch, length_ - first));
}

std::vector<Draw> Order::DrawsOf(const Step& step) const {
  Require(step.number >= 0 && step.number < steps_per_epoch() && step.worker >= 0 &&
              step.worker < workers_,
          "There is no step ", step.number, " for worker ", step.worker, ".");
  const int64_t first = step.number * together();
  // A short last batch is shared out evenly, so that a worker gets none only if it must.
  const int64_t size =
      remainder_ == Remainder::kKeep ? std::min(length_ - first, together()) : together();
  const auto edge = [&](int64_t worker) {
    return first + int64_t((__int128{size} * worker + workers_ - 1) / workers_);
  };
  const uint64_t key = EpochKey(kOrder, step.seed, step.epoch);
  std::optional<BlockOrder> blocks;
  if (shuffle_ == Shuffle::kBlocks) blocks.emplace(key, length_, together(), block_size_);

  const int64_t begin = edge(step.worker), end = edge(step.worker + 1);
  std::vector<Draw> draws;
  draws.reserve(end - begin);
  for (int64_t at = begin; at < end; ++at) {
    const int64_t position = at < length_ ? Retried(step, at) : at % length_;
    Draw draw{position, position, at < length_, {}};
    if (shuffle_ == Shuffle::kGlobal) {
      draw.index =
          mixture_.empty() ? Shuffled(key, position, length_) : ShuffledNearby(key, position);
    }
    if (blocks) {
      const BlockOrder::Place run = blocks->At(position);
      const int64_t place = (run.first + run.offset) % length_, start = place - run.offset;
      const auto shard_end = std::upper_bound(shard_edges_.begin(), shard_edges_.end(), place);
      draw.index = example_at_[place];
      draw.block = {std::max(start, shard_end[-1]),
                    std::min<int64_t>(start + run.count, *shard_end)};
    }
    draws.push_back(draw);
  }
  return draws;
}

// Each attempt has a shuffle of its own, at an epoch below 0.
Draw Order::Replacement(const Step& step, const Draw& damaged, int64_t attempt) const {
  const uint64_t key = EpochKey(kOrder, step.seed ^ attempt << 48, -1 - step.epoch);
  return {damaged.position, int64_t(Shuffled(key, damaged.position, length_)), false, {}};
}

int64_t Order::ExampleOf(const Step& step, const Draw& draw) const {
  if (!mixture_.empty()) {
    if (shuffle_ == Shuffle::kNone) return mixture_.At(draw.index, std::nullopt);
    return mixture_.At(Mixture::Turn(step.epoch) * length_ + draw.index,
                       EpochKey(kMixture, step.seed, 0));
  }
  if (cumulative_weights_.empty()) return draw.index;
  // Evenly spaced points with one random offset: an example whose weight earns it n draws an epoch
  // gets the integer just below or above n.
  constexpr int64_t kOffsets = 1 << 20;
  const int64_t offset = Shuffled(EpochKey(kOrder, step.seed, step.epoch), 0, kOffsets);
  const double point = double(draw.index * kOffsets + offset) / double(length_ * kOffsets);
  return std::upper_bound(cumulative_weights_.begin(), cumulative_weights_.end(), point) -
         cumulative_weights_.begin();
}

}  // namespace liquid
