#include "custom_ops/engine/pixels.h"

#include <optional>

#include "custom_ops/base/trace.h"
#include "custom_ops/source/source.h"
#include "custom_ops/source/transcode.h"

namespace liquid {
namespace {

// By Format.
constexpr const char* kDecodeSpans[] = {"liquid decode source", "liquid decode dense",
                                        "liquid decode packed", "liquid decode raw",
                                        "liquid decode dct"};
constexpr char kResizeSpan[] = "liquid resize";

struct SourceMemory {
  Workspace stored, upright;
};

SourceFile FileOf(const Example& example, std::string_view bytes, const Shape& image) {
  const Window whole = StoredWindow({0, 0, image.height, image.width}, example.orientation, image);
  return {reinterpret_cast<const uint8_t*>(bytes.data()),
          bytes.size(),
          {whole.height, whole.width, image.channels, image.depth},
          true};
}

// The upright pixels of `window`. With `compact`, their rows follow each other with no gap.
Pixels<const uint8_t> DecodeUpright(const Example& example, std::string_view bytes,
                                    const Shape& image, const Window& window, bool compact,
                                    SourceMemory* memory) {
  const TraceSpan span(kDecodeSpans[int(Format::kSource)]);
  const SourceFile file = FileOf(example, bytes, image);
  const Pixels<const uint8_t> stored =
      DecodeSource(file, StoredWindow(window, example.orientation, image), &memory->stored);
  const Shape shape{window.height, window.width, image.channels, image.depth};
  if (example.orientation == 1 && (!compact || stored.stride == shape.row_bytes())) return stored;
  uint8_t* const upright = memory->upright.AtLeast(shape.bytes());
  Orient(stored, example.orientation, shape, upright);
  return {upright, shape.row_bytes()};
}

void KeepAsPacked(Cache& cache, const Example& example, const Shape& image, const uint8_t* pixels) {
  const Buffer packed = NewBuffer(EncodedBound(Format::kPacked, image));
  const size_t size =
      Encode(Format::kPacked, image, pixels, packed.get(), ThreadPlacer().scratch());
  cache.KeepRepacked(example.number, packed.get(), size);
}

// Returns the upright image, or null if `dct` does not hold it.
const uint8_t* KeepAsDct(Cache& cache, const Example& example, std::string_view bytes,
                         const Shape& image, SourceMemory* memory) {
  const TraceSpan span(kDecodeSpans[int(Format::kSource)]);
  uint8_t* const pixels = memory->upright.AtLeast(image.bytes());
  const Encoded dct = TranscodeAndCompare(FileOf(example, bytes, image), example.orientation,
                                          ThreadPlacer().scratch(), pixels);
  if (dct.data == nullptr) return nullptr;
  cache.KeepRepacked(example.number, dct.data.get(), dct.size);
  return pixels;
}

SourceMemory& ThreadSourceMemory() {
  thread_local SourceMemory memory;
  return memory;
}

// `pixels` start at the corner of `outer`, and the result at that of `inner`.
Pixels<const uint8_t> Within(Pixels<const uint8_t> pixels, const Window& outer, const Window& inner,
                             uint32_t planes) {
  const size_t rows = inner.top - outer.top, columns = inner.left - outer.left;
  return {pixels.data + rows * pixels.stride + columns * planes, pixels.stride};
}

Pixels<const uint8_t> DecodeSourceWindow(Dataset& dataset, const Example& example,
                                         std::string_view bytes, const Shape& image,
                                         const Window& window) {
  if (!image.within_limits()) throw Malformed(dataset, example, "It is too large");
  const Window decoded = example.repack ? Window{0, 0, image.height, image.width} : window;
  if (example.repack) {
    if (const uint8_t* all =
            KeepAsDct(dataset.cache, example, bytes, image, &ThreadSourceMemory())) {
      return Within({all, image.row_bytes()}, decoded, window, image.planes());
    }
  }
  Pixels<const uint8_t> pixels;
  try {
    pixels = DecodeUpright(example, bytes, image, decoded, example.repack, &ThreadSourceMemory());
  } catch (const Error& error) {
    throw Malformed(dataset, example, error.message);
  }
  if (example.repack) KeepAsPacked(dataset.cache, example, image, pixels.data);
  return Within(pixels, decoded, window, image.planes());
}

void Check(Dataset& dataset, const Example& example, Status status) {
  if (status == Status::kBadChecksum || status == Status::kCutOff)
    throw Damaged(dataset, example, status);
  if (status != Status::kOk) throw Malformed(dataset, example);
}

}  // namespace

// On the heap, so that threads that never decode do not pay for it.
Placer& ThreadPlacer() {
  thread_local const auto placer = std::make_unique<Placer>();
  return *placer;
}

DecodedPart::DecodedPart(Dataset& dataset, const Example& example, size_t number) {
  const Part& part = dataset.request.parts[number];
  const Payload& payload = example.payloads[number];
  const Shape image = example.ShapeOf(part);
  planes_ = image.planes();
  window_ = example.WindowOf(part);
  if (example.is_encoded(number, dataset.request)) {
    const TraceSpan span(kDecodeSpans[int(payload.excerpt.header.format)]);
    Check(dataset, example,
          ThreadPlacer().DecodeWindow(payload.excerpt, image, &pixels_,
                                      ChunkReader(dataset, example, number)));
  } else {
    pixels_ = DecodeSourceWindow(dataset, example, payload.bytes, image, window_);
  }
}

DecodedPart::~DecodedPart() {
  ThreadPlacer().Trim();
  ThreadSourceMemory().stored.Trim();
  ThreadSourceMemory().upright.Trim();
}

Pixels<const uint8_t> DecodedPart::Under(const Placement& placement) const {
  return Within(pixels_, window_, placement.from, planes_);
}

void DecodedPart::Place(const Placement& placement, const Canvas& canvas, uint8_t* slot,
                        bool stream) const {
  const TraceSpan span(kResizeSpan);
  ThreadPlacer().Place(Under(placement), placement, canvas, slot, stream);
}

void PlacePixels(Dataset& dataset, const Example& example, size_t part, const Canvas& canvas,
                 uint8_t* slot, bool stream) {
  const Placement placement = example.PlacementOf(dataset.request.parts[part], 0);
  const Payload& payload = example.payloads[part];
  if (!example.is_encoded(part, dataset.request)) {
    return DecodedPart(dataset, example, part).Place(placement, canvas, slot, stream);
  }
  Placer& placer = ThreadPlacer();
  std::optional<TraceSpan> span(kDecodeSpans[int(payload.excerpt.header.format)]);
  const Status status =
      placer.Place(payload.excerpt, placement, canvas, slot, stream,
                   ChunkReader(dataset, example, part), [&] { span.emplace(kResizeSpan); });
  placer.Trim();
  Check(dataset, example, status);
}

}  // namespace liquid
