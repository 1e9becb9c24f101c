// What would stop many cores: locks that are taken for each example, and batches that stay on a few
// threads. The linker sends the engine's calls to lock through the counters below.
#include "tests/native/stored.h"

static std::atomic<int64_t> locks = 0;

#define COUNTED(name, Lock)            \
  extern "C" int __real_##name(Lock*); \
  extern "C" int __wrap_##name(Lock* lock) { return ++locks, __real_##name(lock); }
COUNTED(pthread_mutex_lock, pthread_mutex_t)
COUNTED(pthread_rwlock_rdlock, pthread_rwlock_t)
COUNTED(pthread_rwlock_wrlock, pthread_rwlock_t)

namespace liquid::testing {
namespace {

// Each example is then a task of its own, and its bytes would take a buffer from the pool.
constexpr Shape kImage{220, 220, 3, 1};
constexpr int64_t kFew = 8, kMany = 72;

StoredDataset dataset(4);

Settings WholeImages(int64_t count, int64_t threads) {
  Settings settings;
  settings.size = {};
  settings.stored_size = {kImage.height, kImage.width};
  settings.rows = settings.batch_size = count;
  settings.threads = threads;
  settings.images_only = true;
  return settings;
}

void Drop(LiquidEngine* engine, int64_t epoch) {
  const LiquidKey key{0, 0, epoch, 0, 0, -1, 0};
  LiquidBatch* batch;
  CHECK_OK(liquid_take(engine, &key, nullptr, nullptr, &batch));
  liquid_release_batch(batch);
}

// The fewest that one of several batches took. The first ones find out that reads do not block.
int64_t LocksOfABatch(const Settings& settings) {
  const Engine engine = Open(dataset, settings, false);
  int64_t fewest = INT64_MAX;
  for (int64_t epoch = 0; epoch < 400 / settings.batch_size + 8; ++epoch) {
    const int64_t before = locks;
    Drop(engine.get(), epoch);
    if (epoch > 400 / settings.batch_size) fewest = std::min(fewest, locks - before);
  }
  return fewest;
}

void NoLockIsTakenForEachExample() {
  for (const std::string way : {"the page cache", "reading ahead", "the memory cache"}) {
    context = way;
    int64_t counts[2];
    for (const int many : {0, 1}) {
      Settings settings = WholeImages(many ? kMany : kFew, 3);
      settings.skips_damage = way == "reading ahead";
      settings.cache_bytes = way == "the memory cache" ? 100'000'000 : 0;
      counts[many] = LocksOfABatch(settings);
    }
    std::printf("  %s: %ld locks for %ld examples, and %ld for %ld\n", way.c_str(), counts[0], kFew,
                counts[1], kMany);
    CHECK(counts[0] > 0 && counts[1] - counts[0] < (kMany - kFew) / 2);
  }
}

std::atomic<int> decoding_threads = 0;

// Holds each thread after its first example, as if it had a core to itself and were still busy.
void WaitForTheOthers(const char* span, int64_t, int64_t) {
  thread_local bool came = false;
  if (std::string_view(span).rfind("liquid decode", 0) != 0 || std::exchange(came, true)) return;
  ++decoding_threads;
  for (int tries = 0; decoding_threads < kMany && tries < 1000; ++tries) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

void OneBatchIsSpreadOverAllThreads() {
  liquid_set_tracer(WaitForTheOthers);
  Drop(Open(dataset, WholeImages(kMany, kMany), false).get(), 0);
  liquid_set_tracer(nullptr);
  CHECK(decoding_threads == kMany);
}

}  // namespace
}  // namespace liquid::testing

int main() {
  using namespace liquid;
  using namespace liquid::testing;
  Random random(1);
  const Shape mask{kImage.height, kImage.width, 1, 1};
  const Bytes image = Encoded(Format::kPacked, kImage, MakePixels(kImage, kNoise, random));
  const Bytes classes = Encoded(Format::kPacked, mask, MakePixels(mask, kConstant, random));
  while (dataset.rows.size() < kMany) dataset.Add(image, classes);
  dataset.WriteIndex(dataset.rows);
  RUN(NoLockIsTakenForEachExample);
  RUN(OneBatchIsSpreadOverAllThreads);
}
