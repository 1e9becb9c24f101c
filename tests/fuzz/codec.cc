// Holds the codec, on every target that this CPU runs, to the reference decoder.
#include "custom_ops/codec/reference.h"
#include "custom_ops/geometry/place.h"
#include "tests/fuzz/images.h"

namespace liquid::testing {
namespace {

constexpr size_t kMostSamples = 1 << 16;  // Larger images are slow, and reach no other code.

const auto scratch = std::make_unique<Scratch>();

Status DecodeInto(const Excerpt& excerpt, Target target, bool stream, Bytes* pixels) {
  const size_t row = size_t{excerpt.window.width} * excerpt.header.shape.planes();
  *pixels = Bytes(excerpt.window.height * row);
  return Decode(excerpt, {pixels->data(), row}, scratch.get(), {stream, target});
}

// The loader's way in, with sizes that nothing has checked.
void DecodeAsAnExcerpt(Input& input) {
  Excerpt excerpt;
  const Window window = RandomWindow(2 * kTile, 2 * kTile, input.random);
  if (ParseExcerpt(input.image.data(), input.image.size(), window, &excerpt) != Status::kOk) return;
  Bytes pixels;
  (void)DecodeInto(excerpt, BestTarget(), false, &pixels);
}

void Compare(Input& input, const Header& header) {
  const Shape& shape = header.shape;
  Bytes expected(shape.bytes()), pixels, class_map;
  const Status verdict = DecodeReference(header, expected.data());
  const bool sound = verdict == Status::kOk;
  ++verdicts[sound];

  const Excerpt whole = Excerpt::OfImage(header, {0, 0, shape.height, shape.width});
  const auto [placement, canvas] = RandomPlacement(shape, &class_map, input.random);
  const Bytes bytes = ExcerptBytes(input.image, placement.from);
  Excerpt part;
  CHECK(ParseExcerpt(bytes.data(), bytes.size(), placement.from, &part) == Status::kOk);

  for (int i = 0; i < kTargets && Supported(Target(i)); ++i) {
    const Target target = Target(i);
    context = TargetName(target);
    CHECK(DecodeInto(whole, target, input.random() % 2, &pixels) == verdict);
    CHECK(!sound || pixels == expected);

    // A window may miss the damage, so only a sound image has one right answer.
    const Status window = DecodeInto(part, target, false, &pixels);
    CHECK(!sound || (window == Status::kOk && pixels == Cropped(expected, shape, placement.from)));
    static std::unique_ptr<Placer> placers[kTargets];
    if (!placers[i]) placers[i] = std::make_unique<Placer>(target);
    Bytes slot(canvas.shape.bytes());
    const Status placed =
        placers[i]->Place(part, placement, canvas, slot.data(), input.random() % 2);
    CHECK(!sound || placed == Status::kOk);
    if (!sound || header.format == Format::kDct) continue;  // Pixels cannot become `dct`.

    const Bytes again = Encoded(header.format, shape, expected, target);
    Header new_header;
    CHECK(ParseImage(again.data(), again.size(), &new_header) == Status::kOk);
    CHECK(DecodeInto(Excerpt::OfImage(new_header, whole.window), target, false, &pixels) ==
          Status::kOk);
    CHECK(pixels == expected);
  }
}

}  // namespace
}  // namespace liquid::testing

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace liquid;
  if (size < testing::kChoiceBytes) return 0;
  testing::Input input(data, size);
  testing::DecodeAsAnExcerpt(input);
  Header header;
  if (ParseImage(input.image.data(), input.image.size(), &header) == Status::kOk &&
      header.shape.bytes() <= testing::kMostSamples) {
    testing::Compare(input, header);
  }
  return 0;
}
