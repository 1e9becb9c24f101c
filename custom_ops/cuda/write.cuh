// A block writes a rectangle of bytes to global memory, in aligned 16-byte stores.
// A source gives Byte(y, x), and Vector(y, x) for the 16 bytes from there on.
#pragma once

#include "custom_ops/cuda/device.cuh"

namespace liquid::cuda {

// Rows at a multiple of 16 bytes in shared memory. A pitch of 0 repeats one row.
struct SharedRows {
  const uint8_t* data;
  uint32_t pitch;

  LIQUID_DEVICE uint8_t Byte(uint32_t y, uint32_t x) const { return data[y * pitch + x]; }
  LIQUID_DEVICE uint4 Vector(uint32_t y, uint32_t x) const {
    const uint8_t* row = data + y * pitch;
    if (x % 16 == 0) return *reinterpret_cast<const uint4*>(row + x);
    const uint32_t* w = reinterpret_cast<const uint32_t*>(row) + x / 4;
    return {__funnelshift_r(w[0], w[1], 8 * x), __funnelshift_r(w[1], w[2], 8 * x),
            __funnelshift_r(w[2], w[3], 8 * x), __funnelshift_r(w[3], w[4], 8 * x)};
  }
};

// Rows at any alignment in global memory. It reads nothing outside `bounds`, which hold them all.
struct GlobalRows {
  Span bounds;
  size_t first, stride;

  LIQUID_DEVICE uint8_t Byte(uint32_t y, uint32_t x) const {
    return __ldg(bounds.data + first + y * stride + x);
  }
  LIQUID_DEVICE uint4 Vector(uint32_t y, uint32_t x) const {
    const size_t at = first + y * stride + x;
    const uint8_t* from = bounds.data + at;
    if (Skew(from) == 0) return __ldg(reinterpret_cast<const uint4*>(from));
    const uint32_t skew = Skew(from) % 4;
    if (at < skew || at - skew + 20 > bounds.size) {
      return {LoadClipped(bounds, at), LoadClipped(bounds, at + 4), LoadClipped(bounds, at + 8),
              LoadClipped(bounds, at + 12)};
    }
    uint32_t w[5];
    LIQUID_UNROLLED
    for (int i = 0; i < 5; ++i) w[i] = __ldg(reinterpret_cast<const uint32_t*>(from - skew) + i);
    return {__funnelshift_r(w[0], w[1], 8 * skew), __funnelshift_r(w[1], w[2], 8 * skew),
            __funnelshift_r(w[2], w[3], 8 * skew), __funnelshift_r(w[3], w[4], 8 * skew)};
  }
};

// One pattern of four bytes everywhere. A row starts where the pattern does, or repeats.
struct Repeated {
  uint32_t word;

  LIQUID_DEVICE uint8_t Byte(uint32_t, uint32_t x) const { return word >> 8 * (x % 4); }
  LIQUID_DEVICE uint4 Vector(uint32_t, uint32_t) const { return {word, word, word, word}; }
};

// Writes `rows` rows of `size` bytes. Neighbouring threads store neighbouring vectors.
template <class Source>
LIQUID_DEVICE void WriteRows(Rows out, uint32_t rows, uint32_t size, const Source& source) {
  if (const uint32_t vectors = size / 16; vectors > 0) {
    const uint32_t down = blockDim.x / vectors, across = blockDim.x % vectors;
    LIQUID_ROLLED
    for (uint32_t y = threadIdx.x / vectors, i = threadIdx.x % vectors; y < rows;) {
      uint8_t* row = out.data + y * out.stride;
      const uint32_t x = (16 - Skew(row)) % 16 + 16 * i;
      if (x + 16 <= size) *reinterpret_cast<uint4*>(row + x) = source.Vector(y, x);
      y += down, i += across;
      if (i >= vectors) ++y, i -= vectors;
    }
  }
  if ((Skew(out.data) | out.stride | size) % 16 == 0) return;
  // Half of a warp takes the bytes before a row's first vector, and half those after its last.
  LIQUID_ROLLED
  for (uint32_t y = Warp(); y < rows; y += Warps()) {
    uint8_t* row = out.data + y * out.stride;
    const uint32_t head = Min((16 - Skew(row)) % 16, size);
    const uint32_t x = Lane() < 16 ? Lane() : size - (size - head) % 16 + (Lane() - 16);
    if (x < (Lane() < 16 ? head : size)) row[x] = source.Byte(y, x);
  }
}

// Writes sample(y, x, channel) over `shape`, which is at most a tile wide. A thread computes a
// pixel, and shared memory gathers the pixels into vectors.
template <typename Sample, class Function>
LIQUID_DEVICE void WriteSamples(Rows out, const Shape& shape, Function sample) {
  const uint32_t pitch = kTile * shape.planes(), step = kSampleBufferBytes / pitch;
  for (uint32_t top = 0; top < shape.height; top += step) {
    const uint32_t rows = Min(step, shape.height - top);
    for (uint32_t i = threadIdx.x; i < rows * kTile; i += blockDim.x) {
      if (i % kTile >= shape.width) continue;
      Sample* pixel = reinterpret_cast<Sample*>(Shared()) + i * shape.channels;
      LIQUID_ROLLED
      for (uint32_t c = 0; c < shape.channels; ++c)
        pixel[c] = sample(top + i / kTile, i % kTile, c);
    }
    __syncthreads();
    WriteRows({out.data + top * out.stride, out.stride}, rows, shape.row_bytes(),
              SharedRows{Shared(), pitch});
    __syncthreads();
  }
}

}  // namespace liquid::cuda
