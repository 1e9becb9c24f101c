// The engine on the CPU, through its C interface and from many threads at once. It is built under
// ThreadSanitizer too.
#include <functional>
#include <thread>

#include "custom_ops/base/buffer.h"
#include "tests/native/stored.h"

// The count of an exception's owners is inside libstdc++, where the sanitizer does not see it.
extern "C" const char* __tsan_default_suppressions() {
  return "race:exception_ptr::_M_release\nrace:_Unwind_DeleteException";
}

namespace liquid::testing {
namespace {

using std::chrono::milliseconds;

constexpr int64_t kExamples = 160, kSteps = 27;

StoredDataset dataset(4);

void Together(int count, const std::function<void(int)>& work) {
  std::vector<std::thread> threads;
  for (int number = 0; number < count; ++number) threads.emplace_back(work, number);
  for (std::thread& thread : threads) thread.join();
}

LiquidKey KeyOf(int64_t seed, int64_t number) {
  return {0, seed, number / kSteps, number % kSteps, 0, -1, 0};
}

// Iterators share an engine, two of them with the same steps, and let go of it with work under way.
void IterateTogether(Settings settings) {
  for (const bool blocks : {false, true}) {
    Settings plain;
    plain.threads = 1;
    plain.blocks = settings.blocks = blocks;
    const Engine expected = Open(dataset, plain), engine = Open(dataset, settings);
    Together(4, [&](int thread) {
      for (int64_t number = 0; number < 10 + 8 * thread; ++number) {
        const LiquidKey key = KeyOf(thread % 3, number);
        for (int64_t since = 0;
             thread % 2 && !liquid_await_read(engine.get(), &key, &since) && since;) {
        }
        std::vector<Bytes> ours, theirs;
        CHECK_OK(Take(engine, key, &ours));
        CHECK_OK(Take(expected, key, &theirs));
        CHECK(ours == theirs);
      }
      CHECK(TotalsOf(engine).bytes_read > 0 || !settings.cache_folder.empty());
    });
  }
}

Settings Capped(double rate) {
  Settings settings;
  settings.max_rate = rate;
  return settings;
}

void BatchesAreRightFromDisk() { IterateTogether({}); }
void BatchesAreRightUnderACap() { IterateTogether(Capped(200e6)); }

void BatchesAreRightFromEitherCache() {
  Settings settings;
  settings.cache_bytes = 1'000'000;
  IterateTogether(settings);
  settings.cache_folder = dataset.cache_folder();
  IterateTogether(settings);
  CHECK(!std::filesystem::is_empty(settings.cache_folder));
}

void ServeRemoteReads(int) {
  for (LiquidRemoteRead read; liquid_take_remote_read(&read) == 0;) {
    std::string bytes(read.size, 0);
    std::ifstream(read.url, std::ios::binary).seekg(read.offset).read(bytes.data(), read.size);
    liquid_answer_remote_read(read.number, false, bytes.data(), bytes.size());
  }
}

void BatchesAreRightFromAServerUntilItCloses() {
  std::thread servers(Together, 3, ServeRemoteReads);
  Settings settings;
  settings.remote = true;
  IterateTogether(settings);
  const Engine engine = Open(dataset, settings);
  Together(3, [&](int thread) {
    if (thread == 0)
      return std::this_thread::sleep_for(milliseconds(50)), liquid_close_remote_reads();
    std::vector<Bytes> outputs;
    int code = 0;
    for (int64_t number = 0; code == 0; ++number)
      code = Take(engine, KeyOf(thread, number), &outputs);
    CHECK(Code(code) == Code::kCancelled);
  });
  servers.join();
}

void AShardThatIsLostFailsOnlyItsBatches() {
  StoredDataset damaged(4);
  AddMadeUp(&damaged, kExamples, 20);
  std::filesystem::remove(damaged.ShardPath(0));
  std::filesystem::resize_file(damaged.ShardPath(1), 0);
  const Engine engine = Open(damaged, {});
  std::atomic<int> outcomes[int(Code::kDataLoss) + 1] = {};
  Together(4, [&](int seed) {
    std::vector<Bytes> outputs;
    for (int64_t number = 0; number < kSteps; ++number)
      ++outcomes[Take(engine, KeyOf(seed, number), &outputs)];
  });
  // Eight examples are lost, and each epoch has each of them once.
  CHECK(outcomes[0] >= 4 * (kSteps - 8));
  CHECK(outcomes[int(Code::kNotFound)] > 0 && outcomes[int(Code::kDataLoss)] > 0);
}

void CtrlCEndsTheWaitsThatHaveBegunAndNoOthers() {
  const Engine engine = Open(dataset, Capped(1));
  const LiquidKey first = KeyOf(0, 0), second = KeyOf(1, 0);
  int64_t before = 0, after = 0;
  CHECK_OK(liquid_await_read(engine.get(), &first, &before));
  std::thread(liquid_interrupt).join();
  CHECK_OK(liquid_await_read(engine.get(), &second, &after));
  std::this_thread::sleep_for(milliseconds(300));
  CHECK(Code(liquid_await_read(engine.get(), &first, &before)) == Code::kCancelled);
  CHECK_OK(liquid_await_read(engine.get(), &second, &after));
  CHECK(after != 0);
}

void NoTwoPassesGetTheSameEpoch() {
  const Engine engine = Open(dataset, {});
  std::vector<std::atomic<int>> passes(4000);
  Together(4, [&](int) {
    for (int round = 0; round < 1000; ++round) {
      LiquidPass pass;
      liquid_begin_pass(engine.get(), 0, 0, 1, false, &pass);
      CHECK(passes.at(pass.epoch)++ == 0);
    }
  });
}

void APooledBufferHasOneOwner() {
  Together(4, [](int thread) {
    for (size_t round = 0; round < 200; ++round) {
      const size_t size = kLeastPooledBytes * (1 + round % 3);
      const Buffer buffer = NewBuffer(size);
      uint8_t* bytes = buffer.get();
      bytes[0] = bytes[size - 1] = thread;
      std::this_thread::yield();
      CHECK(bytes[0] == thread && bytes[size - 1] == thread);
    }
  });
}

}  // namespace
}  // namespace liquid::testing

int main() {
  using namespace liquid::testing;
  AddMadeUp(&dataset, kExamples, 150);
  RUN(BatchesAreRightFromDisk);
  RUN(BatchesAreRightUnderACap);
  RUN(BatchesAreRightFromEitherCache);
  RUN(BatchesAreRightFromAServerUntilItCloses);
  RUN(AShardThatIsLostFailsOnlyItsBatches);
  RUN(CtrlCEndsTheWaitsThatHaveBegunAndNoOthers);
  RUN(NoTwoPassesGetTheSameEpoch);
  RUN(APooledBufferHasOneOwner);
  RUN(AllThreadsEndByThemselves);
}
