// Holds the emulated CUDA kernels, which parse headers and tiles themselves, to the references.
#include "custom_ops/codec/reference.h"
#include "tests/fuzz/images.h"
#include "tests/native/cuda_batch.h"

namespace liquid::testing {
namespace {

constexpr size_t kMostSamples = 1 << 15;  // Larger images are slow, and reach no other code.

// Bytes that the host would have refused. The kernels must stay within their buffers all the same.
void RunUnchecked(Input& input) {
  const Bytes& image = input.image;
  const auto field = [&](size_t at, uint32_t most) {
    return at < image.size() ? std::clamp<uint32_t>(image[at], 1, most) : 1;
  };
  const Shape shape{field(8, 130), field(12, 130), field(7, kMaxChannels), field(6, 2)};
  const Window from = RandomWindow(shape.height, shape.width, input.random);
  Batch batch(Shape{from.height, from.width, shape.channels, shape.depth});
  batch.AddExcerpt(image, shape, Bytes(shape.bytes()), {from, Whole(batch.canvas.shape), 0});
  batch.Run(input.random);
}

void Compare(Input& input, const Header& header) {
  const Shape& shape = header.shape;
  Bytes pixels(shape.bytes()), class_map;
  const bool sound = DecodeReference(header, pixels.data()) == Status::kOk;
  ++verdicts[sound];

  if (input.random() % 4 != 0) {
    Batch batch(shape);
    batch.AddExcerpt(input.image, shape, pixels, {Whole(shape), Whole(shape), 0});
    CHECK(batch.Run(input.random) == (sound ? -1 : 0));
    CHECK(!sound || batch.SlotIsRight(0));
    return;
  }
  const auto [placement, canvas] = RandomPlacement(shape, &class_map, input.random);
  Batch batch(canvas);
  batch.AddExcerpt(ExcerptBytes(input.image, placement.from), shape, pixels, placement);
  const int64_t malformed = batch.Run(input.random);
  // A window may miss the damage, so only a sound image has one right answer.
  CHECK(!sound || (malformed == -1 && batch.SlotIsRight(0)));
}

}  // namespace
}  // namespace liquid::testing

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace liquid;
  static const bool on_stand_in = (testing::UseStandIn(0), true);
  if (!on_stand_in || size < testing::kChoiceBytes) return 0;
  testing::Input input(data, size);
  Header header;
  if (ParseImage(input.image.data(), input.image.size(), &header) == Status::kOk &&
      header.shape.bytes() <= testing::kMostSamples) {
    testing::Compare(input, header);
  } else {
    testing::RunUnchecked(input);
  }
  return 0;
}
