// Has the host language convert an example of a folder, with the very code that converts datasets.
// liquid_tf/loading/converter.py is that side.
#pragma once

#include <cstdint>
#include <optional>

#include "custom_ops/base/buffer.h"
#include "custom_ops/base/error.h"

namespace liquid {

struct Conversion {
  Buffer record;  // A Row, and then the parts that it locates, counting from the row's start.
  size_t size = 0;
  size_t read_bytes = 0;  // Of the example's files.
  std::optional<Error> error = Error{Code::kInternal, "A conversion gave no answer."};
};

// Fills in the Conversion at `answer` before it returns.
using Converter = void (*)(int64_t engine, int64_t number, void* answer);

// Waits for the calls that are under way. After null, all conversions fail.
void SetConverter(Converter converter);

// Runs on the calling thread. Throws Error, which is kDataLoss for a bad file.
Conversion Convert(int64_t engine, int64_t number);

}  // namespace liquid
