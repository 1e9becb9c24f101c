// The last pass, a row at a time. A row of floats stays in the first-level cache while it is
// erased and mixed, and for float32 it is the slot's own row.
#include <algorithm>

#include "custom_ops/augment/arithmetic.h"
#include "custom_ops/augment/simd.h"
#include "custom_ops/codec/simd_config.h"
#include "hwy/cache_control.h"

#define HWY_TARGET_INCLUDE "custom_ops/augment/finish.cc"
#include "hwy/foreach_target.h"

#include "custom_ops/codec/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace liquid::HWY_NAMESPACE {
namespace {

using namespace augment;
using Floats = hn::ScalableTag<float>;
using Ints = hn::ScalableTag<int32_t>;

constexpr size_t kFloats = hn::MaxLanes(Floats());
// A batch is too large for the cache, so its lines are asked for this far before they are written.
constexpr size_t kPrefetchBytes = 4096;

template <typename Sample>
class Finisher {
 public:
  Finisher(const Shape& shape, const Conversion& conversion)
      : channels_(shape.channels), size_(shape.width * channels_), conversion_(conversion) {
    for (size_t i = 0; i < channels_ * kFloats; ++i) {
      scales_[i] = conversion.scale[i % channels_], biases_[i] = conversion.bias[i % channels_];
    }
  }

  // Writes columns `left` to `right` of row y, as they are before mixing.
  void Convert(const Source& source, uint32_t y, uint32_t left, uint32_t right, float* row) const {
    const Sample* const samples = reinterpret_cast<const Sample*>(source.samples) + y * size_;
    const size_t end = right * channels_;
    size_t i = ConvertVectors(samples, left * channels_, end, [=](auto value, size_t at) HWY_ATTR {
      __builtin_prefetch(row + at + kPrefetchBytes / sizeof(float), 1);
      hn::StoreU(value, Floats(), row + at);
    });
    for (; i < end; ++i) row[i] = Converted(conversion_, samples[i], i % channels_);
    for (uint32_t k = 0; k < source.early_patches; ++k)
      Erase(source.patches[k], y, left, right, row);
  }

  // Writes `count` values past the cache. They are whole cache lines.
  void Stream(const Source& source, size_t count, float* out) const {
    ConvertVectors(reinterpret_cast<const Sample*>(source.samples), 0, count,
                   [=](auto value, size_t at) HWY_ATTR { hn::Stream(value, Floats(), out + at); });
    hwy::FlushStream();
  }

  void Erase(const Patch& patch, uint32_t y, uint32_t left, uint32_t right, float* row) const {
    if (y - patch.window.top >= patch.window.height) return;
    const size_t begin = std::max(left, patch.window.left) * channels_, first = y * size_;
    const size_t end = std::min(right, patch.window.right()) * channels_;
    if (patch.noisy && !patch.on_samples) {
      for (size_t i = begin, key = patch.key; i < end; ++i) row[i] = Noise(key, first + i);
      return;
    }
    size_t done = patch.noisy ? end : begin + channels_;
    for (size_t i = begin; i < std::min(done, end); ++i) {
      row[i] = PatchValue<Sample>(patch, conversion_, first + i, uint32_t(i) % uint32_t(channels_));
    }
    for (; done < end; done += done - begin) {
      std::copy_n(row + begin, std::min(done - begin, end - done), row + done);
    }
  }

  void Blend(const float* other, float share, float* row) const {
    const size_t size = size_;
    size_t i = 0;
    for (; i + kFloats <= size; i += kFloats) {
      hn::StoreU(hn::LoadU(Floats(), row + i) * hn::Set(Floats(), share) +
                     hn::LoadU(Floats(), other + i) * hn::Set(Floats(), 1 - share),
                 Floats(), row + i);
    }
    for (; i < size; ++i) row[i] = Blended(row[i], other[i], share);
  }

  // For all types but float32.
  void Round(const float* row, uint8_t* out) const {
    size_t done = 0;
    if (conversion_.type == Conversion::kSamples) {
      done = Store(row, reinterpret_cast<Sample*>(out), [](auto tag, auto value) HWY_ATTR {
        return hn::DemoteTo(tag, hn::ConvertTo(Ints(), value + hn::Set(Floats(), 0.5f)));
      });
    } else if (conversion_.type == Conversion::kBfloat16) {
      done = Store(row, reinterpret_cast<int16_t*>(out), [](auto tag, auto value) HWY_ATTR {
        const auto bits = As<int32_t>(value), odd = hn::ShiftRight<16>(bits) & hn::Set(Ints(), 1);
        return hn::DemoteTo(tag, hn::ShiftRight<16>(bits + hn::Set(Ints(), 0x7FFF) + odd));
      });
    } else if (HWY_TARGET != HWY_SSE4) {  // Which has no instruction for it.
      done = Store(row, reinterpret_cast<uint16_t*>(out), [](auto tag, auto value) HWY_ATTR {
        return hn::BitCast(tag, hn::DemoteTo(hn::Rebind<hwy::float16_t, Floats>(), value));
      });
    }
    for (size_t i = done; i < size_; ++i) PutValue<Sample>(row[i], conversion_.type, i, out);
  }

 private:
  // Calls put(floats, index) from `i`, which starts a pixel. Returns where whole vectors end.
  template <class Put>
  HWY_INLINE size_t ConvertVectors(const Sample* samples, size_t i, size_t end, Put put) const {
    const size_t period = channels_ * kFloats;
    for (size_t phase = 0; i + kFloats <= end; i += kFloats) {
      const auto loaded = hn::LoadU(hn::Rebind<Sample, Ints>(), samples + i);
      const auto value = hn::ConvertTo(Floats(), hn::PromoteTo(Ints(), loaded));
      put(value * hn::Load(Floats(), scales_ + phase) + hn::Load(Floats(), biases_ + phase), i);
      phase = phase + kFloats == period ? 0 : phase + kFloats;
    }
    return i;
  }

  // Returns how many values fill whole vectors.
  template <typename T, class Narrow>
  HWY_INLINE size_t Store(const float* row, T* out, Narrow narrow) const {
    const hn::Rebind<T, Floats> tag;
    const size_t whole = size_ / kFloats * kFloats;
    for (size_t i = 0; i < whole; i += kFloats) {
      __builtin_prefetch(out + i + kPrefetchBytes / sizeof(T), 1);
      hn::StoreU(narrow(tag, hn::LoadU(Floats(), row + i)), tag, out + i);
    }
    return whole;
  }

  const size_t channels_, size_;
  const Conversion& conversion_;
  // The channels' values again and again, until they fill whole vectors.
  alignas(64) float scales_[kMaxChannels * kFloats], biases_[kMaxChannels * kFloats];
};

template <typename Sample>
void FinishRows(const Ending& ending, const Shape& shape, const Conversion& conversion,
                const Mixing& mixing, bool stream) {
  const Finisher<Sample> finisher(shape, conversion);
  const Source &own = ending.own, &partner = ending.partner;
  const size_t size = shape.width * shape.channels;
  const bool in_place = conversion.type == Conversion::kFloat32;
  const size_t count = size * shape.height;
  const bool whole_lines =
      (reinterpret_cast<uintptr_t>(ending.out) | count * sizeof(float)) % 64 == 0;
  if (stream && in_place && whole_lines && !partner.samples && own.all_patches == 0) {
    return finisher.Stream(own, count, reinterpret_cast<float*>(ending.out));
  }
  std::vector<float> room(2 * size);
  for (uint32_t y = 0; y < shape.height; ++y) {
    uint8_t* const out = ending.out + y * size * conversion.bytes(shape.depth);
    float* const row = in_place ? reinterpret_cast<float*>(out) : &room[size];
    finisher.Convert(own, y, 0, shape.width, row);
    if (partner.samples && mixing.kind == Mixing::kBlend) {
      finisher.Convert(partner, y, 0, shape.width, room.data());
      finisher.Blend(room.data(), mixing.share, row);
    } else if (partner.samples && y - mixing.pasted.top < mixing.pasted.height) {
      finisher.Convert(partner, y, mixing.pasted.left, mixing.pasted.right(), row);
    }
    for (uint32_t k = own.early_patches; k < own.all_patches; ++k) {
      finisher.Erase(own.patches[k], y, 0, shape.width, row);
    }
    if (!in_place) finisher.Round(row, out);
  }
}

}  // namespace

void FinishSlot(const augment::Ending& ending, const Shape& shape,
                const augment::Conversion& conversion, const augment::Mixing& mixing, bool stream) {
  (shape.depth == 1 ? FinishRows<uint8_t> : FinishRows<uint16_t>)(ending, shape, conversion, mixing,
                                                                  stream);
}

}  // namespace liquid::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
void liquid::augment::Finish(const Ending& ending, const Shape& shape, const Conversion& conversion,
                             const Mixing& mixing, bool stream, Target target) {
  using Function = void(const Ending&, const Shape&, const Conversion&, const Mixing&, bool);
  constexpr Function* kFunctions[kTargets] = LIQUID_PER_TARGET(FinishSlot);
  kFunctions[target](ending, shape, conversion, mixing, stream);
}
#endif
