// What the parts of the C interface share.
#pragma once

#include <vector>

#include "custom_ops/base/buffer.h"
#include "custom_ops/base/error.h"
#include "custom_ops/engine/engine.h"

namespace liquid {

class Batch;
namespace cuda {
struct Block;
}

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

struct LiquidBatch {
  std::shared_ptr<liquid::Batch> batch;
  // After liquid_take_for_export to a GPU: one for each output, and null for those on the host.
  std::vector<std::shared_ptr<liquid::cuda::Block>> blocks = {};
};
