// Counts the work that a pipeline's ops do, for the Python side to steer by.
// The main library exports these. The GPU library and Python call them.
#pragma once

#include <cstdint>

extern "C" {

// Returns a new meter's number, which is never 0.
__attribute__((visibility("default"))) int64_t liquid_meter_open();
__attribute__((visibility("default"))) void liquid_meter_close(int64_t meter);

// Notes that assembling one batch decoded `excerpts` examples and kept its device busy that long.
// It does nothing if no such meter is open.
__attribute__((visibility("default"))) void liquid_meter_add(int64_t meter, int64_t excerpts,
                                                             int64_t nanoseconds);

// Gives the totals so far: batches, excerpts and nanoseconds.
__attribute__((visibility("default"))) void liquid_meter_read(int64_t meter, int64_t totals[3]);
}
