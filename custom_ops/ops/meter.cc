#include "custom_ops/ops/meter.h"

#include <array>
#include <mutex>
#include <unordered_map>

namespace {

struct Meters {
  std::mutex mutex;
  std::unordered_map<int64_t, std::array<int64_t, 3>> open;
  int64_t last = 0;
};

// Never destroyed: ops can outlive static objects.
Meters& meters = *new Meters;

}  // namespace

int64_t liquid_meter_open() {
  const std::lock_guard lock(meters.mutex);
  meters.open[++meters.last] = {};
  return meters.last;
}

void liquid_meter_close(int64_t meter) {
  const std::lock_guard lock(meters.mutex);
  meters.open.erase(meter);
}

void liquid_meter_add(int64_t meter, int64_t excerpts, int64_t nanoseconds) {
  if (meter == 0) return;
  const std::lock_guard lock(meters.mutex);
  if (const auto found = meters.open.find(meter); found != meters.open.end()) {
    found->second[0] += 1;
    found->second[1] += excerpts;
    found->second[2] += nanoseconds;
  }
}

void liquid_meter_read(int64_t meter, int64_t totals[3]) {
  const std::lock_guard lock(meters.mutex);
  const auto found = meters.open.find(meter);
  for (int i = 0; i < 3; ++i) totals[i] = found == meters.open.end() ? 0 : found->second[i];
}
