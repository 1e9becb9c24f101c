// The codec and the placer, on every target that this CPU runs.
#include "custom_ops/codec/crc32c.h"
#include "custom_ops/codec/reference.h"
#include "custom_ops/geometry/place.h"
#include "custom_ops/geometry/reference.h"
#include "tests/native/cases.h"

namespace liquid::testing {
namespace {

const auto scratch = std::make_unique<Scratch>();

template <class Visit>
void ForEachTarget(Visit visit) {
  const std::string outer = context;
  for (int i = 0; i < kTargets && Supported(Target(i)); ++i) {
    context = outer + ", on " + TargetName(Target(i));
    visit(Target(i));
  }
  context = outer;
}

Status ReferencePixels(const Bytes& image, Bytes* pixels) {
  Header header;
  if (const Status status = ParseImage(image.data(), image.size(), &header); status != Status::kOk)
    return status;
  pixels->assign(header.shape.bytes(), 0);
  return DecodeReference(header, pixels->data());
}

Status FastPixels(const Bytes& image, Target target, Bytes* pixels) {
  Header header;
  if (const Status status = ParseImage(image.data(), image.size(), &header); status != Status::kOk)
    return status;
  pixels->assign(header.shape.bytes(), 0);
  return Decode(Excerpt::OfImage(header, {0, 0, header.shape.height, header.shape.width}),
                {pixels->data(), header.shape.row_bytes()}, scratch.get(), {true, target});
}

void ChecksumMatchesItsBitwiseDefinition() {
  CHECK(Crc32c(reinterpret_cast<const uint8_t*>("123456789"), 9) == 0xE3069283);
  Random random(2);
  const Bytes data = MakePixels({1, 10000, 1, 1}, kNoise, random);
  uint32_t state = ~0u;
  for (size_t size = 1; size <= data.size(); ++size) {
    state ^= data[size - 1];
    for (int bit = 0; bit < 8; ++bit) state = state >> 1 ^ (state & 1 ? 0x82F63B78 : 0);
    ForEachTarget([&](Target target) {
      const uint32_t before = Crc32c(data.data(), size / 3, 0, target);
      CHECK(Crc32c(data.data(), size, 0, target) == ~state);
      CHECK(Crc32c(data.data() + size / 3, size - size / 3, before, target) == ~state);
    });
  }
}

void AllTargetsWriteTheSameBytesAndReadThemBack() {
  ForEachCase([](const Case& c, Random&) {
    const Bytes image = Encoded(c.format, c.shape, c.pixels, Target(0));
    const Bytes stored = c.version == 1 ? AsVersion1(image) : image;
    Bytes pixels;
    CHECK(ReferencePixels(stored, &pixels) == Status::kOk && pixels == c.pixels);
    ForEachTarget([&](Target target) {
      CHECK(Encoded(c.format, c.shape, c.pixels, target) == image);
      CHECK(FastPixels(stored, target, &pixels) == Status::kOk && pixels == c.pixels);
    });
  });
}

void AWindowNeedsOnlyItsChunksAndWritesOnlyItsPixels() {
  ForEachCase([](const Case& c, Random& random) {
    const Window window = RandomWindow(c.shape.height, c.shape.width, random);
    const Bytes bytes = ExcerptBytes(ImageOf(c), window);
    const Bytes wanted = Cropped(c.pixels, c.shape, window);
    const size_t row = wanted.size() / window.height, stride = row + random() % 5,
                 lead = random() % 64;
    Bytes expected(lead + window.height * stride, 0xA5);
    for (size_t y = 0; y < window.height; ++y)
      std::copy_n(&wanted[y * row], row, &expected[lead + y * stride]);
    Excerpt excerpt;
    CHECK(ParseExcerpt(bytes.data(), bytes.size(), window, &excerpt) == Status::kOk);
    ForEachTarget([&](Target target) {
      Bytes out(expected.size(), 0xA5);
      CHECK(Decode(excerpt, {&out[lead], stride}, scratch.get(), {false, target}) == Status::kOk);
      CHECK(out == expected);
    });
  });
}

void AWindowVerifiesExactlyTheTilesUnderIt() {
  Random random(5);
  const Shape shape{200, 260, 1, 1};
  const Bytes image = Encoded(Format::kPacked, shape, MakePixels(shape, kPhoto, random));
  for (uint32_t tile = 0; tile < 4 * 5; ++tile) {
    context = "tile " + std::to_string(tile);
    Bytes damaged = image, out(65 * 66);
    damaged[HeaderOf(image).begin(tile + 1) - 1] ^= 1;
    const bool under = tile / 5 >= 1 && tile / 5 <= 2 && tile % 5 >= 1 && tile % 5 <= 3;
    const Status expected = under ? Status::kBadChecksum : Status::kOk;
    Excerpt excerpt = Excerpt::OfImage(HeaderOf(damaged), {64, 127, 65, 66});
    CHECK(Decode(excerpt, {out.data(), 66}, scratch.get()) == expected);
    CHECK(excerpt.Verify() == expected);
  }
}

Bytes Placed(const Bytes& window, const Placement& placement, const Canvas& canvas) {
  Bytes slot(canvas.shape.bytes());
  if (canvas.shape.depth == 1) {
    PlaceReference(window.data(), placement, canvas, slot.data());
  } else {
    PlaceReference(reinterpret_cast<const uint16_t*>(window.data()), placement, canvas,
                   reinterpret_cast<uint16_t*>(slot.data()));
  }
  return slot;
}

void StreamedOutputIsTheSame() {
  Random random(3);
  const Shape shape{70, 192, 3, 1};
  alignas(64) static uint8_t out[70 * 192 * 3];
  for (const Content content : {kPhoto, kConstant}) {
    const Bytes pixels = MakePixels(shape, content, random);
    for (const Format format : {Format::kDense, Format::kPacked, Format::kRaw}) {
      const Bytes image = Encoded(format, shape, pixels);
      for (const Window from : {Window{0, 0, 70, 192}, {3, 64, 66, 128}, {3, 5, 66, 128}}) {
        for (const uint32_t flip : {0, 1}) {
          const Placement placement{from, {0, 0, from.height, from.width}, flip};
          const Canvas canvas{{from.height, from.width, 3, 1}, Filter::kBilinear, 0, nullptr};
          const Bytes expected = Placed(Cropped(pixels, shape, from), placement, canvas);
          ForEachTarget([&](Target target) {
            std::memset(out, 0, sizeof out);
            const Excerpt excerpt = Excerpt::OfImage(HeaderOf(image), from);
            CHECK(std::make_unique<Placer>(target)->Place(excerpt, placement, canvas, out, true) ==
                  Status::kOk);
            CHECK(std::equal(expected.begin(), expected.end(), out));
          });
        }
      }
    }
  }
}

void EveryCutAndEveryChangedByteIsRefused() {
  Random random(4);
  for (uint32_t round = 0; round < 6; ++round) {
    const Shape shape = round % 2 ? Shape{66, 9, 3, 1} : Shape{3, 66, 3, 1};
    const Bytes image = ImageOf({Format(1 + round % 3), shape, kPhoto,
                                 MakePixels(shape, kPhoto, random), round % 2 ? 1u : kVersion});
    for (size_t at = 0; at < image.size(); ++at) {
      context = "byte " + std::to_string(at);
      Bytes pixels, changed = image;
      changed[at] ^= 1 << at % 8;
      CHECK(FastPixels(Bytes(image.begin(), image.begin() + at), BestTarget(), &pixels) ==
            Status::kCutOff);
      CHECK(FastPixels(changed, BestTarget(), &pixels) != Status::kOk);
      CHECK(ReferencePixels(changed, &pixels) != Status::kOk);
    }
  }
}

void DecodersAgreeOnDamageThatPassesTheChecksums() {
  int accepted = 0, refused = 0;
  ForEachCase([&](const Case& c, Random& random) {
    if (c.format == Format::kRaw) return;
    const Bytes image = ImageOf(c);
    for (int round = 0; round < 4; ++round) {
      const Bytes damaged = DamagedPastChecksums(image, random);
      Bytes expected, pixels;
      const Status status = ReferencePixels(damaged, &expected);
      ++(status == Status::kOk ? accepted : refused);
      ForEachTarget([&](Target target) {
        CHECK(FastPixels(damaged, target, &pixels) == status);
        CHECK(status != Status::kOk || pixels == expected);
      });
    }
  });
  CHECK(accepted > 100 && refused > 100);
}

void AHeaderPastTheLimitsIsRefused() {
  Bytes image = Encoded(Format::kPacked, {1, 1, 16, 2}, Bytes(32));
  for (const auto& [height, width] :
       {std::pair{1u, kMaxSide + 1}, {1u << 15, 1u << 14}, {8192u, 8192u}, {~0u, ~0u}}) {
    Put(height, &image[8]);
    Put(width, &image[12]);
    Header header;
    CHECK(ParseImage(image.data(), image.size(), &header) == Status::kTooLarge);
  }
}

void PlacementMatchesTheReference() {
  ForEachCase([](const Case& c, Random& random) {
    Bytes class_map;
    const auto [placement, canvas] = RandomPlacement(c.shape, &class_map, random);
    const Bytes window = Cropped(c.pixels, c.shape, placement.from);
    const Bytes expected = Placed(window, placement, canvas);
    const Bytes bytes = ExcerptBytes(ImageOf(c), placement.from);
    Excerpt excerpt;
    CHECK(ParseExcerpt(bytes.data(), bytes.size(), placement.from, &excerpt) == Status::kOk);
    ForEachTarget([&, &placement = placement, &canvas = canvas](Target target) {
      const auto placer = std::make_unique<Placer>(target);
      Bytes slot(expected.size(), 0xA5);
      placer->Place({window.data(), window.size() / placement.from.height}, placement, canvas,
                    slot.data());
      CHECK(slot == expected);
      slot.assign(slot.size(), 0x5A);
      CHECK(placer->Place(excerpt, placement, canvas, slot.data(), random() % 2) == Status::kOk);
      CHECK(slot == expected);
    });
  });
}

// These are large enough for the widest vectors, and take from one tap to many in each direction.
void VectorResizingMatchesTheReference() {
  Random random(4);
  const Filter filters[] = {Filter::kBilinear, Filter::kAntialias, Filter::kAntialias,
                            Filter::kBicubic, Filter::kBicubicAntialias};
  const uint32_t percents[] = {30, 100, 101, 140, 190, 260, 500};
  for (uint32_t round = 0; round < 50; ++round) {
    context = "round " + std::to_string(round);
    const Window to{0, 0, uint32_t(64 + random() % 9), uint32_t(64 + random() % 20)};
    const Shape shape{to.height * percents[round * 3 % 7] / 100,
                      to.width * percents[round % 7] / 100, 1 + round % 4, round < 35 ? 1u : 2u};
    Bytes pixels = MakePixels(shape, kNoise, random);
    for (uint8_t& sample : pixels) sample = sample < 80 ? 0 : sample > 170 ? 255 : sample;
    const Placement placement{{0, 0, shape.height, shape.width}, to, round % 2};
    const Canvas canvas{
        {to.height, to.width, shape.channels, shape.depth}, filters[round % 5], 0, nullptr};
    const Bytes expected = Placed(pixels, placement, canvas);
    ForEachTarget([&](Target target) {
      Bytes slot(expected.size());
      std::make_unique<Placer>(target)->Place({pixels.data(), shape.row_bytes()}, placement, canvas,
                                              slot.data(), round % 3 == 0);
      CHECK(slot == expected);
    });
  }
}

// Rows of several vectors, flipped, scaled and mapped, from memory and read a band at a time.
void VectorPickingMatchesTheReference() {
  Random random(6);
  const uint32_t percents[] = {100, 100, 45, 100, 190, 100, 330};
  for (uint32_t round = 0; round < 42; ++round) {
    context = "round " + std::to_string(round);
    const Shape shape{140, 300, 1 + round % 5, 1 + round / 21};
    const Bytes pixels = MakePixels(shape, round % 4 ? kRegions : kNoise, random);
    const Window from = round % 3 ? RandomWindow(140, 300, random) : Window{0, 0, 140, 300};
    const uint32_t percent = percents[round % 7];
    const Window to{0, 0, DivideUp(from.height * 100, percent),
                    DivideUp(from.width * 100, percent)};
    const Bytes class_map = MakePixels({256, 256, 1, 2}, kNoise, random);
    const Placement placement{from, to, round % 2};
    const Canvas canvas{{to.height, to.width, shape.channels, shape.depth},
                        Filter::kNearest,
                        0,
                        round % 4 == 1 || round % 8 == 4 ? class_map.data() : nullptr};
    const Bytes expected = Placed(Cropped(pixels, shape, from), placement, canvas);
    Bytes image = Encoded(Format(1 + random() % 3), shape, pixels);
    const Excerpt excerpt = Excerpt::OfImage(HeaderOf(image), from);
    const Excerpt unread = Excerpt::At(excerpt.header, from, nullptr, false);
    const ReadBytes read = [&](size_t offset, size_t size, uint8_t* out) {
      return std::copy_n(&image[offset], size, out), true;
    };
    const auto place = [&](Target target, const Excerpt& given, const ReadBytes& reader) {
      Bytes slot(expected.size(), 0xA5);
      const Status status = std::make_unique<Placer>(target)->Place(
          given, placement, canvas, slot.data(), random() % 2, reader);
      CHECK(status != Status::kOk || slot == expected);
      return status;
    };
    ForEachTarget([&](Target target) {
      CHECK(place(target, excerpt, nullptr) == Status::kOk);
      CHECK(place(target, unread, read) == Status::kOk);
    });
    CHECK(place(BestTarget(), unread, [](size_t, size_t, uint8_t*) { return false; }) ==
          Status::kCutOff);
    image[excerpt.end() - image.data() - 1] ^= 1;
    CHECK(place(BestTarget(), unread, read) == Status::kBadChecksum);
  }
}

// Whole rows that fill cache lines are checksummed as they are written.
void RawRowsAreVerifiedOnTheirWayOut() {
  Random random(9);
  const Shape shape{70, 64, 3, 1};
  const Bytes pixels = MakePixels(shape, kPhoto, random);
  Bytes image = Encoded(Format::kRaw, shape, pixels);
  for (const Window& from : {Window{0, 0, 70, 64}, Window{3, 0, 64, 64}, Window{0, 5, 70, 40}}) {
    for (const bool flip : {false, true}) {
      const Placement placement{from, {0, 0, from.height, from.width}, flip};
      const Canvas canvas{{from.height, 64, 3, 1}, Filter::kNearest, 0, nullptr};
      const Bytes expected = Placed(Cropped(pixels, shape, from), placement, canvas);
      const Excerpt excerpt = Excerpt::OfImage(HeaderOf(image), from);
      ForEachTarget([&](Target target) {
        Room room;
        uint8_t* const slot = room.For<uint8_t>(expected.size());
        const auto placer = std::make_unique<Placer>(target);
        CHECK(placer->Place(excerpt, placement, canvas, slot, true) == Status::kOk);
        CHECK(Bytes(slot, slot + expected.size()) == expected);
        for (size_t from_end = pixels.size(); from_end > 100; from_end -= 100) {
          uint8_t& byte = image[image.size() - from_end];
          byte ^= 1;
          CHECK(placer->Place(excerpt, placement, canvas, slot, true) == Status::kBadChecksum);
          byte ^= 1;
        }
      });
    }
  }
}

// The window is too large for a core's cache, so its bands are decoded as the filter needs them.
void ALargeWindowIsResizedBandByBand() {
  Random random(8);
  const Shape shape{600, 500, 3, 1};
  const Bytes pixels = MakePixels(shape, kPhoto, random);
  Bytes image = Encoded(Format::kPacked, shape, pixels);
  const Window from{7, 9, 590, 488};
  const Excerpt excerpt = Excerpt::OfImage(HeaderOf(image), from);
  const Bytes window = Cropped(pixels, shape, from);
  const auto placer = std::make_unique<Placer>();
  for (const uint32_t height : {3, 33, 130, 700}) {
    for (const Filter filter : {Filter::kBilinear, Filter::kAntialias, Filter::kBicubic}) {
      context = std::to_string(height) + " rows, filter " + std::to_string(int(filter));
      const Placement placement{from, {0, 0, height, 40}, height % 2};
      const Canvas canvas{{height, 40, 3, 1}, filter, 0, nullptr};
      Bytes expected(canvas.shape.bytes()), slot = expected;
      placer->Place({window.data(), from.width * 3}, placement, canvas, expected.data());
      CHECK(placer->Place(excerpt, placement, canvas, slot.data(), true) == Status::kOk);
      CHECK(slot == expected);
      for (const uint32_t tile : {20, 79}) {
        uint8_t& byte = image[excerpt.header.begin(tile)];
        byte ^= 1;
        CHECK(placer->Place(excerpt, placement, canvas, slot.data(), true) == Status::kBadChecksum);
        byte ^= 1;
      }
    }
  }
}

void EachPixelGetsTheWeightOfItsClass() {
  Random random(7);
  std::vector<float> by_class;
  while (by_class.size() < 65536) by_class.push_back(by_class.size() / 3.f);
  for (uint32_t round = 0; round < 16; ++round) {
    const Shape shape{1 + round, 200 + round, 1, 1 + round % 2};
    const Bytes mask = MakePixels(shape, round / 2 % 2 ? kRegions : kNoise, random);
    std::vector<float> expected(round + shape.height * shape.width + 1, -1);
    for (size_t i = 0; i < shape.height * shape.width; ++i) {
      expected[round + i] = by_class[shape.depth == 1 ? mask[i] : Get<uint16_t>(&mask[2 * i])] / 2;
    }
    ForEachTarget([&](Target target) {
      std::vector<float> out(expected.size(), -1);
      PixelWeigher(target)(mask.data(), shape, by_class.data(), 0.5, round / 4 % 2, &out[round]);
      CHECK(out == expected);
    });
  }
}

}  // namespace

void RunDctChecks();

}  // namespace liquid::testing

int main() {
  using namespace liquid::testing;
  ForEachTarget([](liquid::Target target) { std::printf("target %s\n", TargetName(target)); });
  RUN(ChecksumMatchesItsBitwiseDefinition);
  RUN(AllTargetsWriteTheSameBytesAndReadThemBack);
  RUN(AWindowNeedsOnlyItsChunksAndWritesOnlyItsPixels);
  RUN(AWindowVerifiesExactlyTheTilesUnderIt);
  RUN(StreamedOutputIsTheSame);
  RUN(EveryCutAndEveryChangedByteIsRefused);
  RUN(DecodersAgreeOnDamageThatPassesTheChecksums);
  RUN(AHeaderPastTheLimitsIsRefused);
  RUN(PlacementMatchesTheReference);
  RUN(VectorResizingMatchesTheReference);
  RUN(VectorPickingMatchesTheReference);
  RUN(RawRowsAreVerifiedOnTheirWayOut);
  RUN(ALargeWindowIsResizedBandByBand);
  RUN(EachPixelGetsTheWeightOfItsClass);
  RunDctChecks();
}
