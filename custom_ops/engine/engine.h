// The engine's C interface. It knows neither TensorFlow nor Python: custom_ops/ops and
// liquid_tf/loading bind it. docs/engine.md has the design.
//
// A function that returns an int gives 0, or else a Code of base/error.h, and liquid_error() then
// has the message. All are safe on many threads.
#pragma once

#include <stddef.h>
#include <stdint.h>

#define LIQUID_EXPORT __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

// Of this thread's last failure.
LIQUID_EXPORT const char* liquid_error(void);

// Opening.

typedef struct LiquidEngine LiquidEngine;

// All handles whose requests have the same "id" share one engine, which ends with the last of them.
// `is_original` is 0 for a request that was made elsewhere, as in a worker of the tf.data service.
LIQUID_EXPORT int liquid_open(const char* request, size_t size, int is_original,
                              LiquidEngine** engine);
// Another handle, to an engine that is open.
LIQUID_EXPORT int liquid_find(int64_t id, LiquidEngine** engine);
LIQUID_EXPORT void liquid_close(LiquidEngine* engine);

// Epochs: order/cursor.h, for each worker.

typedef struct {
  int64_t seed, epoch, skip, retry;
} LiquidPass;

LIQUID_EXPORT void liquid_next_pass(LiquidEngine* engine, int64_t worker, LiquidPass* pass);
LIQUID_EXPORT void liquid_move_cursor(LiquidEngine* engine, int64_t worker, const LiquidPass* pass);
LIQUID_EXPORT void liquid_begin_pass(LiquidEngine* engine, int64_t worker, int64_t branch,
                                     int64_t epochs, int shared, LiquidPass* pass);
LIQUID_EXPORT void liquid_close_pass(LiquidEngine* engine, int64_t worker);
LIQUID_EXPORT void liquid_finish_epochs(LiquidEngine* engine, int64_t worker, int64_t epochs);

// Batches. Each is a pure function of the request and its key.

typedef struct {
  int64_t worker, seed, epoch, step, retry;
  int64_t gpu;     // Any number that tells the caller's GPUs apart, or -1 for the host.
  int64_t serial;  // From liquid_submit, or 0.
} LiquidKey;

// Memory that one side lends the other, until the borrower calls release(owner).
typedef struct {
  void* data;
  void* owner;
  void (*release)(void* owner);
} LiquidLoan;

// For a request with no index: one batch's serialized tf.train.Example.
typedef struct {
  size_t count;
  const char* const* data;
  const size_t* sizes;
  LiquidLoan loan;  // Of what `data` points to.
} LiquidRecords;

// cuda::Consumer.
typedef struct {
  int has_stream;
  void* stream;
  void* context;  // For `allocate`, which gives null data if there is no room.
  LiquidLoan (*allocate)(void* context, size_t size);
} LiquidGpu;

typedef struct LiquidBatch LiquidBatch;

typedef struct {
  size_t rank;
  const int64_t* shape;
  size_t bytes;
  const int64_t* string_ends;  // In the data, one for each string.
  int on_host;                 // Even if the batch went to a GPU.
} LiquidOutput;

// Starts on records that will be taken soon, and sets the key's serial.
LIQUID_EXPORT int liquid_submit(LiquidEngine* engine, LiquidKey* key, const LiquidRecords* records);
// Feed::AwaitRead. `since` starts at 0.
LIQUID_EXPORT int liquid_await_read(LiquidEngine* engine, const LiquidKey* key, int64_t* since);
// `records` and `gpu` are null where they do not apply.
LIQUID_EXPORT int liquid_take(LiquidEngine* engine, const LiquidKey* key,
                              const LiquidRecords* records, const LiquidGpu* gpu,
                              LiquidBatch** batch);
LIQUID_EXPORT size_t liquid_output_count(const LiquidBatch* batch);
LIQUID_EXPORT void liquid_describe_output(const LiquidBatch* batch, size_t i, LiquidOutput* output);
// For an output on the host. The loan may outlive the batch.
LIQUID_EXPORT void liquid_borrow_output(const LiquidBatch* batch, size_t i, LiquidLoan* loan);
// For any other: queues a copy of it to `to`, on the GPU's stream.
LIQUID_EXPORT int liquid_deliver_output(LiquidBatch* batch, size_t i, const LiquidGpu* gpu,
                                        void* to);
LIQUID_EXPORT void liquid_release_batch(LiquidBatch* batch);

// Batches for frameworks that take DLPack. On a GPU, the outputs lie in memory of cuda/lender.h.

typedef struct {
  int64_t type_code, bits;  // Of a DLDataType.
  int64_t versioned;        // Whether to make a DLManagedTensorVersioned, or a DLManagedTensor.
  int64_t stream;           // On a GPU: the consumer's, as `__dlpack__` is given it.
} LiquidExport;

// As liquid_take. The key's `gpu` is CUDA's number for it.
LIQUID_EXPORT int liquid_take_for_export(LiquidEngine* engine, const LiquidKey* key,
                                         LiquidBatch** batch);
// The tensor outlives the batch, and its memory is not reused until its deleter is called.
LIQUID_EXPORT int liquid_export_output(const LiquidBatch* batch, size_t i, const LiquidExport* how,
                                       void** tensor);
// Calls the deleter of a tensor that no consumer took.
LIQUID_EXPORT void liquid_delete_export(void* tensor, int versioned);
// Copies an output to the host's memory, from wherever it is.
LIQUID_EXPORT int liquid_copy_output(const LiquidBatch* batch, size_t i, void* to);
// Lender::Trim.
LIQUID_EXPORT int liquid_trim_gpu(int gpu);

// Those of engine/dataset.h, since the engine was opened.
typedef struct {
  int64_t bytes_read, cache_hits, cache_misses, cached_bytes, read_wait_nanoseconds, skipped;
  int64_t images_for_gpus, images_on_gpu, gpu_nanoseconds, images_on_cpu, cpu_nanoseconds;
} LiquidTotals;

LIQUID_EXPORT int liquid_totals(LiquidEngine* engine, LiquidTotals* totals);

// The process.

// cuda::AddKernels.
LIQUID_EXPORT void liquid_add_kernels(int architecture, const char* image, size_t size);
// Feed::Interrupt.
LIQUID_EXPORT void liquid_interrupt(void);
// Call it before the process ends. From then on, nothing is decoded on a GPU.
LIQUID_EXPORT void liquid_begin_exit(void);
// base/trace.h. Null ends the tracing.
LIQUID_EXPORT void liquid_set_tracer(void (*tracer)(const char* name, int64_t start, int64_t end));

// io/remote.h. The URL lasts until this thread's next call.
typedef struct {
  uint64_t number, offset, size;
  const char* url;
} LiquidRemoteRead;

LIQUID_EXPORT int liquid_take_remote_read(LiquidRemoteRead* read);
LIQUID_EXPORT void liquid_answer_remote_read(uint64_t number, int failed, const char* answer,
                                             size_t size);
LIQUID_EXPORT void liquid_close_remote_reads(void);

// io/converter.h. The converter calls liquid_answer_conversion, with 0 and the record, or else with
// an error's code and message.
LIQUID_EXPORT void liquid_set_converter(void (*converter)(int64_t engine, int64_t number,
                                                          void* answer));
LIQUID_EXPORT void liquid_answer_conversion(void* answer, int code, const char* bytes, size_t size,
                                            size_t read_bytes);

// Single images, and the pure functions that batches are made with.

typedef struct {
  int64_t height, width, channels, depth;
} LiquidShape;

typedef struct {
  int64_t top, left, height, width;
} LiquidWindow;

// `format` is one of ours. The result is the first `size` bytes of the loan.
LIQUID_EXPORT int liquid_encode(int format, const LiquidShape* shape, const uint8_t* pixels,
                                LiquidLoan* encoded, size_t* size);
LIQUID_EXPORT int liquid_read_shape(const uint8_t* encoded, size_t size, LiquidShape* shape);
LIQUID_EXPORT int liquid_decode(const uint8_t* encoded, size_t size, const LiquidWindow* window,
                                LiquidLoan* pixels);
// A whole JPEG or PNG of that height and width, with all the checks that its decoder has.
LIQUID_EXPORT int liquid_decode_source(const uint8_t* file, size_t size, const LiquidShape* shape,
                                       uint8_t* pixels);
// UnfilterPng of source/png_rows.h.
LIQUID_EXPORT int liquid_unfilter_png(const uint8_t* rows, const LiquidShape* shape,
                                      uint8_t* pixels);
// JpegCoefficients of source/transcode.h, which the loan's `data` then stands for. `warning` has
// room for that many bytes.
LIQUID_EXPORT int liquid_read_jpeg(const uint8_t* file, size_t size, const LiquidShape* shape,
                                   uint8_t* pixels, LiquidLoan* jpeg, char* warning,
                                   size_t warning_bytes);
// The size is 0 if the format cannot hold the file.
LIQUID_EXPORT int liquid_encode_dct(void* jpeg, int orientation, int channels, LiquidLoan* encoded,
                                    size_t* size);
// RestoreJpeg.
LIQUID_EXPORT int liquid_restore_jpeg(const uint8_t* encoded, size_t size, LiquidLoan* file,
                                      size_t* file_size);
// `geometry` is a request's, and `filter` one of geometry/placement.h. It changes the shape's size.
LIQUID_EXPORT int liquid_preprocess(const char* geometry, size_t size, int filter,
                                    const uint8_t* pixels, LiquidShape* shape, LiquidLoan* placed);
// `pipeline` is a geometry's, and makes no use of its draws. The result has `value_bytes` a sample.
LIQUID_EXPORT int liquid_augment(const char* pipeline, size_t size, const uint8_t* pixels,
                                 const LiquidShape* shape, size_t value_bytes, LiquidLoan* result);
// For the first `count` draws of an epoch, whose images have the heights and widths in `sizes`.
// Each placement is nine numbers.
LIQUID_EXPORT int liquid_draw_placements(const char* geometry, size_t size, int64_t seed,
                                         int64_t epoch, size_t count, const uint32_t* sizes,
                                         uint32_t* placements);
// For each position of an epoch: its example, and the first and the end place of its block.
// `order` is a request's, with the remainder kept.
LIQUID_EXPORT int liquid_draw_epoch(const char* order, size_t size, int64_t seed, int64_t epoch,
                                    int64_t* draws);

#ifdef __cplusplus
}
#endif
