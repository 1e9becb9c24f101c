// A libcuda.so.1 with two GPUs, whose memory is the host's. It runs our kernels through the
// emulation, and skips all others.
//
// A stream's work is put off until something waits for it, and only as much is done as the wait
// needs. So a wait that is missing gives wrong bytes every time, and not just when the timing is
// bad.
#include <elf.h>

#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <memory>
#include <mutex>

#include "tests/stand_in_gpu/controls.h"
#include "tests/stand_in_gpu/kernels.h"
#include "tests/stand_in_gpu/threads.h"

namespace {

constexpr int kOk = 0, kInvalidValue = 1, kInvalidContext = 201, kNotFound = 500;
constexpr int kNotSupported = 801;
constexpr int kHighestPriority = -5;
constexpr size_t kMemoryBytes = size_t{6} << 30;
constexpr double kMemoryBytesASecond = 1e12;

// A context is its device. The two are the largest and the smallest that we support.
struct Device {
  int number, major, minor;
  size_t shared_bytes;
} devices[] = {{0, 9, 0, emulation::kHopperSharedBytes}, {1, 7, 5, emulation::kTuringSharedBytes}};

auto& mutex = *new std::recursive_mutex;
auto& training_goes_on = *new std::condition_variable_any;
bool training_is_held = false;

struct Stream {
  Device* device;
  bool ours;
  std::deque<std::function<void()>> work = {};
  uint64_t done = 0;
  double seconds = 0;

  uint64_t end() const { return done + work.size(); }
  void RunUpTo(uint64_t position) {
    training_goes_on.wait(mutex, [&] { return ours || done >= position || !training_is_held; });
    while (done < position) {
      const std::function<void()> next = std::move(work.front());
      work.pop_front();
      ++done;
      next();
    }
  }
};

struct Mark {
  Stream* stream;
  uint64_t position;
  double seconds = 0;
};
using Event = std::shared_ptr<Mark>;  // Null until it is recorded.

struct Function {
  Device* device;
  emulation::Kernel kernel;
  size_t granted_bytes = 48 << 10;
};

struct Allocation {
  size_t size;
  Device* device;  // Null for pinned memory.
};

struct State {
  std::deque<Stream> streams{{&devices[0], false}, {&devices[1], false}};  // First the defaults.
  std::deque<Stream> joined;                                               // For cuCtxRecordEvent.
  std::map<const char*, Allocation> allocations;
  StandInCounts counts{};
  bool records_contexts = true;
  double seconds_a_block = 1e-8, bytes_a_second = 50e9;
}& state = *new State;

thread_local Device* current;
thread_local Device* pushed[8];
thread_local int pushes;

#define LOCK const std::lock_guard lock(mutex)

Stream& StreamOf(Stream* stream) {
  // The numbers 1 and 2 are CUDA's names for default streams.
  return uintptr_t(stream) > 2 ? *stream : state.streams[current ? current->number : 0];
}

const Allocation* AllocationOf(const void* address, size_t size) {
  const auto* begin = static_cast<const char*>(address);
  auto found = state.allocations.upper_bound(begin);
  if (found == state.allocations.begin()) return nullptr;
  --found;
  return begin + size <= found->first + found->second.size ? &found->second : nullptr;
}

bool IsOn(Device* device, const void* address, size_t size) {
  const Allocation* allocation = AllocationOf(address, size);
  return allocation != nullptr && allocation->device == device;
}

int Allocate(void** address, size_t size, Device* device) {
  LOCK;
  if (posix_memalign(address, 256, size) != 0) return kInvalidValue;
  state.allocations[static_cast<char*>(*address)] = {size, device};
  return kOk;
}

void HostWaits(Stream& stream, uint64_t position) {
  state.counts.waits_for_training += !stream.ours && stream.done < position;
  stream.RunUpTo(position);
}

void WaitForAll() {
  for (Stream& stream : state.streams) {
    if (stream.device == current) HostWaits(stream, stream.end());
  }
}

int Free(void* address) {
  LOCK;
  WaitForAll();
  if (state.allocations.erase(static_cast<char*>(address))) free(address);
  return kOk;
}

void QueueCopy(Stream& stream, size_t size, bool crosses_link, std::function<void()> copy) {
  stream.work.push_back([&stream, size, crosses_link, copy] {
    copy();
    stream.seconds += size / (crosses_link ? state.bytes_a_second : kMemoryBytesASecond);
  });
}

// An image is machine code, or else text.
bool Contains(const char* image, const std::string& name) {
  size_t size = std::strlen(image);
  if (std::strncmp(image, ELFMAG, SELFMAG) == 0) {
    size = reinterpret_cast<const Elf64_Ehdr*>(image)->e_shoff;
  }
  return memmem(image, size, name.data(), name.size()) != nullptr;
}

}  // namespace

extern "C" {

void stand_in_count(StandInCounts* counts) {
  LOCK;
  *counts = state.counts;
}

void stand_in_hold_training(bool held) {
  LOCK;
  training_is_held = held;
  training_goes_on.notify_all();
}

void stand_in_set_speed(double seconds_a_block, double bytes_a_second) {
  LOCK;
  state.seconds_a_block = seconds_a_block, state.bytes_a_second = bytes_a_second;
}

void stand_in_record_contexts(bool can) {
  LOCK;
  state.records_contexts = can;
}

int64_t stand_in_device_bytes() {
  LOCK;
  int64_t bytes = 0;
  for (const auto& [_, each] : state.allocations) bytes += each.device ? each.size : 0;
  return bytes;
}

// Devices and contexts.

int cuInit(unsigned) { return kOk; }
int cuGetExportTable(void**, const void*) { return kNotFound; }  // NVRTC asks for its cache.
int cuDriverGetVersion(int* version) { return *version = 12090, kOk; }
int cuDeviceGetCount(int* count) { return *count = std::size(devices), kOk; }
int cuDeviceGet(int* device, int number) {
  return *device = number, number < 2 ? kOk : kInvalidValue;
}
int cuDeviceGetName(char* name, int size, int) { return snprintf(name, size, "Stand-in"), kOk; }
int cuDeviceGetPCIBusId(char* id, int size, int device) {
  return snprintf(id, size, "0000:0%d:00.0", device), kOk;
}
int cuDeviceGetAttribute(int* value, int attribute, int number) {
  const Device& device = devices[number];
  const std::map<int, int> known{
      {10, 32}, {16, 132}, {75, device.major}, {76, device.minor}, {97, device.shared_bytes}};
  return *value = known.count(attribute) ? known.at(attribute) : 1024, kOk;
}
int cuDeviceCanAccessPeer(int* can, int, int) { return *can = 0, kOk; }
int cuDeviceTotalMem_v2(size_t* bytes, int) { return *bytes = kMemoryBytes, kOk; }
int cuMemGetInfo_v2(size_t* free, size_t* total) { return *free = *total = kMemoryBytes, kOk; }
int cuDevicePrimaryCtxGetState(int, unsigned* flags, int* active) { return *flags = *active = 0; }
int cuDevicePrimaryCtxRetain(Device** context, int device) {
  return *context = &devices[device], kOk;
}
int cuCtxGetCurrent(Device** context) { return *context = current, kOk; }
int cuCtxSetCurrent(Device* context) { return current = context, kOk; }
int cuCtxPushCurrent_v2(Device* context) {
  return pushed[pushes++] = current, current = context, kOk;
}
int cuCtxPopCurrent_v2(Device** context) {
  return *context = current, current = pushed[--pushes], kOk;
}
int cuCtxGetDevice(int* device) {
  return current ? *device = current->number, kOk : kInvalidContext;
}
int cuCtxGetStreamPriorityRange(int* lowest, int* highest) {
  return *lowest = 0, *highest = kHighestPriority, kOk;
}
int cuCtxSynchronize() {
  LOCK;
  return WaitForAll(), kOk;
}
int cuGetErrorString(int, const char** text) { return *text = "the stand-in refuses it", kOk; }
int cuGetErrorName(int error, const char** text) { return cuGetErrorString(error, text); }

// The little that TensorFlow asks of CUDA's runtime.

int cudaGetDeviceCount(int* count) { return cuDeviceGetCount(count); }
int cudaGetDevice(int* device) { return *device = current ? current->number : 0, kOk; }
int cudaSetDevice(int device) { return cuCtxSetCurrent(&devices[device]); }
// Its kernels are sized by these, so none may be 0. The places are those of CUDA 12's structs.
int cudaGetDeviceProperties_v2(int* words, int device) {
  std::fill_n(words, 1032 / 4, 1024);
  return words[308 / 4] = 32, words[360 / 4] = devices[device].major,
                     words[364 / 4] = devices[device].minor, kOk;
}
int cudaGetDeviceProperties(int* words, int device) {
  return cudaGetDeviceProperties_v2(words, device);
}
int cudaDeviceGetAttribute(int* value, int attribute, int device) {
  return cuDeviceGetAttribute(value, attribute, device);
}
int cudaFuncGetAttributes(int* words, void*) { return std::fill_n(words, 10, 1024), kOk; }
int cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks) { return *blocks = 1, kOk; }
int cudaRuntimeGetVersion(int* version) { return cuDriverGetVersion(version); }
int cudaDriverGetVersion(int* version) { return cuDriverGetVersion(version); }
int cudaDeviceGetStreamPriorityRange(int* lowest, int* highest) {
  return cuCtxGetStreamPriorityRange(lowest, highest);
}

// Streams and events.

int cuStreamCreateWithPriority(Stream** stream, unsigned, int priority) {
  LOCK;
  if (current == nullptr) return kInvalidContext;
  return *stream = &state.streams.emplace_back(Stream{current, priority == kHighestPriority}), kOk;
}
int cuStreamCreate(Stream** stream, unsigned flags) {
  return cuStreamCreateWithPriority(stream, flags, 0);
}
int cuStreamSynchronize(Stream* stream) {
  LOCK;
  return HostWaits(StreamOf(stream), StreamOf(stream).end()), kOk;
}
int cuStreamQuery(Stream* stream) { return cuStreamSynchronize(stream); }
int cuStreamDestroy_v2(Stream* stream) { return cuStreamSynchronize(stream); }
int cuStreamIsCapturing(Stream*, int* status) { return *status = 0, kOk; }
// Whoever queues one waits for it where we cannot see.
int cuLaunchHostFunc(Stream* stream, void (*function)(void*), void* argument) {
  cuStreamSynchronize(stream);
  return function(argument), kOk;
}

int cuEventCreate(Event** event, unsigned) { return *event = new Event, kOk; }
int cuEventDestroy_v2(Event* event) {
  LOCK;
  return delete event, kOk;
}
int cuEventRecord(Event* event, Stream* given) {
  LOCK;
  Stream& stream = StreamOf(given);
  const Event mark = *event = std::make_shared<Mark>(Mark{&stream, stream.end() + 1});
  stream.work.push_back([mark] { mark->seconds = mark->stream->seconds; });
  return kOk;
}
// The event belongs to a stream of its own, which waits for all of the context's others.
int cuCtxRecordEvent(Device* context, Event* event) {
  LOCK;
  if (!state.records_contexts) return kNotSupported;
  Stream& joined = state.joined.emplace_back(Stream{context, true});
  for (Stream& stream : state.streams) {
    if (stream.device != context) continue;
    joined.work.push_back([&stream, end = stream.end()] { stream.RunUpTo(end); });
  }
  return cuEventRecord(event, &joined);
}
int cuStreamWaitEvent(Stream* stream, Event* event, unsigned) {
  LOCK;
  if (const Event mark = *event) {
    StreamOf(stream).work.push_back([mark] { mark->stream->RunUpTo(mark->position); });
  }
  return kOk;
}
int cuEventSynchronize(Event* event) {
  LOCK;
  if (const Event mark = *event) HostWaits(*mark->stream, mark->position);
  return kOk;
}
int cuEventQuery(Event* event) { return cuEventSynchronize(event); }
int cuEventElapsedTime(float* milliseconds, Event* first, Event* second) {
  LOCK;
  if (!*first || !*second) return kInvalidValue;
  return *milliseconds = 1e3 * ((*second)->seconds - (*first)->seconds), kOk;
}

// Memory.

int cuMemAlloc_v2(void** address, size_t size) {
  return current ? Allocate(address, size, current) : kInvalidContext;
}
int cuMemFree_v2(void* address) { return Free(address); }
int cuMemHostAlloc(void** address, size_t size, unsigned) {
  return current ? Allocate(address, size, nullptr) : kInvalidContext;
}
int cuMemFreeHost(void* address) { return Free(address); }
int cuMemHostRegister_v2(char* address, size_t size, unsigned) {
  LOCK;
  return state.allocations[address] = {size, nullptr}, kOk;
}
int cuMemHostUnregister(char* address) {
  LOCK;
  return state.allocations.erase(address), kOk;
}
int cuPointerGetAttribute(int* value, int attribute, const void* address) {
  constexpr int kContext = 1, kMemoryType = 2, kHost = 1, kDevice = 2;
  LOCK;
  const Allocation* allocation = AllocationOf(address, 1);
  if (allocation == nullptr) return kInvalidValue;
  Device* const device = allocation->device;
  if (attribute == kContext) return std::memcpy(value, &device, sizeof device), kOk;
  if (attribute == kMemoryType) return *value = device ? kDevice : kHost, kOk;
  return *value = device ? device->number : 0, kOk;
}
int cuMemGetAllocationGranularity(size_t* bytes, void*, int) { return *bytes = 2 << 20, kOk; }
int cuMemAddressReserve(void** address, size_t size, size_t, void*, uint64_t) {
  return cuMemAlloc_v2(address, size);
}
int cuMemCreate(uint64_t* handle, size_t, void*, uint64_t) { return *handle = 1, kOk; }

int cuMemcpyHtoDAsync_v2(void* to, const char* from, size_t size, Stream* given) {
  LOCK;
  Stream& stream = StreamOf(given);
  if (!IsOn(stream.device, to, size)) return kInvalidValue;
  if (IsOn(nullptr, from, size)) {
    ++state.counts.pinned_uploads;
    QueueCopy(stream, size, true, [=] { std::memcpy(to, from, size); });
  } else {  // The driver takes pageable bytes before it returns.
    ++state.counts.pageable_uploads;
    QueueCopy(stream, size, true,
              [=, bytes = std::string(from, size)] { bytes.copy((char*)to, size); });
  }
  return kOk;
}
int cuMemcpyDtoHAsync_v2(void* to, const void* from, size_t size, Stream* given) {
  LOCK;
  Stream& stream = StreamOf(given);
  if (!IsOn(stream.device, from, size)) return kInvalidValue;
  ++state.counts.downloads;
  QueueCopy(stream, size, true, [=] { std::memcpy(to, from, size); });
  if (!IsOn(nullptr, to, size)) HostWaits(stream, stream.end());
  return kOk;
}
int cuMemcpyDtoDAsync_v2(void* to, const void* from, size_t size, Stream* given) {
  LOCK;
  Stream& stream = StreamOf(given);
  if (stream.device != current) return kInvalidContext;
  if (!AllocationOf(to, size) || !IsOn(stream.device, from, size)) return kInvalidValue;
  return QueueCopy(stream, size, false, [=] { std::memmove(to, from, size); }), kOk;
}
int cuMemcpyPeerAsync(void* to, Device*, const void* from, Device*, size_t size, Stream* stream) {
  LOCK;
  return QueueCopy(StreamOf(stream), size, true, [=] { std::memcpy(to, from, size); }), kOk;
}
int cuMemsetD8Async(void* to, unsigned char value, size_t size, Stream* given) {
  LOCK;
  if (!IsOn(StreamOf(given).device, to, size)) return kInvalidValue;
  return QueueCopy(StreamOf(given), size, false, [=] { std::memset(to, value, size); }), kOk;
}

// Kernels. A module is its image, and any function but ours is null.

int cuModuleLoadData(const char** module, const char* image) { return *module = image, kOk; }
int cuModuleGetFunction(Function** function, const char* module, const char* name) {
  *function = nullptr;
  for (const emulation::Kernel& kernel : emulation::Kernels()) {
    if (kernel.name != name) continue;
    if (!Contains(module, kernel.name)) return kNotFound;
    static auto& functions = *new std::deque<Function>;
    LOCK;
    *function = &functions.emplace_back(Function{current, kernel});
  }
  return kOk;
}
int cuFuncSetAttribute(Function* function, int attribute, int value) {
  if (function == nullptr || attribute != 8) return kOk;
  if (size_t(value) > function->device->shared_bytes) return kInvalidValue;
  return function->granted_bytes = value, kOk;
}
int cuLaunchKernel(Function* function, unsigned blocks, unsigned, unsigned, unsigned threads,
                   unsigned, unsigned, unsigned shared_bytes, Stream* given, void** arguments,
                   void**) {
  LOCK;
  if (function == nullptr) return kOk;
  Stream& stream = StreamOf(given);
  if (function->device != current || stream.device != current) return kInvalidContext;
  if (blocks == 0 || shared_bytes > function->granted_bytes) return kInvalidValue;
  ++state.counts.launches;
  stream.work.push_back([=, &stream, thread = function->kernel.bind(arguments[0])] {
    emulation::Launch(blocks, threads, shared_bytes, thread);
    stream.seconds += blocks * state.seconds_a_block;
  });
  return kOk;
}

// TensorFlow checks this handle before each product of matrices.
int cublasCreate_v2(void** handle) { return *handle = handle, kOk; }

}  // extern "C"
