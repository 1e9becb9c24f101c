// Reads index rows, and payloads from shards or from parsed records. docs/storage.md has the
// layout.
#include "custom_ops/codec/crc32c.h"
#include "custom_ops/ops/files.h"
#include "custom_ops/ops/gather.h"
#include "custom_ops/ops/pixels.h"

namespace liquid {
namespace {

// An index row is a RowHead, a Span for each part, and a checksum.
struct RowHead {
  uint32_t shard, record, offset_low, offset_high;
  Size image;
  int32_t label;
  float weight;
  uint32_t format, orientation;
};
struct Span {
  uint32_t offset, size, checksum;
};
constexpr int kNamePart = 0, kImagePart = 1;

// Rows are read as they are needed, so opening costs neither time nor memory.
class RowsKernel {
 public:
  explicit RowsKernel(const Attributes& attributes)
      : words_(attributes.Int("words")), salt_(attributes.Int("salt")) {}

  void Run(const Call& call) {
    const Tensor path = call.Input(0, {}), examples = call.Input(1, {kAny});
    const Tensor rows = call.Output(0, {examples.count(), words_});
    const size_t size = 4 * words_;
    for (int64_t i = 0; i < examples.count(); ++i) {
      const int64_t example = examples.data<int64_t>()[i];
      uint8_t* row = rows.data<uint8_t>() + i * size;
      if (!files_.Read(0, path.string(0), example * size, size, row) ||
          (Crc32c(row, size - 4) ^ uint32_t(example) ^ salt_) != Get<uint32_t>(row + size - 4)) {
        throw Error{TF_DATA_LOSS,
                    Text(path.string(0), ": row ", example,
                         " is damaged, or the dataset was replaced while it was open.")};
      }
    }
  }

 private:
  int64_t words_;
  uint32_t salt_;
  Files files_;
};

class ShardPayloads : public Payloads {
 public:
  ShardPayloads(const Call& call, int part, bool pixels, Files* files)
      : shards_(call.Input(0, {kAny})),
        rows_(call.Input(1, {kAny, kAny})),
        examples_(call.Input(2, {rows_.dim(0)})),
        part_(part),
        pixels_(pixels),
        files_(files) {
    Require(size_t(4 * rows_.dim(1)) > sizeof(RowHead) + (part + 1) * sizeof(Span),
            "The rows have no such part.");
    for (int64_t i = 0; i < count(); ++i) {
      Require(head(i).shard < shards_.count(), "A row names a shard that the manifest lacks.");
    }
  }

  int64_t count() const { return rows_.dim(0); }

  Entry entry(int64_t i) const override {
    const bool source = part_ == kImagePart && Format(head(i).format) == Format::kSource;
    return {examples_.data<int64_t>()[i], span(i, part_).size, pixels_ && !source, head(i).image};
  }
  bool Read(int64_t i, size_t offset, size_t size, uint8_t* out) const override {
    return ReadRecord(i, span(i, part_).offset + offset, size, out);
  }
  bool Matches(int64_t i, const uint8_t* bytes, size_t size) const override {
    return Crc32c(bytes, size) == span(i, part_).checksum;
  }
  std::string Blame(int64_t i, Status status) const override {
    const Span where = span(i, kNamePart);
    std::string name(where.size, '\0');
    auto* bytes = reinterpret_cast<uint8_t*>(name.data());
    if (!ReadRecord(i, where.offset, where.size, bytes) ||
        Crc32c(bytes, where.size) != where.checksum) {
      name = "its name is lost";
    }
    const std::string_view shard = shards_.string(head(i).shard);
    return Text(shard, ": record ", head(i).record, " (", name, ") ", Describe(status),
                ".\nRun `liquid-tf verify ", shard.substr(0, shard.rfind('/')),
                "` to list all damage, or pass options=Options(on_error=\"skip\").");
  }

 private:
  const uint8_t* row(int64_t i) const { return rows_.data<uint8_t>() + 4 * i * rows_.dim(1); }
  RowHead head(int64_t i) const { return Get<RowHead>(row(i)); }
  Span span(int64_t i, int part) const {
    return Get<Span>(row(i) + sizeof(RowHead) + part * sizeof(Span));
  }

  bool ReadRecord(int64_t i, size_t offset, size_t size, uint8_t* out) const {
    const RowHead at = head(i);
    const uint64_t record = uint64_t{at.offset_high} << 32 | at.offset_low;
    return files_->Read(at.shard, shards_.string(at.shard), record + offset, size, out);
  }

  Tensor shards_, rows_, examples_;
  int part_;
  bool pixels_;
  Files* files_;
};

class FetchKernel {
 public:
  explicit FetchKernel(const Attributes& attributes)
      : part_(attributes.Int("part")),
        pixels_(attributes.Bool("pixels")),
        tolerate_(attributes.Bool("tolerate")) {}

  void Run(const Call& call) {
    const ShardPayloads payloads(call, part_, pixels_, &files_);
    Gather(call, payloads, call.Input(3, {payloads.count(), 9}), tolerate_);
  }

 private:
  int part_;
  bool pixels_, tolerate_;
  Files files_;
};

// Payloads that the caller took out of records, whose own checksums TFRecordDataset verified.
class ParsedPayloads : public Payloads {
 public:
  explicit ParsedPayloads(const Call& call)
      : payloads_(call.Input(0, {kAny})),
        encoded_(call.Input(1, {count()})),
        sizes_(call.Input(2, {count(), 2})),
        examples_(call.Input(3, {count()})),
        names_(call.Input(4, {count()})) {}

  int64_t count() const { return payloads_.count(); }

  Entry entry(int64_t i) const override {
    return {examples_.data<int64_t>()[i], payloads_.string(i).size(), encoded_.data<bool>()[i],
            sizes_.data<Size>()[i]};
  }
  bool Read(int64_t i, size_t offset, size_t size, uint8_t* out) const override {
    std::memcpy(out, payloads_.string(i).data() + offset, size);
    return true;
  }
  bool Matches(int64_t, const uint8_t*, size_t) const override { return true; }
  std::string Blame(int64_t i, Status status) const override {
    return Text("Example ", entry(i).example, " (", names_.string(i), ") ", Describe(status), ".");
  }

 private:
  Tensor payloads_, encoded_, sizes_, examples_, names_;
};

struct CollectKernel {
  explicit CollectKernel(const Attributes&) {}

  void Run(const Call& call) const {
    const ParsedPayloads payloads(call);
    Gather(call, payloads, call.Input(5, {payloads.count(), 9}), false);
  }
};

const bool registered[] = {
    Register<RowsKernel>(
        {"LiquidRows",
         {"path: string", "examples: int64"},
         {"rows: int32"},
         {"words: int >= 1", "salt: int"},
         [](auto* context, auto* status) { SetShapes(context, status, {{kAny, kAny}}); }}),
    Register<FetchKernel>(
        {"LiquidFetch",
         {"shards: string", "rows: int32", "examples: int64", "placements: int32"},
         kGatherOutputs,
         {"part: int >= 0", "pixels: bool", "tolerate: bool"},
         InferGatherShapes}),
    Register<CollectKernel>({"LiquidCollect",
                             {"payloads: string", "encoded: bool", "image_sizes: int32",
                              "examples: int64", "names: string", "placements: int32"},
                             kGatherOutputs,
                             {},
                             InferGatherShapes}),
};

}  // namespace
}  // namespace liquid
