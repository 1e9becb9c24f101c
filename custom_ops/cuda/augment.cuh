// Augmentation, in the arithmetic of custom_ops/augment/arithmetic.h.
#pragma once

#include "custom_ops/augment/arithmetic.h"
#include "custom_ops/cuda/augment_job.h"
#include "custom_ops/cuda/device.cuh"

namespace liquid::cuda {

LIQUID_DEVICE void Measure(const Round& round) {
  const Task& task = round.tasks[blockIdx.x / kCounters];
  if (!task.op.measures()) return;
  const uint32_t share = blockIdx.x % kCounters, channels = round.shape.channels;
  auto* const counts = reinterpret_cast<uint32_t*>(Shared());
  for (uint32_t i = threadIdx.x; i < kHistogramWords; i += blockDim.x) counts[i] = 0;
  __syncthreads();
  const uint32_t pixels = round.shape.height * round.shape.width;
  for (uint32_t i = share * blockDim.x + threadIdx.x; i < pixels; i += kCounters * blockDim.x) {
    for (uint32_t c = 0; c < channels; ++c) {
      atomicAdd(counts + 256 * c + augment::Measured(task.op, task.in + i * channels, channels, c),
                1u);
    }
  }
  __syncthreads();
  for (uint32_t i = threadIdx.x; i < kHistogramWords; i += blockDim.x) {
    task.histograms[share * kHistogramWords + i] = counts[i];
  }
}

// Each block makes the tables for itself, which saves a launch.
LIQUID_DEVICE const uint8_t* TablesOf(const Task& task, const Shape& shape) {
  auto* const counts = reinterpret_cast<uint32_t*>(Shared());
  uint8_t* const tables = Shared() + kHistogramWords * sizeof(uint32_t);
  for (uint32_t i = threadIdx.x; i < kHistogramWords; i += blockDim.x) {
    uint32_t sum = 0;
    for (uint32_t k = 0; k < kCounters; ++k) sum += task.histograms[k * kHistogramWords + i];
    counts[i] = sum;
  }
  __syncthreads();
  if (const uint32_t c = threadIdx.x; c < shape.channels) {
    augment::Tabulate(task.op, counts + 256 * c, shape.height * shape.width, tables + 256 * c);
  }
  __syncthreads();
  return tables;
}

LIQUID_DEVICE void BlurPiece(const Task& task, const Shape& shape, const Window& piece) {
  const augment::Blur& blur = task.op.blur;
  const augment::Image<uint8_t> in{task.in, shape};
  auto* const mid = reinterpret_cast<int16_t*>(Shared());
  const uint32_t margin = blur.across.radius, columns = piece.width + 2 * margin;
  LIQUID_ROLLED
  for (uint32_t c = 0; c < shape.channels; ++c) {
    for (uint32_t i = threadIdx.x; i < piece.height * columns; i += blockDim.x) {
      const int x = int(piece.left + i % columns) - int(margin);
      mid[i] = augment::BlurredDown(blur, in, piece.top + i / columns, x, c);
    }
    __syncthreads();
    for (uint32_t i = threadIdx.x; i < piece.height * kTile; i += blockDim.x) {
      const uint32_t y = i / kTile, x = i % kTile;
      if (x >= piece.width) continue;
      const int16_t* const middle = mid + y * columns + margin + x;
      task.out[((piece.top + y) * shape.width + piece.left + x) * shape.channels + c] =
          augment::BlurredAcross(blur, [&](int distance) { return int{middle[distance]}; });
    }
    __syncthreads();
  }
}

template <typename Sample>
LIQUID_DEVICE void Augment(const Round& round) {
  const Shape shape = round.shape;
  const Task& task = round.tasks[blockIdx.x / PiecesOf(shape)];
  const uint32_t index = blockIdx.x % PiecesOf(shape);
  const uint32_t top = index / shape.tiles_across() * kPieceRows;
  const uint32_t left = index % shape.tiles_across() * kTile;
  const Window piece{top, left, Min(kPieceRows, shape.height - top),
                     Min(kTile, shape.width - left)};
  const uint8_t* tables = nullptr;
  if constexpr (sizeof(Sample) == 1) {
    if (task.op.measures()) tables = TablesOf(task, shape);
  }
  if (sizeof(Sample) == 1 && task.op.kind == augment::Op::kBlur) {
    return BlurPiece(task, shape, piece);
  }
  const augment::Image<Sample> in{reinterpret_cast<const Sample*>(task.in), shape};
  auto* const out = reinterpret_cast<Sample*>(task.out);
  LIQUID_ROLLED
  for (uint32_t i = threadIdx.x; i < piece.height * kTile; i += blockDim.x) {
    const uint32_t y = top + i / kTile, x = left + i % kTile;
    if (x >= shape.width) continue;
    augment::ApplyToPixel(task.op, in, tables, y, x, out + (y * shape.width + x) * shape.channels);
  }
}

template <typename Sample>
LIQUID_DEVICE void Finish(const LastPass& pass) {
  const Shape shape = pass.shape;
  const uint32_t values = shape.bytes() / sizeof(Sample), blocks = DivideUp(values, kLastValues);
  const augment::Ending ending = pass.endings[blockIdx.x / blocks];
  const uint32_t begin = blockIdx.x % blocks * kLastValues, end = Min(begin + kLastValues, values);
  LIQUID_ROLLED
  for (uint32_t i = begin + threadIdx.x; i < end; i += blockDim.x) {
    const uint32_t pixel = i / shape.channels;
    const float value =
        augment::LastValue<Sample>(ending, shape, *pass.conversion, pass.mixing,
                                   pixel / shape.width, pixel % shape.width, i % shape.channels);
    augment::PutValue<Sample>(value, pass.conversion->type, i, ending.out);
  }
}

}  // namespace liquid::cuda
