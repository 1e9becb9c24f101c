#include "custom_ops/engine/floats.h"

#include <algorithm>
#include <cmath>

#include "custom_ops/augment/arithmetic.h"
#include "custom_ops/base/trace.h"
#include "custom_ops/codec/bytes.h"

namespace liquid::augment {
namespace {

// A NaN keeps its bits through these two.
float FromFloat16(uint16_t half) {
  const uint32_t size = half & 0x7FFF;
  FloatBits wide;
  if (size < 0x400) {
    wide.value = size * 0x1p-24f;
  } else {
    wide.bits = (size << 13) + ((size >= 0x7C00 ? 255 - 31 : 127 - 15) << 23);
  }
  wide.bits |= uint32_t(half & 0x8000) << 16;
  return wide.value;
}

uint16_t ToFloat16(float value) {
  if (!std::isnan(value)) return AsFloat16(value);
  const uint32_t bits = FloatBits{value}.bits, payload = bits >> 13 & 0x3FF;
  return (bits >> 16 & 0x8000) | 0x7C00 | (payload ? payload : 0x200);
}

uint16_t ToBfloat16(float value) { return std::isnan(value) ? 0x7FC0 : AsBfloat16(value); }

// A neighbour with no weight stays out of the result, even if it is NaN.
float Between(float a, float b, int64_t place) {
  const float share = (place & 0xFFFF) * 0x1p-16f;
  return share == 0 ? a : Blended(b, a, share);
}

float* RoomFor(Workspace& room, size_t values) {
  return reinterpret_cast<float*>(room.AtLeast(values * sizeof(float)));
}

}  // namespace

Floats::Floats(const Fields& fields)
    : stored(fields.Choice("stored", kFloat32)),
      result(fields.Choice("result", Conversion::kBfloat16)),
      is_disparity(fields.Integer("disparity")) {}

FloatSlots::FloatSlots(const Floats& floats, const Canvas& canvas, size_t count,
                       const Effect& effect, const Drawn& drawn)
    : floats_(floats),
      canvas_(canvas),
      channels_(canvas.shape.channels / (floats.stored == Floats::kFloat32 ? 2 : 1)),
      effect_(effect),
      drawn_(drawn),
      ready_(effect.mixes ? count : 0) {
  if (!effect.mixes) return;
  kept_ = NewBuffer(count * values() * sizeof(float));
  takers_.resize(count);
  for (size_t i = 0; i < count; ++i) takers_[drawn.partners[i]] = i;
}

void FloatSlots::Widen(const uint8_t* samples, size_t count, float* out) const {
  if (floats_.stored == Floats::kFloat32) {
    std::memcpy(out, samples, count * sizeof(float));
  } else if (floats_.stored == Floats::kFloat16) {
    for (size_t i = 0; i < count; ++i) out[i] = FromFloat16(Get<uint16_t>(samples + 2 * i));
  } else if (canvas_.shape.depth == 2) {
    for (size_t i = 0; i < count; ++i) out[i] = Get<uint16_t>(samples + 2 * i);
  } else {
    std::copy_n(samples, count, out);
  }
}

void FloatSlots::Place(Pixels<const uint8_t> window, const Placement& placement, Placer& placer,
                       float* out) const {
  thread_local Workspace room;
  if (canvas_.filter == Filter::kNearest || !placement.resizes()) {
    Canvas picked = canvas_;
    picked.filter = Filter::kNearest;
    uint8_t* const samples = room.AtLeast(picked.shape.bytes());
    placer.Place(window, placement, picked, samples);
    Widen(samples, values(), out);
  } else {
    const Window &from = placement.from, &to = placement.to;
    const size_t row = size_t{from.width} * channels_;
    float* const wide = RoomFor(room, from.height * row);
    for (size_t y = 0; y < from.height; ++y) {
      Widen(window.data + y * window.stride, row, wide + y * row);
    }
    const size_t stride = size_t{canvas_.shape.width} * channels_;
    std::fill_n(out, values(), 0);
    ResizeFloats(wide, placement, channels_, canvas_.filter,
                 out + to.top * stride + size_t{to.left} * channels_, stride);
  }
  room.Trim();
}

void FloatSlots::ScaleDisparity(const Placement& placement, const Program& program,
                                float* image) const {
  double factor = double(placement.across().out) / placement.across().in;
  for (const Move& move : program.moves) factor *= move.map.xx;
  if (float(factor) == 1) return;
  float fill;
  Widen(reinterpret_cast<const uint8_t*>(&canvas_.fill), 1, &fill);
  for (size_t i = 0; i < values(); ++i) {
    if (image[i] != fill) image[i] *= float(factor);
  }
}

void FloatSlots::Warp(const augment::Warp& warp, const Transform& transform, const float* in,
                      float* out) const {
  const Shape& shape = canvas_.shape;
  float fill[kMaxChannels];
  for (uint32_t c = 0; c < channels_; ++c) fill[c] = transform.Value(c);
  for (uint32_t y = 0; y < shape.height; ++y) {
    for (uint32_t x = 0; x < shape.width; ++x, out += channels_) {
      const int64_t u = ColumnTerm(warp.across, x) + RowTerm(warp.across, y, warp.bilinear);
      const int64_t v = ColumnTerm(warp.down, x) + RowTerm(warp.down, y, warp.bilinear);
      const auto find = [&](int down, int across) {
        const uint64_t row = (v >> 16) + down, column = (u >> 16) + across;
        const bool inside = row < shape.height && column < shape.width;
        return inside ? in + (row * shape.width + column) * channels_ : fill;
      };
      const float* const first = find(0, 0);
      if (!warp.bilinear) {
        std::copy_n(first, channels_, out);
        continue;
      }
      const float *const right = find(0, 1), *const below = find(1, 0), *const last = find(1, 1);
      for (uint32_t c = 0; c < channels_; ++c) {
        out[c] = Between(Between(first[c], right[c], u), Between(below[c], last[c], u), v);
      }
    }
  }
}

void FloatSlots::Erase(const Patch& patch, bool converted, float* image) const {
  const Conversion& conversion = effect_.conversion;
  for (uint32_t y = patch.window.top; y < patch.window.bottom(); ++y) {
    uint32_t index = (y * canvas_.shape.width + patch.window.left) * channels_;
    for (uint32_t x = 0; x < patch.window.width; ++x) {
      for (uint32_t c = 0; c < channels_; ++c, ++index) {
        const float value = patch.noisy ? Noise(patch.key, index) : patch.value[c];
        image[index] = converted && patch.on_samples
                           ? value * conversion.scale[c] + conversion.bias[c]
                           : value;
      }
    }
  }
}

void FloatSlots::Mix(const float* own, const float* partner, float* out) const {
  const Mixing& mixing = drawn_.mixing;
  if (mixing.kind == Mixing::kBlend) {
    for (size_t i = 0; i < values(); ++i) out[i] = Blended(own[i], partner[i], mixing.share);
    return;
  }
  std::copy_n(own, values(), out);
  for (size_t y = mixing.pasted.top; y < mixing.pasted.bottom(); ++y) {
    const size_t first = (y * canvas_.shape.width + mixing.pasted.left) * channels_;
    std::copy_n(partner + first, size_t{mixing.pasted.width} * channels_, out + first);
  }
}

void FloatSlots::Finish(const Program& program, float* image, uint8_t* out) const {
  for (size_t i = program.early_patches; i < program.patches.size(); ++i) {
    Erase(program.patches[i], true, image);
  }
  if (floats_.result == Conversion::kFloat32) {
    std::memcpy(out, image, values() * sizeof(float));
  } else {
    std::transform(image, image + values(), reinterpret_cast<uint16_t*>(out),
                   floats_.result == Conversion::kFloat16 ? ToFloat16 : ToBfloat16);
  }
}

void FloatSlots::Fill(size_t i, Pixels<const uint8_t> window, const Placement& placement,
                      Placer& placer, const Claim& claim) {
  const TraceSpan span("liquid augment");
  const Program none;
  const Program& program = effect_.any() ? drawn_.programs[i] : none;
  thread_local Workspace rooms[2];
  float* image = RoomFor(rooms[0], values());
  float* spare = program.moves.empty() ? nullptr : RoomFor(rooms[1], values());
  Place(window, placement, placer, image);
  auto move = program.moves.begin();
  for (const Op& op : program.ops) {
    if (op.kind == Op::kWarp) {
      Warp(op.warp, *move++->transform, image, spare);
      std::swap(image, spare);
    } else {
      Require(op.kind == Op::kErase, "An augmentation does not fit float samples.");
      Erase(op.patch, false, image);
    }
  }
  if (floats_.is_disparity) ScaleDisparity(placement, program, image);
  if (const Conversion& conversion = effect_.conversion; conversion.type != Conversion::kSamples) {
    for (float* pixel = image; pixel < image + values(); pixel += channels_) {
      for (uint32_t c = 0; c < channels_; ++c) {
        pixel[c] = pixel[c] * conversion.scale[c] + conversion.bias[c];
      }
    }
  }
  for (size_t n = 0; n < program.early_patches; ++n) Erase(program.patches[n], true, image);

  if (!effect_.mixes || drawn_.partners[i] == i) {
    Finish(program, image, claim(i));
  } else {
    std::copy_n(image, values(), kept(i));
    for (const size_t own : {i, size_t{takers_[i]}}) {
      if (++ready_[own] < 2) continue;
      Mix(kept(own), kept(drawn_.partners[own]), image);
      Finish(drawn_.programs[own], image, claim(own));
    }
  }
  for (Workspace& room : rooms) room.Trim();
}

}  // namespace liquid::augment
