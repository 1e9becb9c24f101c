// The GPU path on the stand-in driver: the checks that a GPU runs too, and a few that it cannot.
// With the argument "queue", it leaves out those of the kernels.
#include "custom_ops/cuda/share.h"
#include "tests/native/cuda_batch.h"
#include "tests/native/trainer.h"

namespace liquid::testing {
namespace {

// The bytes alone do not always show it: a delivery waits too, and may come before the first
// decode.
void LentMemoryIsAwaitedWithoutAStream() {
  StoredDataset dataset(8);
  AddMadeUp(&dataset, 4, 12);
  const Engine engine = Open(dataset, {});
  Trainer trainer(false);
  LiquidKey key{0, 0, 0, 0, 0, -1, 0};
  key.gpu = 0;
  const int64_t before = CountStandIn().waits_for_training;
  LiquidBatch* batch;
  CHECK_OK(liquid_take(engine.get(), &key, nullptr, &trainer.gpu, &batch));
  CHECK(trainer.lent_bytes > 0 && CountStandIn().waits_for_training == before + 1);
  liquid_release_batch(batch);
}

void APartTakesOneLaunchAndOneMoreToResizeForEachSlice() {
  Random random(12);
  const Shape shape{70, 70, 3, 1};
  const Bytes pixels = MakePixels(shape, kPhoto, random);
  Batch batch(shape);
  const auto launches = [&] {
    const int64_t before = CountStandIn().launches;
    batch.RunAndCompare(random);
    return CountStandIn().launches - before;
  };
  CHECK(launches() == 0);
  batch.AddReady(pixels);
  for (const Format format : {Format::kPacked, Format::kDense, Format::kRaw}) {
    batch.AddImage({format, shape, kPhoto, pixels}, {{1, 2, 60, 65}, {3, 4, 60, 65}, 1});
  }
  CHECK(launches() == 1);
  for (const uint32_t side : {10, 20}) {
    batch.AddImage({Format::kDense, shape, kPhoto, pixels}, {Whole(shape), {0, 0, side, side}, 0});
  }
  CHECK(launches() == 3);
  batch.most_scratch = cuda::ScratchBytes(batch.placements.back(), batch.canvas);
  CHECK(launches() == 6);
}

void PixelsTooLargeForSharedMemoryTakeSeveralPasses() {
  UseStandIn(1);
  ForEachCase([](const Case& c, Random& random) {
    if (c.shape.planes() < 7 || c.format == Format::kRaw) return;
    const Window from = RandomWindow(c.shape.height, c.shape.width, random);
    Batch batch(c.shape);
    batch.AddImage(c, {Whole(c.shape), Whole(c.shape), 0});
    batch.AddImage(c, {from, from, 1});
    batch.RunAndCompare(random);
  });
  UseStandIn(0);
}

// The share of the images that the GPU decodes, once the split has had time to settle.
double SettledShare(double seconds_a_block, double bytes_a_second) {
  SetStandInSpeed(seconds_a_block, bytes_a_second);
  StoredDataset dataset(8);
  AddMadeUp(&dataset, 8, 12);
  Settings settings;
  settings.batch_size = 8;
  settings.images_only = true;
  const Engine engine = Open(dataset, settings);
  Trainer trainer;
  LiquidTotals early{};
  for (int64_t epoch = 0; epoch < 50; ++epoch) {
    if (epoch == 30) early = TotalsOf(engine);
    Trainer::Batch batch;
    CHECK_OK(trainer.Take(engine, {0, 0, epoch, 0, 0, -1, 0}, &batch));
  }
  const LiquidTotals late = TotalsOf(engine);
  return double(late.images_on_gpu - early.images_on_gpu) /
         (late.images_for_gpus - early.images_for_gpus);
}

void WorkMovesToWhicheverSideIsFaster() {
  CHECK(SettledShare(10, 50e9) < 0.1);
  CHECK(SettledShare(1e-12, 1e15) > 0.9);
  CHECK(SettledShare(1e-12, 1) > 0.9);  // Finished pixels would load a slow link even more.
}

// One side halves its speed midway. The times are simulated.
void TheSplitFindsTheBestShareAndFollowsIt() {
  for (const double first_ratio : {0.125, 0.5, 1.0, 3.0, 8.0}) {
    cuda::Share share;
    for (const double gpu_cost : {first_ratio, 2 * first_ratio}) {
      double seconds = 0;
      for (int batch = 0; batch < 100; ++batch) {
        const size_t on_gpu = share.Take(256);
        const cuda::Costs costs{256. - on_gpu, 0, on_gpu * gpu_cost, 1, on_gpu, 2 * on_gpu};
        share.Update(costs);
        if (batch >= 20) seconds += std::max(costs.cpu_seconds, costs.kernel_seconds) / 80;
      }
      context = Text("a GPU that takes ", gpu_cost, " times as long");
      CHECK(seconds < 1.15 * 256 * gpu_cost / (1 + gpu_cost));
    }
  }
}

// The windows of one batch come to 100 MB.
void GpuMemoryDoesNotGrowWithTheImages() {
  const Shape shape{2900, 2900, 3, 1}, flat{2900, 2900, 1, 1};
  const Bytes image = Encoded(Format::kPacked, shape, Bytes(shape.bytes(), 7));
  const Bytes mask = Encoded(Format::kPacked, flat, Bytes(flat.bytes()));
  StoredDataset large(8), small(8);
  while (large.rows.size() < 4) large.Add(image, mask);
  large.WriteIndex(large.rows);
  AddMadeUp(&small, 4, 12);
  Settings settings;
  settings.images_only = true;
  Trainer trainers[2];
  for (const bool is_large : {false, true}) {
    Trainer::Batch batch;
    const Engine engine = Open(is_large ? large : small, settings);
    CHECK_OK(trainers[is_large].Take(engine, {0, 0, 0, 0, 0, -1, 0}, &batch));
    CHECK(!is_large || trainers[1].Read(batch)[0] == Bytes(4 * 20 * 30 * 3, 7));
  }
  CHECK(trainers[0].lent_bytes == trainers[1].lent_bytes && trainers[1].lent_bytes < 48 << 20);
}

}  // namespace
}  // namespace liquid::testing

int main(int count, char**) {
  using namespace liquid::testing;
  UseStandIn(0);
  RUN(LentMemoryIsAwaitedWithoutAStream);
  RunQueueChecks();
  if (count == 1) {
    RunCudaChecks();
    RUN(AugmentKernelsMatchTheReference);
    RUN(APartTakesOneLaunchAndOneMoreToResizeForEachSlice);
    RUN(PixelsTooLargeForSharedMemoryTakeSeveralPasses);
    RUN(GpuMemoryDoesNotGrowWithTheImages);
    RUN(WorkMovesToWhicheverSideIsFaster);
    RUN(TheSplitFindsTheBestShareAndFollowsIt);
  }
  RUN(AllThreadsEndByThemselves);
}
