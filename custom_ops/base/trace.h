// Reports the engine's stages to a profiler, from any thread.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>

namespace liquid {

// Called on the span's thread as it ends. Times are nanoseconds of the system clock.
using Tracer = void (*)(const char* name, int64_t start, int64_t end);
inline std::atomic<Tracer> tracer = nullptr;

// Reports its own lifetime. While there is no tracer, it costs one load.
class TraceSpan {
 public:
  // `name` is a literal.
  explicit TraceSpan(const char* name)
      : name_(name), tracer_(tracer.load(std::memory_order_relaxed)), start_(tracer_ ? Now() : 0) {}
  TraceSpan(const TraceSpan&) = delete;
  ~TraceSpan() {
    if (tracer_) tracer_(name_, start_, Now());
  }

  static int64_t Now() {
    return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
  }

 private:
  const char* const name_;
  const Tracer tracer_;
  const int64_t start_;
};

}  // namespace liquid
