// Reads the coefficients of an ordinary baseline JPEG, in less time than libjpeg-turbo does. It
// gives up at anything unusual, so libjpeg-turbo still decides what a damaged file means.
#pragma once

#include <cstdint>
#include <functional>

struct jpeg_decompress_struct;

namespace liquid {

// A row of a component's blocks, all zeros at first, with room for whole MCUs.
using BlockRows = std::function<int16_t*(uint32_t component, uint32_t row)>;

// Call it after jpeg_read_header, on a file in memory. It returns true only if the file has one
// scan that holds exactly its blocks, and then ends. Otherwise the rows' contents are arbitrary.
bool ReadBaselineScan(const jpeg_decompress_struct& jpeg, const BlockRows& rows);

}  // namespace liquid
