#include "custom_ops/codec/reference.h"

#include <algorithm>

namespace liquid {
namespace {

// Hands out bits, lowest first. Past the end it gives zeros and remembers the overrun.
class BitReader {
 public:
  BitReader(const uint8_t* data, size_t size) : data_(data), bits_(8 * size) {}

  uint32_t Read(int count) {
    uint32_t value = 0;
    for (int i = 0; i < count; ++i, ++position_) {
      if (position_ < bits_) value |= uint32_t(data_[position_ / 8] >> (position_ % 8) & 1) << i;
    }
    return value;
  }
  bool overrun() const { return position_ > bits_; }
  size_t left() const { return overrun() ? 0 : bits_ - position_; }

 private:
  const uint8_t* data_;
  size_t bits_, position_ = 0;
};

using BytePlane = uint8_t[kTile][kTile];
using Widths = uint8_t[kStrips][kTile];  // By strip, then row.

bool ReadGroups(BitReader& in, const Widths& widths, BytePlane& plane) {
  for (uint32_t strip = 0; strip < kStrips; ++strip) {
    for (uint32_t y = 0; y < kTile; ++y) {
      if (widths[strip][y] > 8) return false;
      for (int bit = 0; bit < widths[strip][y]; ++bit) {
        for (uint32_t x = 0; x < kBlock; ++x) plane[y][strip * kBlock + x] |= in.Read(1) << bit;
      }
    }
  }
  return !in.overrun();
}

bool ReadPackedPlane(BitReader& in, uint32_t strips, BytePlane& plane) {
  uint8_t present[kStrips] = {};
  for (uint32_t strip = 0; strip < strips; ++strip) present[strip] = in.Read(8);
  Widths widths = {};
  for (uint32_t strip = 0; strip < strips; ++strip) {
    for (uint32_t y = 0; y < kTile; ++y) {
      if (present[strip] >> (y / kBlock) & 1) widths[strip][y] = in.Read(4);
    }
  }
  return ReadGroups(in, widths, plane) && in.left() == 0;
}

bool ReadRicePlane(BitReader& in, uint32_t strips, BytePlane& plane) {
  uint8_t codes[kStrips][kTile / kBlock] = {};
  Widths widths = {};
  for (uint32_t strip = 0; strip < strips; ++strip) {
    for (uint32_t block = 0; block < kTile / kBlock; ++block) {
      const uint8_t code = codes[strip][block] = in.Read(4);
      std::fill_n(&widths[strip][block * kBlock], kBlock, code == 0 ? 0 : code - 1);
    }
  }
  if (!ReadGroups(in, widths, plane)) return false;
  for (uint32_t x = 0; x < strips * kBlock; ++x) {
    for (uint32_t y = 0; y < kTile; ++y) {
      if (codes[x / kBlock][y / kBlock] == 0) continue;
      uint32_t quotient = 0;
      while (in.Read(1) == 0 && !in.overrun()) ++quotient;
      plane[y][x] |= quotient << widths[x / kBlock][y];
    }
  }
  while (in.left() > 0) {
    if (in.Read(1) != 0) return false;
  }
  return !in.overrun();
}

class TileReader {
 public:
  TileReader(Format format, const Shape& shape, uint8_t* out, size_t stride)
      : format_(format), shape_(shape), out_(out), stride_(stride) {}

  bool Read(const uint8_t* data, size_t size) {
    size_t position = kDescriptorBytes * shape_.planes();
    if (size < position) return false;
    for (uint32_t channel = 0; channel < shape_.channels; ++channel) {
      BytePlane planes[2] = {};
      uint32_t first = 0;
      for (uint32_t byte = 0; byte < shape_.depth; ++byte) {
        const uint32_t plane = channel * shape_.depth + byte;
        const uint8_t* descriptor = data + kDescriptorBytes * plane;
        const size_t body = Get<uint16_t>(descriptor + 2);
        if (descriptor[0] & ~AllowedFlags(format_, shape_, plane)) return false;
        if (body > size - position) return false;
        BitReader in(data + position, body);
        const auto read = descriptor[0] & kRice ? ReadRicePlane : ReadPackedPlane;
        if (body > 0 && !read(in, DivideUp(shape_.width, kBlock), planes[byte])) return false;
        first |= descriptor[1] << (8 * byte);
        position += body;
      }
      Predict(channel, first, Flags(data, channel) & kGradient, planes);
    }
    for (uint32_t channel = 0; channel < shape_.channels; ++channel) {
      if (Flags(data, channel) & kMinusGreen) AddGreen(channel);
    }
    return position == size;
  }

 private:
  uint8_t Flags(const uint8_t* tile, uint32_t channel) const {
    return tile[kDescriptorBytes * channel * shape_.depth];
  }
  uint8_t* Address(uint32_t y, uint32_t x, uint32_t channel) const {
    return out_ + y * stride_ + (x * shape_.channels + channel) * shape_.depth;
  }
  uint32_t At(uint32_t y, uint32_t x, uint32_t channel) const {
    const uint8_t* sample = Address(y, x, channel);
    return shape_.depth == 1 ? *sample : Get<uint16_t>(sample);
  }
  void Set(uint32_t y, uint32_t x, uint32_t channel, uint32_t value) {
    std::memcpy(Address(y, x, channel), &value, shape_.depth);
  }

  void Predict(uint32_t c, uint32_t first, bool gradient, const BytePlane (&planes)[2]) {
    for (uint32_t y = 0; y < shape_.height; ++y) {
      for (uint32_t x = 0; x < shape_.width; ++x) {
        uint32_t prediction;
        if (y == 0) {
          prediction = x == 0 ? first : At(0, x - 1, c);
        } else if (x == 0 || !gradient) {
          prediction = At(y - 1, x, c);
        } else {
          prediction = At(y, x - 1, c) + At(y - 1, x, c) - At(y - 1, x - 1, c);
        }
        const uint32_t zigzag = planes[0][y][x] | planes[1][y][x] << 8;
        Set(y, x, c, zigzag % 2 == 0 ? prediction + zigzag / 2 : prediction - (zigzag + 1) / 2);
      }
    }
  }

  void AddGreen(uint32_t channel) {
    for (uint32_t y = 0; y < shape_.height; ++y) {
      for (uint32_t x = 0; x < shape_.width; ++x) {
        Set(y, x, channel, At(y, x, channel) + At(y, x, 1));
      }
    }
  }

  Format format_;
  Shape shape_;
  uint8_t* out_;
  size_t stride_;
};

}  // namespace

Status DecodeReference(const Header& header, uint8_t* out) {
  const Shape& shape = header.shape;
  if (const Status status = Excerpt::OfImage(header, {0, 0, shape.height, shape.width}).Verify();
      status != Status::kOk) {
    return status;
  }
  if (header.format == Format::kDct) {
    return DecodeDctReference(Excerpt::OfImage(header, {0, 0, shape.height, shape.width}), out);
  }
  if (header.format == Format::kRaw) {
    std::memcpy(out, header.bytes + header.size, shape.bytes());
    return Status::kOk;
  }
  for (uint32_t y = 0; y < shape.height; y += kTile) {
    const uint32_t row = y / kTile;
    const uint64_t band = header.begin(row, 0), band_end = header.begin(row + 1, 0);
    uint64_t begin = header.version() == 1 ? band + 4 * shape.tiles_across() : band;
    for (uint32_t x = 0; x < shape.width; x += kTile) {
      const uint64_t end = header.version() == 1
                               ? band + Get<uint32_t>(header.bytes + band + 4 * (x / kTile))
                               : header.begin(row, x / kTile + 1);
      if (end < begin || end > band_end) return Status::kMalformed;
      const Shape tile{std::min(kTile, shape.height - y), std::min(kTile, shape.width - x),
                       shape.channels, shape.depth};
      TileReader reader(header.format, tile, out + y * shape.row_bytes() + x * shape.planes(),
                        shape.row_bytes());
      if (!reader.Read(header.bytes + begin, end - begin)) return Status::kMalformed;
      begin = end;
    }
  }
  return Status::kOk;
}

}  // namespace liquid
