// Decodes batches on a stream of its own, into a ring in the GPU's memory, while training goes on.
// docs/cuda.md describes its memory and each of its waits.
#pragma once

#include <condition_variable>
#include <functional>
#include <list>
#include <mutex>
#include <shared_mutex>

#include "custom_ops/base/thread_pool.h"
#include "custom_ops/cuda/device.h"
#include "custom_ops/cuda/share.h"
#include "custom_ops/cuda/upload.h"

namespace liquid::cuda {

// The framework that takes the batches. Its context is current whenever it calls.
struct Consumer {
  // Where it queues the work that uses them. Without it, each call waits for the whole GPU.
  std::optional<Stream> stream;
  // Lends memory on the GPU, which work on that stream may still be using. Null if there is none.
  std::function<std::shared_ptr<uint8_t>(size_t size)> allocate;

  void CopyFromHost(void* to, const void* from, size_t size) const;
};

// Keeps the process from ending, and so from unloading the driver, while it uses pinned memory or
// the GPU.
class ExitGuard {
 public:
  ExitGuard();
  // Whether the process is ending already. Then neither may be touched.
  bool exiting() const;
  // Waits for all guards.
  static void BeginExit();

 private:
  std::shared_lock<std::shared_mutex> lock_;
};

// Safe on many threads.
class Queue : public std::enable_shared_from_this<Queue> {
 public:
  // A batch on its way. Dropping it frees its place in the ring.
  class Ticket;

  struct Settings {
    std::vector<Target> targets;  // Of the largest batch that is expected.
    size_t count, value_bytes;
    double cpu_threads;                        // That serve this queue.
    std::function<void(const Costs&)> report;  // Called for each batch.
  };

  // Null if the consumer has no memory to lend.
  static std::shared_ptr<Queue> Open(Settings settings, const Consumer& consumer);
  ~Queue();

  size_t pinned_bytes() const { return capacity_.upload_bytes + capacity_.value_bytes; }

  // Null if the batch is too large for the ring.
  std::shared_ptr<Upload> NewUpload(std::vector<Target> targets, size_t count);
  // Batches of a lower rank go first.
  std::shared_ptr<Ticket> Submit(std::shared_ptr<Upload> upload, uint64_t rank);

  // Waits until it is decoded. Returns its lowest malformed slot, or kNoSlot.
  uint32_t Await(Ticket& ticket);
  // After that, queues a copy from the batch's output on the consumer's stream.
  void Deliver(Ticket& ticket, size_t offset, size_t size, void* to, const Consumer& consumer);

 private:
  static constexpr size_t kRingSize = 3;

  struct Entry;
  struct RingSlot {
    uint8_t* output;
    Event delivered = nullptr;  // After the last copy from it.
    Entry* owner = nullptr;
    uint64_t freed_at = 0;  // What slots_freed_ was then.
  };

  Queue(Settings settings, const Capacity& capacity, std::shared_ptr<uint8_t> memory);

  void Start(const Consumer& consumer);
  std::shared_ptr<uint8_t> TakePinned();
  // These three need the lock.
  Entry* AssignSlot();
  void Wake();
  void Forget(Entry* entry);
  void Drain();
  Costs Decode(Entry& entry);

  const Settings settings_;
  const Capacity capacity_;
  const Device& device_;
  std::shared_ptr<uint8_t> memory_;  // The scratch, the upload's copy, the ring, and then:
  uint8_t *window_room_ = nullptr, *augment_room_ = nullptr;
  const ThreadPool thread_{"liquid_tf_gpu", 1};
  Stream stream_ = nullptr;
  enum Mark { kUploadBegins, kUploadEnds, kKernelsBegin, kDone, kMarks };
  Event marks_[kMarks] = {};

  std::mutex mutex_;
  std::condition_variable decoded_;
  RingSlot ring_[kRingSize];
  uint64_t slots_freed_ = 0;
  std::list<Entry> entries_;
  Share share_;
  bool draining_ = false;
  std::mutex pinned_mutex_;
  std::vector<uint8_t*> idle_pinned_;
};

}  // namespace liquid::cuda
