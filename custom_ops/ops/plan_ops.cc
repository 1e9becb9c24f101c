// The plan: which examples a step takes, and where their windows lie. Both are pure functions.
#include "custom_ops/geometry/blocks.h"
#include "custom_ops/geometry/crop.h"
#include "custom_ops/ops/pixels.h"

namespace liquid {
namespace {

// Keeps the draws of one purpose apart from those of another.
enum Purpose { kOrder, kGeometry };

uint64_t EpochKey(const Call& call, Purpose purpose) {
  return Mix(Mix(Mix(purpose, 0), call.Scalar<int64_t>(0)), call.Scalar<int64_t>(1));
}

int64_t CheckedPosition(const Tensor& positions, int64_t i, int64_t count) {
  const int64_t position = positions.data<int64_t>()[i];
  Require(position >= 0 && position < count, "Position ", position, " is not below ", count, ".");
  return position;
}

struct ShuffleKernel {
  explicit ShuffleKernel(const Attributes&) {}

  void Run(const Call& call) const {
    const uint64_t key = EpochKey(call, kOrder);
    const Tensor positions = call.Input(2, {kAny});
    const int64_t count = call.Scalar<int64_t>(3);
    const Tensor shuffled = call.Output(0, {positions.count()});
    for (int64_t i = 0; i < positions.count(); ++i) {
      shuffled.data<int64_t>()[i] = Shuffled(key, CheckedPosition(positions, i, count), count);
    }
  }
};

class BlocksKernel {
 public:
  explicit BlocksKernel(const Attributes& attributes)
      : together_(attributes.Int("together")), block_(attributes.Int("block")) {}

  void Run(const Call& call) const {
    const Tensor positions = call.Input(2, {kAny}), edges = call.Input(3, {kAny});
    const int64_t *first_edge = edges.data<int64_t>(), *end_edge = first_edge + edges.count();
    Require(edges.count() > 1 && *first_edge == 0 && end_edge[-1] > 0, "The shards are empty.");
    const int64_t length = end_edge[-1];
    const BlockOrder order(EpochKey(call, kOrder), length, together_, block_);
    const Tensor places = call.Output(0, {positions.count(), 3});
    for (int64_t i = 0; i < positions.count(); ++i) {
      const BlockOrder::Place run = order.At(CheckedPosition(positions, i, length));
      const int64_t place = (run.first + run.offset) % length, first = place - run.offset;
      const int64_t* shard_end = std::upper_bound(first_edge, end_edge, place);
      int64_t* out = places.data<int64_t>() + 3 * i;
      out[0] = place;
      out[1] = std::max(first, shard_end[-1]);
      out[2] = std::min<int64_t>(first + run.count, *shard_end);
    }
  }

 private:
  int64_t together_, block_;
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
    // Places count the records of all shards in turn, and `edges` has the place where each shard
    // starts, and then the length. A position gets its place, and the first and the end of the
    // places that are read with it.
    Register<BlocksKernel>(
        {"LiquidBlocks",
         {"seed: int64", "epoch: int64", "positions: int64", "edges: int64"},
         {"places: int64"},
         {"together: int >= 1", "block: int >= 1"},
         [](auto* context, auto* status) { SetShapes(context, status, {{kAny, 3}}); }}),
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
