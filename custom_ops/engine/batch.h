// Makes one batch on the dataset's threads: plans it, reads ahead if storage is slow, and then,
// once it is admitted, decodes it. In each of the last two, a task is one example or a few tiny
// ones.
#pragma once

#include <condition_variable>

#include "custom_ops/augment/slots.h"
#include "custom_ops/cuda/queue.h"
#include "custom_ops/engine/open_blocks.h"
#include "custom_ops/engine/values.h"

namespace liquid {

// Serialized records that the caller hands over, in place of a step's own.
struct Records {
  std::vector<std::string_view> each;
  std::shared_ptr<void> owner;
};

// What the GPU makes of each view of each part that is pixels. `sizes` has a slot's for each
// geometry.
std::vector<cuda::Target> TargetsOf(const Request& request, const std::vector<Size>& sizes);

// Safe on many threads.
class Batch : public std::enable_shared_from_this<Batch> {
 public:
  enum Stage { kStarted, kRead, kDecoded };

  Batch(std::shared_ptr<Dataset> dataset, const Step& step, Records records);

  void Start(std::shared_ptr<OpenBlocks> blocks);
  // Lets it take memory for its outputs. With a `queue`, they go to that GPU if they fit.
  void Admit(std::shared_ptr<cuda::Queue> queue);
  // Work that has not begun is left out.
  void Cancel() { stopped_ = true; }

  const Request& request() const { return request_; }
  bool stopped() const { return stopped_; }  // It was cancelled, or has failed.
  bool reads_ahead() const { return reads_ahead_; }
  // About what it holds once it is read, and once it is decoded. Both are 0 until it is planned.
  size_t read_bytes() const { return read_bytes_; }
  size_t decoded_bytes() const { return decoded_bytes_; }

  // Returns whether it has got that far, or has failed.
  bool WaitFor(Stage stage, Clock::duration most);

  // The rest are for whoever takes it, once it is decoded.

  // Waits for the GPU, if it is on one. Throws its error, and reports what it has skipped.
  void Finish();
  const Tensor& output(size_t i) const { return outputs_.at(i); }
  // Queues a copy of an output to `to`, on the consumer's GPU.
  void Deliver(size_t i, void* to, const cuda::Consumer& consumer);

 private:
  using Task = void (Batch::*)(size_t begin, size_t end);

  template <class Work>
  void Try(Work work);
  void Queue(const ThreadPool& pool, size_t grain, Task task);
  bool IsLastOf(size_t finished) { return (unfinished_ -= finished) == 0; }

  void Plan();
  void PlanExamples(size_t begin, size_t end);
  void PlanExample(size_t i, const Draw& draw);
  void Skip(const Error& error, int64_t attempt);
  void EndPlanning();
  void ChooseSizes();
  void Place(Example& example) const;

  void Read(size_t begin, size_t end);
  void ReadExample(size_t i);
  void FetchAll(Example& example);
  void EndReading();

  void BeginDecoding();
  std::shared_ptr<const augment::Drawn> DrawFor(const augment::Pipeline& pipeline,
                                                size_t geometry) const;
  void DrawAugmentation();
  void Decode(size_t begin, size_t end);
  void DecodePart(size_t i, size_t part, size_t target);
  void DecodeFloats(size_t i, size_t part, size_t target);
  void EndDecoding();

  const std::shared_ptr<Dataset> dataset_;
  const Request& request_;
  const Step step_;
  const uint64_t rank_;  // Older batches go first.
  const bool reads_ahead_;
  Records records_;
  std::shared_ptr<OpenBlocks> blocks_;  // Until it is planned.

  std::vector<Example> examples_;
  std::vector<uint8_t> rows_;  // These three hold what the examples point to.
  std::vector<Placement> placements_;
  std::vector<Payload> payloads_;
  std::optional<Arena> arena_;  // For the bytes that are read ahead from a local file.
  std::vector<Size> sizes_;     // Of a slot, for each geometry.
  DrawnByGeometry drawn_;
  std::vector<cuda::Target> targets_;  // See TargetsOf. The next three go with them.
  std::vector<augment::Slots> pixels_;
  std::vector<Buffer> pixel_weights_;
  std::vector<std::unique_ptr<augment::FloatSlots>> floats_;  // Null unless the part needs them.
  std::vector<Tensor> outputs_;
  std::atomic<size_t> read_bytes_ = 0, decoded_bytes_ = 0;

  std::shared_ptr<cuda::Queue> queue_;
  std::shared_ptr<cuda::Upload> upload_;
  std::shared_ptr<cuda::Queue::Ticket> ticket_;

  std::atomic<size_t> unfinished_ = 0;  // Examples, in this stage.
  std::atomic<bool> stopped_ = false;
  std::mutex mutex_;
  std::condition_variable advanced_;
  Stage stage_ = kStarted;
  bool admitted_ = false;
  std::exception_ptr error_;
  std::vector<std::string> skipped_;
};

}  // namespace liquid
