// Decides which epoch each pass over a dataset gets. docs/loading.md has the rules.
#pragma once

#include <cstdint>
#include <mutex>
#include <set>

namespace liquid {

// Where a pass starts.
struct PassStart {
  int64_t seed, epoch;
  int64_t skip;   // Steps that it leaves out.
  int64_t retry;  // As in Step.
};

// One worker's place in a dataset. Safe on many threads.
class Cursor {
 public:
  PassStart next() const;
  void Move(const PassStart& next);

  // Starts a pass of `epochs` epochs. A `branch` other than 0 is a dataset that another op pulls,
  // such as zip. It joins the open pass if it has not had it yet, and otherwise opens the next.
  // If other workers have cursors of their own, the epoch is `shared`, and only Finish moves on.
  PassStart Begin(int64_t branch, int64_t epochs, bool shared);
  // No branch joins a pass that has already begun.
  void Close();
  // A pass that cannot tell its length in advance has used up all epochs below `epoch`.
  void Finish(int64_t epoch);

 private:
  mutable std::mutex mutex_;
  PassStart next_{}, open_{};
  std::set<int64_t> joined_;  // Empty while no pass is open.
};

}  // namespace liquid
