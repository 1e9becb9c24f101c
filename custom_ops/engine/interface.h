// What the two halves of the C interface share.
#pragma once

#include "custom_ops/base/buffer.h"
#include "custom_ops/base/error.h"
#include "custom_ops/engine/engine.h"

namespace liquid {

inline thread_local std::string last_error;

// Returns 0, or the code of what `work` threw.
template <class Work>
int Guarded(Work work) {
  try {
    work();
    return 0;
  } catch (...) {
    const Error error = CurrentError();
    last_error = error.message;
    return int(error.code);
  }
}

inline LiquidLoan Lend(const Buffer& buffer) {
  return {buffer.get(), new Buffer(buffer),
          [](void* owner) { delete static_cast<Buffer*>(owner); }};
}

}  // namespace liquid
