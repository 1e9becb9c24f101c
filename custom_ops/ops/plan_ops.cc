// The plan: which examples a step takes, and where their windows lie. Both are pure functions.
#include "custom_ops/geometry/crop.h"
#include "custom_ops/ops/pixels.h"

namespace liquid {
namespace {

// Keeps the draws of one purpose apart from those of another.
enum Purpose { kOrder, kGeometry };

uint64_t EpochKey(const Call& call, Purpose purpose) {
  return Mix(Mix(Mix(purpose, 0), call.Scalar<int64_t>(0)), call.Scalar<int64_t>(1));
}

struct ShuffleKernel {
  explicit ShuffleKernel(const Attributes&) {}

  void Run(const Call& call) const {
    const uint64_t key = EpochKey(call, kOrder);
    const Tensor positions = call.Input(2, {kAny});
    const int64_t count = call.Scalar<int64_t>(3);
    const Tensor shuffled = call.Output(0, {positions.count()});
    for (int64_t i = 0; i < positions.count(); ++i) {
      const int64_t position = positions.data<int64_t>()[i];
      Require(position >= 0 && position < count, "Position ", position, " is not below ", count,
              ".");
      shuffled.data<int64_t>()[i] = Shuffled(key, position, count);
    }
  }
};

class GeometryKernel {
 public:
  explicit GeometryKernel(const Attributes& attributes)
      : kind_(attributes.Int("crop")), flip_(attributes.Bool("flip")) {
    Require(kind_ >= 0 && kind_ < Crop::kKinds, "Unknown crop.");
  }

  void Run(const Call& call) const {
    const uint64_t key = EpochKey(call, kGeometry);
    const Tensor tickets = call.Input(2, {kAny});
    const int64_t count = tickets.count();
    const Tensor sizes = call.Input(3, {count, 2});
    const Size* images = sizes.data<Size>();
    Size slot = *call.Input(4, {2}).data<Size>();
    if (slot.height == 0) slot = CommonSize(images, count);
    Crop crop{Crop::Kind(kind_), {}, flip_};
    std::copy_n(call.Input(5, {4}).data<double>(), 4, crop.numbers);

    const Tensor placements = call.Output(0, {count, 9});
    for (int64_t i = 0; i < count; ++i) {
      CheckedShape(images[i].height, images[i].width, 1, 1);
      const Draws draws(Mix(key, tickets.data<int64_t>()[i]));
      placements.data<Placement>()[i] = DrawPlacement(crop, images[i], slot, draws);
    }
    *call.Output(1, {2}).data<Size>() = slot;
  }

 private:
  static Size CommonSize(const Size* images, int64_t count) {
    for (int64_t i = 1; i < count; ++i) {
      Require(images[i].height == images[0].height && images[i].width == images[0].width,
              "One batch holds images of ", images[0].height, "x", images[0].width, " and ",
              images[i].height, "x", images[i].width,
              " pixels. Pass image_size=(height, width) to give them one size, ",
              "or batch_size=None to get them one at a time.");
    }
    return count > 0 ? images[0] : Size{1, 1};
  }

  int64_t kind_;
  bool flip_;
};

const bool registered[] = {
    Register<ShuffleKernel>(
        {"LiquidShuffle",
         {"seed: int64", "epoch: int64", "positions: int64", "count: int64"},
         {"shuffled: int64"},
         {},
         [](auto* context, auto* status) { SetShapes(context, status, {{kAny}}); }}),
    // A `size` of 0 x 0 stands for the size that all the images share.
    Register<GeometryKernel>(
        {"LiquidGeometry",
         {"seed: int64", "epoch: int64", "tickets: int64", "image_sizes: int32", "size: int32",
          "numbers: double"},
         {"placements: int32", "slot_size: int32"},
         {"crop: int", "flip: bool"},
         [](auto* context, auto* status) { SetShapes(context, status, {{kAny, 9}, {2}}); }}),
};

}  // namespace
}  // namespace liquid
