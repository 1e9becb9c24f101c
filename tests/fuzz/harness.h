// What each native harness defines, for libFuzzer and for seeded.cc.
#pragma once

#include "tests/native/cases.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size);

namespace liquid::testing {

// An input starts with a byte of flags and the seed of its windows.
constexpr size_t kChoiceBytes = 5;

// Sound inputs.
std::vector<Bytes> Seeds();

// Of the inputs that got past the checksums: how many were refused, and how many accepted.
inline int verdicts[2];

}  // namespace liquid::testing
