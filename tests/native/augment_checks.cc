// The kernels that augment, against the plain arithmetic. The stand-in runs this, as does a GPU.
#include "tests/native/augment_cases.h"
#include "tests/native/gpu.h"

namespace liquid::testing {

void AugmentKernelsMatchTheReference() {
  Random random(3);
  for (int round = 0; round < 30; ++round) {
    const AugmentCase c(3, random);
    context = c.Name();
    const size_t count = c.images.size();
    Bytes table(cuda::AugmentPlan::TableBytes(c.effect, count)), cropped;
    for (const Bytes& image : c.images) cropped.insert(cropped.end(), image.begin(), image.end());
    cropped.resize(cuda::AugmentPlan::RoomBytes(c.effect, c.shape, count), random());
    const DeviceBytes uploaded(table, 0), room(cropped, 0);
    const DeviceBytes out(Bytes(count * c.effect.slot_bytes(c.shape), random()), 0);
    const cuda::AugmentPlan plan(c.effect, c.shape, c.drawn,
                                 {table.data(), uploaded.data(), room.data(), out.data()});
    cuda::driver().copy_to_device(uploaded.data(), table.data(), table.size(), nullptr);
    cuda::Device::Current().Augment(plan, nullptr);
    CHECK(out.Read() == c.Expected(c.AllApplied()));
  }
}

}  // namespace liquid::testing
