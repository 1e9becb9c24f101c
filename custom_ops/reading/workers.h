// Threads that wait on storage, so that those that decode need not.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>

namespace liquid {

// Threads start as tasks need them, and end when they have been idle for a while. Tasks may
// outlive this object.
class Workers {
 public:
  explicit Workers(int most);

  // Tasks start in the order of their ranks, lowest first. They must not throw.
  void Add(uint64_t rank, std::function<void()> task) const;

 private:
  class Queue;
  std::shared_ptr<Queue> queue_;
};

}  // namespace liquid
