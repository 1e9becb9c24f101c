// The part of the C interface that hands batches over by DLPack. liquid_tf/loading/dlpack.py puts
// its tensors into capsules.
#include <cstring>

#include "custom_ops/cuda/lender.h"
#include "custom_ops/engine/batch.h"
#include "custom_ops/engine/interface.h"

namespace liquid {
namespace {

// The layouts of DLPack 1.0: DLTensor, DLManagedTensor and DLManagedTensorVersioned.

constexpr int32_t kOnCpu = 1, kOnCuda = 2;
constexpr int64_t kNoStream = -1;  // The consumer asks for no wait.

struct View {
  void* data;
  int32_t device_type, device_number;
  int32_t rank;
  uint8_t type_code, bits;
  uint16_t lanes;
  int64_t *shape, *strides;
  uint64_t byte_offset;
};

struct Managed {
  View view;
  void* owner;
  void (*deleter)(Managed*);
};

struct Versioned {
  uint32_t major, minor;
  void* owner;
  void (*deleter)(Versioned*);
  uint64_t flags;
  View view;
};

// The consumer gets one of its two tensors.
struct Exported {
  std::shared_ptr<void> memory;
  std::vector<int64_t> shape, strides;
  Managed managed;
  Versioned versioned;
};

template <class Kind>
void Delete(Kind* tensor) {
  delete static_cast<Exported*>(tensor->owner);
}

void Check(int code) {
  if (code != 0) throw Error{Code(code), last_error};
}

// For the queue, which frees it with its context current.
LiquidLoan AllocateRing(void*, size_t size) {
  void* data;
  if (!cuda::driver().allocate.Try(&data, size)) return {};
  return {data, data, [](void* own) {
            cuda::driver().synchronize_context.Try();  // A copy out of it may still be queued.
            cuda::driver().free.Try(own);
          }};
}

// JAX names another stream for each output, so the copies go on the lender's, which all wait for.
LiquidBatch* TakeOnGpu(LiquidEngine* engine, const LiquidKey& key) {
  cuda::Lender& lender = cuda::Lender::Of(key.gpu);
  const cuda::ContextScope scope(lender.context());
  const LiquidGpu gpu{true, lender.stream(), nullptr, AllocateRing};
  LiquidBatch* taken;
  Check(liquid_take(engine, &key, nullptr, &gpu, &taken));
  std::unique_ptr<LiquidBatch> batch(taken);
  lender.BeginBatch();
  for (const Output& output : batch->batch->request().outputs) {
    const size_t i = batch->blocks.size();
    std::shared_ptr<cuda::Block>& block = batch->blocks.emplace_back();
    if (output.on_host) continue;
    block = lender.Lend(batch->batch->output(i).bytes);
    Check(liquid_deliver_output(taken, i, &gpu, block->data));
    cuda::driver().record_event(block->filled, lender.stream());
  }
  return batch.release();
}

std::shared_ptr<cuda::Block> BlockOf(const LiquidBatch& batch, size_t i) {
  return batch.blocks.empty() ? nullptr : batch.blocks.at(i);
}

void* Export(const LiquidBatch& batch, size_t i, const LiquidExport& how) {
  const Tensor& tensor = batch.batch->output(i);
  auto own = std::make_unique<Exported>();
  own->memory = tensor.data;
  own->shape = own->strides = tensor.shape;
  size_t items = 1;
  for (size_t axis = tensor.shape.size(); axis-- > 0; items *= tensor.shape[axis]) {
    own->strides[axis] = items;
  }
  Require(items * how.bits == 8 * tensor.bytes, "An output has another type than its request.");
  View view{tensor.data.get(),
            kOnCpu,
            0,
            int32_t(tensor.shape.size()),
            uint8_t(how.type_code),
            uint8_t(how.bits),
            1,
            own->shape.data(),
            own->strides.data(),
            0};
  if (const std::shared_ptr<cuda::Block> block = BlockOf(batch, i)) {
    own->memory = block;
    view.data = block->data;
    view.device_type = kOnCuda, view.device_number = block->lender->number();
    const cuda::ContextScope scope(block->lender->context());
    // DLPack's numbers for the two default streams are the driver's too.
    const auto stream = reinterpret_cast<cuda::Stream>(how.stream);
    if (how.stream != kNoStream) cuda::driver().make_stream_wait(stream, block->filled, 0);
  }
  Exported* const exported = own.release();
  exported->managed = {view, exported, Delete<Managed>};
  exported->versioned = {1, 0, exported, Delete<Versioned>, 0, view};
  return how.versioned ? static_cast<void*>(&exported->versioned) : &exported->managed;
}

}  // namespace
}  // namespace liquid

using namespace liquid;

int liquid_take_for_export(LiquidEngine* engine, const LiquidKey* key, LiquidBatch** batch) {
  if (key->gpu < 0) return liquid_take(engine, key, nullptr, nullptr, batch);
  return Guarded([&] { *batch = TakeOnGpu(engine, *key); });
}

int liquid_export_output(const LiquidBatch* batch, size_t i, const LiquidExport* how,
                         void** tensor) {
  return Guarded([&] { *tensor = Export(*batch, i, *how); });
}

void liquid_delete_export(void* tensor, int versioned) {
  versioned ? Delete(static_cast<Versioned*>(tensor)) : Delete(static_cast<Managed*>(tensor));
}

int liquid_copy_output(const LiquidBatch* batch, size_t i, void* to) {
  return Guarded([&] {
    const Tensor& tensor = batch->batch->output(i);
    if (tensor.bytes == 0) return;
    const std::shared_ptr<cuda::Block> block = BlockOf(*batch, i);
    if (block == nullptr) return void(std::memcpy(to, tensor.data.get(), tensor.bytes));
    const cuda::ContextScope scope(block->lender->context());
    cuda::driver().copy_to_host(to, block->data, tensor.bytes, block->lender->stream());
    cuda::driver().synchronize_stream(block->lender->stream());
  });
}

int liquid_trim_gpu(int gpu) {
  return Guarded([&] {
    const cuda::ExitGuard guard;
    if (guard.exiting()) return;
    cuda::Lender& lender = cuda::Lender::Of(gpu);
    const cuda::ContextScope scope(lender.context());
    lender.Trim();
  });
}
