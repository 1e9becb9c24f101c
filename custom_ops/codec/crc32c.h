#pragma once

#include <cstddef>
#include <cstdint>

#include "custom_ops/codec/target.h"

namespace liquid {

// CRC32C (Castagnoli) of `data`, continuing from the CRC `before` of the bytes ahead of it.
uint32_t Crc32c(const uint8_t* data, size_t size, uint32_t before = 0,
                Target target = BestTarget());

}  // namespace liquid
