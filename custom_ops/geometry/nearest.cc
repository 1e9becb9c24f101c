#define LIQUID_USES_VBMI2
#include "custom_ops/geometry/nearest.h"

#include <algorithm>

#include "custom_ops/codec/bytes.h"
#include "custom_ops/codec/simd_config.h"
#include "custom_ops/geometry/filter.h"

#define HWY_TARGET_INCLUDE "custom_ops/geometry/nearest.cc"
#include "hwy/foreach_target.h"

#include "custom_ops/codec/simd-inl.h"
#include "hwy/cache_control.h"

HWY_BEFORE_NAMESPACE();
namespace liquid::HWY_NAMESPACE {
namespace {

constexpr size_t kLine = 64;
// Only VBMI moves bytes between the blocks of a vector in one step.
constexpr size_t kPicked = HWY_TARGET == HWY_AVX3_DL ? kLanes : 16;

// The last vector overlaps the one before it.
size_t VectorStart(size_t vector, size_t bytes) {
  return HWY_MIN(vector * kPicked, bytes - kPicked);
}

template <class Tag>
HWY_INLINE bool AreAlike(Tag d, const hn::TFromD<Tag>* ids) {
  return hn::AllTrue(d, hn::Eq(hn::LoadU(d, ids), hn::Set(d, ids[0])));
}

// Most of a mask lies in long runs of one class, which take one look-up a vector.
template <typename Id>
void MapClasses(const Id* in, size_t count, const Id* table, Id* out) {
  const hn::ScalableTag<Id> d;
  size_t at = 0;
  for (; at + hn::Lanes(d) <= count; at += hn::Lanes(d)) {
    if (AreAlike(d, in + at)) {
      hn::StoreU(hn::Set(d, table[in[at]]), d, out + at);
    } else if constexpr (sizeof(Id) == 1) {
      const V ids = hn::LoadU(d, in + at), low = ids & Bytes(15), high = hn::ShiftRight<4>(ids);
      V mapped = Bytes(0);
      LIQUID_UNROLL for (size_t i = 0; i < 16; ++i) {
        const V found = hn::TableLookupBytes(hn::LoadDup128(d, table + 16 * i), low);
        mapped = hn::IfThenElse(hn::Eq(high, Bytes(i)), found, mapped);
      }
      hn::StoreU(mapped, d, out + at);
    } else {
      for (size_t i = at; i < at + hn::Lanes(d); ++i) out[i] = table[in[i]];
    }
  }
  for (; at < count; ++at) out[at] = table[in[at]];
}

template <typename Id>
void Weigh(const Id* ids, size_t count, const float* by_class, float weight, bool stream,
           float* out) {
  const hn::ScalableTag<float> d;
  const hn::Rebind<Id, decltype(d)> narrow;
  size_t at = 0;
  for (; at < count && !hn::IsAligned(d, out + at); ++at) out[at] = by_class[ids[at]] * weight;
  for (; at + hn::Lanes(d) <= count; at += hn::Lanes(d)) {
    const auto wide = hn::PromoteTo(hn::ScalableTag<int32_t>(), hn::LoadU(narrow, ids + at));
    const auto found = AreAlike(narrow, ids + at) ? hn::Set(d, by_class[ids[at]])
                                                  : hn::GatherIndex(d, by_class, wide);
    const auto weights = found * hn::Set(d, weight);
    stream ? hn::Stream(weights, d, out + at) : hn::Store(weights, d, out + at);
  }
  for (; at < count; ++at) out[at] = by_class[ids[at]] * weight;
  if (stream) hwy::FlushStream();
}

}  // namespace

void StreamBytes(const uint8_t* from, size_t size, uint8_t* to) {
  const size_t begin = HWY_MIN(-reinterpret_cast<uintptr_t>(to) % kLine, size);
  const size_t end = size - (size - begin) % kLine;
  if (begin > 0) std::memcpy(to, from, begin);
  for (size_t at = begin; at < end; at += kLanes)
    hn::Stream(hn::LoadU(D(), from + at), D(), to + at);
  if (end < size) std::memcpy(to + end, from + end, size - end);
}

void PlanVectors(RowPicker::Picks* picks) {
  if (picks->out_bytes < kPicked || picks->in_bytes < 2 * kPicked) return;
  const size_t vectors = DivideUp(picks->out_bytes, kPicked);
  picks->starts.resize(vectors);
  picks->places.resize(vectors * kPicked);
  for (size_t vector = 0; vector < vectors; ++vector) {
    const uint32_t* const sources = &picks->sources[VectorStart(vector, picks->out_bytes)];
    uint32_t start = picks->in_bytes - 2 * kPicked, last = 0;
    for (size_t i = 0; i < kPicked; ++i) {
      start = HWY_MIN(start, sources[i]), last = HWY_MAX(last, sources[i]);
    }
    if (last - start >= 2 * kPicked) return picks->starts.clear(), picks->places.clear();
    picks->starts[vector] = start;
    uint8_t* const __restrict places = &picks->places[vector * kPicked];
    for (size_t i = 0; i < kPicked; ++i) places[i] = sources[i] - start;
  }
}

void PickRow(const RowPicker::Picks& picks, const uint8_t* in, uint8_t* out) {
  const size_t bytes = picks.out_bytes, vectors = picks.starts.size();
  if (vectors > 0) {
    const bool stream = picks.stream && (reinterpret_cast<uintptr_t>(out) | bytes) % kLine == 0;
    const hn::FixedTag<uint8_t, kPicked> d;
    const uint32_t* const starts = picks.starts.data();
    const uint8_t* const places = picks.places.data();
    for (size_t vector = 0; vector < vectors; ++vector) {
      const uint8_t* const from = in + starts[vector];
      const auto indices = hn::IndicesFromVec(d, hn::LoadU(d, places + vector * kPicked));
      const auto picked =
          hn::TwoTablesLookupLanes(d, hn::LoadU(d, from), hn::LoadU(d, from + kPicked), indices);
      uint8_t* const to = out + VectorStart(vector, bytes);
      stream ? hn::Stream(picked, d, to) : hn::StoreU(picked, d, to);
    }
  } else if (!picks.sources.empty()) {
    const uint32_t* const sources = picks.sources.data();
    for (size_t i = 0; i < bytes; ++i) out[i] = in[sources[i]];
  } else if (picks.stream) {
    StreamBytes(in, bytes, out);
  } else if (picks.class_map == nullptr) {
    std::memcpy(out, in, bytes);
  }
  if (picks.class_map == nullptr) return;
  const uint8_t* const ids = picks.sources.empty() ? in : out;
  if (picks.depth == 1) {
    MapClasses(ids, bytes, static_cast<const uint8_t*>(picks.class_map), out);
  } else {
    MapClasses(reinterpret_cast<const uint16_t*>(ids), bytes / 2,
               static_cast<const uint16_t*>(picks.class_map), reinterpret_cast<uint16_t*>(out));
  }
}

void WeighPixels(const uint8_t* mask, const Shape& shape, const float* by_class, float weight,
                 bool stream, float* out) {
  const size_t count = size_t{shape.height} * shape.width;
  if (shape.depth == 1) return Weigh(mask, count, by_class, weight, stream, out);
  Weigh(reinterpret_cast<const uint16_t*>(mask), count, by_class, weight, stream, out);
}

}  // namespace liquid::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace liquid {

void RowPicker::Plan(const Placement& placement, const Canvas& canvas, bool stream, Target target) {
  constexpr void (*kPlanners[kTargets])(Picks*) = LIQUID_PER_TARGET(PlanVectors);
  constexpr decltype(pick_) kPickers[kTargets] = LIQUID_PER_TARGET(PickRow);
  const Axis across = placement.across();
  const uint32_t planes = canvas.shape.planes(), width = placement.to.width;
  pick_ = kPickers[target];
  picks_.in_bytes = size_t{placement.from.width} * planes;
  picks_.out_bytes = size_t{width} * planes;
  picks_.depth = canvas.shape.depth;
  picks_.class_map = canvas.class_map;
  picks_.stream = stream && canvas.class_map == nullptr;
  picks_.sources.clear(), picks_.starts.clear(), picks_.places.clear();
  const bool resizes = across.in != across.out;
  if (!placement.flip && !resizes && Nearest(0, across) == 0) return;
  picks_.sources.resize(picks_.out_bytes);
  uint32_t* source = picks_.sources.data();
  for (uint32_t x = 0; x < width; ++x) {
    const uint32_t column = Nearest(placement.flip ? width - 1 - x : x, across);
    for (uint32_t plane = 0; plane < planes; ++plane) *source++ = column * planes + plane;
  }
  kPlanners[target](&picks_);
}

StreamBytesFn* ByteStreamer(Target target) {
  constexpr StreamBytesFn* kStreamers[kTargets] = LIQUID_PER_TARGET(StreamBytes);
  return kStreamers[target];
}

WeighPixelsFn* PixelWeigher(Target target) {
  constexpr WeighPixelsFn* kWeighers[kTargets] = LIQUID_PER_TARGET(WeighPixels);
  return kWeighers[target];
}

}  // namespace liquid
#endif
