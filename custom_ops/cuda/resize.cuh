// Resizing, in the arithmetic of custom_ops/geometry/filter.h. Weights need 64-bit divisions, so
// the decode launch tabulates them once for each row and column, and the resize launch reads them.
#pragma once

#include "custom_ops/cuda/write.cuh"
#include "custom_ops/geometry/filter.h"

namespace liquid::cuda {

// Fills part `index` of the job's two tables, taken as one: rows first, then columns.
template <typename Sample>
LIQUID_DEVICE void TabulateTaps(const Job& job, Filter filter, uint32_t index) {
  const Window &from = job.placement.from, &to = job.placement.to;
  const uint32_t end = Min((index + 1) * kTapEntries, to.height + to.width);
  for (uint32_t n = index * kTapEntries + threadIdx.x; n < end; n += blockDim.x) {
    const bool down = n < to.height;
    const uint32_t i = down ? n : n - to.height;
    const uint32_t in = down ? from.height : from.width, out = down ? to.height : to.width;
    const TapTable& table = down ? job.down : job.across;
    uint32_t* entry = table.words + i * table.stride;
    if (filter == Filter::kNearest) {
      entry[0] = Nearest(i, in, out);
      continue;
    }
    Taps taps(i, in, out, filter == Filter::kAntialias);
    entry[0] = taps.first();
    entry[1] = taps.count();
    LIQUID_ROLLED
    for (uint32_t j = 0; j < taps.count(); ++j) {
      entry[2 + j] = taps.Next(Precision<Sample>::kWeightBits);
    }
  }
}

// `corner` is the sample under the first tap of both entries. The steps count samples.
template <typename Sample>
LIQUID_DEVICE Sample Filtered(const Sample* corner, size_t row_step, uint32_t column_step,
                              const uint32_t* down, const uint32_t* across) {
  using P = Precision<Sample>;
  using Sum = typename P::Sum;
  const uint32_t rows = __ldg(down + 1), columns = __ldg(across + 1);
  Sum sum = 0;
  LIQUID_ROLLED
  for (uint32_t j = 0; j < columns; ++j, corner += column_step) {
    Sum column = 0;
    LIQUID_ROLLED
    for (uint32_t i = 0; i < rows; ++i) {
      column += Sum{__ldg(down + 2 + i)} * __ldg(corner + i * row_step);
    }
    sum += Sum{__ldg(across + 2 + j)} * P::Mid(column);
  }
  return P::Out(sum);
}

// Writes piece `index` of Placement::to, from the decoded window in scratch.
template <typename Sample>
LIQUID_DEVICE void ResizePiece(const Job job, const Canvas& canvas, uint32_t index, uint8_t* slot) {
  const Window& to = job.placement.to;
  const uint32_t pieces_across = DivideUp(to.width, kTile);
  const uint32_t top = index / pieces_across * kResizeRows, left = index % pieces_across * kTile;
  const Shape piece{Min(kResizeRows, to.height - top), Min(kTile, to.width - left),
                    canvas.shape.channels, sizeof(Sample)};
  const size_t stride = canvas.shape.row_bytes(), row_step = job.window.stride / sizeof(Sample);
  const Rows out{slot + (to.top + top) * stride + (to.left + left) * piece.planes(), stride};
  WriteSamples<Sample>(out, piece, [&](uint32_t y, uint32_t x, uint32_t c) {
    const uint32_t column = job.placement.flip ? to.width - 1 - (left + x) : left + x;
    const uint32_t* down = job.down.words + (top + y) * job.down.stride;
    const uint32_t* across = job.across.words + column * job.across.stride;
    const Sample* corner = reinterpret_cast<const Sample*>(job.window.data) +
                           __ldg(down) * row_step + __ldg(across) * piece.channels + c;
    if (canvas.filter == Filter::kNearest) return Mapped(canvas.class_map, __ldg(corner));
    return Filtered(corner, row_step, piece.channels, down, across);
  });
}

}  // namespace liquid::cuda
