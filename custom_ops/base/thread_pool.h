// Threads that start as work needs them, and end when they have been idle for a while.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>

namespace liquid {

// Work that has been added may outlive this object.
class ThreadPool {
 public:
  // It must not throw.
  using Work = std::function<void(size_t begin, size_t end)>;

  // `name` is a literal of at most 15 characters.
  ThreadPool(const char* name, int size);
  ThreadPool(const ThreadPool&) = delete;
  ~ThreadPool();

  int size() const;

  // Shares the numbers below `count` among the threads, `grain` at a time. Work of a lower rank
  // goes first. Throws Error if the pool has no thread, and the system lets it start none.
  void Add(uint64_t rank, size_t count, size_t grain, Work work) const;

 private:
  class Queue;
  std::shared_ptr<Queue> queue_;
};

}  // namespace liquid
