// A pluggable profiler, which is the C API's only way into a trace.
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <chrono>
#include <cstring>
#include <map>
#include <mutex>

#include "custom_ops/base/trace.h"
#include "custom_ops/ops/kernel.h"
#include "tensorflow/c/experimental/pluggable_profiler/pluggable_profiler.h"

namespace liquid {
namespace {

// The protobuf wire format. TensorFlow's own message classes are C++, and tied to one version.
std::string Varint(uint64_t value) {
  std::string bytes;
  for (; value >= 128; value >>= 7) bytes += char(value | 128);
  return bytes + char(value);
}
std::string Field(int number, int64_t value) { return Varint(number << 3) + Varint(value); }
std::string Field(int number, const std::string& bytes) {
  return Varint(number << 3 | 2) + Varint(bytes.size()) + bytes;
}

// TensorFlow merges a plane of this name into the host's threads. A plane of our own would be a
// device to it, and trace viewers show only one kind of device.
constexpr char kPlane[] = "/host:python-tracer";
// Our lines stand apart from TensorFlow's, whose ids mean different things from version to version.
// Linux keeps thread ids below 2^22.
constexpr int64_t kFirstThreadLine = 1 << 22;

class Capture {
 public:
  // Never destroyed: threads can outlive static objects.
  static Capture& Get() {
    static Capture& capture = *new Capture;
    return capture;
  }

  void Start() {
    const std::lock_guard lock(mutex_);
    start_ = TraceSpan::Now();
    capturing_ = true;
    liquid_set_tracer(
        [](const char* name, int64_t start, int64_t end) { Get().Add(name, start, end); });
  }

  void Stop() {
    const std::lock_guard lock(mutex_);
    capturing_ = false;
    liquid_set_tracer(nullptr);
    std::string plane = Field(2, kPlane);  // XPlane, of xplane.proto.
    for (const auto& [id, line] : lines_) {
      plane += Field(3, Field(1, id) + Field(2, line.name) + Field(3, start_) + line.events);
    }
    for (const auto& [name, id] : names_) {
      plane += Field(4, Field(1, id) + Field(2, Field(1, id) + Field(2, std::string(name))));
    }
    space_ = lines_.empty() ? "" : Field(1, plane);
    lines_.clear();
  }

  // TensorFlow asks for the size first, and then for the bytes.
  void Collect(uint8_t* buffer, size_t* size) {
    const std::lock_guard lock(mutex_);
    *size = space_.size();
    if (buffer == nullptr) return;
    std::memcpy(buffer, space_.data(), space_.size());
    space_ = std::string();
  }

 private:
  struct Line {
    std::string name, events;
  };

  void Add(const char* name, int64_t start, int64_t end) {
    char thread_name[16] = "";
    pthread_getname_np(pthread_self(), thread_name, sizeof(thread_name));
    const std::lock_guard lock(mutex_);
    if (!capturing_ || start < start_) return;
    const int64_t id = names_.try_emplace(name, names_.size() + 1).first->second;
    Line& line = lines_[kFirstThreadLine + syscall(SYS_gettid)];
    if (line.name.empty()) line.name = Text("liquid_tf/", thread_name);
    line.events +=
        Field(4, Field(1, id) + Field(2, 1000 * (start - start_)) + Field(3, 1000 * (end - start)));
  }

  std::mutex mutex_;
  bool capturing_ = false;
  int64_t start_ = 0;
  std::map<int64_t, Line> lines_;
  std::map<std::string_view, int64_t> names_;
  std::string space_;  // The last capture, as an XSpace.
};

}  // namespace
}  // namespace liquid

__attribute__((visibility("default"))) void TF_InitProfiler(TF_ProfilerRegistrationParams* params,
                                                            TF_Status*) {
  using liquid::Capture;
  params->struct_size = TF_PROFILER_REGISTRATION_PARAMS_STRUCT_SIZE;
  *params->profiler = {TP_PROFILER_STRUCT_SIZE, nullptr, "LIQUID"};
  *params->profiler_fns = {TP_PROFILER_FNS_STRUCT_SIZE, nullptr,
                           [](const TP_Profiler*, TF_Status*) { Capture::Get().Start(); },
                           [](const TP_Profiler*, TF_Status*) { Capture::Get().Stop(); },
                           [](const TP_Profiler*, uint8_t* buffer, size_t* size, TF_Status*) {
                             Capture::Get().Collect(buffer, size);
                           }};
  params->destroy_profiler = [](TP_Profiler*) {};
  params->destroy_profiler_fns = [](TP_ProfilerFns*) {};
}
