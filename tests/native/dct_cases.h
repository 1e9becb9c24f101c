// The images that every decoder of `dct` is tested on. Their coefficients are made up, so these
// tests need no libjpeg. tests/images/test_dct.py holds the pixels to libjpeg-turbo's.
#pragma once

#include "custom_ops/codec/dct.h"
#include "custom_ops/codec/reference.h"
#include "tests/native/cases.h"

namespace liquid::testing {

// Between them they reach every width, long runs of patches, skips, and samples that are clamped.
enum Spectrum { kFalling, kLowOnly, kSparse, kLoud, kFlat, kSpectra };

struct DctCase {
  DctCase(const dct::Frame& frame, Spectrum spectrum, Random& random) : frame(frame) {
    for (uint32_t c = 0; c < frame.components(); ++c) {
      for (uint16_t& step : tables[c]) step = spectrum == kLoud ? 1 : 1 + random() % 4;
      const dct::Component own = frame.component(c);
      blocks[c].resize(64 * DivideUp(own.height, kBlock) * DivideUp(own.width, kBlock));
      const auto within = [&](int most) { return int(random() % (2 * most + 1)) - most; };
      for (size_t at = 0; at < blocks[c].size(); at += 64) {
        int16_t* const block = &blocks[c][at];
        const int loudness = 1 + random() % 12;
        for (int i = 1; i < 64; ++i) {
          if (spectrum == kFalling) block[i] = within(4 * loudness / (i / 8 + i % 8 + 3));
          if (spectrum == kLowOnly && i / 8 < 4 && i % 8 < 4) block[i] = within(loudness);
          if (spectrum == kSparse && random() % 150 == 0) block[i] = within(4 * loudness);
          if (spectrum == kLoud) block[i] = within(i < 10 ? (1 << i) / 2 : 100);
        }
        if (spectrum == kLoud) block[1 + random() % 63] = within(1023);
        block[0] = spectrum == kFlat ? 77 : within(spectrum == kLoud ? 1023 : 250);
      }
    }
  }

  dct::Coefficients coefficients() {
    dct::Coefficients all{
        frame, {}, [this](uint32_t c, uint32_t row) {
          return &blocks[c][64 * row * DivideUp(frame.component(c).width, kBlock)];
        }};
    std::memcpy(all.tables, tables, sizeof tables);
    return all;
  }

  // Empty if the encoder refuses it.
  Bytes Image(uint32_t orientation, uint32_t channels, dct::Aim aim = dct::Aim::kSize,
              Target target = BestTarget()) {
    Bytes out(dct::EncodedBound(frame));
    const size_t size = dct::Encode(coefficients(), orientation, channels, out.data(), aim, target);
    return Bytes(out.begin(), out.begin() + size);
  }

  dct::Frame frame;
  uint16_t tables[dct::kMaxComponents][64] = {};
  std::vector<int16_t> blocks[dct::kMaxComponents];
};

// Grey, then YCbCr in its four samplings, then RGB in two.
inline dct::Frame FrameOfKind(uint32_t height, uint32_t width, uint32_t kind) {
  kind %= 7;
  if (kind == 0) return {height, width, dct::Colors::kGrey, 0, 0};
  if (kind >= 5) return {height, width, dct::Colors::kRgb, kind - 5, kind - 5};
  return {height, width, dct::Colors::kYCbCr, (kind - 1) / 2, (kind - 1) % 2};
}

// The reference decoder's pixels, which are empty if it refuses the window.
inline Bytes DctReference(const Bytes& image, const Window& window) {
  const Header header = HeaderOf(image);
  Bytes pixels(window.height * window.width * header.shape.channels);
  const Status status = DecodeDctReference(Excerpt::OfImage(header, window), pixels.data());
  return status == Status::kOk ? pixels : Bytes();
}

// Half of them start or end within two pixels of a group's edge, where the margin matters.
inline Window WindowNearEdges(const Shape& shape, Random& random) {
  const auto side = [&](uint32_t size) {
    uint32_t ends[2];
    for (uint32_t& end : ends) {
      end = random() % size;
      if (random() % 2) end = std::min<uint32_t>(end / 32 * 32 + 30 + random() % 4, size - 1);
    }
    return std::pair(std::min(ends[0], ends[1]), std::max(ends[0], ends[1]) + 1);
  };
  const auto [top, bottom] = side(shape.height);
  const auto [left, right] = side(shape.width);
  return {top, left, bottom - top, right - left};
}

// Calls visit(DctCase&, const Bytes& image, Random&) for every sampling, turn, channel count and
// spectrum, at sizes from one pixel to several tiles and to more than one strip.
template <class Visit>
void ForEachDctCase(Visit visit) {
  Random random(1);
  uint32_t number = 0;
  const auto in_all_kinds = [&](uint32_t height, uint32_t width) {
    for (uint32_t kind = 0; kind < 7; ++kind, ++number) {
      const uint32_t orientation = number % 3 ? 1 + number % 8 : 1;
      const uint32_t channels = random() % 2 ? 3 : 1 + random() % 4;
      context = "dct " + std::to_string(height) + "x" + std::to_string(width) + ", case " +
                std::to_string(number);
      DctCase c(FrameOfKind(height, width, kind), Spectrum(number % kSpectra), random);
      visit(c, c.Image(orientation, channels), random);
    }
  };
  for (const uint32_t n : {1, 2, 3, 4, 5, 8, 17, 32, 33, 64, 65, 66})
    in_all_kinds(1 + n * 37 % 70, n);
  in_all_kinds(1, 1);
  in_all_kinds(64, 64);
  in_all_kinds(131, 134);
  in_all_kinds(3, dct::kStripWidth + 70);
}

}  // namespace liquid::testing
