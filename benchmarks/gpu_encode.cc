#include "benchmarks/gpu_encode.h"

#include <algorithm>

#include "custom_ops/codec/container.h"

namespace liquid {
namespace {

using Bytes = std::vector<uint8_t>;

struct BitWriter {
  void Write(uint32_t value, int count) {
    for (int i = 0; i < count; ++i, ++bits) {
      if (bits % 8 == 0) bytes.push_back(0);
      bytes.back() |= (value >> i & 1) << bits % 8;
    }
  }

  Bytes bytes;
  size_t bits = 0;
};

// One plane's values, by strip, row and column.
struct Plane {
  uint8_t values[kStrips][kTile][kBlock] = {};

  uint32_t Sum(uint32_t strip, uint32_t block, int shift) const {
    uint32_t sum = 0;
    for (uint32_t i = 0; i < 64; ++i) sum += values[strip][kBlock * block + i / 8][i % 8] >> shift;
    return sum;
  }
  bool Present(uint32_t strip, uint32_t block) const { return Sum(strip, block, 0) > 0; }

  int Width(uint32_t strip, uint32_t y) const {
    const uint32_t largest = *std::max_element(values[strip][y], values[strip][y] + kBlock);
    return largest == 0 ? 0 : 32 - __builtin_clz(largest);
  }

  void WriteGroup(uint32_t strip, uint32_t y, int width, BitWriter& out) const {
    for (int bit = 0; bit < width; ++bit) {
      for (const uint8_t value : values[strip][y]) out.Write(value >> bit, 1);
    }
  }
};

Bytes PackedBody(const Plane& plane, uint32_t strips) {
  BitWriter out;
  for (uint32_t i = 0; i < strips * 8; ++i) out.Write(plane.Present(i / 8, i % 8), 1);
  const Bytes presence = out.bytes;
  if (presence == Bytes(strips)) return {};
  for (uint32_t i = 0; i < strips * kTile; ++i) {
    if (presence[i / kTile] >> i % kTile / 8 & 1) out.Write(plane.Width(i / kTile, i % kTile), 4);
  }
  for (uint32_t i = 0; i < strips * kTile; ++i) {
    plane.WriteGroup(i / kTile, i % kTile, plane.Width(i / kTile, i % kTile), out);
  }
  return out.bytes;
}

Bytes RiceBody(const Plane& plane, uint32_t strips) {
  BitWriter out;
  int ks[kStrips][8];  // -1 for an absent block.
  for (uint32_t i = 0; i < strips * 8; ++i) {
    int& k = ks[i / 8][i % 8] = plane.Present(i / 8, i % 8) ? 0 : -1;
    while (k >= 0 && plane.Sum(i / 8, i % 8, k) > plane.Sum(i / 8, i % 8, k + 1) + 64) ++k;
    out.Write(k + 1, 4);
  }
  for (uint32_t i = 0; i < strips * kTile; ++i) {
    plane.WriteGroup(i / kTile, i % kTile, ks[i / kTile][i % kTile / 8], out);
  }
  for (uint32_t x = 0; x < strips * kBlock; ++x) {
    for (uint32_t y = 0; y < kTile; ++y) {
      const int k = ks[x / 8][y / 8];
      if (k < 0) continue;
      for (int zeros = plane.values[x / 8][y][x % 8] >> k; zeros > 0; --zeros) out.Write(0, 1);
      out.Write(1, 1);
    }
  }
  return out.bytes;
}

struct Channel {
  uint8_t flags;
  uint32_t first;
  Plane planes[2];
  uint64_t cost;  // The bytes of its bit planes, if packed.
};

Channel Predict(const Shape& tile, const uint8_t* pixels, size_t stride, uint32_t channel,
                uint8_t flags) {
  const auto sample = [&](uint32_t y, uint32_t x, uint32_t c) -> uint32_t {
    const uint8_t* at = pixels + y * stride + x * tile.planes() + c * tile.depth;
    return tile.depth == 1 ? *at : Get<uint16_t>(at);
  };
  const auto at = [&](uint32_t y, uint32_t x) {
    return sample(y, x, channel) - (flags & kMinusGreen ? sample(y, x, 1) : 0);
  };
  Channel out{flags, at(0, 0), {}, 0};
  for (uint32_t y = 0; y < tile.height; ++y) {
    for (uint32_t x = 0; x < tile.width; ++x) {
      uint32_t prediction = y > 0 ? at(y - 1, x) : at(0, x - (x > 0));
      if (y > 0 && x > 0 && flags & kGradient) prediction += at(y, x - 1) - at(y - 1, x - 1);
      const uint32_t difference = at(y, x) - prediction;
      const int residual = tile.depth == 1 ? int8_t(difference) : int16_t(difference);
      const uint32_t value = residual < 0 ? -2 * residual - 1 : 2 * residual;
      for (uint32_t i = 0; i < 2; ++i) out.planes[i].values[x / 8][y][x % 8] = value >> 8 * i;
    }
  }
  for (uint32_t i = 0; i < tile.depth * kStrips * kTile; ++i) {
    out.cost += out.planes[i / kTile / kStrips].Width(i / kTile % kStrips, i % kTile);
  }
  return out;
}

void AppendTile(Format format, const Shape& tile, const uint8_t* pixels, size_t stride,
                Bytes& out) {
  size_t descriptor = out.size();
  out.resize(descriptor + kDescriptorBytes * tile.planes());
  for (uint32_t c = 0; c < tile.channels; ++c) {
    Channel best = Predict(tile, pixels, stride, c, 0);
    for (const uint8_t flags : {kGradient, kMinusGreen, uint8_t{kGradient | kMinusGreen}}) {
      if (flags & ~AllowedFlags(format, tile, c * tile.depth)) continue;
      if (const Channel other = Predict(tile, pixels, stride, c, flags); other.cost < best.cost) {
        best = other;
      }
    }
    for (uint32_t byte = 0; byte < tile.depth; ++byte, descriptor += kDescriptorBytes) {
      const uint32_t strips = DivideUp(tile.width, kBlock);
      const Bytes packed = PackedBody(best.planes[byte], strips);
      const Bytes rice = format == Format::kDense ? RiceBody(best.planes[byte], strips) : packed;
      const bool use_rice = rice.size() < packed.size();
      const Bytes& body = use_rice ? rice : packed;
      out[descriptor] = (byte == 0 ? best.flags : 0) | (use_rice ? kRice : 0);
      out[descriptor + 1] = best.first >> 8 * byte;
      Put<uint16_t>(body.size(), &out[descriptor + 2]);
      out.insert(out.end(), body.begin(), body.end());
    }
  }
}

}  // namespace

Bytes EncodePlainly(Format format, const Shape& shape, const uint8_t* pixels) {
  Bytes out(shape.header_bytes());
  for (uint32_t y = 0; y < shape.height; y += kTile) {
    const uint8_t* rows = pixels + y * shape.row_bytes();
    const uint32_t height = std::min(kTile, shape.height - y);
    if (format == Format::kRaw) {
      out.insert(out.end(), rows, rows + height * shape.row_bytes());
    } else {
      const size_t band = out.size();
      out.resize(band + 4 * shape.tiles_across());
      for (uint32_t x = 0; x < shape.width; x += kTile) {
        const Shape tile{height, std::min(kTile, shape.width - x), shape.channels, shape.depth};
        AppendTile(format, tile, rows + x * shape.planes(), shape.row_bytes(), out);
        Put<uint32_t>(out.size() - band, &out[band + 4 * (x / kTile)]);
      }
    }
    Put<uint32_t>(out.size(), &out[kFixedHeaderBytes + 8 * (y / kTile)]);
  }
  SealImage(format, shape, out.data());
  return out;
}

}  // namespace liquid
