// The CUDA kernels against the references. The stand-in runs these, and so does a real GPU.
#include "custom_ops/codec/reference.h"
#include "tests/native/cuda_batch.h"
#include "tests/native/dct_cases.h"

namespace liquid::testing {
namespace {

constexpr Format kFormats[] = {Format::kPacked, Format::kDense, Format::kRaw};

Case MakeCase(Format format, const Shape& shape, Content content, Random& random) {
  return {format, shape, content, MakePixels(shape, content, random)};
}

// Holds the kernels to the reference's verdict on `image`, and to its pixels. Returns the verdict.
bool AgreesWithTheReference(const Bytes& image, Random& random) {
  Header header;
  CHECK(ParseImage(image.data(), image.size(), &header) == Status::kOk);
  Bytes pixels(header.shape.bytes());
  const bool sound = DecodeReference(header, pixels.data()) == Status::kOk;
  Batch batch(header.shape);
  batch.AddExcerpt(image, header.shape, pixels, {Whole(header.shape), Whole(header.shape), 0});
  CHECK(batch.Run(random) == (sound ? -1 : 0));
  CHECK(!sound || batch.SlotIsRight(0));
  return sound;
}

// A dense image of one plane of one tile, with this body.
Bytes ImageOfBody(uint32_t width, uint8_t flags, const Bytes& body) {
  const Shape shape{kTile, width, 1, 1};
  const uint32_t tile_bytes = kDescriptorBytes + body.size();
  Bytes image(kFixedHeaderBytes + GridOf(Format::kDense, shape).table_bytes() + tile_bytes);
  ImageWriter writer(Format::kDense, shape, image.data());
  Put<uint32_t>(flags | 77 << 8 | body.size() << 16, writer.next());
  std::copy(body.begin(), body.end(), writer.next() + kDescriptorBytes);
  writer.Add(tile_bytes);
  writer.Seal();
  return image;
}

// Slots of unequal images in all formats, and ready ones.
Batch MixedBatch(const Canvas& canvas, size_t count, uint32_t max_side, Random& random) {
  Batch batch(canvas);
  while (batch.slots.size() < count) {
    if (random() % 4 == 0) {
      batch.AddReady(MakePixels(canvas.shape, kNoise, random));
      continue;
    }
    const Shape shape{uint32_t(1 + random() % max_side), uint32_t(1 + random() % max_side),
                      canvas.shape.channels, canvas.shape.depth};
    Window from = RandomWindow(shape.height, shape.width, random);
    Window to = RandomWindow(canvas.shape.height, canvas.shape.width, random);
    if (random() % 2) {
      from.height = to.height = std::min(from.height, to.height);
      from.width = to.width = std::min(from.width, to.width);
    }
    batch.AddImage(MakeCase(kFormats[random() % 3], shape, Content(random() % kContents), random),
                   {from, to, uint32_t(random() % 2)});
  }
  return batch;
}

void WholeImagesAndWindowsMatchTheirPixels() {
  ForEachCase([](const Case& c, Random& random) {
    for (const Window& from :
         {Whole(c.shape), RandomWindow(c.shape.height, c.shape.width, random)}) {
      Batch batch(Shape{from.height, from.width, c.shape.channels, c.shape.depth});
      batch.AddImage(c, {from, Whole(batch.canvas.shape), 0});
      batch.RunAndCompare(random);
    }
  });
}

void PlacementMatchesTheReference() {
  ForEachCase([](const Case& c, Random& random) {
    Bytes class_map;
    auto [placement, canvas] = RandomPlacement(c.shape, &class_map, random);
    Batch resized(canvas);
    resized.AddImage(c, placement);
    resized.RunAndCompare(random);

    // Without a resize, the decode launch flips and maps by itself.
    placement.cut_down = placement.cut_across = {};
    placement.to.height = placement.from.height;
    placement.to.width = placement.from.width;
    canvas.shape.height = placement.to.bottom() + random() % 3;
    canvas.shape.width = placement.to.right() + random() % 40;
    Batch direct(canvas);
    direct.AddImage(c, placement);
    direct.RunAndCompare(random);
  });
}

void BatchesMixSizesFormatsAndReadySlots() {
  Random random(5);
  for (uint32_t round = 0; round < 18; ++round) {
    context = "round " + std::to_string(round);
    const Shape shape{90 + round, 120 + 4 * round, 1 + round % 4, 1 + round / 9};
    Batch batch = MixedBatch({shape, Filter(round % 5), 0x1234, nullptr}, round % 9, 260, random);
    if (round % 2) batch.most_scratch = 260 * 481 * shape.planes() + (64 << 10);  // So, in slices.
    batch.RunAndCompare(random);
  }
  for (const size_t count : {32, 33, 1100}) {  // Finding a slot takes one, two and three steps.
    context = std::to_string(count) + " slots";
    MixedBatch({{2, 3, 1, 1}, Filter::kBilinear, 9, nullptr}, count, 4, random)
        .RunAndCompare(random);
  }
}

void ExtremeRatiosResize() {
  Random random(6);
  for (const uint32_t depth : {1, 2}) {
    const Case c = MakeCase(Format::kPacked, {3, 3000, 1, depth}, kNoise, random);
    for (const Filter filter : {Filter::kBilinear, Filter::kAntialias, Filter::kNearest,
                                Filter::kBicubic, Filter::kBicubicAntialias}) {
      Batch batch(Canvas{{40, 700, 1, depth}, filter, 1, nullptr});
      batch.AddImage(c, {Whole(c.shape), {5, 5, 1, 1}, 0});
      batch.AddImage(c, {{1, 2047, 1, 2}, {0, 0, 40, 700}, 1});
      batch.RunAndCompare(random);
    }
  }
}

void DamageThatPassesTheChecksumsGetsTheReferencesVerdict() {
  int verdicts[2] = {};
  ForEachCase([&](const Case& c, Random& random) {
    if (c.format == Format::kRaw) return;
    const Bytes image = ImageOf(c);
    for (int round = 0; round < 3; ++round) {
      ++verdicts[AgreesWithTheReference(DamagedPastChecksums(image, random), random)];
    }
  });
  CHECK(verdicts[false] > 100 && verdicts[true] > 100);
}

// Our encoder writes no code 9, no quotient that overflows, and no body too large to stage.
void RiceBodiesThatOnlyTheFormatAllowsAreRead() {
  Random random(7);
  int unstaged = 0;
  for (uint32_t round = 0; round < 120; ++round) {
    context = "round " + std::to_string(round);
    const uint32_t width = round % 2 ? kTile : 1 + random() % kTile;
    Bytes body(4 * DivideUp(width, kBlock));
    size_t low_bytes = 0, quotients = 0;
    for (size_t block = 0; block < 2 * body.size(); ++block) {
      const uint32_t code = round < 2 ? 9 * round : random() % 10;
      body[block / 2] |= code << 4 * (block % 2);
      if (code > 0) low_bytes += kBlock * (code - 1), quotients += kBlock * kBlock;
    }
    for (; low_bytes > 0; --low_bytes) body.push_back(random());
    for (size_t bit = 8 * body.size(); quotients > 0; --quotients, ++bit) {
      bit += random() % 100 == 0 ? random() % 600 : random() % (1 + round % 7);
      body.resize(bit / 8 + 1);
      body[bit / 8] |= 1 << bit % 8;
    }
    body.resize(round % 20 == 3 ? 65535 : body.size() + random() % 6);
    unstaged += body.size() > 5000;
    CHECK(AgreesWithTheReference(ImageOfBody(width, kRice, body), random));
    body.back() ^= 0x80;
    CHECK(!AgreesWithTheReference(ImageOfBody(width, kRice, body), random));
  }
  CHECK(unstaged > 10 && unstaged < 110);
}

void BodiesOfOneRepeatedByteGetTheReferencesVerdict() {
  Random random(8);
  int verdicts[2] = {};
  for (const uint8_t byte : {0x00, 0x01, 0x11, 0x88, 0x99, 0xAA, 0xFF}) {
    for (const size_t size : {1, 3, 4, 7, 8, 9, 31, 32, 33, 200, 4360, 4361, 65535}) {
      context = std::to_string(size) + " of " + std::to_string(byte);
      for (const uint8_t flags : {uint8_t{0}, kRice}) {
        for (const uint32_t width : {1, 64}) {
          ++verdicts[AgreesWithTheReference(ImageOfBody(width, flags, Bytes(size, byte)), random)];
        }
      }
    }
  }
  CHECK(verdicts[false] > 10 && verdicts[true] > 10);
}

// A warp measures 32 runs at a time.
void ATileIsFoundBelowManyRuns() {
  Random random(15);
  const Case c = MakeCase(Format::kPacked, {67 * kTile, 2 * kTile + 1, 1, 1}, kRegions, random);
  const Window from{kTile + 3, kTile + 60, 66 * kTile - 5, 5};
  Batch batch(Shape{from.height, from.width, 1, 1});
  batch.AddImage(c, {from, Whole(batch.canvas.shape), 0});
  batch.RunAndCompare(random);
}

void InVersion1OnlyTheTilesUnderTheWindowAreJudged() {
  Random random(13);
  Case c = MakeCase(Format::kPacked, {1, 3 * kTile, 1, 1}, kConstant, random);
  c.version = 1;
  Batch batch(Shape{1, kTile, 1, 1});
  batch.AddImage(c, {{0, kTile, 1, kTile}, Whole(batch.canvas.shape), 0});
  uint8_t* table = &batch.input[HeaderOf(batch.input).size];
  Put(0u, table + 8);  // The third tile's end.
  batch.RunAndCompare(random);
  // Those four zeros would pass for the second tile, were a tile allowed inside the table.
  Put(8u, table);
  Put(12u, table + 4);
  CHECK(batch.Run(random) == 0);
}

void EveryCutAndEveryChangeToAHeaderIsRefusedOrHarmless() {
  Random random(9);
  for (uint32_t round = 0; round < 5; ++round) {
    Case c = MakeCase(kFormats[round % 3], {130, 3, 1, 1}, kPhoto, random);
    c.version = round % 2 ? 1 : kVersion;
    const uint32_t table = c.version == 1 ? kVersion1FixedBytes : kFixedHeaderBytes;
    Batch sound(c.shape);
    sound.AddImage(c, {Whole(c.shape), Whole(c.shape), 0});
    for (size_t size = 0; size < sound.input.size(); size += size < 60 ? 1 : 37) {
      context = "cut at " + std::to_string(size);
      Batch batch = sound;
      batch.input.resize(batch.slots[0].size = size);
      CHECK(batch.Run(random) == 0);
    }
    for (size_t bit = 0; bit < 8 * HeaderOf(sound.input).size; ++bit) {
      context = "bit " + std::to_string(bit);
      Batch batch = sound;
      const size_t at = bit / 8;
      batch.input[at] ^= 1 << bit % 8;
      const bool refused = batch.Run(random) == 0;
      // Only the host's checksums can tell a changed format or size from a true one.
      if (at == 5 || (at >= 8 && at < 16)) continue;
      const bool checksum = at >= table && ((at - table) % 8 >= 4 || at - table >= 24);
      CHECK(refused || batch.SlotIsRight(0));
      CHECK(checksum ? !refused : refused || at >= table);
    }
  }
}

void ADamagedSlotOrPlacementHarmsNoOtherSlot() {
  Random random(10);
  int verdicts[2] = {};
  for (uint32_t round = 0; round < 30; ++round) {
    const Canvas canvas{{20, 30, 1 + round % 3, 1 + round % 2}, Filter(round / 2 % 3), 3, nullptr};
    const Batch sound = MixedBatch(canvas, 3, 80, random);
    for (uint32_t field = 0; field < 12; ++field) {
      context = "round " + std::to_string(round) + ", field " + std::to_string(field);
      const int64_t changes[] = {1, -1, 64, -64, 1 << 19, INT32_MAX, INT32_MIN, INT64_MIN};
      const uint64_t change = changes[random() % std::size(changes)];
      Batch batch = sound;
      auto* at = field < 3 ? reinterpret_cast<uint8_t*>(&batch.slots[1]) + 8 * field
                           : reinterpret_cast<uint8_t*>(&batch.placements[1]) + 4 * (field - 3);
      field < 3 ? Put(Get<uint64_t>(at) + change, at)
                : Put<uint32_t>(Get<uint32_t>(at) + change, at);
      const int64_t malformed = batch.Run(random);
      CHECK(malformed == 1 || (malformed == -1 && field != 2));
      CHECK(batch.SlotIsRight(0) && batch.SlotIsRight(2));
      ++verdicts[malformed == -1];
    }
  }
  CHECK(verdicts[false] > 100 && verdicts[true] > 10);
}

void TheLowestMalformedSlotIsReported() {
  Random random(11);
  const Case c = MakeCase(Format::kDense, {9, 9, 3, 1}, kPhoto, random);
  Batch sound(c.shape);
  for (int slot = 0; slot < 6; ++slot) sound.AddImage(c, {Whole(c.shape), Whole(c.shape), 0});
  for (uint32_t damaged = 1; damaged < 64; ++damaged) {
    Batch batch = sound;
    for (int slot = 0; slot < 6; ++slot) {
      if (!(damaged >> slot & 1)) continue;
      // The host finds one kind of damage, and the device the other.
      if (random() % 3 == 0) {
        batch.slots[slot].kind = Slot::Kind(2);
      } else {
        batch.input[batch.slots[slot].offset + HeaderOf(ImageOf(c)).size] = 0x80;
      }
    }
    CHECK(batch.Run(random) == __builtin_ctz(damaged));
    for (int slot = 0; slot < 6; ++slot) CHECK(damaged >> slot & 1 || batch.SlotIsRight(slot));
  }
}

void AddDct(const Bytes& image, const Placement& placement, Batch* batch) {
  const Shape shape = HeaderOf(image).shape;
  batch->AddExcerpt(ExcerptBytes(image, placement.from), shape, DctReference(image, Whole(shape)),
                    placement);
}

void DctImagesWindowsAndPlacementsMatchTheReference() {
  ForEachDctCase([](DctCase&, const Bytes& image, Random& random) {
    const Shape shape = HeaderOf(image).shape;
    CHECK(AgreesWithTheReference(image, random));

    const Window from = WindowNearEdges(shape, random);
    Batch direct(Shape{from.height + 1, from.width + 2, shape.channels, 1});
    AddDct(image, {from, {1, 1, from.height, from.width}, uint32_t(random() % 2)}, &direct);
    direct.RunAndCompare(random);

    Bytes class_map;
    const auto [placement, canvas] = RandomPlacement(shape, &class_map, random);
    Batch mixed = MixedBatch(canvas, 1, 20, random);
    AddDct(image, placement, &mixed);
    mixed.RunAndCompare(random);
  });
}

void DctDamagePastTheChecksumsGetsTheReferencesVerdict() {
  int verdicts[2] = {};
  ForEachDctCase([&](DctCase&, const Bytes& image, Random& random) {
    ++verdicts[AgreesWithTheReference(DamagedPastChecksums(image, random), random)];
  });
  CHECK(verdicts[false] > 15 && verdicts[true] > 15);
}

void AnExcerptInTheWrongLaunchIsRefused() {
  Random random(15);
  const Shape shape{9, 9, 3, 1};
  const Placement whole{Whole(shape), Whole(shape), 0};
  Batch sound(shape);
  AddDct(DctCase(FrameOfKind(9, 9, 4), kFalling, random).Image(1, 3), whole, &sound);
  sound.AddImage(MakeCase(Format::kPacked, shape, kPhoto, random), whole);
  for (const int slot : {0, 1}) {
    Batch batch = sound;
    batch.slots[slot].is_dct ^= true;
    CHECK(batch.Run(random) == slot && batch.SlotIsRight(1 - slot));
  }
  Batch deep(Shape{9, 9, 3, 2});
  deep.AddExcerpt(Bytes(sound.input.begin(), sound.input.begin() + sound.slots[0].size),
                  deep.canvas.shape, Bytes(deep.canvas.shape.bytes()), whole);
  CHECK(deep.Run(random) == 0);
}

void EachKindOfBlockRunsOnce() {
  Random random(14);
  for (const Shape& shape : {Shape{70, 70, 3, 1}, {20, 70, 1, 2}, {9, 9, 16, 2}}) {
    Batch batch(Canvas{shape, Filter::kAntialias, 5, nullptr});
    batch.AddReady(MakePixels(shape, kNoise, random));
    for (const Format format : kFormats) {
      for (const Content content : {kPhoto, kConstant, kSpikes}) {
        const Case c = MakeCase(format, shape, content, random);
        batch.AddImage(c, {Whole(shape), Whole(shape), content == kPhoto});
        batch.AddImage(c, {Whole(shape), {1, 1, 5, 7}, 0});
      }
    }
    if (shape.depth == 1) {
      const Bytes image = DctCase(FrameOfKind(70, 70, 4), kFalling, random).Image(6, 3);
      AddDct(image, {Whole(shape), Whole(shape), 1}, &batch);
    }
    batch.RunAndCompare(random);
  }
}

}  // namespace

void RunBarrierChecks() { RUN(EachKindOfBlockRunsOnce); }

void RunCudaChecks() {
  RunBarrierChecks();
  RUN(WholeImagesAndWindowsMatchTheirPixels);
  RUN(PlacementMatchesTheReference);
  RUN(BatchesMixSizesFormatsAndReadySlots);
  RUN(ExtremeRatiosResize);
  RUN(DamageThatPassesTheChecksumsGetsTheReferencesVerdict);
  RUN(RiceBodiesThatOnlyTheFormatAllowsAreRead);
  RUN(BodiesOfOneRepeatedByteGetTheReferencesVerdict);
  RUN(ATileIsFoundBelowManyRuns);
  RUN(InVersion1OnlyTheTilesUnderTheWindowAreJudged);
  RUN(EveryCutAndEveryChangeToAHeaderIsRefusedOrHarmless);
  RUN(ADamagedSlotOrPlacementHarmsNoOtherSlot);
  RUN(DctImagesWindowsAndPlacementsMatchTheReference);
  RUN(DctDamagePastTheChecksumsGetsTheReferencesVerdict);
  RUN(AnExcerptInTheWrongLaunchIsRefused);
  RUN(TheLowestMalformedSlotIsReported);
}

}  // namespace liquid::testing
