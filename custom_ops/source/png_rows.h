// The rows of a plain RGB or RGBA PNG, without libpng: distributions build that without its SIMD
// filters, which then take nearly half of a photo's time.
#pragma once

#include "custom_ops/source/source.h"

namespace liquid {

// For a trusted file of 8 bits a sample that is not interlaced, and has the channels that are asked
// for. `first_chunk` is the offset of its first IDAT.
Pixels<const uint8_t> DecodePngRows(const SourceFile& file, size_t first_chunk,
                                    const Window& window, Workspace* room);

// Undoes the filters of a whole image of 8 bits a sample. Each of `rows` starts with its filter.
void UnfilterPng(const uint8_t* rows, const Shape& shape, uint8_t* pixels);

}  // namespace liquid
