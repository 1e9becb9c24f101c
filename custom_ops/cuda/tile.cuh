// A block decodes one packed or dense tile.
#pragma once

#include "custom_ops/cuda/body.cuh"
#include "custom_ops/cuda/predict.cuh"
#include "custom_ops/cuda/write.cuh"

namespace liquid::cuda {

// The part of a tile that is wanted, and how it is to be written.
struct TileTarget {
  Window part;  // In the tile.
  Rows out;
  bool flip;
  const void* class_map;
};

// Each warp's copy of a tile's descriptors, a plane to a lane. A whole warp makes each call.
template <typename Sample>
class Descriptors {
 public:
  LIQUID_DEVICE bool Read(Format format, const Shape& shape, Span tile) {
    const uint32_t table = kDescriptorBytes * shape.planes();
    if (tile.size < table) return false;
    if (Lane() < shape.planes())
      word_ = LoadLittle<uint32_t>(tile.data + kDescriptorBytes * Lane());
    end_ = table + InclusiveSum(word_ >> 16);
    const uint32_t forbidden = word_ & 255 & ~AllowedFlags(format, shape, Lane());
    return !__any_sync(kAllLanes, forbidden || (Lane() == kWarp - 1 && end_ != tile.size));
  }

  LIQUID_DEVICE bool Has(uint32_t plane, uint8_t flag) const {
    return FromLane(word_, plane) & flag;
  }
  LIQUID_DEVICE Span Body(Span tile, uint32_t plane) const {
    const uint32_t size = FromLane(word_, plane) >> 16;
    return {tile.data + (FromLane(end_, plane) - size), size};
  }
  // `plane` is a channel's low plane.
  LIQUID_DEVICE uint32_t First(uint32_t plane) const {
    const uint32_t low = FromLane(word_, plane) >> 8 & 255;
    return sizeof(Sample) == 1 ? low : low | (FromLane(word_, plane + 1) & 0xFF00);
  }

 private:
  uint32_t word_ = 0, end_ = 0;
};

template <typename Sample>
class TileDecoder {
 public:
  // `shape` is the tile's, and `bytes` lie in work.excerpts.
  LIQUID_DEVICE TileDecoder(const Work& work, const Shape& shape, Span bytes,
                            const TileTarget& target)
      : work_(work), shape_(shape), bytes_(bytes), target_(target) {}

  // Fails on all threads, or on none.
  LIQUID_DEVICE bool Decode(Format format) {
    if (!descriptors_.Read(format, shape_, bytes_)) return false;
    if (bytes_.size == kDescriptorBytes * shape_.planes()) {
      WriteConstant();
      return true;
    }
    LIQUID_ROLLED
    for (uint32_t first = 0; first < shape_.planes(); first += work_.pass_planes) {
      const uint32_t count = Min(work_.pass_planes, shape_.planes() - first);
      if (__syncthreads_or(!ReadBodies(first, count))) return false;
      SumAllRows(first, count);
      __syncthreads();
      SumAllColumns(first, count);
      __syncthreads();
      WritePixels(first, count);
      if (first + count < shape_.planes()) __syncthreads();
    }
    return true;
  }

 private:
  static constexpr uint32_t kDepth = sizeof(Sample);

  LIQUID_DEVICE uint32_t* Values(uint32_t index) const {
    return reinterpret_cast<uint32_t*>(Shared()) + index * kPlaneWords;
  }
  LIQUID_DEVICE uint8_t* Pixels() const { return Shared() + work_.pass_planes * kPlaneBytes; }

  LIQUID_DEVICE void WriteConstant() const {
    LIQUID_ROLLED
    for (uint32_t c = Warp(); c < shape_.channels; c += Warps()) {
      Sample sample = descriptors_.First(c * kDepth);
      if (descriptors_.Has(c * kDepth, kMinusGreen)) sample += descriptors_.First(kDepth);
      sample = Mapped(target_.class_map, sample);
      Sample* row = reinterpret_cast<Sample*>(Shared()) + c;
      row[Lane() * shape_.channels] = row[(Lane() + kWarp) * shape_.channels] = sample;
    }
    __syncthreads();
    WriteRows(target_.out, target_.part.height, target_.part.width * shape_.planes(),
              SharedRows{Shared(), 0});
  }

  // The next four make one pass, over `count` planes from plane `first`.

  LIQUID_DEVICE bool ReadBodies(uint32_t first, uint32_t count) const {
    uint32_t* stage = Values(work_.pass_planes + Warp());
    LIQUID_ROLLED
    for (uint32_t i = Warp(); i < count; i += Warps()) {
      if (!ReadBody(work_.excerpts, descriptors_.Body(bytes_, first + i),
                    descriptors_.Has(first + i, kRice), DivideUp(shape_.width, kBlock), stage,
                    Values(i))) {
        return false;
      }
      __syncwarp();
    }
    return true;
  }

  LIQUID_DEVICE void SumAllRows(uint32_t first, uint32_t count) const {
    LIQUID_ROLLED
    for (uint32_t i = Warp() * kDepth; i < count; i += Warps() * kDepth) {
      SumRows<Sample>(Values(i), descriptors_.First(first + i),
                      descriptors_.Has(first + i, kGradient));
    }
  }

  // A warp takes 32 of a channel's wanted columns at a time.
  LIQUID_DEVICE void SumAllColumns(uint32_t first, uint32_t count) const {
    const Window& part = target_.part;
    LIQUID_ROLLED
    for (uint32_t unit = Warp(); unit < 2 * count / kDepth; unit += Warps()) {
      const uint32_t i = unit / 2 * kDepth, x = unit % 2 * kWarp + Lane();
      const bool minus_green = descriptors_.Has(first + i, kMinusGreen);
      if (x >= part.width) continue;
      const uint32_t at = ColumnAt(part.left + x);
      const uint32_t* green = minus_green ? Values(kDepth) + at : nullptr;
      uint8_t* out = Pixels() + (target_.flip ? part.width - 1 - x : x) * count + i;
      const auto sum = [&](uint32_t pitch, auto map) {
        SumColumn<Sample>(Values(i) + at, green, part.bottom(), out, pitch, map);
      };
      const auto same = [](Sample sample) { return sample; };
      if (target_.class_map) {
        sum(kTile * count, [&](Sample id) { return Mapped(target_.class_map, id); });
      } else if (count == 3 * kDepth) {
        sum(kTile * 3 * kDepth, same);  // A constant pitch saves RGB an add for each sample.
      } else {
        sum(kTile * count, same);
      }
    }
  }

  LIQUID_DEVICE void WritePixels(uint32_t first, uint32_t count) const {
    const Window& part = target_.part;
    const SharedRows pixels{Pixels() + part.top * kTile * count, kTile * count};
    if (count == shape_.planes()) {
      return WriteRows(target_.out, part.height, part.width * count, pixels);
    }
    // The pass has only some bytes of each pixel, so there are no whole vectors to store.
    LIQUID_ROLLED
    for (uint32_t x = threadIdx.x; x < part.width * count; x += blockDim.x) {
      uint8_t* out = target_.out.data + x / count * shape_.planes() + first + x % count;
      LIQUID_ROLLED
      for (uint32_t y = 0; y < part.height; ++y) out[y * target_.out.stride] = pixels.Byte(y, x);
    }
  }

  const Work& work_;
  const Shape shape_;
  const Span bytes_;
  const TileTarget target_;
  Descriptors<Sample> descriptors_;
};

}  // namespace liquid::cuda
