// A warp decodes some blocks of one group of a `dct` image, trusting none of the bytes.
#pragma once

#include "custom_ops/cuda/device.cuh"

namespace liquid::cuda {

// Where a coefficient lies among a warp's values. Its block's number is to be added.
LIQUID_DEVICE uint32_t CellOf(uint32_t row, uint32_t column) {
  return row * kDctRowWords + column * kDctColumnWords;
}

// Fills `values` with the group's coefficients, times their quantisation steps. Only the low 16
// bits of each count. `positions` has the step of each position above its cell. Fails on all lanes.
LIQUID_DEVICE bool ReadGroup(Span group, const uint32_t* positions, uint32_t* values) {
  LIQUID_ROLLED
  for (uint32_t i = Lane(); i < kDctValueWords / 4; i += kWarp) {
    reinterpret_cast<uint4*>(values)[i] = {0, 0, 0, 0};
  }
  __syncwarp();
  if (group.size == 0) return true;
  if (group.size < dct::kHeadBytes) return false;
  const uint32_t head = LoadLittle<uint16_t>(group.data), pairs = dct::PairsOf(head);
  const uint32_t first_bits = dct::kHeadBytes + pairs;
  if (group.size < first_bits) return false;

  // Each lane has a pair of positions: its two widths, and where its bits start.
  const uint32_t widths = Lane() < pairs ? __ldg(group.data + dct::kHeadBytes + Lane()) : 0;
  const uint32_t size = 2 * (widths % 16 + widths / 16), end = first_bits + InclusiveSum(size);
  const uint32_t pair = (end - size) << 8 | widths;
  if (__any_sync(kAllLanes, Max(widths % 16, widths / 16) > dct::kMaxWidth || end > group.size)) {
    return false;
  }

  // A lane takes two values, so the warp takes four positions at once.
  const uint32_t block = Lane() % 8 * 2, second = Lane() / 8 % 2;
  for (uint32_t first = 0; first < 2 * pairs; first += 4) {
    const uint32_t position = first + Lane() / 8, own = FromLane(pair, position / 2);
    const uint32_t width = own >> 4 * second & 15;
    const uint32_t end_bit = own / 256 * 8 + second * 16 * (own % 16) + (block + 2) * width;
    // The four bytes that end with the last bit. The tile's table lies before any group.
    const uint32_t bits = LoadLittle<uint32_t>(group.data + DivideUp(end_bit, 8) - 4)
                          << (0 - end_bit) % 8;
    const uint32_t base = position == 0 ? dct::BaseOf(head) : 0;
    const auto top_bits = [&](uint32_t word) {
      return width == 0 ? base : base + (int32_t(word) >> (32 - width));
    };
    const uint32_t entry = positions[position], step = entry >> 16;
    uint32_t* const cell = values + entry % 65536 + block;
    cell[0] = top_bits(bits << width) * step;
    cell[1] = top_bits(bits) * step;
  }
  __syncwarp();

  uint32_t at = 0;
  LIQUID_ROLLED
  for (uint32_t first = FromLane(end, kWarp - 1); first < group.size; first += kWarp) {
    const bool present = first + Lane() < group.size;
    const uint32_t code = present ? __ldg(group.data + first + Lane()) : 0;
    const uint32_t index = at + InclusiveSum(code / 2), position = index / dct::kGroupBlocks;
    at = FromLane(index, kWarp - 1);
    if (at >= dct::kGroupValues) return false;
    const uint32_t width = FromLane(widths, position / 2) >> 4 * (position % 2) & 15;
    const uint32_t entry = positions[position], change = entry >> 16 << width;
    if (present && code / 2 < dct::kSkip) {
      atomicAdd(values + entry % 65536 + index % dct::kGroupBlocks, code % 2 ? 0 - change : change);
    }
  }
  __syncwarp();
  return true;
}

// libjpeg's accurate transform of the low 16 bits of eight words, before its shift. It wraps round.
LIQUID_DEVICE void Transform(const uint32_t* words, uint32_t step, uint32_t bias,
                             uint32_t (&out)[8]) {
  uint32_t in[8];
  LIQUID_UNROLLED
  for (uint32_t i = 0; i < 8; ++i) in[i] = int16_t(words[i * step]);
  const uint32_t sum = 8192 * (in[0] + in[4]) + bias, difference = 8192 * (in[0] - in[4]) + bias;
  const uint32_t outer = 10703 * in[2] + 4433 * in[6], inner = 4433 * in[2] - 10704 * in[6];
  const uint32_t even[] = {sum + outer, difference + inner, difference - inner, sum - outer};
  const uint32_t odd[] = {11363 * in[1] + 9633 * in[3] + 6437 * in[5] + 2260 * in[7],
                          9633 * in[1] - 2259 * in[3] - 11362 * in[5] - 6436 * in[7],
                          6437 * in[1] - 11362 * in[3] + 2261 * in[5] + 9633 * in[7],
                          2260 * in[1] - 6436 * in[3] + 9633 * in[5] - 11363 * in[7]};
  LIQUID_UNROLLED
  for (uint32_t i = 0; i < 4; ++i) out[i] = even[i] + odd[i], out[7 - i] = even[i] - odd[i];
}

LIQUID_DEVICE uint32_t ClampToByte(int32_t value) {
  return value < 0 ? 0 : value > 255 ? 255 : value;
}

// Transforms those rows and columns of the group's blocks. `out` is where the first one goes.
// Eight lanes share a block: first each takes a column, and then a row.
LIQUID_DEVICE void InverseDct(uint32_t* values, const Window& blocks, uint8_t* out) {
  const uint32_t line = Lane() % 8, count = blocks.height * blocks.width;
  const uint32_t bias = (1 << 10) + (line == 0 ? dct::kColumnBias << 11 : 0);
  const uint32_t reciprocal = 63 / blocks.width + 1;  // In 64ths, which is exact enough below 16.
  LIQUID_ROLLED
  for (uint32_t first = 0; first < count; first += kWarp / 8) {
    const uint32_t i = first + Lane() / 8, y = i * reciprocal / 64, x = i - y * blocks.width;
    uint32_t* const block = values + 4 * (blocks.top + y) + blocks.left + x;
    uint32_t sums[8];
    if (i < count) {
      Transform(block + CellOf(0, line), kDctRowWords, bias, sums);
      LIQUID_UNROLLED
      for (uint32_t row = 0; row < 8; ++row) block[CellOf(row, line)] = sums[row] >> 11;
    }
    __syncwarp();
    if (i < count) {
      Transform(block + CellOf(line, 0), kDctColumnWords, 0, sums);
      uint32_t words[2] = {};
      LIQUID_UNROLLED
      for (uint32_t k = 0; k < 8; ++k)
        words[k / 4] |= ClampToByte(int32_t(sums[k]) >> 18) << k % 4 * 8;
      auto* const row = reinterpret_cast<uint32_t*>(out + (8 * y + line) * kDctPitch + 8 * x);
      row[0] = words[0], row[1] = words[1];
    }
  }
  __syncwarp();
}

}  // namespace liquid::cuda
