// liquid_tf.encode, liquid_tf.decode and liquid_tf.preprocess.
#include "custom_ops/ops/kernel.h"

namespace liquid {
namespace {

LiquidShape ShapeOf(const Tensor& image) {
  return {image.dim(0), image.dim(1), image.dim(2), int64_t(image.element_size())};
}

class EncodeKernel {
 public:
  explicit EncodeKernel(const Attributes& attributes) : format_(attributes.Int("format")) {}

  void Run(const Call& call) const {
    const Tensor image = call.Input(0, {kAny, kAny, kAny});
    const LiquidShape shape = ShapeOf(image);
    LiquidLoan encoded;
    size_t size;
    Check(liquid_encode(format_, &shape, image.data<uint8_t>(), &encoded, &size));
    const std::unique_ptr<void, void (*)(void*)> owner(encoded.owner, encoded.release);
    call.Output(0, {}).Assign(0, {static_cast<char*>(encoded.data), size});
  }

 private:
  int format_;
};

class DecodeKernel {
 public:
  explicit DecodeKernel(const Attributes& attributes) : depth_(attributes.SizeOfType("T")) {}

  void Run(const Call& call) const {
    const Tensor data = call.Input(0, {}), bounds = call.Input(1, {kAny});
    const auto* bytes = reinterpret_cast<const uint8_t*>(data.string(0).data());
    LiquidShape shape;
    Check(liquid_read_shape(bytes, data.string(0).size(), &shape));
    Require(shape.depth == depth_, "The image holds uint", 8 * shape.depth,
            " samples. Pass dtype=tf.uint", 8 * shape.depth, ".");
    LiquidWindow window{0, 0, shape.height, shape.width};
    if (bounds.count() > 0) {
      Require(bounds.count() == 4, "window must be (top, left, height, width).");
      const int32_t* given = bounds.data<int32_t>();
      window = {given[0], given[1], given[2], given[3]};
    }
    LiquidLoan pixels;
    Check(liquid_decode(bytes, data.string(0).size(), &window, &pixels));
    call.Output(0, {window.height, window.width, shape.channels}, pixels);
  }

 private:
  int64_t depth_;
};

class PreprocessKernel {
 public:
  explicit PreprocessKernel(const Attributes& attributes)
      : geometry_(attributes.String("geometry")), filter_(attributes.Int("filter")) {}

  void Run(const Call& call) const {
    const Tensor image = call.Input(0, {kAny, kAny, kAny});
    LiquidShape shape = ShapeOf(image);
    LiquidLoan placed;
    Check(liquid_preprocess(geometry_.data(), geometry_.size(), filter_, image.data<uint8_t>(),
                            &shape, &placed));
    call.Output(0, {shape.height, shape.width, shape.channels}, placed);
  }

 private:
  std::string geometry_;
  int filter_;
};

class AugmentKernel {
 public:
  explicit AugmentKernel(const Attributes& attributes)
      : pipeline_(attributes.String("pipeline")), value_bytes_(attributes.SizeOfType("Out")) {}

  void Run(const Call& call) const {
    const Tensor image = call.Input(0, {kAny, kAny, kAny});
    const LiquidShape shape = ShapeOf(image);
    LiquidLoan result;
    Check(liquid_augment(pipeline_.data(), pipeline_.size(), image.data<uint8_t>(), &shape,
                         value_bytes_, &result));
    call.Output(0, {shape.height, shape.width, shape.channels}, result);
  }

 private:
  std::string pipeline_;
  size_t value_bytes_;
};

void ImageShape(TF_ShapeInferenceContext* context, TF_Status* status) {
  SetShapes(context, status, {{kAny, kAny, kAny}});
}

const bool registered[] = {
    Register<EncodeKernel>({"LiquidEncode",
                            {"image: T"},
                            {"data: string"},
                            {"T: {uint8, uint16}", "format: int"},
                            ScalarShape}),
    Register<DecodeKernel>({"LiquidDecode",
                            {"data: string", "window: int32"},
                            {"image: T"},
                            {"T: {uint8, uint16}"},
                            ImageShape}),
    Register<PreprocessKernel>({"LiquidPreprocess",
                                {"image: T"},
                                {"placed: T"},
                                {"T: {uint8, uint16}", "geometry: string", "filter: int"},
                                ImageShape}),
    Register<AugmentKernel>(
        {"LiquidAugment",
         {"image: T"},
         {"result: Out"},
         {"T: {uint8, uint16}", "Out: {uint8, uint16, float, half, bfloat16}", "pipeline: string"},
         ImageShape}),
};

}  // namespace
}  // namespace liquid
