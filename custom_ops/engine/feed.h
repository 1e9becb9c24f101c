// The batches that are made before one worker asks for them. A feed guesses that the next steps
// will follow, and a wrong guess costs only time. The batches belong to the dataset and not to an
// iterator, so the next epoch's iterator finds its first ones ready.
#pragma once

#include <map>
#include <tuple>

#include "custom_ops/engine/batch.h"

namespace liquid {

struct BatchKey {
  Step step;
  int64_t serial;  // Tells apart batches of the caller's records that have the same step.

  auto tied() const { return std::tie(step.seed, step.retry, step.epoch, step.number, serial); }
  bool operator<(const BatchKey& other) const { return tied() < other.tied(); }
};

// Safe on many threads.
class Feed {
 public:
  // Without `guesses`, it starts only what it is asked for.
  Feed(std::shared_ptr<Dataset> dataset, bool for_gpu, bool guesses);
  Feed(const Feed&) = delete;
  ~Feed();

  // Starts on records that will be taken soon.
  void Submit(const BatchKey& key, Records records);
  // Waits a moment for the batch's bytes. Returns 0 once they are read, and otherwise the `since`
  // to call again with. Between calls, the caller can give up.
  int64_t AwaitRead(const BatchKey& key, int64_t since);
  // Returns the finished batch, or throws its error. A feed for a GPU needs the `consumer`.
  std::shared_ptr<Batch> Take(const BatchKey& key, Records records, const cuda::Consumer* consumer);

  // For Ctrl-C: all waits that have begun by now fail, unless they end soon.
  static void Interrupt();

  int64_t read_wait_nanoseconds() const { return read_wait_nanoseconds_; }

 private:
  struct Pending {
    std::shared_ptr<Batch> batch;
    int64_t wanted_at;  // In calls.
    std::optional<Clock::time_point> awaited_at = {};
  };

  // These need the lock.
  void OpenQueue(const cuda::Consumer& consumer);
  Pending& Start(const BatchKey& key, Records records);
  Pending& Advance(const BatchKey& key, Records records);
  void StartGuesses(BatchKey key, bool is_new);
  void Admit(Batch& batch) const;
  size_t MostDecodedAhead() const;
  void TuneDepth(Batch& wanted);
  void Drop(const std::function<bool(const Pending&)>& unwanted);
  void DropUnawaited();
  void NoteReadWait(Clock::duration wait);

  const std::shared_ptr<Dataset> dataset_;
  const std::shared_ptr<OpenBlocks> blocks_ = std::make_shared<OpenBlocks>();
  const bool guesses_;

  std::mutex mutex_;
  bool lacks_queue_;  // Nothing is decoded until it is known where to.
  std::shared_ptr<cuda::Queue> queue_;
  std::map<BatchKey, Pending> pending_;
  std::optional<BatchKey> last_key_;
  int64_t calls_ = 0;
  size_t read_bytes_ = 0, decoded_bytes_ = 0;  // Of the largest batch so far.
  size_t depth_;                               // How many batches are decoded ahead.
  bool was_full_ = false;                      // All those were once ready, at this depth.
  Clock::time_point last_taken_ = Clock::now();
  double recent_wait_ = 0, recent_time_ = 0;
  Clock::duration unnoted_wait_{};
  std::atomic<int64_t> read_wait_nanoseconds_ = 0;
};

}  // namespace liquid
