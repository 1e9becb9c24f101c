// The SIMD code of every target against the plain arithmetic, which the GPU's kernels also follow.
#include <numeric>

#include "custom_ops/augment/simd.h"
#include "custom_ops/augment/slots.h"
#include "tests/native/augment_cases.h"

namespace liquid::testing {
namespace {

void EveryTargetMatchesTheReference() {
  Random random(1);
  for (int round = 0; round < 150; ++round) {
    const AugmentCase c(3, random);
    const std::vector<Bytes> applied = c.AllApplied();
    const Bytes expected = c.Expected(applied);
    for (Target target{}; target < kTargets && Supported(target); target = Target(target + 1)) {
      context = Text(TargetName(target), ", ", c.Name());
      for (size_t i = 0; i < c.images.size(); ++i) {
        Bytes image(augment::RoomBytes(c.shape), random()), spare(image.size(), random());
        std::copy(c.images[i].begin(), c.images[i].end(), image.begin());
        const uint8_t* result =
            augment::Apply(c.drawn.programs[i].ops, c.shape, image.data(), spare.data(), target);
        CHECK(std::equal(applied[i].begin(), applied[i].end(), result));
        Bytes slot(c.effect.slot_bytes(c.shape), 0xA5);
        augment::Finish(c.EndingOf(i, applied, slot.data()), c.shape, c.effect.conversion,
                        c.drawn.mixing, true, target);
        CHECK(std::equal(slot.begin(), slot.end(), &expected[i * slot.size()]));
      }
    }
  }
}

void StreamedSlotsMatchTheReference() {
  Random random(4);
  for (int round = 0; round < 20; ++round) {
    AugmentCase c(1, random);
    c.shape.height = 16, c.shape.width = 1 + round;
    c.effect.conversion.type = augment::Conversion::kFloat32;
    c.drawn.programs = {{}};
    c.images = {MakePixels(c.shape, Content(round % kContents), random)};
    const Bytes expected = c.Expected(c.images);
    const Buffer slot = NewBuffer(expected.size());
    for (Target target{}; target < kTargets && Supported(target); target = Target(target + 1)) {
      context = Text(TargetName(target), ", ", c.Name());
      std::memset(slot.get(), 0xA5, expected.size());
      augment::Finish(c.EndingOf(0, c.images, slot.get()), c.shape, c.effect.conversion, {}, true,
                      target);
      CHECK(std::equal(expected.begin(), expected.end(), slot.get()));
    }
  }
}

void SlotsMayBeFilledInAnyOrder() {
  Random random(2);
  for (int round = 0; round < 20; ++round) {
    const AugmentCase c(1 + round % 5, random);
    context = c.Name();
    std::vector<size_t> order(c.images.size());
    std::iota(order.begin(), order.end(), 0);
    std::shuffle(order.begin(), order.end(), random);
    augment::Slots slots(c.shape, order.size(), c.effect, &c.drawn);
    for (const size_t i : order) {
      slots.Fill(i,
                 [&](uint8_t* to, bool) { std::memcpy(to, c.images[i].data(), c.shape.bytes()); });
    }
    const Bytes expected = c.Expected(c.AllApplied());
    CHECK(std::equal(expected.begin(), expected.end(), slots.slot(0)));
  }
}

}  // namespace
}  // namespace liquid::testing

int main() {
  using namespace liquid::testing;
  RUN(EveryTargetMatchesTheReference);
  RUN(StreamedSlotsMatchTheReference);
  RUN(SlotsMayBeFilledInAnyOrder);
}
