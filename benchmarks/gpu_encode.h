// A plain encoder that follows docs/format.md, for machines without Highway's headers.
#pragma once

#include <vector>

#include "custom_ops/codec/format.h"

namespace liquid {

// `shape` is well formed and within the limits.
std::vector<uint8_t> EncodePlainly(Format format, const Shape& shape, const uint8_t* pixels);

}  // namespace liquid
