// The little that we use of CUDA's driver API. It is loaded when it is first needed, so that
// neither building nor running needs a CUDA toolkit.
#pragma once

#include <cstddef>
#include <cstdint>

namespace liquid::cuda {

using Context = struct CUctx_st*;
using Event = struct CUevent_st*;
using Function = struct CUfunc_st*;
using Module = struct CUmod_st*;
using Stream = struct CUstream_st*;

// From cuda.h.
constexpr int kComputeMajor = 75, kComputeMinor = 76, kMostSharedBytes = 97;  // Of a device.
constexpr int kMostDynamicSharedBytes = 8;                                    // Of a function.
constexpr unsigned kNonBlockingStream = 1, kBlockingEvent = 1, kUntimedEvent = 2;

void* DriverSymbol(const char* name);
void CheckResult(int result, const char* name);

// Calling it throws Error unless the driver's function succeeds.
template <typename... Arguments>
class DriverFunction {
 public:
  explicit DriverFunction(const char* name)
      : name_(name), function_(reinterpret_cast<int (*)(Arguments...)>(DriverSymbol(name))) {}

  void operator()(Arguments... arguments) const { CheckResult(function_(arguments...), name_); }
  // For destructors, and calls that may fail. Returns whether it succeeded.
  bool Try(Arguments... arguments) const { return function_(arguments...) == 0; }

 private:
  const char* name_;
  int (*function_)(Arguments...);
};

// An address on the device is a pointer here, and an integer of the same size in cuda.h.
struct Driver {
  template <typename... Arguments>
  using F = DriverFunction<Arguments...>;

  F<unsigned> initialize{"cuInit"};
  F<int*, int> find_device{"cuDeviceGet"};
  F<Context*, int> retain_primary_context{"cuDevicePrimaryCtxRetain"};
  F<Context*> current_context{"cuCtxGetCurrent"};
  F<Context> push_context{"cuCtxPushCurrent_v2"};
  F<Context*> pop_context{"cuCtxPopCurrent_v2"};
  F<> synchronize_context{"cuCtxSynchronize"};
  F<int*> current_device{"cuCtxGetDevice"};
  F<int*, int, int> device_attribute{"cuDeviceGetAttribute"};

  F<Module*, const void*> load_module{"cuModuleLoadData"};
  F<Function*, Module, const char*> find_function{"cuModuleGetFunction"};
  F<Function, int, int> set_function_attribute{"cuFuncSetAttribute"};
  F<Function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Stream, void**,
    void**>
      launch{"cuLaunchKernel"};

  F<int*, int*> priority_range{"cuCtxGetStreamPriorityRange"};
  F<Stream*, unsigned, int> create_stream{"cuStreamCreateWithPriority"};
  F<Stream> destroy_stream{"cuStreamDestroy_v2"};
  F<Stream> synchronize_stream{"cuStreamSynchronize"};
  F<Stream, Event, unsigned> make_stream_wait{"cuStreamWaitEvent"};

  F<Event*, unsigned> create_event{"cuEventCreate"};
  F<Event> destroy_event{"cuEventDestroy_v2"};
  F<Event, Stream> record_event{"cuEventRecord"};
  F<Event> synchronize_event{"cuEventSynchronize"};
  F<float*, Event, Event> milliseconds_between{"cuEventElapsedTime"};

  F<void**, size_t> allocate{"cuMemAlloc_v2"};
  F<void*> free{"cuMemFree_v2"};
  F<void**, size_t, unsigned> allocate_pinned{"cuMemHostAlloc"};
  F<void*> free_pinned{"cuMemFreeHost"};
  F<void*, const void*, size_t, Stream> copy_to_device{"cuMemcpyHtoDAsync_v2"};
  F<void*, const void*, size_t, Stream> copy_to_host{"cuMemcpyDtoHAsync_v2"};
  F<void*, const void*, size_t, Stream> copy_on_device{"cuMemcpyDtoDAsync_v2"};
};

// Throws Error if there is none.
const Driver& driver();

// Makes a context current on this thread, and then puts back what was.
class ContextScope {
 public:
  explicit ContextScope(Context context) { driver().push_context.Try(context); }
  ContextScope(const ContextScope&) = delete;
  ~ContextScope() {
    Context popped;
    driver().pop_context.Try(&popped);
  }
};

}  // namespace liquid::cuda
