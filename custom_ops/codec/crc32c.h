#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "custom_ops/codec/target.h"

namespace liquid {

// CRC32C (Castagnoli) of `data`, continuing from the CRC `before` of the bytes ahead of it.
uint32_t Crc32c(const uint8_t* data, size_t size, uint32_t before = 0,
                Target target = BestTarget());

// Also copies the bytes to `to`, past the cache, in the same pass. Does nothing unless they fill
// whole cache lines there, and the target holds a line in a vector.
std::optional<uint32_t> StreamWithCrc32c(const uint8_t* data, size_t size, uint8_t* to,
                                         Target target);

}  // namespace liquid
