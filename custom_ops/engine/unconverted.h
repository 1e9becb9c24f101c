// The examples of a folder of images, whose records are made when they are first needed.
#pragma once

#include "custom_ops/engine/dataset.h"

namespace liquid {

// Whether ConvertedRecord would have to decode the example's files.
bool NeedsConverting(Dataset& dataset, int64_t number);

// A Row, and then the parts that it locates. It is from the cache, or goes there if there is room.
// Throws Error, which is kDataLoss for a bad file.
Held ConvertedRecord(Dataset& dataset, int64_t number);

}  // namespace liquid
