#include "custom_ops/cuda/augment_plan.h"

#include <algorithm>

namespace liquid::cuda {
namespace {

using augment::Conversion;
using augment::Effect;
using augment::Ending;

constexpr size_t kHistogramsBytes = kCounters * kHistogramWords * sizeof(uint32_t);

// Of one buffer of all slots' samples.
size_t BufferBytes(const Shape& shape, size_t count) {
  return (count * shape.bytes() + 63) / 64 * 64;
}

class Table {
 public:
  explicit Table(const AugmentPlan::Memory& memory) : memory_(memory) {}

  // Returns where they will be on the device.
  template <class T>
  const T* Add(const std::vector<T>& items) {
    const size_t offset = std::exchange(used_, used_ + items.size() * sizeof(T));
    std::copy(items.begin(), items.end(), reinterpret_cast<T*>(memory_.table + offset));
    return reinterpret_cast<const T*>(memory_.uploaded + offset);
  }

 private:
  const AugmentPlan::Memory& memory_;
  size_t used_ = 0;
};

}  // namespace

size_t AugmentPlan::TableBytes(const Effect& effect, size_t count) {
  static_assert(sizeof(augment::Patch) <= sizeof(Task));
  if (!effect.any()) return 0;
  return count * (effect.most_ops * sizeof(Task) + sizeof(Ending)) + sizeof(Conversion);
}

size_t AugmentPlan::RoomBytes(const Effect& effect, const Shape& shape, size_t count) {
  if (effect.most_ops == 0) return effect.any() ? BufferBytes(shape, count) : 0;
  return 2 * BufferBytes(shape, count) + count * kHistogramsBytes;
}

AugmentPlan::AugmentPlan(const Effect& effect, const Shape& shape, const augment::Drawn& drawn,
                         const Memory& memory)
    : slots(drawn.programs.size()) {
  Table table(memory);
  const size_t buffer_bytes = BufferBytes(shape, slots);
  const auto samples = [&](size_t slot, size_t ops_done) {
    return memory.room + ops_done % 2 * buffer_bytes + slot * shape.bytes();
  };
  for (size_t n = 0; n < effect.most_ops; ++n) {
    std::vector<Task> tasks;
    bool measures = false;
    for (size_t slot = 0; slot < slots; ++slot) {
      const std::vector<augment::Op>& ops = drawn.programs[slot].ops;
      if (n >= ops.size()) continue;
      uint8_t* const histograms = memory.room + 2 * buffer_bytes + slot * kHistogramsBytes;
      tasks.push_back({ops[n], samples(slot, n), samples(slot, n + 1),
                       reinterpret_cast<uint32_t*>(histograms)});
      measures = measures || ops[n].measures();
    }
    launches.push_back({{table.Add(tasks), shape}, uint32_t(tasks.size()), measures});
  }

  std::vector<Ending> endings(slots);
  for (size_t slot = 0; slot < slots; ++slot) {
    const augment::Program& program = drawn.programs[slot];
    endings[slot].own = {samples(slot, program.ops.size()), table.Add(program.patches),
                         program.early_patches, uint32_t(program.patches.size())};
    endings[slot].out = memory.out + slot * effect.slot_bytes(shape);
  }
  for (size_t slot = 0; slot < slots; ++slot) {
    if (drawn.partners[slot] != slot) endings[slot].partner = endings[drawn.partners[slot]].own;
  }
  last_pass = {table.Add(endings), table.Add(std::vector{effect.conversion}), drawn.mixing, shape};
}

}  // namespace liquid::cuda
