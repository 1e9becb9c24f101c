// Reads one batch on the I/O threads, straight into the buffers that become the op's outputs.
#pragma once

#include <condition_variable>
#include <deque>

#include "custom_ops/reading/gather.h"
#include "custom_ops/reading/range.h"
#include "custom_ops/reading/store.h"

namespace liquid {

class BatchRead : public std::enable_shared_from_this<BatchRead> {
 public:
  struct Request {
    int64_t example;
    std::vector<uint8_t> row;
    Window window;
    std::shared_ptr<Range> block;  // If the example is read as part of one.
    bool may_defer = false;  // Its bands, to the assemble op, if there is nothing to wait for.
  };

  // Batches of lower `rank` are read first.
  BatchRead(std::shared_ptr<Store> store, uint64_t rank, std::vector<Request> requests);
  ~BatchRead();

  // With `here`, the calling thread does the reads for as long as the store is instant.
  void Start(bool here);
  // Reads that have not begun are left out.
  void Cancel() { stopped_ = true; }
  bool stopped() const { return stopped_; }
  // Returns the error, if there was one.
  std::exception_ptr Wait();
  // Returns whether it has ended.
  bool WaitFor(std::chrono::milliseconds most);
  // Gives a Gathering's outputs, each as a list over the parts. After them comes whether each
  // image should be given to Cache::KeepRepacked.
  void Deliver(const Call& call);

  // About what it holds once it is read.
  size_t bytes() const { return bytes_; }

 private:
  class PartPayloads;
  struct Example {
    Request request;
    std::vector<Held> held;  // For each part, or empty if they are read from storage as needed.
    bool repack = false;

    Row row() const { return Row(request.row.data()); }
  };
  using Step = void (BatchRead::*)(int64_t);

  size_t NeededBytes(const Example& example) const;
  bool FindCached(Example& example) const;
  void Hold(Example& example, Range& range) const;
  void Queue(Step step);
  template <class Work>
  void Try(Work work);

  // Each example takes these steps.
  void Locate(int64_t i);
  void Measure(int64_t i);
  void Read(int64_t i);

  const std::shared_ptr<Store> store_;
  const uint64_t rank_;
  std::vector<Example> examples_;
  std::vector<std::unique_ptr<PartPayloads>> payloads_;
  std::deque<Gathering> gatherings_;
  size_t bytes_ = 0;
  bool here_ = false;
  std::atomic<size_t> unfinished_ = 0;  // Examples, in this round.
  std::atomic<bool> stopped_ = false;
  std::mutex mutex_;
  std::condition_variable wake_;
  bool done_ = false;
  std::exception_ptr error_;
};

}  // namespace liquid
