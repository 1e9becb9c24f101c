// The last stage: puts pixels into the slots of a batch.
#include <chrono>
#include <optional>

#include "custom_ops/ops/meter.h"
#include "custom_ops/ops/pixels.h"
#include "custom_ops/ops/trace.h"
#include "custom_ops/reading/gather.h"

namespace liquid {
namespace {

// By Format.
constexpr const char* kDecodeSpans[] = {nullptr, "liquid decode dense", "liquid decode packed",
                                        "liquid decode raw"};
constexpr char kResizeSpan[] = "liquid resize";

class CanvasKernel {
 public:
  explicit CanvasKernel(const Attributes& attributes)
      : depth_(attributes.SizeOfType("T")), filter_(Filter(attributes.Int("filter"))) {
    Require(filter_ <= Filter::kNearest, "Unknown filter.");
  }

 protected:
  Canvas MakeCanvas(const Tensor& size, int64_t channels) const {
    const int32_t* sides = size.data<int32_t>();
    return {CheckedShape(sides[0], sides[1], channels, depth_), filter_, 0, nullptr};
  }

  static void CheckFits(const Placement& placement, const Canvas& canvas) {
    Require(placement.to.fits(canvas.shape.height, canvas.shape.width),
            "A placement is outside its slot.");
  }

  size_t depth_;
  Filter filter_;
};

class AssembleKernel : CanvasKernel {
 public:
  explicit AssembleKernel(const Attributes& attributes)
      : CanvasKernel(attributes),
        channels_(attributes.Int("channels")),
        fill_(attributes.Int("fill")),
        meter_(attributes.Int("meter")) {}

  void Run(const Call& call) const {
    const auto start = std::chrono::steady_clock::now();
    const Tensor excerpts = call.Input(0, {kAny}), ready = call.Input(1, {kAny});
    const Tensor slots = call.Input(2, {kAny, 4});
    const int64_t count = slots.dim(0);
    const Tensor placements = call.Input(3, {count, 9}), class_map = call.Input(5, {kAny});
    Canvas canvas = MakeCanvas(call.Input(4, {2}), channels_);
    canvas.fill = fill_;
    if (class_map.count() > 0) {
      Require(filter_ == Filter::kNearest && class_map.count() == 1 << 8 * depth_,
              "A class map needs the nearest filter, and an entry for every value.");
      canvas.class_map = class_map.data<void>();
    }

    const Shape& shape = canvas.shape;
    const Tensor batch = call.Output(0, {count, shape.height, shape.width, shape.channels});
    const bool stream = ShouldStream(shape, count);
    const PooledBuffer unread(LargestUnread(slots));
    auto* const room = static_cast<uint8_t*>(unread.data());
    int64_t decoded = 0;
    for (int64_t i = 0; i < count; ++i) {
      const Slot& slot = slots.data<Slot>()[i];
      uint8_t* out = batch.data<uint8_t>() + i * shape.bytes();
      if (slot.kind == Slot::kReady) {
        Require(size_t(slot.size) == shape.bytes(), "Ready pixels must fill their slot.");
        std::memcpy(out, BytesIn(ready, slot), slot.size);
        continue;
      }
      const uint8_t* bytes = room;
      if (slot.kind == Slot::kUnread) {
        Gathering::Lent(slot.offset)->ReadDeferred(i, slot.size, room);
      } else {
        Require(slot.kind == Slot::kExcerpt, "A slot is neither ready nor an excerpt.");
        bytes = BytesIn(excerpts, slot);
      }
      DecodeInto(out, bytes, slot, placements.data<Placement>()[i], canvas, stream);
      ++decoded;
    }
    ThreadPlacer().Trim();
    liquid_meter_add(meter_, decoded,
                     std::chrono::nanoseconds(std::chrono::steady_clock::now() - start).count());
  }

 private:
  static uint32_t LargestUnread(const Tensor& slots) {
    uint32_t largest = 0;
    for (int64_t i = 0; i < slots.dim(0); ++i) {
      const Slot& slot = slots.data<Slot>()[i];
      if (slot.kind == Slot::kUnread) largest = std::max<uint32_t>(largest, slot.size);
    }
    return largest;
  }

  static const uint8_t* BytesIn(const Tensor& buffer, const Slot& slot) {
    Require(slot.offset >= 0 && slot.size >= 0 && slot.size <= buffer.count() - slot.offset,
            "A slot is outside its buffer.");
    return buffer.data<uint8_t>() + slot.offset;
  }

  static void DecodeInto(uint8_t* out, const uint8_t* bytes, const Slot& slot,
                         const Placement& placement, const Canvas& canvas, bool stream) {
    CheckFits(placement, canvas);
    Excerpt excerpt;
    Status status = ParseExcerpt(bytes, slot.size, placement.from, &excerpt);
    if (status == Status::kOk) {
      std::optional<TraceSpan> span(kDecodeSpans[int(excerpt.header.format)]);
      status = ThreadPlacer().Place(excerpt, placement, canvas, out, stream,
                                    [&] { span.emplace(kResizeSpan); });
    }
    if (status != Status::kOk) {
      throw Error{TF_DATA_LOSS,
                  Text("Example ", slot.example, " is malformed, though its checksums hold.")};
    }
  }

  int64_t channels_, fill_, meter_;
};

// Does for one image that is already decoded what AssembleKernel does for an excerpt.
class PlaceKernel : CanvasKernel {
 public:
  using CanvasKernel::CanvasKernel;

  void Run(const Call& call) const {
    const Tensor image = call.Input(0, {kAny, kAny, kAny});
    const int orientation = call.Scalar<int32_t>(1);
    Require(orientation >= 1 && orientation <= 8, "An EXIF orientation is from 1 to 8.");
    const bool transposed = orientation >= 5;
    const Shape upright =
        CheckedShape(image.dim(transposed), image.dim(!transposed), image.dim(2), depth_);
    const Placement placement = *call.Input(2, {9}).data<Placement>();
    const Canvas canvas = MakeCanvas(call.Input(3, {2}), upright.channels);
    CheckFits(placement, canvas);
    Require(placement.from.fits(upright.height, upright.width),
            "A placement is outside its image.");

    const TraceSpan span(kResizeSpan);
    const uint8_t* pixels = image.data<uint8_t>();
    std::vector<uint8_t> turned;
    if (orientation != 1) {
      turned.resize(upright.bytes());
      Orient(pixels, orientation, upright, turned.data());
      pixels = turned.data();
    }
    pixels +=
        placement.from.top * upright.row_bytes() + size_t{placement.from.left} * upright.planes();
    const Tensor placed =
        call.Output(0, {canvas.shape.height, canvas.shape.width, upright.channels});
    ThreadPlacer().Place({pixels, upright.row_bytes()}, placement, canvas, placed.data<uint8_t>());
  }
};

const bool registered[] = {
    Register<AssembleKernel>(
        {"LiquidAssemble",
         {"excerpts: uint8", "ready: uint8", "slots: int64", "placements: int32", "size: int32",
          "class_map: T"},
         {"batch: T"},
         {"T: {uint8, uint16}", "channels: int", "filter: int", "fill: int", "meter: int"},
         [](auto* context, auto* status) {
           SetShapes(context, status, {{kAny, kAny, kAny, kAny}});
         }}),
    Register<PlaceKernel>(
        {"LiquidPlace",
         {"image: T", "orientation: int32", "placement: int32", "size: int32"},
         {"placed: T"},
         {"T: {uint8, uint16}", "filter: int"},
         [](auto* context, auto* status) { SetShapes(context, status, {{kAny, kAny, kAny}}); }}),
};

}  // namespace
}  // namespace liquid
