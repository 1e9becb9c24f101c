// The ops over a dataset's Reader. liquid_tf/loading/reader.py calls them.
#include "custom_ops/ops/pixels.h"
#include "custom_ops/reading/reader.h"

namespace liquid {
namespace {

// Every op starts with these inputs, so that it can make the reader in any process.
#define LIQUID_READER_INPUTS "paths: string", "numbers: int64"
constexpr int kOwnInputs = 2;

// The paths are the cache's folder and the shards. The numbers are these, each shard's size, how
// much of each the cache admits, and for each wanted part its number and whether it is pixels.
struct Numbers {
  int64_t reader, remote, max_rate, threads, cache_bytes, tolerate;
};

StoreSettings ReadSettings(const Tensor& paths, const Tensor& numbers) {
  const Numbers& head = *numbers.data<Numbers>();
  const int64_t* sizes = reinterpret_cast<const int64_t*>(&head + 1);
  const int64_t* end = numbers.data<int64_t>() + numbers.count();
  const int64_t shards = paths.count() - 1;
  Require(shards > 0 && end - sizes >= 2 * shards + 2 && head.threads > 0,
          "The settings are malformed.");
  const int64_t* admitted = sizes + shards;
  StoreSettings settings{{},
                         head.remote != 0,
                         double(head.max_rate),
                         int(head.threads),
                         {head.cache_bytes, {admitted, admitted + shards}, Text(paths.string(0))},
                         {},
                         head.tolerate != 0,
                         {sizes, admitted}};
  for (int64_t i = 1; i <= shards; ++i) settings.shards.emplace_back(paths.string(i));
  for (const int64_t* part = admitted + shards; end - part >= 2; part += 2) {
    settings.parts.push_back({int(part[0]), part[1] != 0});
  }
  return settings;
}

class ReaderKernel {
 public:
  explicit ReaderKernel(const Attributes&) {}

 protected:
  std::shared_ptr<Reader> FindReader(const Call& call) {
    const Tensor paths = call.Input(0, {kAny}), numbers = call.Input(1, {kAny});
    Require(8 * size_t(numbers.count()) >= sizeof(Numbers), "The settings are malformed.");
    const int64_t number = numbers.data<Numbers>()->reader;
    const std::lock_guard lock(mutex_);
    // TensorFlow may give one kernel to several datasets.
    if (reader_ == nullptr || number != number_) {
      reader_ = Reader::Find(number_ = number, [&] { return ReadSettings(paths, numbers); });
    }
    if (reader_->store().storage.remote() && !reader_->at_home()) {
      throw Error{
          TF_FAILED_PRECONDITION,
          Text(paths.string(1), " is remote, and is read by Python in the process that made ",
               "the dataset. So it cannot serve the tf.data service: mount or copy it.")};
    }
    return reader_;
  }

  // The input `key` is the worker, the seed and the step.
  static ReadAhead& Ahead(const Call& call, Reader& reader) {
    return reader.ahead(*call.Input(kOwnInputs, {3}).data<int64_t>());
  }
  static BatchKey Key(const Call& call) {
    const Tensor key = call.Input(kOwnInputs, {3});
    return {key.data<int64_t>()[1], key.data<int64_t>()[2]};
  }

  static BatchPlan Plan(const Call& call, const Store& store, bool defer) {
    const Tensor rows = call.Input(kOwnInputs + 1, {kAny, kAny});
    const int64_t count = rows.dim(0), size = 4 * rows.dim(1);
    const Tensor examples = call.Input(kOwnInputs + 2, {count});
    const Tensor placements = call.Input(kOwnInputs + 3, {count, 9});
    const Tensor blocks = call.Input(kOwnInputs + 4, {kAny, 3});
    const int parts = store.parts.back().number + 1;
    Require(size_t(size) > sizeof(Row::Head) + parts * sizeof(Row::Span),
            "The rows have no such part.");
    Require(blocks.dim(0) == 0 || blocks.dim(0) == count, "Each example needs one block, or none.");
    BatchPlan plan{{}, {blocks.data<Block>(), blocks.data<Block>() + blocks.dim(0)}};
    for (int64_t i = 0; i < count; ++i) {
      const uint8_t* row = rows.data<uint8_t>() + i * size;
      Require(Row(row).head().shard < store.storage.shards().size(),
              "A row names a shard that the manifest lacks.");
      const Window window = placements.data<Placement>()[i].from;
      plan.requests.push_back(
          {examples.data<int64_t>()[i], {row, row + size}, window, nullptr, defer});
    }
    return plan;
  }

 private:
  std::mutex mutex_;
  int64_t number_ = 0;
  std::shared_ptr<Reader> reader_;
};

struct WantedKernel : ReaderKernel {
  using ReaderKernel::ReaderKernel;

  void Run(const Call& call) {
    const std::shared_ptr<Reader> reader = FindReader(call);
    // A worker of the tf.data service does not know which steps it will be given.
    const int64_t most = reader->at_home() ? call.Scalar<int64_t>(kOwnInputs + 1) : 0;
    const std::vector<int64_t> steps = Ahead(call, *reader).Wanted(Key(call), most);
    std::copy(steps.begin(), steps.end(), call.Output(0, {int64_t(steps.size())}).data<int64_t>());
  }
};

struct StartKernel : ReaderKernel {
  using ReaderKernel::ReaderKernel;

  void Run(const Call& call) {
    const std::shared_ptr<Reader> reader = FindReader(call);
    Ahead(call, *reader).Start(Key(call), Plan(call, reader->store(), false));
  }
};

struct AwaitKernel : ReaderKernel {
  using ReaderKernel::ReaderKernel;

  void Run(const Call& call) {
    const std::shared_ptr<Reader> reader = FindReader(call);
    const int64_t since = call.Scalar<int64_t>(kOwnInputs + 1);
    *call.Output(0, {}).data<int64_t>() = Ahead(call, *reader).Await(Key(call), since);
  }
};

class FetchKernel : ReaderKernel {
 public:
  explicit FetchKernel(const Attributes& attributes)
      : ReaderKernel(attributes), parts_(attributes.Int("N")), defer_(attributes.Bool("defer")) {}

  void Run(const Call& call) {
    const std::shared_ptr<Reader> reader = FindReader(call);
    Require(parts_ == reader->store().parts.size(), "N must be the number of parts.");
    const auto plan = [&] { return Plan(call, reader->store(), defer_); };
    Ahead(call, *reader).Take(Key(call), plan)->Deliver(call);
  }

 private:
  size_t parts_;
  bool defer_;
};

struct KeepKernel : ReaderKernel {
  using ReaderKernel::ReaderKernel;

  void Run(const Call& call) {
    const Tensor packed = call.Input(kOwnInputs + 1, {});
    FindReader(call)->store().cache.KeepRepacked(
        call.Scalar<int64_t>(kOwnInputs), BytesOf(packed.string(0)), packed.string(0).size());
    *call.Output(0, {}).data<bool>() = true;
  }
};

#define LIQUID_BATCH_INPUTS                                                                  \
  LIQUID_READER_INPUTS, "key: int64", "rows: int32", "examples: int64", "placements: int32", \
      "blocks: int64"

const bool registered[] = {
    Register<WantedKernel>(
        {"LiquidWanted",
         {LIQUID_READER_INPUTS, "key: int64", "most: int64"},
         {"steps: int64"},
         {},
         [](auto* context, auto* status) { SetShapes(context, status, {{kAny}}); },
         true}),
    Register<StartKernel>(
        {"LiquidStart", {LIQUID_BATCH_INPUTS}, {}, {}, [](auto*, auto*) {}, true}),
    Register<AwaitKernel>({"LiquidAwait",
                           {LIQUID_READER_INPUTS, "key: int64", "since: int64"},
                           {"still_since: int64"},
                           {},
                           [](auto* context, auto* status) { SetShapes(context, status, {{}}); },
                           true}),
    // These two are not stateful, since deterministic ops would then decode one batch at a time. So
    // they run only if their outputs are used.
    Register<FetchKernel>({"LiquidFetch",
                           {LIQUID_BATCH_INPUTS},
                           {"excerpts: N * uint8", "slots: N * int64", "whole: N * string",
                            "damage: N * string", "repack: bool"},
                           {"N: int >= 1", "defer: bool"},
                           TF_ShapeInferenceContextSetUnknownShape}),
    Register<KeepKernel>({"LiquidKeep",
                          {LIQUID_READER_INPUTS, "example: int64", "packed: string"},
                          {"done: bool"},
                          {},
                          [](auto* context, auto* status) { SetShapes(context, status, {{}}); }}),
};

}  // namespace
}  // namespace liquid
