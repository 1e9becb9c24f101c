// liquid_tf.encode and liquid_tf.decode.
#include "custom_ops/ops/pixels.h"
#include "custom_ops/ops/pool.h"

namespace liquid {
namespace {

class EncodeKernel {
 public:
  explicit EncodeKernel(const Attributes& attributes) : format_(Format(attributes.Int("format"))) {
    Require(format_ >= Format::kDense && format_ <= Format::kRaw, "Unknown format.");
  }

  void Run(const Call& call) const {
    const Tensor image = call.Input(0, {kAny, kAny, kAny});
    const Shape shape =
        CheckedShape(image.dim(0), image.dim(1), image.dim(2), image.element_size());
    const PooledBuffer room(EncodedBound(format_, shape));
    const size_t size = Encode(format_, shape, image.data<uint8_t>(),
                               static_cast<uint8_t*>(room.data()), ThreadPlacer().scratch());
    call.Output(0, {}).Assign(0, {static_cast<char*>(room.data()), size});
  }

 private:
  Format format_;
};

class DecodeKernel {
 public:
  explicit DecodeKernel(const Attributes& attributes) : depth_(attributes.SizeOfType("T")) {}

  void Run(const Call& call) const {
    const Tensor data = call.Input(0, {});
    Header header;
    Check(ParseImage(BytesOf(data.string(0)), data.string(0).size(), &header));
    const Shape& shape = header.shape;
    Require(shape.depth == depth_, "The image holds uint", 8 * shape.depth,
            " samples. Pass dtype=tf.uint", 8 * shape.depth, ".");
    const Window window = ReadWindow(call.Input(1, {kAny}), shape);
    const Tensor image = call.Output(0, {window.height, window.width, shape.channels});
    const Pixels<uint8_t> out{image.data<uint8_t>(), size_t{window.width} * shape.planes()};
    const bool stream = ShouldStream({window.height, window.width, shape.channels, shape.depth}, 1);
    Check(Decode(Excerpt::OfImage(header, window), out, ThreadPlacer().scratch(), {true, stream}));
  }

 private:
  static void Check(Status status) {
    if (status != Status::kOk) throw Error{TF_DATA_LOSS, Text("The image ", Describe(status), ".")};
  }

  static Window ReadWindow(const Tensor& tensor, const Shape& shape) {
    if (tensor.count() == 0) return {0, 0, shape.height, shape.width};
    Require(tensor.count() == 4, "window must be (top, left, height, width).");
    const int32_t* given = tensor.data<int32_t>();
    const Window window = *tensor.data<Window>();
    Require(window.fits(shape.height, shape.width), "The window (top, left, height, width) = (",
            given[0], ", ", given[1], ", ", given[2], ", ", given[3],
            ") must be inside the image of ", shape.height, "x", shape.width,
            " pixels, and not empty.");
    return window;
  }

  size_t depth_;
};

const bool registered[] = {
    Register<EncodeKernel>({"LiquidEncode",
                            {"image: T"},
                            {"data: string"},
                            {"T: {uint8, uint16}", "format: int"},
                            [](auto* context, auto* status) { SetShapes(context, status, {{}}); }}),
    Register<DecodeKernel>(
        {"LiquidDecode",
         {"data: string", "window: int32"},
         {"image: T"},
         {"T: {uint8, uint16}"},
         [](auto* context, auto* status) { SetShapes(context, status, {{kAny, kAny, kAny}}); }}),
};

}  // namespace
}  // namespace liquid
