// A dataset on disk, and requests for it, for programs that drive the engine's C interface.
#pragma once

#include <sys/stat.h>

#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <thread>

#include "custom_ops/codec/crc32c.h"
#include "custom_ops/engine/engine.h"
#include "custom_ops/engine/request.h"
#include "tests/native/cases.h"

#define CHECK_OK(call)                                          \
  do {                                                          \
    const int code = (call);                                    \
    if (code != 0) ::liquid::testing::context = liquid_error(); \
    CHECK(code == 0);                                           \
  } while (false)

namespace liquid::testing {

// These write what base/fields.h reads.
inline std::string Field(const std::string& name, const std::string& value) {
  const uint64_t size = value.size();
  return name + '\0' + std::string(reinterpret_cast<const char*>(&size), sizeof size) + value;
}
template <class T>
std::string ArrayField(const std::string& name, const std::vector<T>& values) {
  return Field(name, {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)});
}
inline std::string Integer(const std::string& name, int64_t value) {
  return ArrayField(name, std::vector{value});
}
inline std::string Real(const std::string& name, double value) {
  return ArrayField(name, std::vector{value});
}

// Records of a name, an image and a mask, in a temporary folder. An example's label is its number.
class StoredDataset {
 public:
  static constexpr int kColumns = 3;

  explicit StoredDataset(size_t per_shard) : per_shard_(per_shard) {
    folder = std::filesystem::temp_directory_path() / "liquid_tf-XXXXXX";
    CHECK(mkdtemp(folder.data()) != nullptr);
    CHECK(mkdir(cache_folder().c_str(), 0700) == 0);
  }
  // The cache needs two levels of private folders.
  std::string cache_folder() const { return folder + "/cache"; }
  ~StoredDataset() { std::filesystem::remove_all(folder); }

  // Both are encoded already.
  void Add(const Bytes& image, const Bytes& mask) {
    if (rows.size() % per_shard_ == 0) shard_sizes.push_back(0);
    const uint32_t shard = shard_sizes.size() - 1, start = shard_sizes.back();
    const int32_t label = rows.size();
    const std::string name = std::to_string(label);
    Header header;
    CHECK(ParseImage(image.data(), image.size(), &header) == Status::kOk);
    const Size size{header.shape.height, header.shape.width};
    Bytes& row = rows.emplace_back(Row::Bytes(kColumns));
    Put(Row::Head{shard, uint32_t(label % per_shard_), start, 0, size, label, 1,
                  uint32_t(header.format), 1},
        row.data());
    record_starts.push_back(record_starts.back());
    std::ofstream file(ShardPath(shard), std::ios::binary | std::ios::app);
    uint8_t* span = &row[sizeof(Row::Head)];
    for (const Bytes& part : {Bytes(name.begin(), name.end()), image, mask}) {
      const bool encoded = span != &row[sizeof(Row::Head)];
      const uint32_t checksum =
          encoded ? HeaderOf(part).checksum() : Crc32c(part.data(), part.size());
      Put(Row::Span{uint32_t(shard_sizes.back() - start), uint32_t(part.size()), checksum}, span);
      span += sizeof(Row::Span);
      file.write(reinterpret_cast<const char*>(part.data()), part.size());
      shard_sizes.back() += part.size();
      record_starts.back() += part.size();
    }
  }

  // Seals these rows, whatever they say.
  void WriteIndex(std::vector<Bytes> own) const {
    std::ofstream file(folder + "/index", std::ios::binary);
    for (uint32_t number = 0; number < own.size(); ++number) {
      Bytes& row = own[number];
      Put(Crc32c(row.data(), row.size() - 4) ^ number, &row[row.size() - 4]);
      file.write(reinterpret_cast<const char*>(row.data()), row.size());
    }
  }

  std::string ShardPath(size_t shard) const { return Text(folder, "/shard-", shard); }

  std::string folder;
  std::vector<Bytes> rows;
  std::vector<int64_t> shard_sizes, record_starts{0};

 private:
  const size_t per_shard_;
};

// A request for RGB images, masks, the masks' pixel weights, one-hot labels, and labels.
struct Settings {
  enum Output { kImages, kMasks, kPixelWeights, kOneHot, kLabels };

  std::string Fields(const StoredDataset& dataset) const {
    static std::atomic<int64_t> id = 0;
    const int64_t length = rows > 0 ? rows : dataset.rows.size();
    const auto sides = [](Size own) {
      return Integer("height", own.height) + Integer("width", own.width);
    };
    const auto range = [](double low, double high) {
      return Real("low", low) + Real("high", high);
    };
    const auto pixels = [](int column, int channels) {
      return Integer("column", column) + Integer("pixels", 1) + Integer("channels", channels) +
             Integer("depth", 1);
    };
    const auto output = [](liquid::Output::Kind kind, const std::string& more) {
      return Field("outputs", Integer("kind", kind) + more);
    };
    std::string storage = Real("max_rate", max_rate);
    std::vector<int64_t> edges{0}, numbers;
    for (size_t shard = 0; shard < dataset.shard_sizes.size(); ++shard) {
      storage += Field("shards", Field("path", dataset.ShardPath(shard)) +
                                     Integer("size", dataset.shard_sizes[shard]) +
                                     Integer("remote", remote));
    }
    for (int64_t number = 0; number < length; ++number) {
      if (number > 0 && Row(dataset.rows[number].data()).head().record == 0)
        edges.push_back(number);
      numbers.push_back(number);
    }
    edges.push_back(length);
    std::vector<float> class_weights;
    while (class_weights.size() < 256) class_weights.push_back(class_weights.size() / 3.f);

    const std::string shards = Integer("shards", dataset.shard_sizes.size());
    const std::string origin = Field("path", dataset.folder + "/index") + Integer("rows", length) +
                               Integer("columns", StoredDataset::kColumns) + shards +
                               ArrayField("kept_columns", std::vector<int32_t>{0, 1, 2});
    const std::string folders =
        cache_folder.empty() ? "" : Field("folders", Field("path", cache_folder) + shards);

    std::string fields =
        Integer("id", ++id) + Integer("threads", threads) + Integer("read_threads", threads) +
        Integer("skips_damage", skips_damage) + Field("storage", storage) +
        Field("order", Integer("length", length) + Integer("batch_size", batch_size) +
                           Integer("workers", 1) + Integer("shuffle", blocks ? 2 : 1) +
                           Integer("block_size", 4) + ArrayField("shard_edges", edges) +
                           ArrayField("example_at", numbers)) +
        ArrayField("record_starts", dataset.record_starts) +
        Field("catalog", Field("origins", origin)) +
        Field(
            "geometries",
            Field("size", sides(size)) + Field("stored_size", sides(stored_size)) +
                Field("crop", Integer("kind", size.height ? Crop::kRandomResized : Crop::kWhole) +
                                  Integer("flip", size.height > 0) + Field("area", range(0.1, 1)) +
                                  Field("aspect", range(0.5, 2)))) +
        ArrayField("class_ids", std::vector<int32_t>(numbers.begin(), numbers.end())) +
        Field("parts", pixels(1, 3) + Integer("views", 1 + second_view)) +
        output(liquid::Output::kPixels, "");
    if (second_view) {
      fields += Field("geometries", Field("size", sides({33, 70})) +
                                        Field("crop", Integer("kind", Crop::kRandom) +
                                                          Field("scale", range(1, 1))));
    }
    if (cache_bytes > 0 || !cache_folder.empty()) {
      fields += Field("cache", Integer("bytes", cache_bytes) + folders +
                                   ArrayField("admitted", dataset.shard_sizes));
    }
    if (images_only) return fields;
    return fields +
           Field("parts", pixels(2, 1) + Integer("filter", int(Filter::kNearest)) +
                              ArrayField("class_weights", class_weights)) +
           output(liquid::Output::kPixels, Integer("part", 1)) +
           (second_view ? output(liquid::Output::kPixels, Integer("view", 1))
                        : output(liquid::Output::kPixelWeights, Integer("part", 1))) +
           output(liquid::Output::kOneHot,
                  Integer("item_bytes", 4) + ArrayField("shape", std::vector{length})) +
           output(liquid::Output::kLabels, Integer("item_bytes", 4) + Integer("on_host", 1));
  }

  Size size{20, 30}, stored_size{};
  int64_t batch_size = 6, threads = 4, cache_bytes = 0;
  int64_t rows = 0;  // If not 0, the index has only this many.
  bool blocks = false, remote = false, skips_damage = false, images_only = false;
  bool second_view = false;  // Of the image. It takes the place of the pixel weights.
  double max_rate = 0;
  std::string cache_folder;
};

using Engine = std::shared_ptr<LiquidEngine>;

// Only an original works ahead.
inline Engine Open(const StoredDataset& dataset, const Settings& settings, bool original = true) {
  const std::string request = settings.Fields(dataset);
  LiquidEngine* engine;
  CHECK_OK(liquid_open(request.data(), request.size(), original, &engine));
  return {engine, liquid_close};
}

inline LiquidTotals TotalsOf(const Engine& engine) {
  LiquidTotals totals;
  CHECK_OK(liquid_totals(engine.get(), &totals));
  return totals;
}

inline Bytes HostOutput(const LiquidBatch* batch, size_t i) {
  LiquidOutput output;
  LiquidLoan loan;
  liquid_describe_output(batch, i, &output);
  liquid_borrow_output(batch, i, &loan);
  const Bytes bytes(static_cast<uint8_t*>(loan.data),
                    static_cast<uint8_t*>(loan.data) + output.bytes);
  loan.release(loan.owner);
  return bytes;
}

// Takes a batch on the host. Returns the engine's code.
inline int Take(const Engine& engine, const LiquidKey& key, std::vector<Bytes>* outputs) {
  LiquidBatch* batch;
  if (const int code = liquid_take(engine.get(), &key, nullptr, nullptr, &batch)) return code;
  outputs->clear();
  while (outputs->size() < liquid_output_count(batch))
    outputs->push_back(HostOutput(batch, outputs->size()));
  liquid_release_batch(batch);
  return 0;
}

// Those that wait for the cap included, and the pool's own.
inline void AllThreadsEndByThemselves() {
  const auto threads = [] {
    return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
  };
#ifdef __SANITIZE_THREAD__
  const int ours = 2;
#else
  const int ours = 1;
#endif
  for (int tries = 0; threads() > ours && tries < 600; ++tries) {
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
  CHECK(threads() <= ours);
}

// Images of unequal size, in all our formats.
inline void AddMadeUp(StoredDataset* dataset, size_t count, uint32_t most_side) {
  Random random(1);
  while (dataset->rows.size() < count) {
    const auto format = Format(1 + dataset->rows.size() % 3);
    const Shape image{uint32_t(1 + random() % most_side), uint32_t(1 + random() % most_side), 3, 1};
    const Shape mask{image.height, image.width, 1, 1};
    dataset->Add(Encoded(format, image, MakePixels(image, kPhoto, random)),
                 Encoded(Format::kDense, mask, MakePixels(mask, kRegions, random)));
  }
  dataset->WriteIndex(dataset->rows);
}

}  // namespace liquid::testing
