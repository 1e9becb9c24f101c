// The test matrix that every decoder must pass, and ways to damage an image.
// Buffers are of exactly the right size, so that ASan sees any access past them.
#pragma once

#include <algorithm>
#include <memory>
#include <random>
#include <vector>

#include "custom_ops/codec/codec.h"
#include "custom_ops/codec/crc32c.h"
#include "custom_ops/geometry/crop.h"
#include "tests/native/check.h"

namespace liquid::testing {

using Bytes = std::vector<uint8_t>;
using Random = std::mt19937;

// Between them they reach every width, both predictors, both codings, zero blocks, constant planes
// and long unary runs.
enum Content { kNoise, kPhoto, kConstant, kRegions, kSpikes, kPatches, kContents };

inline Bytes MakePixels(const Shape& shape, Content content, Random& random) {
  Bytes pixels(shape.bytes());
  const uint32_t base = random(), grain = 1 + random() % (shape.depth == 1 ? 7 : 12);
  uint8_t* out = pixels.data();
  for (uint32_t y = 0; y < shape.height; ++y) {
    for (uint32_t x = 0; x < shape.width; ++x) {
      const uint32_t shared = random() % (1u << (grain + x / 24 + y / 40) % 9);
      for (uint32_t c = 0; c < shape.channels; ++c, out += shape.depth) {
        const uint32_t noise = random(), bell = (noise % (1u << grain)) >> (noise >> 28) % 4;
        const uint32_t values[kContents] = {
            noise,
            base + 3 * x + (x * y) / 16 + 40 * c + shared + bell / 4,
            base * (c + 1),
            base * ((x + y / 2) / 37 + y / 29 + c),
            base + (noise % 200 == 0 ? noise >> 8 : noise >> 31),
            base + ((x / 8 * 7 + y / 8 * 5) % 11 == 0 || y / 16 % 4 == 1 ? 0 : bell),
        };
        std::memcpy(out, &values[content], shape.depth);
      }
    }
  }
  return pixels;
}

inline Bytes Encoded(Format format, const Shape& shape, const Bytes& pixels,
                     Target target = BestTarget()) {
  static const auto scratch = std::make_unique<Scratch>();
  Bytes out(EncodedBound(format, shape));
  const size_t size = Encode(format, shape, pixels.data(), out.data(), scratch.get(), target);
  return Bytes(out.begin(), out.begin() + size);
}

inline Window RandomWindow(uint32_t height, uint32_t width, Random& random) {
  const uint32_t top = random() % height, left = random() % width;
  return {top, left, uint32_t(1 + random() % (height - top)),
          uint32_t(1 + random() % (width - left))};
}

inline Bytes Cropped(const Bytes& pixels, const Shape& shape, const Window& window) {
  Bytes out;
  for (uint32_t y = window.top; y < window.bottom(); ++y) {
    const uint8_t* row = &pixels[y * shape.row_bytes() + window.left * shape.planes()];
    out.insert(out.end(), row, row + window.width * shape.planes());
  }
  return Bytes(out.begin(), out.end());
}

inline Header HeaderOf(const Bytes& image) {
  Header header;
  CHECK(ParseImage(image.data(), image.size(), &header) == Status::kOk);
  return header;
}

inline Bytes ExcerptBytes(const Bytes& image, const Window& window) {
  const Excerpt excerpt = Excerpt::OfImage(HeaderOf(image), window);
  Bytes out(excerpt.gathered_size());
  excerpt.Gather(out.data());
  return out;
}

// Makes the checksums right again, but for chunks that lie outside the image.
inline void Reseal(const Header& header, Bytes& image) {
  for (uint32_t chunk = 0; chunk < header.grid.count(); ++chunk) {
    const uint32_t begin = header.begin(chunk), end = header.begin(chunk + 1);
    if (begin > end || end > image.size()) continue;
    Put(Crc32c(image.data() + begin, end - begin), &image[header.entry(chunk) - header.bytes + 4]);
  }
  Put(Crc32c(image.data(), header.size - 4), &image[header.size - 4]);
}

// The same tiles, as version 1 lays them out.
inline Bytes AsVersion1(const Bytes& image) {
  const Header header = HeaderOf(image);
  const Grid grid = GridOf(header.format, header.shape, 1, 0, 1);
  const uint32_t header_bytes = kVersion1FixedBytes + grid.table_bytes();
  const uint32_t tiles = header.format == Format::kRaw ? 0 : header.grid.columns();
  Bytes old(image.begin(), image.begin() + kVersion1FixedBytes);
  old[4] = 1;
  old.resize(header_bytes);
  for (uint32_t band = 0; band < grid.rows(); ++band) {
    const uint32_t begin = header.begin(band, 0), at = old.size();
    old.resize(at + 4 * tiles);
    for (uint32_t tile = 0; tile < tiles; ++tile) {
      Put(4 * tiles + header.begin(band, tile + 1) - begin, &old[at + 4 * tile]);
    }
    old.insert(old.end(), image.begin() + begin, image.begin() + header.begin(band + 1, 0));
    Put<uint32_t>(old.size(), &old[kVersion1FixedBytes + kChunkEntryBytes * band]);
  }
  Reseal({header.format, header.shape, grid, old.data(), header_bytes}, old);
  return Bytes(old.begin(), old.end());
}

// Changes a few bytes in the chunks and makes the checksums right again.
inline Bytes DamagedPastChecksums(Bytes image, Random& random) {
  const Header header = HeaderOf(image);
  const size_t begin = header.size, size = image.size() - begin;
  for (int left = 1 + random() % 3; left > 0; --left) {
    // Tables and descriptors come first, and are few, so aim at them half of the time.
    const size_t at = begin + random() % (random() % 2 ? size : std::min<size_t>(size, 80));
    if (random() % 3 == 0) {
      std::swap(image[at], image[begin + (at - begin + 1) % size]);
    } else {
      image[at] ^= random() % 2 ? 1 << random() % 8 : random();
    }
  }
  Reseal(header, image);
  return image;
}

struct Case {
  Format format;
  Shape shape;
  Content content;
  Bytes pixels;
  uint32_t version = kVersion;
};

inline Bytes ImageOf(const Case& c) {
  const Bytes image = Encoded(c.format, c.shape, c.pixels);
  return c.version == 1 ? AsVersion1(image) : image;
}

// Calls visit(const Case&, Random&) for every format, depth, channel count and content, and for
// every height and width from 1 to past a tile. A third of them are of version 1.
template <class Visit>
void ForEachCase(Visit visit) {
  Random random(1);
  const auto in_all_formats = [&](const Shape& shape, uint32_t content) {
    Case c{Format::kRaw, shape, Content(content), MakePixels(shape, Content(content), random)};
    for (const Format format : {Format::kPacked, Format::kDense, Format::kRaw}) {
      c.format = format;
      c.version = random() % 3 == 0 ? 1 : kVersion;
      context = "format " + std::to_string(int(format)) + ", " + std::to_string(shape.height) +
                "x" + std::to_string(shape.width) + "x" + std::to_string(shape.channels) +
                ", depth " + std::to_string(shape.depth) + ", content " + std::to_string(content) +
                ", version " + std::to_string(c.version);
      visit(c, random);
    }
  };
  for (uint32_t depth = 1; depth <= 2; ++depth) {
    for (uint32_t n = 1; n <= 70; ++n) {
      in_all_formats({n, 1 + n * 37 % 70, 1 + n % 4, depth}, n % kContents);
      in_all_formats({1 + n * 11 % 70, n, 1 + n / 2 % 4, depth}, kPhoto);
    }
    for (uint32_t channels = 1; channels <= kMaxChannels; ++channels) {
      in_all_formats({1, 1, channels, depth}, kNoise);
      in_all_formats({66, 75, channels, depth}, channels % kContents);
    }
    for (uint32_t content = 0; content < kContents; ++content) {
      in_all_formats({128, 128, 3, depth}, content);
      in_all_formats({131, 197, 1, depth}, content);
    }
  }
}

// A random placement of a `shape` image in a slot that it also makes up. `class_map` is filled
// in, and used by some of the canvases.
inline std::pair<Placement, Canvas> RandomPlacement(const Shape& shape, Bytes* class_map,
                                                    Random& random) {
  const Window from = RandomWindow(shape.height, shape.width, random);
  const auto side = [&](uint32_t same) {
    return uint32_t(random() % 3 == 0 ? same : 1 + random() % 70);
  };
  const auto margin = [&] { return uint32_t(random() % 2 * (random() % 5)); };
  const Window to{margin(), margin(), side(from.height), side(from.width)};
  Canvas canvas{{to.bottom() + margin(), to.right() + margin(), shape.channels, shape.depth},
                Filter(random() % 5),
                uint32_t(random() % (1u << 8 * shape.depth)),
                nullptr};
  if (canvas.filter == Filter::kNearest && random() % 2) {
    class_map->resize(shape.depth << 8 * shape.depth);
    for (size_t i = 0; i < class_map->size(); ++i) (*class_map)[i] = i * 151 >> 3;
    canvas.class_map = class_map->data();
  }
  Placement placement{from, to, 0};
  if (random() % 4 == 0) {
    const Window kept{uint32_t(random() % 9), uint32_t(random() % 9), to.height, to.width};
    const Size resized{kept.bottom() + margin(), kept.right() + margin()};
    placement = CutFromResized({shape.height, shape.width}, resized, kept, to);
  }
  placement.flip = random() % 2;
  return {placement, canvas};
}

}  // namespace liquid::testing
