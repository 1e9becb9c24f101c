// The C interface, but for single images and DLPack.
#include <random>

#include "custom_ops/base/trace.h"
#include "custom_ops/engine/feed.h"
#include "custom_ops/engine/interface.h"
#include "custom_ops/io/converter.h"
#include "custom_ops/io/remote.h"
#include "custom_ops/order/cursor.h"

namespace liquid {
namespace {

// Counts the forks that lead to this process.
std::atomic<int> generation = 0;

// All that has threads, or locks that they take.
struct Running {
  explicit Running(const Fields& fields) : dataset(std::make_shared<Dataset>(fields)) {}
  ~Running() { dataset->storage.Close(); }

  const std::shared_ptr<Dataset> dataset;
  const int own_generation = generation;
  std::map<std::pair<int64_t, int64_t>, Feed> feeds;  // By worker and GPU.
};

// Guards the registry, and each engine's tables. A fork never finds it locked.
std::mutex& mutex = *new std::mutex;

class Engine {
 public:
  Engine(std::string_view request, bool is_original)
      : request_(request), fields_(request_), is_original_(is_original) {
    if (!is_original) CheckThatItNeedsNoPython();
    running_ = std::make_unique<Running>(fields_);
  }
  ~Engine() { LeaveParentsThreads(); }

  Cursor& CursorOf(int64_t worker) {
    const std::lock_guard lock(mutex);
    const auto [found, is_new] = cursors_.try_emplace(worker);
    if (is_new) found->second.Move(FirstPass());
    return found->second;
  }

  Feed& FeedOf(const LiquidKey& key) {
    const std::lock_guard lock(mutex);
    Running& own = running();
    // A worker of the tf.data service does not know which steps it will be given.
    return own.feeds.try_emplace({key.worker, key.gpu}, own.dataset, key.gpu >= 0, is_original_)
        .first->second;
  }

  LiquidTotals Totals() {
    const std::lock_guard lock(mutex);
    int64_t read_wait = 0;  // Workers wait side by side.
    for (const auto& [_, feed] : running().feeds) {
      read_wait = std::max(read_wait, feed.read_wait_nanoseconds());
    }
    const Dataset& dataset = *running().dataset;
    return {dataset.storage.bytes_read(),
            dataset.cache_hits.total(),
            dataset.cache_misses.total(),
            dataset.cache.bytes(),
            read_wait,
            dataset.skipped.total(),
            dataset.images_for_gpus.total(),
            dataset.images_on_gpu.total(),
            dataset.gpu_nanoseconds.total(),
            dataset.images_on_cpu.total(),
            dataset.cpu_nanoseconds.total()};
  }

 private:
  void CheckThatItNeedsNoPython() const {
    const auto refusal = [](const Fields& place, const char* kind, const char* fix) {
      return Error{
          Code::kFailedPrecondition,
          Text(place.Bytes("path"), " is ", kind, ", and is read by Python in the process ",
               "that made the dataset. So it cannot serve the tf.data service: ", fix)};
    };
    for (const Fields& shard : fields_.Group("storage").List("shards")) {
      if (shard.Integer("remote")) throw refusal(shard, "remote", "mount or copy it.");
    }
    for (const Fields& origin : fields_.Group("catalog").List("origins")) {
      if (origin.Integer("unconverted")) throw refusal(origin, "not converted", "convert it.");
    }
  }

  // A copy cannot know how many passes other copies have served. So that it repeats none of their
  // epochs, it takes one of its own, unless it must stay in step with other workers.
  PassStart FirstPass() const {
    const bool alone = fields_.Group("order").Integer("workers") == 1;
    const int64_t epoch = is_original_ || !alone ? 0 : std::random_device()();
    return {fields_.Integer("seed"), epoch, fields_.Integer("start_step"), 0};
  }

  // After a fork, the parent's threads are gone and may have held locks, so all of that is left be.
  void LeaveParentsThreads() {
    if (running_ && running_->own_generation != generation) running_.release();
  }

  Running& running() {
    LeaveParentsThreads();
    if (running_ == nullptr) running_ = std::make_unique<Running>(fields_);
    return *running_;
  }

  const std::string request_;
  const Fields fields_;
  const bool is_original_;
  std::unique_ptr<Running> running_;
  std::map<int64_t, Cursor> cursors_;
};

auto& engines = *new std::map<int64_t, std::weak_ptr<Engine>>;

const int watching_forks = pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); },
                                          [] { ++generation, mutex.unlock(); });

std::shared_ptr<Engine> Find(int64_t id) {
  const auto found = engines.find(id);
  return found == engines.end() ? nullptr : found->second.lock();
}

BatchKey KeyOf(const LiquidKey& key) {
  return {{key.worker, key.seed, key.epoch, key.step, key.retry}, key.serial};
}

Records Borrow(const LiquidRecords* records) {
  if (records == nullptr) return {};
  Records borrowed{{}, {records->loan.owner, records->loan.release}};
  for (size_t i = 0; i < records->count; ++i) {
    borrowed.each.emplace_back(records->data[i], records->sizes[i]);
  }
  return borrowed;
}

cuda::Consumer ConsumerOf(const LiquidGpu& gpu) {
  const auto allocate = [&gpu](size_t size) -> std::shared_ptr<uint8_t> {
    const LiquidLoan loan = gpu.allocate(gpu.context, size);
    if (loan.data == nullptr) return nullptr;
    return {static_cast<uint8_t*>(loan.data), [loan](uint8_t*) { loan.release(loan.owner); }};
  };
  return {gpu.has_stream ? std::optional(cuda::Stream(gpu.stream)) : std::nullopt, allocate};
}

LiquidPass PassOf(const PassStart& start) {
  return {start.seed, start.epoch, start.skip, start.retry};
}

}  // namespace
}  // namespace liquid

using namespace liquid;

struct LiquidEngine {
  std::shared_ptr<Engine> engine;
};

const char* liquid_error() { return last_error.c_str(); }

int liquid_open(const char* request, size_t size, int is_original, LiquidEngine** engine) {
  return Guarded([&] {
    const int64_t id = Fields({request, size}).Integer("id");
    const std::lock_guard lock(mutex);
    std::shared_ptr<Engine> found = Find(id);
    if (found == nullptr) {
      for (auto each = engines.begin(); each != engines.end();) {
        each = each->second.expired() ? engines.erase(each) : std::next(each);
      }
      engines[id] = found = std::make_shared<Engine>(std::string_view(request, size), is_original);
    }
    *engine = new LiquidEngine{found};
  });
}

int liquid_find(int64_t id, LiquidEngine** engine) {
  return Guarded([&] {
    const std::lock_guard lock(mutex);
    const std::shared_ptr<Engine> found = Find(id);
    if (found == nullptr) throw Error{Code::kNotFound, "The dataset is closed."};
    *engine = new LiquidEngine{found};
  });
}

void liquid_close(LiquidEngine* engine) { delete engine; }

void liquid_next_pass(LiquidEngine* engine, int64_t worker, LiquidPass* pass) {
  *pass = PassOf(engine->engine->CursorOf(worker).next());
}

void liquid_move_cursor(LiquidEngine* engine, int64_t worker, const LiquidPass* pass) {
  engine->engine->CursorOf(worker).Move({pass->seed, pass->epoch, pass->skip, pass->retry});
}

void liquid_begin_pass(LiquidEngine* engine, int64_t worker, int64_t branch, int64_t epochs,
                       int shared, LiquidPass* pass) {
  *pass = PassOf(engine->engine->CursorOf(worker).Begin(branch, epochs, shared));
}

void liquid_close_pass(LiquidEngine* engine, int64_t worker) {
  engine->engine->CursorOf(worker).Close();
}

void liquid_finish_epochs(LiquidEngine* engine, int64_t worker, int64_t epochs) {
  engine->engine->CursorOf(worker).Finish(epochs);
}

int liquid_submit(LiquidEngine* engine, LiquidKey* key, const LiquidRecords* records) {
  return Guarded([&] {
    Records borrowed = Borrow(records);
    // A key may come back from a checkpoint of another process, and must then match none of ours.
    static std::atomic<int64_t> serial = int64_t{std::random_device()()} << 30;
    key->serial = ++serial;
    engine->engine->FeedOf(*key).Submit(KeyOf(*key), std::move(borrowed));
  });
}

int liquid_await_read(LiquidEngine* engine, const LiquidKey* key, int64_t* since) {
  return Guarded([&] { *since = engine->engine->FeedOf(*key).AwaitRead(KeyOf(*key), *since); });
}

int liquid_take(LiquidEngine* engine, const LiquidKey* key, const LiquidRecords* records,
                const LiquidGpu* gpu, LiquidBatch** batch) {
  return Guarded([&] {
    Records borrowed = Borrow(records);
    Require((key->gpu >= 0) == (gpu != nullptr), "A batch must be taken where its key says.");
    const cuda::Consumer consumer = gpu ? ConsumerOf(*gpu) : cuda::Consumer();
    Feed& feed = engine->engine->FeedOf(*key);
    *batch = new LiquidBatch{feed.Take(KeyOf(*key), std::move(borrowed), &consumer)};
  });
}

size_t liquid_output_count(const LiquidBatch* batch) {
  return batch->batch->request().outputs.size();
}

void liquid_describe_output(const LiquidBatch* batch, size_t i, LiquidOutput* output) {
  const Tensor& tensor = batch->batch->output(i);
  *output = {tensor.shape.size(), tensor.shape.data(), tensor.bytes, tensor.string_ends.data(),
             batch->batch->request().outputs[i].on_host};
}

void liquid_borrow_output(const LiquidBatch* batch, size_t i, LiquidLoan* loan) {
  *loan = Lend(batch->batch->output(i).data);
}

int liquid_deliver_output(LiquidBatch* batch, size_t i, const LiquidGpu* gpu, void* to) {
  return Guarded([&] { batch->batch->Deliver(i, to, ConsumerOf(*gpu)); });
}

void liquid_release_batch(LiquidBatch* batch) { delete batch; }

int liquid_totals(LiquidEngine* engine, LiquidTotals* totals) {
  return Guarded([&] { *totals = engine->engine->Totals(); });
}

void liquid_add_kernels(int architecture, const char* image, size_t size) {
  cuda::AddKernels(architecture, {image, size});
}

void liquid_interrupt() { Feed::Interrupt(); }

void liquid_begin_exit() { cuda::ExitGuard::BeginExit(); }

void liquid_set_tracer(Tracer given) { tracer = given; }

int liquid_take_remote_read(LiquidRemoteRead* read) {
  thread_local std::optional<RemoteRead> taken;
  return Guarded([&] {
    taken = TakeRemoteRead();
    if (!taken) throw Error{Code::kCancelled, "Remote reads are closed."};
    *read = {taken->number, taken->offset, taken->size, taken->url.c_str()};
  });
}

void liquid_answer_remote_read(uint64_t number, int failed, const char* answer, size_t size) {
  AnswerRemoteRead(number, failed, {answer, size});
}

void liquid_close_remote_reads() { CloseRemoteReads(); }

void liquid_set_converter(Converter converter) { SetConverter(converter); }

void liquid_answer_conversion(void* answer, int code, const char* bytes, size_t size,
                              size_t read_bytes) {
  Conversion& conversion = *static_cast<Conversion*>(answer);
  try {
    if (code != 0) throw Error{Code(code), {bytes, size}};
    conversion = {NewBuffer(size), size, read_bytes, {}};
    std::copy_n(bytes, size, conversion.record.get());
  } catch (...) {
    conversion.error = CurrentError();
  }
}
