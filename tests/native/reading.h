// For programs that run custom_ops/reading without TensorFlow: a made-up dataset, and stand-ins for
// the little of TensorFlow that a batch's delivery calls. Include it once in a program.
#pragma once

#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "custom_ops/codec/crc32c.h"
#include "custom_ops/ops/trace.h"
#include "custom_ops/reading/reader.h"
#include "tests/native/cases.h"

struct TF_Tensor {
  explicit TF_Tensor(int64_t count) : elements(count) {}
  ~TF_Tensor() {
    for (int64_t i = 0; i < strings; ++i) TF_TString_Dealloc(static_cast<TF_TString*>(data()) + i);
  }
  void* data() { return pooled ? pooled->data() : elements.data(); }

  std::vector<TF_TString> elements;  // Zeros are empty strings, and no element is larger.
  int64_t strings = 0;
  std::unique_ptr<liquid::PooledBuffer> pooled;
};

struct TF_OpKernelContext {
  int parts;
  std::map<int, TF_Tensor> outputs;
};

void TF_DeleteTensor(TF_Tensor*) {}
void* TF_TensorData(const TF_Tensor* tensor) { return const_cast<TF_Tensor*>(tensor)->data(); }

namespace liquid {

int64_t TraceSpan::Now() { return 0; }
void TraceSpan::Record() const {}

void Tensor::Assign(int64_t i, std::string_view text) const {
  TF_TString_Copy(data<TF_TString>() + i, text.data(), text.size());
}

Tensor Call::Output(int index, const Dims& shape) const {
  int64_t count = 1;
  for (const int64_t size : shape) count *= size;
  TF_Tensor& tensor = context_->outputs.try_emplace(index, count).first->second;
  if (const int kind = index / context_->parts; kind == 2 || kind == 3) tensor.strings = count;
  return Tensor(&tensor);
}

Tensor Call::Output(int index, const Dims&, std::unique_ptr<PooledBuffer> buffer) const {
  TF_Tensor& tensor = context_->outputs.try_emplace(index, 0).first->second;
  tensor.pooled = std::move(buffer);
  return Tensor(&tensor);
}

namespace testing {

// What a batch's read hands to TensorFlow.
class Delivery {
 public:
  Delivery(BatchRead& read, int parts) : context_{parts, {}} { read.Deliver(Call(&context_)); }

  Slot slot(int part, int64_t i) { return Output<Slot>(1, part)[i]; }
  bool damaged(int part, int64_t i) { return TF_TString_GetSize(Output<TF_TString>(3, part) + i); }
  // The excerpt, or the whole payload.
  Bytes bytes(int part, int64_t i) {
    if (slot(part, i).kind == Slot::kExcerpt) {
      const uint8_t* begin = Output<uint8_t>(0, part) + slot(part, i).offset;
      return Bytes(begin, begin + slot(part, i).size);
    }
    if (slot(part, i).kind == Slot::kUnread) {
      Bytes bytes(slot(part, i).size);
      Gathering::Lent(slot(part, i).offset)->ReadDeferred(i, bytes.size(), bytes.data());
      return bytes;
    }
    const TF_TString* whole = Output<TF_TString>(2, part) + i;
    const char* begin = TF_TString_GetDataPointer(whole);
    return Bytes(begin, begin + TF_TString_GetSize(whole));
  }

 private:
  template <class T>
  T* Output(int kind, int part) {
    return static_cast<T*>(context_.outputs.at(kind * context_.parts + part).data());
  }

  TF_OpKernelContext context_;
};

// Records of a name, an image and a mask, in a temporary folder. Every third image is `source`.
struct MadeUpDataset {
  static constexpr int kParts = 3, kPerShard = 4;
  static constexpr size_t kRowBytes = sizeof(Row::Head) + kParts * sizeof(Row::Span) + 4;

  MadeUpDataset(int shard_count, uint32_t most_width) {
    folder = std::filesystem::temp_directory_path() / "liquid_tf-XXXXXX";
    CHECK(mkdtemp(folder.data()) != nullptr);
    Random random(1);
    for (uint32_t shard = 0; shard < uint32_t(shard_count); ++shard) {
      Bytes& bytes = contents.emplace_back();
      for (uint32_t record = 0; record < kPerShard; ++record) {
        const Size size{uint32_t(1 + random() % 200), uint32_t(1 + random() % most_width)};
        const Format format = rows.size() % 3 == 0 ? Format::kSource : Format::kRaw;
        Add({shard, record, uint32_t(bytes.size()), 0, size, 0, 1, uint32_t(format), 1}, random);
      }
      shards.push_back(Text(folder, "/shard-", shard));
      std::ofstream(shards.back(), std::ios::binary)
          .write(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    }
  }
  ~MadeUpDataset() { std::filesystem::remove_all(folder); }

  // With every part wanted, and no cap or cache.
  StoreSettings Settings() const {
    const CacheSettings cache{0, std::vector<int64_t>(shards.size()), ""};
    std::vector<int64_t> sizes;
    for (const Bytes& shard : contents) sizes.push_back(shard.size());
    return {shards, false, 0, 8, cache, {{0, false}, {1, true}, {2, true}}, false, sizes};
  }

  std::string folder;
  std::vector<std::string> shards;
  std::vector<Bytes> contents;               // By shard.
  std::vector<Bytes> rows;                   // By example.
  std::vector<std::vector<Bytes>> payloads;  // By example and part.

 private:
  void Add(const Row::Head& head, Random& random) {
    Bytes &row = rows.emplace_back(kRowBytes), &shard = contents.back();
    Put(head, row.data());
    payloads.emplace_back();
    for (int part = 0; part < kParts; ++part) {
      const Shape shape{head.image.height, head.image.width, 1, 1};
      const bool encoded = part != kNamePart && !Row(row.data()).is_source(part);
      Bytes& payload = payloads.back().emplace_back(encoded ? shape.header_bytes() + shape.bytes()
                                                            : 1 + random() % 300);
      for (uint8_t& byte : payload) byte = random();
      if (encoded) SealRaw(shape, payload);
      const uint32_t checksum =
          Crc32c(payload.data(), encoded ? shape.header_bytes() - 4 : payload.size());
      Put(Row::Span{uint32_t(shard.size()) - head.offset_low, uint32_t(payload.size()), checksum},
          &row[sizeof head + part * sizeof(Row::Span)]);
      shard.insert(shard.end(), payload.begin(), payload.end());
    }
  }

  static void SealRaw(const Shape& shape, Bytes& image) {
    for (uint32_t band = 0; band < shape.bands(); ++band) {
      const uint32_t end = std::min(shape.height, (band + 1) * kTile) * shape.row_bytes();
      Put(shape.header_bytes() + end, &image[kFixedHeaderBytes + 8 * band]);
    }
    SealImage(Format::kRaw, shape, image.data());
  }
};

}  // namespace testing
}  // namespace liquid
