// The threaded code under ThreadSanitizer: read-ahead, the I/O threads, the cache and the pool.
#include <thread>

#include "custom_ops/reading/remote.h"
#include "tests/native/reading.h"

// The count of an exception's owners is inside libstdc++, where the sanitizer does not see it.
extern "C" const char* __tsan_default_suppressions() {
  return "race:exception_ptr::_M_release\nrace:_Unwind_DeleteException";
}

namespace liquid::testing {
namespace {

using std::chrono::milliseconds;

constexpr int kBatch = 6, kParts = MadeUpDataset::kParts;

// More shards than files are kept open, and batches on both sides of the pool's least size.
const MadeUpDataset dataset(40, 400);

void Together(int count, const std::function<void(int)>& work) {
  std::vector<std::thread> threads;
  for (int number = 0; number < count; ++number) threads.emplace_back(work, number);
  for (std::thread& thread : threads) thread.join();
}

BatchPlan PlanOf(BatchKey key, bool blocks) {
  Random random(key.seed * 1000 + key.step);
  BatchPlan plan;
  for (int i = 0; i < kBatch; ++i) {
    const int64_t example = random() % dataset.rows.size();
    const Row::Head head = Row(dataset.rows[example].data()).head();
    const Window window = RandomWindow(head.image.height, head.image.width, random);
    plan.requests.push_back({example, dataset.rows[example], window, nullptr, i % 2 == 0});
    const int64_t size = dataset.contents[head.shard].size();
    if (blocks) plan.blocks.push_back({0, size, MadeUpDataset::kPerShard});
  }
  return plan;
}

void TakeAndCompare(Reader& reader, BatchKey key, bool blocks) {
  const BatchPlan plan = PlanOf(key, blocks);
  Delivery delivery(*reader.ahead(key.seed % 2).Take(key, [&] { return plan; }), kParts);
  for (int i = 0; i < kBatch; ++i) {
    const BatchRead::Request& request = plan.requests[i];
    const std::vector<Bytes>& stored = dataset.payloads[request.example];
    for (int part = 0; part < kParts; ++part) {
      const bool whole = delivery.slot(part, i).kind == Slot::kSource;
      // The mask stands for the image as `packed`, which the loader gives to the cache.
      const bool repacked = !whole && Row(request.row.data()).is_source(part);
      const Bytes& payload = stored[repacked ? 2 : part];
      CHECK(delivery.bytes(part, i) == (whole ? payload : ExcerptBytes(payload, request.window)));
    }
    Cache& cache = reader.store().cache;
    if (Row(request.row.data()).is_source(kImagePart) && cache.repacks()) {
      cache.KeepRepacked(request.example, stored[2].data(), stored[2].size());
    }
  }
}

// Starts later steps' reads, and waits a moment for this one's.
int64_t Begin(Reader& reader, BatchKey key, bool blocks) {
  ReadAhead& ahead = reader.ahead(key.seed % 2);
  for (const int64_t step : ahead.Wanted(key, 5)) {
    ahead.Start({key.seed, step}, PlanOf({key.seed, step}, blocks));
  }
  return ahead.Await(key);
}

// As the loader's iterator: one thread waits for each batch, and another takes it.
void Iterate(Reader& reader, int64_t seed, int64_t steps, bool blocks) {
  std::thread taker([] {});
  for (BatchKey key{seed, 0}; key.step < steps; ++key.step) {
    for (int64_t since = Begin(reader, key, blocks); since != 0;) {
      since = reader.ahead(seed % 2).Await(key, since);
    }
    taker.join();
    taker = std::thread(TakeAndCompare, std::ref(reader), key, blocks);
  }
  taker.join();
}

// Iterators share a reader, and let go of it with reads under way.
void IterateTogether(const StoreSettings& settings) {
  static int64_t number = 0;
  for (const bool blocks : {false, true}) {
    liquid_reader_hold(++number);
    Together(5, [&](int thread) {
      const std::shared_ptr<Reader> reader = Reader::Find(number, [&] { return settings; });
      Iterate(*reader, thread % 4, 10 + 5 * thread, blocks);
      int64_t totals[5];
      liquid_reader_totals(number, totals);
      if (thread == 3) liquid_reader_release(number);
    });
  }
}

StoreSettings Cached(int64_t bytes, const std::string& folder) {
  StoreSettings settings = dataset.Settings();
  settings.cache = {bytes, std::vector<int64_t>(dataset.shards.size(), 100'000), folder};
  return settings;
}

StoreSettings Capped(double rate) {
  StoreSettings settings = dataset.Settings();
  settings.max_rate = rate;
  return settings;
}

void BatchesAreRightFromDisk() { IterateTogether(dataset.Settings()); }
void BatchesAreRightUnderACap() { IterateTogether(Capped(200e6)); }
void BatchesAreRightFromACacheInMemory() { IterateTogether(Cached(1'000'000, "")); }
void BatchesAreRightFromACacheInAFolder() { IterateTogether(Cached(0, dataset.folder)); }

void ServeRemoteReads(int) {
  for (LiquidRequest request; liquid_remote_take(&request);) {
    const auto shard = std::find(dataset.shards.begin(), dataset.shards.end(), request.url);
    const uint8_t* bytes = &dataset.contents[shard - dataset.shards.begin()][request.offset];
    liquid_remote_answer(request.number, false, reinterpret_cast<const char*>(bytes), request.size);
  }
}

TF_Code Outcome(const std::function<void()>& work) {
  try {
    work();
  } catch (const Error& error) {
    return error.code;
  }
  return TF_OK;
}

void BatchesAreRightFromAServerUntilItCloses() {
  std::thread servers(Together, 3, ServeRemoteReads);
  StoreSettings settings = dataset.Settings();
  settings.remote = true;
  IterateTogether(settings);
  Reader reader(settings, true);
  Together(3, [&](int thread) {
    if (thread == 0) return std::this_thread::sleep_for(milliseconds(50)), liquid_remote_close();
    const auto read_on = [&] {
      for (BatchKey key{thread, 0};; ++key.step) TakeAndCompare(reader, key, false);
    };
    CHECK(Outcome(read_on) == TF_CANCELLED);
  });
  servers.join();
}

void AShardThatIsLostFailsOnlyItsBatches() {
  StoreSettings settings = dataset.Settings();
  settings.shards[0] += "-lost", settings.shards[1] = "/dev/null";
  Reader reader(settings, true);
  std::atomic<int> outcomes[TF_DATA_LOSS + 1] = {};
  Together(4, [&](int seed) {
    for (BatchKey key{seed, 0}; key.step < 40; ++key.step) {
      Begin(reader, key, seed >= 2);
      ++outcomes[Outcome([&] { TakeAndCompare(reader, key, seed >= 2); })];
    }
  });
  CHECK(outcomes[TF_OK] > 80 && outcomes[TF_NOT_FOUND] > 0 && outcomes[TF_DATA_LOSS] > 0);
}

void CtrlCEndsTheWaitsThatHaveBegunAndNoOthers() {
  Reader reader(Capped(1), true);
  const int64_t before = Begin(reader, {0, 0}, false);
  std::thread(liquid_reader_interrupt).join();
  const int64_t after = Begin(reader, {1, 0}, false);
  std::this_thread::sleep_for(milliseconds(300));
  CHECK(Outcome([&] { reader.ahead(0).Await({0, 0}, before); }) == TF_CANCELLED);
  CHECK(after != 0 && reader.ahead(1).Await({1, 0}, after) == after);
}

void APooledBufferHasOneOwner() {
  Together(4, [](int thread) {
    for (size_t round = 0; round < 200; ++round) {
      const size_t size = PooledBuffer::kLeastPooled * (1 + round % 3);
      const PooledBuffer buffer(size);
      auto* bytes = static_cast<uint8_t*>(buffer.data());
      bytes[0] = bytes[size - 1] = thread;
      std::this_thread::yield();
      CHECK(bytes[0] == thread && bytes[size - 1] == thread);
    }
  });
}

// Those that wait for the cap included, and the pool's own.
void AllThreadsEndByThemselves() {
  const auto threads = [] {
    return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
  };
  const int ours = 2;  // The sanitizer has one.
  for (int tries = 0; threads() > ours && tries < 600; ++tries) {
    std::this_thread::sleep_for(milliseconds(100));
  }
  CHECK(threads() <= ours);
}

}  // namespace
}  // namespace liquid::testing

int main() {
  using namespace liquid::testing;
  RUN(BatchesAreRightFromDisk);
  RUN(BatchesAreRightUnderACap);
  RUN(BatchesAreRightFromACacheInMemory);
  RUN(BatchesAreRightFromACacheInAFolder);
  RUN(BatchesAreRightFromAServerUntilItCloses);
  RUN(AShardThatIsLostFailsOnlyItsBatches);
  RUN(CtrlCEndsTheWaitsThatHaveBegunAndNoOthers);
  RUN(APooledBufferHasOneOwner);
  RUN(AllThreadsEndByThemselves);
}
