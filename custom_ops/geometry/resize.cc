// Tabulates the taps, and resizes the odd shapes that bilinear.cc, bicubic.cc and wide.cc leave.
#include "custom_ops/geometry/resize.h"

#include <algorithm>

#include "custom_ops/codec/bytes.h"

namespace liquid {

template <class Taps>
void TapTable::Fill(const Axis& axis, uint32_t outputs, Filter filter, bool mirrored) {
  const size_t stride = std::max(MostTaps(axis, filter), 4u);
  entries_.resize(outputs);
  weights_.assign(outputs * stride, 0);
  uint32_t most = 0;
  for (uint32_t i = 0; i < outputs; ++i) {
    Taps taps(i, axis, filter);
    int32_t* const weights = &weights_[i * stride];
    for (uint32_t j = 0; j < taps.count(); ++j) weights[j] = taps.Next();
    entries_[mirrored ? outputs - 1 - i : i] = {taps.first(), taps.count(), weights};
    most = std::max(most, taps.count());
  }
  most_taps_ = most;
}

namespace {

// The compiler vectorises these loops.
template <class Taps, typename In, typename Out, Out (*kRound)(typename Taps::Sum)>
void FilterDown(Pixels<const uint8_t> in, const TapTable::Entry& taps, size_t size, Out* out,
                Room* room) {
  using Sum = typename Taps::Sum;
  Sum* const __restrict sums = room->For<Sum>(size);
  std::fill_n(sums, size, 0);
  for (size_t j = 0; j < taps.count; ++j) {
    const uint8_t* const row = in.data + (taps.first + j) * in.stride;
    const typename Taps::Weight weight = taps.weights[j];
    for (size_t i = 0; i < size; ++i) sums[i] += Sum{weight} * Get<In>(row + i * sizeof(In));
  }
  for (size_t i = 0; i < size; ++i) out[i] = kRound(sums[i]);
}

template <class Taps, typename In, typename Sample>
void FilterAcross(const void* row, const TapTable& table, size_t channels, Sample* out) {
  using Sum = typename Taps::Sum;
  for (size_t x = 0; x < table.size(); ++x) {
    const auto [first, count, weights] = table[x];
    for (size_t c = 0; c < channels; ++c) {
      const uint8_t* at = static_cast<const uint8_t*>(row) + (first * channels + c) * sizeof(In);
      Sum sum = 0;
      for (size_t j = 0; j < count; ++j, at += channels * sizeof(In)) {
        sum += Sum(weights[j]) * Get<In>(at);
      }
      *out++ = Taps::Out(sum);
    }
  }
}

template <typename Sample, template <typename> class Kind>
void ResizeWith(const GetRows& rows, const Placement& placement, const Canvas& canvas,
                Pixels<uint8_t> out, ResizeMemory* memory, Target target) {
  using Taps = Kind<Sample>;
  using Middle = typename Taps::Middle;
  const Window &from = placement.from, &to = placement.to;
  memory->down.Fill<Taps>(placement.down(), to.height, canvas.filter);
  memory->across.Fill<Taps>(placement.across(), to.width, canvas.filter, placement.flip);
  // Narrower vectors suit smaller images.
  const auto for_bytes = IsBicubic(canvas.filter) ? FastBicubic : FastBilinear;
  const auto fast = sizeof(Sample) == 1 ? for_bytes : FastWide;
  for (int each = target; each >= 0; --each) {
    if (fast(Target(each))(rows, placement, canvas, out, memory)) return;
  }

  const Pixels<const uint8_t> in = rows(0, from.height);
  const size_t channels = canvas.shape.channels;
  const auto row = [&](size_t y) { return reinterpret_cast<Sample*>(out.data + y * out.stride); };
  if (GoesDownFirst(placement, canvas.filter)) {
    const size_t size = from.width * channels;
    Middle* const mid = memory->mid.For<Middle>(size);
    for (uint32_t y = 0; y < to.height; ++y) {
      FilterDown<Taps, Sample, Middle, Taps::Mid>(in, memory->down[y], size, mid, &memory->sums);
      FilterAcross<Taps, Middle>(mid, memory->across, channels, row(y));
    }
  } else if constexpr (std::is_same_v<Middle, Sample>) {
    const size_t size = to.width * channels;
    Sample* const mid = memory->mid.For<Sample>(from.height * size);
    for (size_t y = 0; y < from.height; ++y) {
      FilterAcross<Taps, Sample>(in.data + y * in.stride, memory->across, channels, mid + y * size);
    }
    const Pixels<const uint8_t> narrowed{reinterpret_cast<uint8_t*>(mid), size * sizeof(Sample)};
    for (uint32_t y = 0; y < to.height; ++y) {
      FilterDown<Taps, Sample, Sample, Taps::Out>(narrowed, memory->down[y], size, row(y),
                                                  &memory->sums);
    }
  }
}

// A tap with no weight is left out, so that a NaN spreads only to the outputs that it is part of.
template <class Taps>
void ResizeFloatsWith(const float* in, const Placement& placement, size_t channels, Filter filter,
                      float* out, size_t stride) {
  constexpr float kUnit = 1.f / (1 << Taps::kWeightBits);
  thread_local ResizeMemory memory;
  const Window& to = placement.to;
  memory.down.Fill<Taps>(placement.down(), to.height, filter);
  memory.across.Fill<Taps>(placement.across(), to.width, filter, placement.flip);
  const size_t size = placement.from.width * channels;
  float* const __restrict mid = memory.mid.For<float>(size);
  for (size_t y = 0; y < to.height; ++y, out += stride) {
    const TapTable::Entry& down = memory.down[y];
    std::fill_n(mid, size, 0);
    for (size_t j = 0; j < down.count; ++j) {
      const float *const row = in + (down.first + j) * size, weight = down.weights[j] * kUnit;
      if (weight == 0) continue;
      for (size_t i = 0; i < size; ++i) mid[i] += weight * row[i];
    }
    for (size_t x = 0; x < to.width; ++x) {
      const auto [first, count, weights] = memory.across[x];
      for (size_t c = 0; c < channels; ++c) {
        float sum = 0;
        for (size_t j = 0; j < count; ++j) {
          if (weights[j] != 0) sum += weights[j] * kUnit * mid[(first + j) * channels + c];
        }
        out[x * channels + c] = sum;
      }
    }
  }
}

}  // namespace

void ResizeFloats(const float* in, const Placement& placement, uint32_t channels, Filter filter,
                  float* out, size_t stride) {
  const auto bicubic = ResizeFloatsWith<Bicubic<uint16_t>>;
  const auto bilinear = ResizeFloatsWith<Bilinear<uint16_t>>;
  (IsBicubic(filter) ? bicubic : bilinear)(in, placement, channels, filter, out, stride);
}

void Resize(const GetRows& rows, const Placement& placement, const Canvas& canvas,
            Pixels<uint8_t> out, ResizeMemory* memory, Target target) {
  const bool bytes = canvas.shape.depth == 1;
  const auto bicubic = bytes ? ResizeWith<uint8_t, Bicubic> : ResizeWith<uint16_t, Bicubic>;
  const auto bilinear = bytes ? ResizeWith<uint8_t, Bilinear> : ResizeWith<uint16_t, Bilinear>;
  (IsBicubic(canvas.filter) ? bicubic : bilinear)(rows, placement, canvas, out, memory, target);
  constexpr size_t kKeptBytes = 32 << 20;  // Only an unusually large image needs more.
  if (memory->mid.bytes() + memory->columns.bytes() + memory->sums.bytes() > kKeptBytes) {
    *memory = {};
  }
}

}  // namespace liquid
