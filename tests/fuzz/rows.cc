// The native reader on index rows whose own checksums hold, but which may say anything.
#include "tests/fuzz/harness.h"
#include "tests/native/reading.h"

namespace liquid::testing {
namespace {

constexpr size_t kRowBytes = MadeUpDataset::kRowBytes;

// An input is these flags, a seed for the windows, and the rows.
enum Flag : uint8_t { kTolerate = 1, kInMemory = 2, kInFolder = 4, kBlocks = 8, kWantedShift = 4 };

const MadeUpDataset& Dataset() {
  static const MadeUpDataset dataset(3, 8);
  return dataset;
}

StoreSettings SettingsOf(uint8_t flags) {
  StoreSettings settings = Dataset().Settings();
  settings.threads = 1;
  settings.tolerate = flags & kTolerate;
  if (flags & (kInMemory | kInFolder)) {
    settings.cache.admitted = settings.shard_sizes;
    settings.cache.bytes = 50'000;
    settings.cache.folder = flags & kInFolder ? Dataset().folder : "";
  }
  if (const int unwanted = flags >> kWantedShift & 3; unwanted < MadeUpDataset::kParts) {
    settings.parts.erase(settings.parts.begin() + unwanted);
  }
  return settings;
}

// Leaves out the rows that the ops refuse before they reach the reader.
BatchPlan PlanOf(const uint8_t* data, size_t size) {
  static int64_t examples = 0;  // A cache knows an example by its number.
  Random random(Get<uint32_t>(data + 1));
  BatchPlan plan;
  for (size_t at = kChoiceBytes; at + kRowBytes <= size; at += kRowBytes) {
    const Row::Head head = Row(data + at).head();
    const Shape shape{head.image.height, head.image.width, 1, 1};
    if (head.shard >= Dataset().shards.size() || !shape.well_formed() || !shape.within_limits()) {
      continue;
    }
    const Window window = RandomWindow(shape.height, shape.width, random);
    const int64_t bytes = Dataset().contents[head.shard].size();
    plan.requests.push_back(
        {examples++, {data + at, data + at + kRowBytes}, window, nullptr, random() % 2 == 0});
    if (data[0] & kBlocks) plan.blocks.push_back({0, bytes, MadeUpDataset::kPerShard});
  }
  return plan;
}

// Whatever is delivered as sound is what the row's checksum stands for.
void Check(Delivery& delivery, int index, size_t i, Part part, const BatchRead::Request& request) {
  const Row::Span span = Row(request.row.data()).span(part.number);
  const Bytes bytes = delivery.bytes(index, i);
  if (delivery.slot(index, i).kind == Slot::kSource) {
    CHECK(bytes.size() == span.size && Crc32c(bytes.data(), bytes.size()) == span.checksum);
    return;
  }
  Excerpt excerpt;
  CHECK(ParseExcerpt(bytes.data(), bytes.size(), request.window, &excerpt) == Status::kOk);
  CHECK(excerpt.header.checksum() == span.checksum && excerpt.Verify() == Status::kOk);
}

bool ReadsSoundly(Reader& reader, const BatchPlan& plan) {
  const std::vector<Part>& parts = reader.store().parts;
  bool sound = true;
  try {
    Delivery delivery(*reader.ahead(0).Take({0, -1}, [&] { return plan; }), parts.size());
    for (size_t i = 0; i < plan.requests.size(); ++i) {
      for (size_t index = 0; index < parts.size(); ++index) {
        const bool damaged = delivery.damaged(index, i);
        if (!damaged) Check(delivery, index, i, parts[index], plan.requests[i]);
        sound &= !damaged;
      }
    }
  } catch (const Error& error) {
    context = error.message;
    CHECK(error.code == TF_DATA_LOSS || error.code == TF_INVALID_ARGUMENT);
    return false;
  }
  return sound;
}

}  // namespace

std::vector<Bytes> Seeds() {
  std::vector<Bytes> seeds;
  for (size_t flags = 0; flags < 64; ++flags) {
    Bytes& seed = seeds.emplace_back(kChoiceBytes, flags);
    for (size_t row = 0; row <= flags % 3; ++row) {
      const Bytes& bytes = Dataset().rows[(flags + 5 * row) % Dataset().rows.size()];
      seed.insert(seed.end(), bytes.begin(), bytes.end());
    }
  }
  return seeds;
}

}  // namespace liquid::testing

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace liquid::testing;
  if (size < kChoiceBytes) return 0;
  // A reader serves many inputs, as its thread outlives it by seconds. New ones have empty caches.
  static std::map<uint8_t, liquid::Reader> readers;
  static int inputs = 0;
  if (++inputs % 2000 == 0) readers.clear();
  const uint8_t flags = data[0] & 63;
  liquid::Reader& reader = readers.try_emplace(flags, SettingsOf(flags), true).first->second;
  const liquid::BatchPlan plan = PlanOf(data, size);
  ++verdicts[ReadsSoundly(reader, plan)];
  if (flags & (kInMemory | kInFolder)) ReadsSoundly(reader, plan);
  return 0;
}
