// What tests can ask of the stand-in driver, beside CUDA's functions. They find these with dlsym.
#pragma once

#include <cstdint>

extern "C" {

// Since the process began. "Training" is any stream but those of the highest priority, ours.
struct StandInCounts {
  int64_t pinned_uploads, pageable_uploads, downloads, launches;
  int64_t waits_for_training;  // By the host, directly.
};
void stand_in_count(StandInCounts* counts);

// While training is held, its work does not run, and whatever waits for that blocks.
void stand_in_hold_training(bool held);

// Without it, the driver is one from before CUDA 12.5, in that cuCtxRecordEvent fails.
void stand_in_record_contexts(bool can);

// What is allocated on both GPUs.
int64_t stand_in_device_bytes();

// Sets the time that events report. No work really takes longer.
void stand_in_set_speed(double seconds_a_block, double bytes_a_second);
}
