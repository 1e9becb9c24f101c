#include "custom_ops/augment/slots.h"

#include "custom_ops/augment/simd.h"
#include "custom_ops/base/trace.h"

namespace liquid::augment {

Slots::Slots(const Shape& shape, size_t count, const Effect& effect, const Drawn* drawn)
    : shape_(shape),
      effect_(effect),
      drawn_(drawn),
      out_(NewBuffer(count * effect.slot_bytes(shape))),
      streams_(count * effect.slot_bytes(shape) >= kLeastStreamedBytes),
      ready_(effect.mixes ? count : 0) {
  if (!effect.mixes) return;
  kept_ = NewBuffer(count * shape.bytes());
  takers_.resize(count);
  for (size_t i = 0; i < count; ++i) takers_[drawn->partners[i]] = i;
}

Source Slots::SourceOf(size_t i, const uint8_t* samples) const {
  const Program& program = drawn_->programs[i];
  return {samples, program.patches.data(), program.early_patches, uint32_t(program.patches.size())};
}

void Slots::Fill(size_t i, const Place& place) {
  if (!effect_.any()) return place(slot(i), true);
  const Program& program = drawn_->programs[i];
  const bool mixed = drawn_->partners[i] != i;
  const bool finished =
      !mixed && program.patches.empty() && effect_.conversion.type == Conversion::kSamples;
  if (finished && program.ops.empty()) return place(slot(i), true);

  thread_local Workspace rooms[2];
  uint8_t* image = mixed && program.ops.empty() ? kept(i) : rooms[0].AtLeast(RoomBytes(shape_));
  place(image, false);
  const TraceSpan span("liquid augment");
  if (!program.ops.empty()) {
    image = Apply(program.ops, shape_, image, rooms[1].AtLeast(RoomBytes(shape_)));
  }
  if (finished) {
    std::memcpy(slot(i), image, shape_.bytes());
  } else if (!mixed) {
    Finish({SourceOf(i, image), {}, slot(i)}, shape_, effect_.conversion, {}, streams_);
  } else {
    if (image != kept(i)) std::memcpy(kept(i), image, shape_.bytes());
    for (const size_t own : {i, size_t{takers_[i]}}) {
      if (++ready_[own] < 2) continue;
      const size_t partner = drawn_->partners[own];
      Finish({SourceOf(own, kept(own)), SourceOf(partner, kept(partner)), slot(own)}, shape_,
             effect_.conversion, drawn_->mixing, streams_);
    }
  }
  for (Workspace& room : rooms) room.Trim();
}

}  // namespace liquid::augment
