// Takes the engine's batches on a GPU as a framework does: on a stream of its own, into memory that
// its earlier work is still writing to.
#pragma once

#include <deque>

#include "tests/native/gpu.h"
#include "tests/native/stored.h"

namespace liquid::testing {

// Runs what holds on a GPU and on the stand-in alike, and exits at the first failure.
void RunQueueChecks();

class Trainer {
 public:
  // A batch's outputs. Those on the GPU may be yet to come.
  struct Batch {
    std::deque<DeviceBytes> on_gpu;
    std::vector<Bytes> on_host;
  };

  explicit Trainer(bool shows_stream = true) {
    cuda::driver().create_stream(&stream, cuda::kNonBlockingStream, 0);
    gpu = {shows_stream, stream, this,
           [](void* self, size_t size) { return static_cast<Trainer*>(self)->Lend(size); }};
  }
  Trainer(const Trainer&) = delete;
  ~Trainer() { cuda::driver().destroy_stream(stream); }

  // Returns the engine's code.
  int Take(const Engine& engine, LiquidKey key, Batch* out) {
    LiquidBatch* batch;
    key.gpu = 0;
    if (const int code = liquid_take(engine.get(), &key, nullptr, &gpu, &batch)) return code;
    for (size_t i = 0; i < liquid_output_count(batch); ++i) {
      LiquidOutput output;
      liquid_describe_output(batch, i, &output);
      if (output.on_host) {
        out->on_host.push_back(HostOutput(batch, i));
        continue;
      }
      uint8_t* const to = out->on_gpu.emplace_back(Bytes(output.bytes), 0).data();
      Scribble(to, output.bytes);
      CHECK_OK(liquid_deliver_output(batch, i, &gpu, to));
      if (!gpu.has_stream) seen_at_once.push_back(out->on_gpu.back().Read(stream));
    }
    liquid_release_batch(batch);
    return 0;
  }

  std::vector<Bytes> Read(const Batch& batch) const {
    std::vector<Bytes> outputs;
    for (const DeviceBytes& each : batch.on_gpu) outputs.push_back(each.Read(stream));
    outputs.insert(outputs.end(), batch.on_host.begin(), batch.on_host.end());
    return outputs;
  }

  cuda::Stream stream;
  LiquidGpu gpu;
  size_t lent_bytes = 0, most_lent_bytes = SIZE_MAX;
  std::vector<Bytes> seen_at_once;  // Without a stream: each output, right after its delivery.

 private:
  void Scribble(void* memory, size_t size) const {
    CallDriver("cuMemsetD8Async", memory, uint8_t{0xEE}, size, stream);
  }

  LiquidLoan Lend(size_t size) {
    if (size > most_lent_bytes) return {};
    void* memory;
    CallDriver("cuMemAlloc_v2", &memory, size);
    Scribble(memory, size);
    lent_bytes += size;
    return {memory, memory, [](void* own) { CallDriver("cuMemFree_v2", own); }};
  }
};

}  // namespace liquid::testing
