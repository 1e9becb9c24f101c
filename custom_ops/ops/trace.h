// Puts our stages into the trace of TensorFlow's profiler, from any thread.
#pragma once

#include <atomic>
#include <cstdint>

namespace liquid {

// Shows its own lifetime on a line for the current thread. While no profile is being captured, it
// costs one load.
class TraceSpan {
 public:
  // `name` is a literal.
  explicit TraceSpan(const char* name) : name_(name), start_(capturing() ? Now() : 0) {}
  TraceSpan(const TraceSpan&) = delete;
  TraceSpan& operator=(const TraceSpan&) = delete;
  ~TraceSpan() {
    if (start_ != 0) Record();
  }

  static bool capturing() { return capturing_.load(std::memory_order_relaxed); }
  static int64_t Now();  // In nanoseconds, on the profiler's clock.

 private:
  friend class Capture;
  void Record() const;

  static inline std::atomic<bool> capturing_{false};
  const char* name_;
  int64_t start_;
};

}  // namespace liquid
