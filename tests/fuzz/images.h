// What a fuzzer's bytes mean to the decoders' harnesses: a few choices, then an image.
// Include it once in a program.
#pragma once

#include "tests/fuzz/harness.h"
#include "tests/native/dct_cases.h"

namespace liquid::testing {

// Sizes that are made to fit, so that an input gets further after bytes were added or taken out.
enum Repair : uint8_t { kLastChunk = 1, kLastTile = 2, kOnlyBody = 4 };

inline void RepairAndSeal(uint8_t repairs, Bytes& image) {
  if (image.size() < kFixedHeaderBytes) return;
  const Shape shape{Get<uint32_t>(&image[8]), Get<uint32_t>(&image[12]), image[7], image[6]};
  if (!shape.well_formed() || !shape.within_limits()) return;
  const auto format = Format(image[5]);
  const bool old = image[4] == 1;
  const Grid grid = old ? GridOf(format, shape, 1, 0, 1) : GridOf(format, shape, image[20]);
  const uint32_t least = kVersion1FixedBytes + grid.table_bytes();
  const Header header{format, shape, grid, image.data(), old ? least : Get<uint32_t>(&image[16])};
  if (header.size < least || header.size > image.size()) return;
  if (repairs & kLastChunk) Put<uint32_t>(image.size(), &image[header.size - 12]);

  const size_t last = header.begin(grid.count() - 1), table = old ? 4 * shape.tiles_across() : 0;
  const size_t front = table + kDescriptorBytes;
  if (last >= header.size && last + front <= image.size()) {
    if (old && repairs & kLastTile) Put<uint32_t>(image.size() - last, &image[last + table - 4]);
    if (repairs & kOnlyBody) Put<uint16_t>(image.size() - last - front, &image[last + front - 2]);
  }
  Reseal(header, image);
}

struct Input {
  // `size` is at least kChoiceBytes.
  Input(const uint8_t* data, size_t size)
      : random(Get<uint32_t>(data + 1)), image(data + kChoiceBytes, data + size) {
    RepairAndSeal(data[0], image);
  }

  Random random;
  Bytes image;
};

std::vector<Bytes> Seeds() {
  constexpr Shape kShapes[] = {{1, 1, 1, 1},  {8, 8, 1, 1},  {64, 64, 1, 1}, {9, 17, 3, 1},
                               {3, 70, 2, 1}, {66, 5, 4, 1}, {10, 9, 1, 2},  {5, 12, 3, 2},
                               {2, 3, 16, 2}, {7, 9, 5, 1},  {16, 64, 3, 1}, {65, 65, 1, 2}};
  Random random(1);
  std::vector<Bytes> seeds;
  for (const Shape& shape : kShapes) {
    for (const Format format : {Format::kPacked, Format::kDense, Format::kRaw}) {
      for (uint32_t content = 0; content < (format == Format::kRaw ? 1 : kContents); ++content) {
        Bytes seed = Encoded(format, shape, MakePixels(shape, Content(content), random));
        if (random() % 3 == 0) seed = AsVersion1(seed);
        seed.insert(seed.begin(), kChoiceBytes, 0);
        seed[0] = format == Format::kRaw ? kLastChunk : kLastChunk | kLastTile;
        seeds.push_back(seed);
      }
    }
  }
  for (uint32_t number = 0; number < 70; ++number) {
    const Shape& shape = kShapes[number % std::size(kShapes)];
    DctCase c(FrameOfKind(shape.height, shape.width, number), Spectrum(number % kSpectra), random);
    Bytes seed = c.Image(1 + random() % 8, 1 + random() % 4);
    seed.insert(seed.begin(), kChoiceBytes, 0);
    seed[0] = kLastChunk;
    seeds.push_back(seed);
  }
  return seeds;
}

}  // namespace liquid::testing
