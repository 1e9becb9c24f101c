// Reads index rows, and takes payloads out of parsed records.
#include "custom_ops/codec/crc32c.h"
#include "custom_ops/ops/pixels.h"
#include "custom_ops/reading/files.h"
#include "custom_ops/reading/gather.h"

namespace liquid {
namespace {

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
      if (files_.Read(0, path.string(0), example * size, size, row) != size ||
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
    const int64_t count = payloads.count();
    const Tensor placements = call.Input(5, {count, 9});
    Gathering gathering(payloads, count, false);
    for (int64_t i = 0; i < count; ++i) gathering.Measure(i, placements.data<Placement>()[i].from);
    gathering.Allocate();
    for (int64_t i = 0; i < count; ++i) gathering.Read(i);
    gathering.Deliver(call, 0, 1);
  }
};

const bool registered[] = {
    Register<RowsKernel>(
        {"LiquidRows",
         {"path: string", "examples: int64"},
         {"rows: int32"},
         {"words: int >= 1", "salt: int"},
         [](auto* context, auto* status) { SetShapes(context, status, {{kAny, kAny}}); }}),
    Register<CollectKernel>({"LiquidCollect",
                             {"payloads: string", "encoded: bool", "image_sizes: int32",
                              "examples: int64", "names: string", "placements: int32"},
                             {"excerpts: uint8", "slots: int64", "whole: string", "damage: string"},
                             {},
                             [](auto* context, auto* status) {
                               SetShapes(context, status, {{kAny}, {kAny, 4}, {kAny}, {kAny}});
                             }}),
};

}  // namespace
}  // namespace liquid
