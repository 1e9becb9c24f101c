// Resizing in two passes, in the arithmetic of custom_ops/geometry/filter.h. Weights need
// divisions, so the decode launch tabulates them once for each row and column. Each pass is then a
// launch.
#pragma once

#include "custom_ops/cuda/write.cuh"
#include "custom_ops/geometry/filter.h"

namespace liquid::cuda {

template <class Taps>
LIQUID_DEVICE void WriteEntry(Taps taps, uint32_t* entry) {
  entry[0] = taps.first();
  entry[1] = taps.count();
  LIQUID_ROLLED
  for (uint32_t j = 0; j < taps.count(); ++j) entry[2 + j] = taps.Next();
}

// Fills part `index` of the job's two tables, taken as one: rows first, then columns.
template <typename Sample>
LIQUID_DEVICE void TabulateTaps(const Job& job, Filter filter, uint32_t index) {
  const Window& to = job.placement.to;
  const uint32_t end = Min((index + 1) * kTapEntries, to.height + to.width);
  for (uint32_t n = index * kTapEntries + threadIdx.x; n < end; n += blockDim.x) {
    const bool down = n < to.height;
    const uint32_t i = down ? n : n - to.height;
    const Axis axis = down ? job.placement.down() : job.placement.across();
    const TapTable& table = down ? job.down : job.across;
    uint32_t* entry = table.words + i * table.stride;
    if (filter == Filter::kNearest) {
      entry[0] = Nearest(i, axis);
    } else if (IsBicubic(filter)) {
      WriteEntry(Bicubic<Sample>(i, axis, filter), entry);
    } else {
      WriteEntry(Bilinear<Sample>(i, axis, filter), entry);
    }
  }
}

// The values of an image or of a first pass. A row's are `row_step` after those of the row above.
template <typename Value>
struct Grid {
  const Value* values;
  size_t row_step;
  uint32_t channels;

  // Applies entry y of the table for rows, or else entry x of that for columns, to channel c.
  template <class Taps>
  LIQUID_DEVICE typename Taps::Sum Blend(const TapTable& table, bool down, uint32_t y, uint32_t x,
                                         uint32_t c) const {
    const uint32_t* entry = table.words + (down ? y : x) * table.stride;
    (down ? y : x) = __ldg(entry);
    const Value* at = values + y * row_step + x * channels + c;
    const size_t step = down ? row_step : channels;
    const uint32_t count = __ldg(entry + 1);
    typename Taps::Sum sum = 0;
    LIQUID_ROLLED
    for (uint32_t j = 0; j < count; ++j) {
      const typename Taps::Weight weight = __ldg(entry + 2 + j);
      sum += typename Taps::Sum{weight} * __ldg(at + j * step);
    }
    return sum;
  }
};

template <typename Sample>
LIQUID_DEVICE Grid<Sample> WindowOf(const Job& job, const Canvas& canvas) {
  return {reinterpret_cast<const Sample*>(job.window.data), job.window.stride / sizeof(Sample),
          canvas.shape.channels};
}

// Writes piece `index` of the mid values. Neighbouring threads make neighbouring values.
template <typename Sample, class Taps>
LIQUID_DEVICE void FirstPass(const Job& job, const Canvas& canvas, uint32_t index) {
  const uint32_t size = job.middle_size, pieces_across = DivideUp(size, kMaxThreads);
  const uint32_t top = index / pieces_across * kResizeRows;
  const uint32_t at = index % pieces_across * kMaxThreads + threadIdx.x;
  if (at >= size) return;
  const Grid<Sample> window = WindowOf<Sample>(job, canvas);
  const bool down = GoesDownFirst(job.placement, canvas.filter);
  const TapTable table = down ? job.down : job.across;
  const uint32_t x = at / window.channels, c = at % window.channels;
  const uint32_t bottom = Min(top + kResizeRows, job.middle_height);
  auto* const middle = static_cast<typename Taps::Middle*>(job.middle) + at;
  LIQUID_ROLLED
  for (uint32_t y = top; y < bottom; ++y) {
    middle[size_t{y} * size] = Taps::Mid(window.template Blend<Taps>(table, down, y, x, c));
  }
}

template <class Taps>
LIQUID_DEVICE auto FromMiddle(const Job& job, uint32_t channels, bool down, uint32_t y, uint32_t x,
                              uint32_t c) {
  using Middle = typename Taps::Middle;
  const Grid<Middle> middle{static_cast<const Middle*>(job.middle), job.middle_size, channels};
  const TapTable table = down ? job.down : job.across;
  return Taps::Out(middle.template Blend<Taps>(table, down, y, x, c));
}

// Writes piece `index` of Placement::to. The nearest filter has had no first pass.
template <typename Sample>
LIQUID_DEVICE void SecondPass(const Job job, const Canvas& canvas, uint32_t index, uint8_t* slot) {
  const Window& to = job.placement.to;
  const uint32_t pieces_across = DivideUp(to.width, kTile), channels = canvas.shape.channels;
  const uint32_t top = index / pieces_across * kResizeRows, left = index % pieces_across * kTile;
  const Shape piece{Min(kResizeRows, to.height - top), Min(kTile, to.width - left), channels,
                    sizeof(Sample)};
  const size_t stride = canvas.shape.row_bytes();
  const Rows out{slot + (to.top + top) * stride + (to.left + left) * piece.planes(), stride};
  const bool down = !GoesDownFirst(job.placement, canvas.filter);
  WriteSamples<Sample>(out, piece, [&](uint32_t y, uint32_t x, uint32_t c) -> Sample {
    y += top;
    x = job.placement.flip ? to.width - 1 - (left + x) : left + x;
    if (canvas.filter == Filter::kNearest) {
      const Grid<Sample> window = WindowOf<Sample>(job, canvas);
      const uint32_t row = __ldg(job.down.words + y * job.down.stride);
      const uint32_t column = __ldg(job.across.words + x * job.across.stride);
      return Mapped(canvas.class_map,
                    __ldg(window.values + row * window.row_step + column * channels + c));
    }
    return IsBicubic(canvas.filter) ? FromMiddle<Bicubic<Sample>>(job, channels, down, y, x, c)
                                    : FromMiddle<Bilinear<Sample>>(job, channels, down, y, x, c);
  });
}

}  // namespace liquid::cuda
