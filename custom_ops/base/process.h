// State that a whole process shares.
#pragma once

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <cstdint>

namespace liquid {

using Clock = std::chrono::steady_clock;

inline int64_t NanosecondsSince(Clock::time_point start) {
  return std::chrono::nanoseconds(Clock::now() - start).count();
}

// The process's one T. It is never destroyed, since threads and tensors outlive static objects.
// A forked child starts with a new one: it has none of the threads that may hold the old one's
// lock.
template <class T>
T& PerProcess() {
  static T* instance = [] {
    pthread_atfork(nullptr, nullptr, [] { instance = new T; });
    return new T;
  }();
  return *instance;
}

// A sum that many threads add to without sharing a cache line.
class Counter {
 public:
  void operator+=(int64_t amount) {
    static std::atomic<unsigned> threads = 0;
    thread_local const unsigned thread = threads++;
    parts_[thread % kParts].value.fetch_add(amount, std::memory_order_relaxed);
  }

  int64_t total() const {
    int64_t sum = 0;
    for (const Part& part : parts_) sum += part.value.load(std::memory_order_relaxed);
    return sum;
  }

 private:
  static constexpr unsigned kParts = 32;
  struct alignas(64) Part {
    std::atomic<int64_t> value = 0;
  } parts_[kParts];
};

}  // namespace liquid
