// The ops over the engine. liquid_tf/tfdata/pipeline.py joins them.
//
// A ticket names one batch. It is a string, which TensorFlow keeps on the host: so it reaches a
// GPU's kernel with no copy, and with no wait for the stream that training uses.
#include <dlfcn.h>

#include <cstring>
#include <mutex>

#include "custom_ops/base/random.h"
#include "custom_ops/ops/kernel.h"

namespace liquid {
namespace {

struct Ticket {
  LiquidKey key;
  int64_t finished_epochs;  // For liquid_finish_epochs once the batch is delivered, or 0.
};

template <class T>
T Unpack(const Tensor& scalar) {
  T value;
  Require(scalar.string(0).size() == sizeof value, "A ticket is malformed.");
  std::memcpy(&value, scalar.string(0).data(), sizeof value);
  return value;
}

using Engine = std::shared_ptr<LiquidEngine>;

Engine Open(const Tensor& request) {
  LiquidEngine* engine;
  Check(liquid_open(request.data<char>(), request.count(), 0, &engine));
  return {engine, liquid_close};
}

// The engine borrows them, and so holds on to their tensor.
class Records {
 public:
  explicit Records(Tensor tensor) : tensor_(std::make_unique<Tensor>(std::move(tensor))) {
    for (int64_t i = 0; i < tensor_->count(); ++i) {
      data_.push_back(tensor_->string(i).data());
      sizes_.push_back(tensor_->string(i).size());
    }
  }

  // Null if there are none.
  const LiquidRecords* Lend() {
    if (data_.empty()) return nullptr;
    const auto release = [](void* tensor) { delete static_cast<Tensor*>(tensor); };
    lent_ = {data_.size(), data_.data(), sizes_.data(), {nullptr, tensor_.release(), release}};
    return &lent_;
  }

 private:
  std::unique_ptr<Tensor> tensor_;
  std::vector<const char*> data_;
  std::vector<size_t> sizes_;
  LiquidRecords lent_;
};

// A batch that is taken, on its way into an op's outputs.
class Taken {
 public:
  Taken(LiquidEngine* engine, const LiquidKey& key, Records records, const LiquidGpu* gpu)
      : gpu_(gpu) {
    Check(liquid_take(engine, &key, records.Lend(), gpu, &batch_));
  }
  Taken(const Taken&) = delete;
  ~Taken() { liquid_release_batch(batch_); }

  // Those for the GPU come first.
  void SetOutputs(const Call& call) const {
    const size_t count = liquid_output_count(batch_);
    Require(count == size_t(call.outputs()), "The op has other outputs than its request.");
    int index = 0;
    for (const bool on_host : {false, true}) {
      for (size_t i = 0; i < count; ++i) {
        LiquidOutput output;
        liquid_describe_output(batch_, i, &output);
        if ((gpu_ == nullptr || output.on_host) != on_host) continue;
        const Dims shape(output.shape, output.shape + output.rank);
        CheckSize(call.output_type(index), shape, output);
        if (on_host) {
          SetOnHost(call, index++, i, shape, output);
        } else {
          Check(liquid_deliver_output(batch_, i, gpu_, call.Output(index++, shape).data<void>()));
        }
      }
    }
  }

 private:
  static void CheckSize(TF_DataType type, const Dims& shape, const LiquidOutput& output) {
    size_t items = 1;
    for (const int64_t side : shape) items *= side;
    Require(type == TF_STRING ? output.on_host && (items == 0 || output.string_ends != nullptr)
                              : items * TF_DataTypeSize(type) == output.bytes,
            "An output has another type than its request.");
  }

  void SetOnHost(const Call& call, int index, size_t i, const Dims& shape,
                 const LiquidOutput& output) const {
    LiquidLoan loan;
    liquid_borrow_output(batch_, i, &loan);
    if (call.output_type(index) != TF_STRING) return call.Output(index, shape, loan);
    const std::unique_ptr<void, void (*)(void*)> owner(loan.owner, loan.release);
    const Tensor strings = call.Output(index, shape);
    for (int64_t n = 0, begin = 0; n < strings.count(); begin = output.string_ends[n++]) {
      strings.Assign(
          n, {static_cast<char*>(loan.data) + begin, size_t(output.string_ends[n] - begin)});
    }
  }

  const LiquidGpu* const gpu_;
  LiquidBatch* batch_;
};

// Gives the request back as a tensor that keeps its engine open, for as long as any dataset or
// iterator has it.
struct HoldKernel {
  explicit HoldKernel(const Attributes&) {}

  void Run(const Call& call) const {
    struct Holder {
      Tensor request;
      Engine engine;
    };
    Tensor request = call.Input(0, {kAny});
    const Engine engine = Open(request);
    auto* holder = new Holder{std::move(request), engine};
    call.Output(0, {holder->request.count()}, {holder->request.data<void>(), holder, [](void* own) {
                                                 delete static_cast<Holder*>(own);
                                               }});
  }
};

// The first input is the request, so that the op can open the engine in any process.
class EngineKernel {
 public:
  explicit EngineKernel(const Attributes&) {}

 protected:
  Engine EngineOf(const Call& call) {
    const Tensor request = call.Input(0, {kAny});
    // The id comes first. TensorFlow may give one kernel to several datasets.
    const std::string_view id(request.data<char>(), std::min<int64_t>(request.count(), kIdBytes));
    const std::lock_guard lock(mutex_);
    if (engine_ == nullptr || id != id_) engine_ = Open(request), id_ = id;
    return engine_;
  }

 private:
  static constexpr int64_t kIdBytes = sizeof "id" + 8 + 8;

  std::mutex mutex_;
  std::string id_;
  Engine engine_;
};

class BeginKernel : EngineKernel {
 public:
  explicit BeginKernel(const Attributes& attributes)
      : EngineKernel(attributes),
        worker_(attributes.Int("worker")),
        epochs_(attributes.Int("epochs")),
        shared_(attributes.Bool("shared")) {}

  void Run(const Call& call) {
    liquid_begin_pass(EngineOf(call).get(), worker_, call.Scalar<int64_t>(1), epochs_, shared_,
                      call.Output(0, {4}).data<LiquidPass>());
  }

 private:
  int64_t worker_, epochs_;
  bool shared_;
};

class TicketKernel : EngineKernel {
 public:
  explicit TicketKernel(const Attributes& attributes)
      : EngineKernel(attributes),
        worker_(attributes.Int("worker")),
        gpu_(attributes.Int("gpu")),
        steps_(attributes.Int("steps_per_epoch")),
        follows_(attributes.Bool("follows")),
        shared_(attributes.Bool("shared")) {}

  void Run(const Call& call) {
    const LiquidPass pass = *call.Input(1, {4}).data<LiquidPass>();
    const int64_t number = call.Scalar<int64_t>(2);
    const int64_t epoch = pass.epoch + (steps_ > 0 ? number / steps_ : 0);
    const int64_t step = steps_ > 0 ? number % steps_ : number;
    Ticket ticket{{worker_, pass.seed, epoch, step, pass.retry, gpu_, 0}, 0};
    if (follows_) ticket.finished_epochs = epoch + 1;
    if (shared_) ticket.finished_epochs = step + 1 == steps_ ? epoch + 1 : 0;
    Records records(call.Input(3, {kAny}));
    if (const LiquidRecords* lent = steps_ > 0 ? nullptr : records.Lend()) {
      Check(liquid_submit(EngineOf(call).get(), &ticket.key, lent));
    }
    call.Output(0, {}).Assign(0, {reinterpret_cast<const char*>(&ticket), sizeof ticket});
  }

 private:
  int64_t worker_, gpu_, steps_;
  bool follows_, shared_;
};

// Users' seeds depend on this.
struct SeedKernel {
  explicit SeedKernel(const Attributes&) {}

  void Run(const Call& call) const {
    const LiquidKey key = Unpack<Ticket>(call.Input(0, {})).key;
    uint64_t mixed = 0;
    for (const int64_t each : {key.seed, key.epoch, key.step, key.worker, key.retry}) {
      mixed = Mix(mixed, each);
    }
    int32_t* const seed = call.Output(0, {2}).data<int32_t>();
    seed[0] = mixed >> 33, seed[1] = mixed & INT32_MAX;
  }
};

struct AwaitKernel : EngineKernel {
  using EngineKernel::EngineKernel;

  void Run(const Call& call) {
    const Ticket ticket = Unpack<Ticket>(call.Input(1, {}));
    int64_t since = call.Scalar<int64_t>(2);
    Check(liquid_await_read(EngineOf(call).get(), &ticket.key, &since));
    *call.Output(0, {}).data<int64_t>() = since;
  }
};

struct LoadKernel : EngineKernel {
  using EngineKernel::EngineKernel;

  void Run(const Call& call) {
    const Engine engine = EngineOf(call);
    const Ticket ticket = Unpack<Ticket>(call.Input(1, {}));
    Taken(engine.get(), ticket.key, Records(call.Input(2, {kAny})), nullptr).SetOutputs(call);
  }
};

void Finish(LiquidEngine* engine, const Ticket& ticket) {
  if (ticket.finished_epochs > 0) {
    liquid_finish_epochs(engine, ticket.key.worker, ticket.finished_epochs);
  }
}

struct FinishKernel : EngineKernel {
  using EngineKernel::EngineKernel;

  void Run(const Call& call) { Finish(EngineOf(call).get(), Unpack<Ticket>(call.Input(1, {}))); }
};

// The C API has no way to the stream of TensorFlow's own GPU device, but its library exports
// OpKernelContext::eigen_device<GpuDevice>, whose result starts with a pointer to one of these.
struct EigenStream {
  struct VirtualFunctions {
    void* destructors[2];
    void* const& (*stream)(const EigenStream*);
  } const* functions;

  void* stream() const { return functions->stream(this); }
};

LiquidGpu GpuOf(TF_OpKernelContext* context) {
  static const auto device_of = reinterpret_cast<EigenStream* const* (*)(TF_OpKernelContext*)>(
      dlsym(RTLD_DEFAULT,
            "_ZNK10tensorflow15OpKernelContext12eigen_deviceIN5Eigen9GpuDeviceEEERKT_v"));
  // TensorFlow takes nearly all of a GPU's memory, so ours comes from its allocator.
  const auto allocate = [](void* own, size_t size) -> LiquidLoan {
    const std::unique_ptr<TF_Status, void (*)(TF_Status*)> status(TF_NewStatus(), TF_DeleteStatus);
    TF_AllocatorAttributes on_device{TF_ALLOCATOR_ATTRIBUTES_STRUCT_SIZE, 0};
    const int64_t shape = size;
    TF_Tensor* tensor = TF_AllocateTemp(static_cast<TF_OpKernelContext*>(own), TF_UINT8, &shape, 1,
                                        &on_device, status.get());
    if (TF_GetCode(status.get()) != TF_OK) return {};
    return {TF_TensorData(tensor), tensor,
            [](void* owner) { TF_DeleteTensor(static_cast<TF_Tensor*>(owner)); }};
  };
  return {device_of != nullptr, device_of ? (*device_of(context))->stream() : nullptr, context,
          allocate};
}

// TensorFlow keeps a GPU's kernels for ever, so this one does not hold on to the engine.
struct DeliverKernel {
  explicit DeliverKernel(const Attributes&) {}

  void Run(const Call& call) const {
    LiquidEngine* found;
    Check(liquid_find(Unpack<int64_t>(call.Input(0, {})), &found));
    const Engine engine(found, liquid_close);
    const Ticket ticket = Unpack<Ticket>(call.Input(1, {}));
    const LiquidGpu gpu = GpuOf(call.context());
    Taken(found, ticket.key, Records(call.Input(2, {kAny})), &gpu).SetOutputs(call);
    Finish(found, ticket);
  }
};

constexpr bool kStateful = true;

const bool registered[] = {
    Register<HoldKernel>({"LiquidHold",
                          {"request: uint8"},
                          {"held: uint8"},
                          {},
                          TF_ShapeInferenceContextSetUnknownShape,
                          kStateful}),
    // Gives a LiquidPass.
    Register<BeginKernel>({"LiquidBegin",
                           {"request: uint8", "branch: int64"},
                           {"start: int64"},
                           {"worker: int", "epochs: int", "shared: bool"},
                           [](auto* context, auto* status) { SetShapes(context, status, {{4}}); },
                           kStateful}),
    // `number` counts the steps from the pass's first epoch on. Without `steps_per_epoch`, the
    // engine starts on the records at once. If the cursor `follows`, each batch uses up its epoch.
    Register<TicketKernel>(
        {"LiquidTicket",
         {"request: uint8", "start: int64", "number: int64", "records: string"},
         {"ticket: string"},
         {"worker: int", "gpu: int", "steps_per_epoch: int", "follows: bool", "shared: bool"},
         ScalarShape,
         kStateful}),
    // Gives the ticket's batch a seed for TensorFlow's stateless random ops.
    Register<SeedKernel>({"LiquidSeed",
                          {"ticket: string"},
                          {"seed: int32"},
                          {},
                          [](auto* context, auto* status) { SetShapes(context, status, {{2}}); }}),
    Register<AwaitKernel>({"LiquidAwait",
                           {"request: uint8", "ticket: string", "since: int64"},
                           {"still_since: int64"},
                           {},
                           ScalarShape,
                           kStateful}),
    Register<LoadKernel>({"LiquidLoad",
                          {"request: uint8", "ticket: string", "records: string"},
                          {"outputs: types"},
                          {"types: list(type)"},
                          TF_ShapeInferenceContextSetUnknownShape,
                          kStateful}),
    Register<FinishKernel>({"LiquidFinish",
                            {"request: uint8", "ticket: string"},
                            {},
                            {},
                            [](auto*, auto*) {},
                            kStateful}),
    // LiquidLoad and LiquidFinish, for a GPU. `engine` is the eight bytes of its id.
    Register<DeliverKernel>({"LiquidDeliver",
                             {"engine: string", "ticket: string", "records: string"},
                             {"on_gpu: gpu_types", "on_host: host_types"},
                             {"gpu_types: list(type) >= 0", "host_types: list(type) >= 0"},
                             TF_ShapeInferenceContextSetUnknownShape,
                             kStateful,
                             "GPU",
                             {"engine", "ticket", "records", "on_host"}}),
};

}  // namespace
}  // namespace liquid
