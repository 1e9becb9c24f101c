// The encoder and the SIMD decoder of `dct`, against the reference decoder.
#include "tests/native/dct_cases.h"

namespace liquid::testing {
namespace {

const auto scratch = std::make_unique<Scratch>();

// Every target gives the reference's verdict and pixels, from the window's own tiles alone, and
// writes nothing between the rows. Returns the verdict.
bool TargetsAgree(const Bytes& image, const Window& window) {
  const Bytes expected = DctReference(image, window), bytes = ExcerptBytes(image, window);
  Excerpt excerpt;
  CHECK(ParseExcerpt(bytes.data(), bytes.size(), window, &excerpt) == Status::kOk);
  const size_t row = window.width * excerpt.header.shape.channels, stride = row + 1;
  for (int target = 0; target < kTargets && Supported(Target(target)); ++target) {
    Bytes out(window.height * stride - 1, 0xA5);
    const Status status =
        Decode(excerpt, {out.data(), stride}, scratch.get(), {false, Target(target)});
    CHECK(status == (expected.empty() ? Status::kMalformed : Status::kOk));
    for (size_t y = 0; y < window.height && status == Status::kOk; ++y) {
      CHECK(std::memcmp(&out[y * stride], &expected[y * row], row) == 0);
      CHECK(y == 0 || out[y * stride - 1] == 0xA5);
    }
  }
  return !expected.empty();
}

void DctImagesAndWindowsMatchTheReference() {
  ForEachDctCase([](DctCase&, const Bytes& image, Random& random) {
    const Shape shape = HeaderOf(image).shape;
    CHECK(TargetsAgree(image, {0, 0, shape.height, shape.width}));
    for (int round = 0; round < 2; ++round)
      CHECK(TargetsAgree(image, WindowNearEdges(shape, random)));
  });
}

void DctKeepsEveryCoefficient() {
  ForEachDctCase([](DctCase& c, const Bytes& small, Random&) {
    const uint32_t orientation = HeaderOf(small).grid.orientation;
    const uint32_t channels = HeaderOf(small).shape.channels;
    for (const dct::Aim aim : {dct::Aim::kSize, dct::Aim::kSpeed}) {
      const Bytes image = c.Image(orientation, channels, aim);
      DctCase read = c;
      for (auto& blocks : read.blocks) std::fill(blocks.begin(), blocks.end(), 0x7777);
      CHECK(dct::ReadBlocks(HeaderOf(image), read.coefficients(), &scratch->dct) == Status::kOk);
      CHECK(std::equal(c.blocks, std::end(c.blocks), read.blocks));
      for (int target = 0; target < kTargets && Supported(Target(target)); ++target) {
        CHECK(c.Image(orientation, channels, aim, Target(target)) == image);
      }
    }
  });
}

void DctDamagePastTheChecksumsGetsTheReferencesVerdict() {
  int verdicts[2] = {};
  ForEachDctCase([&](DctCase&, const Bytes& image, Random& random) {
    for (int round = 0; round < 3; ++round) {
      const Window window = WindowNearEdges(HeaderOf(image).shape, random);
      ++verdicts[TargetsAgree(DamagedPastChecksums(image, random), window)];
    }
  });
  CHECK(verdicts[false] > 30 && verdicts[true] > 30);
}

void DctVerifiesEveryTileThatItReads() {
  Random random(2);
  for (uint32_t kind = 0; kind < 5; ++kind) {
    const Bytes sound = DctCase(FrameOfKind(130, 130, kind), kFalling, random).Image(1, 3);
    for (uint32_t tile = 0; tile < 9; ++tile) {
      context = "kind " + std::to_string(kind) + ", tile " + std::to_string(tile);
      Bytes image = sound, out(64 * 64 * 3);
      const Header header = HeaderOf(image);
      image[header.begin(tile + 1) - 1] ^= 1;
      const dct::Frame frame = dct::FrameOf(header);
      const bool needed = (tile / 3 == 1 || frame.shift_y) && (tile % 3 == 1 || frame.shift_x);
      CHECK(Decode(Excerpt::OfImage(header, {64, 64, 64, 64}), {out.data(), 64 * 3},
                   scratch.get()) == (needed ? Status::kBadChecksum : Status::kOk));
    }
  }
}

void DctRefusesBlocksThatDecodersDisagreeOn() {
  Random random(3);
  const auto holds = [&](uint16_t step, std::vector<int16_t> first) {
    DctCase c(FrameOfKind(8, 8, 0), kFlat, random);
    std::fill_n(c.tables[0], 64, step);
    std::copy(first.begin(), first.end(), c.blocks[0].begin());
    return !c.Image(1, 1).empty();
  };
  CHECK(holds(1, {-1024, 1023, -1023}) && holds(1000, {0, 2}) && holds(65535, {0}));
  CHECK(!holds(1, {1024}) && !holds(1, {0, -1024}) && !holds(1, {0, -32768}));
  CHECK(!holds(1000, {1, 2}) && !holds(256, {0, 256}) && !holds(65535, {1}));
}

}  // namespace

void RunDctChecks() {
  RUN(DctImagesAndWindowsMatchTheReference);
  RUN(DctKeepsEveryCoefficient);
  RUN(DctDamagePastTheChecksumsGetsTheReferencesVerdict);
  RUN(DctVerifiesEveryTileThatItReads);
  RUN(DctRefusesBlocksThatDecodersDisagreeOn);
}

}  // namespace liquid::testing
