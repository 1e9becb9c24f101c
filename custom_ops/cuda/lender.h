// The GPU memory of batches that go to a framework by DLPack. docs/loader.md lists its waits.
//
// A framework gives a block back as soon as it has queued its last use, on streams that it does not
// name. So the block is filled again only after all the work that the GPU had by then.
#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "custom_ops/cuda/driver.h"

namespace liquid::cuda {

class Lender;

struct Block {
  Lender* lender;
  void* data;
  size_t capacity;
  Event filled;
  uint64_t idle_since;  // In batches.
};

// One for each GPU, which lives for ever. Safe on many threads. All but `Of` need its context to be
// current.
class Lender {
 public:
  // `number` is CUDA's.
  static Lender& Of(int number);
  explicit Lender(int number);

  int number() const { return number_; }
  Context context() const { return context_; }  // The primary one, which all frameworks use.
  Stream stream() const { return stream_; }     // Blocks are filled on it.

  // Call it before each batch's blocks are lent.
  void BeginBatch();
  // Its last owner gives it back, on any thread and without a call to the driver.
  std::shared_ptr<Block> Lend(size_t size);
  // Frees every block that has been given back.
  void Trim();

 private:
  // These need the lock.
  std::vector<Block> TakeReturned();
  void MakeIdle(std::vector<Block> blocks);
  void FreeIdle(uint64_t before);
  void FreeAll();

  const int number_;
  Context context_;
  Stream stream_;
  Event fence_;  // After all the uses of fenced_.
  std::optional<DriverFunction<Context, Event>> record_context_;

  std::mutex mutex_;
  uint64_t batches_ = 0;
  std::vector<Block> fenced_, idle_;  // The oldest first.
  std::mutex returned_mutex_;
  std::vector<Block> returned_;
};

}  // namespace liquid::cuda
