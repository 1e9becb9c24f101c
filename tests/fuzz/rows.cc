// The engine on index rows whose own checksums hold, but which may say anything.
#include "tests/fuzz/harness.h"
#include "tests/native/stored.h"

namespace liquid::testing {
namespace {

constexpr size_t kRowBytes = Row::Bytes(StoredDataset::kColumns);

// An input is these flags, a seed for the windows, and the rows.
enum Flag : uint8_t { kSkip = 1, kInMemory = 2, kInFolder = 4, kBlocks = 8, kImagesOnly = 16 };

const StoredDataset& Dataset() {
  static StoredDataset dataset(4);
  if (dataset.rows.empty()) AddMadeUp(&dataset, 12, 90);
  return dataset;
}

Settings SettingsOf(uint8_t flags, size_t rows) {
  Settings settings;
  settings.threads = 1;
  settings.size = {3, 4};
  settings.rows = settings.batch_size = rows;
  settings.skips_damage = flags & kSkip;
  settings.blocks = flags & kBlocks;
  settings.images_only = flags & kImagesOnly;
  settings.cache_bytes = flags & kInMemory ? 50'000 : 0;
  settings.cache_folder = flags & kInFolder ? Dataset().cache_folder() : "";
  return settings;
}

// Its image's checksum, and the size that goes with it, are those of a stored one.
bool NamesAStoredImage(const Bytes& bytes) {
  const auto facts = [](const Bytes& own) {
    const Row row(own.data());
    return std::tuple(row.span(kImageColumn).checksum, row.head().image.height,
                      row.head().image.width);
  };
  return std::any_of(Dataset().rows.begin(), Dataset().rows.end(),
                     [&](const Bytes& stored) { return facts(stored) == facts(bytes); });
}

}  // namespace

std::vector<Bytes> Seeds() {
  std::vector<Bytes> seeds;
  for (size_t flags = 0; flags < 32; ++flags) {
    Bytes& seed = seeds.emplace_back(kChoiceBytes, flags);
    for (size_t row = 0; row <= flags % 3; ++row) {
      seed.insert(seed.end(), Dataset().rows[row].begin(), Dataset().rows[row].end());
    }
  }
  return seeds;
}

}  // namespace liquid::testing

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace liquid;
  using namespace liquid::testing;
  std::vector<Bytes> rows;
  for (size_t at = kChoiceBytes; at + kRowBytes <= size && rows.size() < 12; at += kRowBytes) {
    rows.emplace_back(data + at, data + at + kRowBytes);
  }
  if (rows.empty()) return 0;
  Dataset().WriteIndex(rows);
  const Engine engine = Open(Dataset(), SettingsOf(data[0], rows.size()));
  for (int64_t epoch = 0; epoch < 2; ++epoch) {  // The second finds the cache filled.
    std::vector<Bytes> outputs;
    const Code code =
        Code(Take(engine, {0, Get<uint32_t>(data + 1), epoch, 0, 0, -1, 0}, &outputs));
    context = liquid_error();
    CHECK(code == Code{} || code == Code::kDataLoss || code == Code::kInvalidArgument);
    CHECK(code != Code{} || data[0] & kSkip ||
          std::all_of(rows.begin(), rows.end(), NamesAStoredImage));
    if (epoch == 0) ++verdicts[code == Code{}];
  }
  return 0;
}
