// The engine's GPU path against its CPU path. The stand-in runs these, and so does a real GPU.
#include "tests/native/trainer.h"

namespace liquid::testing {
namespace {

constexpr int64_t kSteps = 10;

const StoredDataset& Dataset() {
  static StoredDataset dataset(8);
  if (dataset.rows.empty()) AddMadeUp(&dataset, 58, 100);
  return dataset;
}

LiquidKey KeyOf(int64_t number) { return {0, 3, number / kSteps, number % kSteps, 0, -1, 0}; }

// The batches are read only at the end, so the engine gets as far ahead of the stream as it may.
LiquidTotals CompareSteps(Trainer& trainer, const Settings& settings,
                          const std::vector<int64_t>& numbers) {
  const Engine engine = Open(Dataset(), settings), on_cpu = Open(Dataset(), settings);
  std::deque<Trainer::Batch> batches;
  for (const int64_t number : numbers) {
    CHECK_OK(trainer.Take(engine, KeyOf(number), &batches.emplace_back()));
  }
  std::vector<Bytes> all;
  for (size_t i = 0; i < numbers.size(); ++i) {
    context = Text("step ", numbers[i]);
    std::vector<Bytes> expected;
    CHECK_OK(Take(on_cpu, KeyOf(numbers[i]), &expected));
    CHECK(trainer.Read(batches[i]) == expected);
    all.insert(all.end(), expected.begin(), expected.begin() + Settings::kLabels);
  }
  CHECK(trainer.gpu.has_stream || trainer.seen_at_once == all);
  return TotalsOf(engine);
}

const std::vector<int64_t> kInOrder{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11};

void BothSidesDecodeAndTheBatchesEqualTheCpus() {
  Trainer trainer;
  const LiquidTotals totals = CompareSteps(trainer, {}, kInOrder);
  CHECK(totals.images_on_gpu > 0 && totals.images_on_cpu > 0);
}

void ViewsOfOneExcerptEqualTheCpus() {
  Settings settings;
  settings.second_view = true;
  Trainer trainer;
  CHECK(CompareSteps(trainer, settings, {0, 1, 2, 3}).images_on_gpu > 0);
}

void AConsumerWithoutAStreamGetsTheSame() {
  Trainer trainer(false);
  CHECK(CompareSteps(trainer, {}, kInOrder).images_on_gpu > 0);
}

void WrongGuessesGiveWayInTheRing() {
  Trainer trainer;
  CompareSteps(trainer, {}, {0, 20, 1, 21, 40, 2, 22, 2, 41, 3, 7, 23});
}

void BytesThatAreReadAheadOrCachedGoUpToo() {
  Settings settings;
  settings.max_rate = 1e12;
  settings.cache_bytes = 100'000;
  Trainer trainer;
  CHECK(CompareSteps(trainer, settings, kInOrder).images_on_gpu > 0);
}

void WithNoMemoryToSpareTheCpuDecodes() {
  for (const bool shows_stream : {false, true}) {
    Trainer trainer(shows_stream);
    trainer.most_lent_bytes = 1000;
    CHECK(CompareSteps(trainer, {}, {0, 1, 2}).images_on_gpu == 0);
  }
}

void AMalformedTileIsReportedBeforeItsBatchIsDelivered() {
  Random random(2);
  const Shape shape{9, 9, 3, 1}, flat{9, 9, 1, 1};
  Bytes image = Encoded(Format::kPacked, shape, MakePixels(shape, kPhoto, random));
  const Header header = HeaderOf(image);
  image[header.size] = 0x80;  // A flag that no plane may have.
  Reseal(header, image);
  StoredDataset dataset(8);
  while (dataset.rows.size() < 2)
    dataset.Add(image, Encoded(Format::kRaw, flat, Bytes(flat.bytes())));
  dataset.WriteIndex(dataset.rows);
  Settings settings;
  settings.batch_size = 1;
  const Engine engine = Open(dataset, settings);
  Trainer trainer;
  for (int64_t number = 0; number < 8; ++number) {
    Trainer::Batch batch;
    const LiquidKey key{0, 0, number / 2, number % 2, 0, -1, 0};
    CHECK(Code(trainer.Take(engine, key, &batch)) == Code::kDataLoss);
    CHECK(std::strstr(liquid_error(), "is malformed, though its checksums hold") != nullptr);
  }
  CHECK(TotalsOf(engine).images_on_gpu > 0);
}

}  // namespace

void RunQueueChecks() {
  RUN(BothSidesDecodeAndTheBatchesEqualTheCpus);
  RUN(ViewsOfOneExcerptEqualTheCpus);
  RUN(AConsumerWithoutAStreamGetsTheSame);
  RUN(WrongGuessesGiveWayInTheRing);
  RUN(BytesThatAreReadAheadOrCachedGoUpToo);
  RUN(WithNoMemoryToSpareTheCpuDecodes);
  RUN(AMalformedTileIsReportedBeforeItsBatchIsDelivered);
}

}  // namespace liquid::testing
