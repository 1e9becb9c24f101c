// The batches that are being read before an iterator asks for them. They belong to the dataset and
// not to an iterator, so the next epoch's iterator finds its first ones ready.
#pragma once

#include <map>
#include <tuple>

#include "custom_ops/reading/batch_read.h"

namespace liquid {

// Names a batch. Steps count on from one epoch to the next.
struct BatchKey {
  int64_t seed, step;

  bool operator<(const BatchKey& other) const {
    return std::tie(seed, step) < std::tie(other.seed, other.step);
  }
};

// Where in its shard an example's block lies, and how many examples it holds.
struct Block {
  int64_t begin, size, examples;
};

struct BatchPlan {
  std::vector<BatchRead::Request> requests;
  std::vector<Block> blocks;  // One for each request, or none.
};

// For one worker's batches. Safe on many threads.
class ReadAhead {
 public:
  explicit ReadAhead(std::shared_ptr<Store> store) : store_(std::move(store)) {}
  ReadAhead(const ReadAhead&) = delete;
  ~ReadAhead();

  // The steps to start now, for an iterator at `key` to have up to `most` of them on their way.
  std::vector<int64_t> Wanted(BatchKey key, int64_t most);
  void Start(BatchKey key, BatchPlan plan);
  // Waits a moment for the batch, if it was started. Returns 0 once it has ended, and otherwise the
  // `since` to call again with. Between calls, tf.data can end an iterator that was dropped.
  // The batch's error is left for Take.
  int64_t Await(BatchKey key, int64_t since = 0);
  // For Ctrl-C: all waits that have begun by now fail, unless they end soon.
  static void Interrupt();
  // Reads the batch now unless it was started, as one whose step is below 0 never is.
  std::shared_ptr<BatchRead> Take(BatchKey key, const std::function<BatchPlan()>& plan);

  int64_t waited_nanoseconds() const { return waited_nanoseconds_; }

 private:
  using Clock = std::chrono::steady_clock;

  struct Pending {
    std::shared_ptr<BatchRead> read;
    int64_t wanted_at;  // In calls of Wanted.
    std::optional<Clock::time_point> awaited_at = {};
  };
  struct OpenBlock {
    std::shared_ptr<Range> range;
    int64_t unused;   // Examples.
    int64_t used_at;  // In examples started.
  };

  std::shared_ptr<BatchRead> Make(BatchPlan plan);
  void DropPending(const std::function<bool(const Pending&)>& unwanted);
  void DropStale();
  void DropUnawaited();
  void NoteWait(Clock::duration wait);

  const std::shared_ptr<Store> store_;
  std::mutex mutex_;
  std::map<BatchKey, Pending> pending_;
  std::map<std::tuple<uint32_t, int64_t, int64_t>, OpenBlock> blocks_;
  int64_t calls_ = 0, examples_started_ = 0;
  size_t batch_bytes_ = 0, batch_size_ = 0;  // The largest so far.
  Clock::time_point last_taken_ = Clock::now();
  double recent_wait_ = 0, recent_time_ = 0;
  std::atomic<int64_t> waited_nanoseconds_ = 0;
};

}  // namespace liquid
