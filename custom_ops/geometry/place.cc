#include "custom_ops/geometry/place.h"

#include <algorithm>

#include "custom_ops/geometry/filter.h"
#include "hwy/cache_control.h"

namespace liquid {
namespace {

template <typename Sample>
void FillAround(const Window& to, const Canvas& canvas, uint8_t* slot) {
  const Shape& shape = canvas.shape;
  Sample* const samples = reinterpret_cast<Sample*>(slot);
  const auto at = [&](size_t y, size_t x) {
    return samples + (y * shape.width + x) * (shape.planes() / sizeof(Sample));
  };
  Sample* gap = samples;
  for (uint32_t y = to.top; y < to.bottom(); ++y) {
    std::fill(gap, at(y, to.left), Sample(canvas.fill));
    gap = at(y, to.right());
  }
  std::fill(gap, at(shape.height, 0), Sample(canvas.fill));
}

// Fills the slot outside `to`, and returns the rest.
Pixels<uint8_t> Frame(const Window& to, const Canvas& canvas, uint8_t* slot) {
  const auto fill = canvas.shape.depth == 1 ? FillAround<uint8_t> : FillAround<uint16_t>;
  (canvas.has_wide_fill ? FillAround<uint32_t> : fill)(to, canvas, slot);
  const size_t stride = canvas.shape.row_bytes();
  return {slot + to.top * stride + size_t{to.left} * canvas.shape.planes(), stride};
}

bool HasSamplesOf(const Excerpt& excerpt, const Shape& like) {
  const Shape& stored = excerpt.header.shape;
  return stored.channels == like.channels && stored.depth == like.depth;
}

Pixels<uint8_t> Below(Pixels<uint8_t> pixels, size_t rows) {
  return {pixels.data + rows * pixels.stride, pixels.stride};
}

// Whether the decoder itself can stream: each tile's rows are then several whole cache lines.
bool TilesFillLines(const Excerpt& excerpt, Pixels<uint8_t> out) {
  return excerpt.header.format != Format::kRaw && excerpt.header.shape.planes() >= 3 &&
         (excerpt.window.left | reinterpret_cast<uintptr_t>(out.data) | out.stride) % 64 == 0;
}

// The mirrors apply to the upright image.
struct Turn {
  explicit Turn(int n)
      : transposed(n >= 5),
        mirror_x(n == 2 || n == 3 || n == 6 || n == 7),
        mirror_y(n == 3 || n == 4 || n == 7 || n == 8) {}

  const bool transposed, mirror_x, mirror_y;
};

}  // namespace

void Placer::Place(Pixels<const uint8_t> window, const Placement& placement, const Canvas& canvas,
                   uint8_t* slot, bool stream) {
  const Pixels<uint8_t> out = Frame(placement.to, canvas, slot);
  if (placement.resizes() && canvas.filter != Filter::kNearest) {
    ResizeTo(window, placement, canvas, out, stream);
  } else {
    picker_.Plan(placement, canvas, stream, target_);
    for (uint32_t y = 0; y < placement.to.height; ++y) {
      picker_.Pick(window.data + Nearest(y, placement.down()) * window.stride, Below(out, y).data);
    }
  }
  if (stream) hwy::FlushStream();
}

// Resizing writes short pieces of many rows, so only a copy of its result can be streamed.
void Placer::ResizeTo(Pixels<const uint8_t> window, const Placement& placement,
                      const Canvas& canvas, Pixels<uint8_t> out, bool stream) {
  constexpr size_t kMostCopiedBytes = 1 << 20;  // More would not be in the cache.
  const size_t bytes = placement.to.height * out.stride;
  if (!stream || placement.to.width != canvas.shape.width || bytes > kMostCopiedBytes) {
    return Resize(window, placement, canvas, out, &resize_memory_, target_);
  }
  uint8_t* const resized = resized_.For<uint8_t>(bytes);
  Resize(window, placement, canvas, {resized, out.stride}, &resize_memory_, target_);
  ByteStreamer(target_)(resized, bytes, out.data);
}

template <class Visit>
Status Placer::ForEachBand(const Excerpt& excerpt, const ReadBytes& read, Visit visit) {
  const Header& header = excerpt.header;
  const Window& window = excerpt.window;
  size_t passed = 0;  // Of the excerpt's bytes.
  for (uint32_t row = window.first_band(); row < window.end_band(); ++row) {
    const uint32_t top = std::max(window.top, row * kTile);
    const uint32_t bottom = std::min(window.bottom(), (row + 1) * kTile);
    Excerpt band = Excerpt::At(header, {top, window.left, bottom - top, window.width}, {}, false);
    const uint32_t begin = header.begin(row, band.chunks.left);
    if (read) {
      uint8_t* const room = stored_band_.For<uint8_t>(band.size);
      if (!read(begin, band.size, room)) return Status::kCutOff;
      band.data = room;
    } else {
      const uint32_t first = header.begin(excerpt.chunks.top, excerpt.chunks.left);
      band.data = excerpt.data + (excerpt.gaps ? begin - first : passed);
      band.verified = excerpt.verified;
      passed += band.size;
    }
    if (const Status status = visit(band, top - window.top); status != Status::kOk) return status;
  }
  return Status::kOk;
}

Status Placer::DecodeTo(const Excerpt& excerpt, const ReadBytes& read, Pixels<uint8_t> out,
                        bool stream) {
  if (!read) return Decode(excerpt, out, &scratch_, {stream, target_});
  return ForEachBand(excerpt, read, [&](const Excerpt& band, uint32_t top) {
    return Decode(band, Below(out, top), &scratch_, {stream, target_});
  });
}

Status Placer::PickByBand(const Excerpt& excerpt, const ReadBytes& read, Pixels<uint8_t> out) {
  return ForEachBand(excerpt, read, [&](Excerpt band, uint32_t top) {
    const Shape& shape = band.header.shape;
    const Window& window = band.window;
    Status status;
    Pixels<const uint8_t> rows;
    if (band.header.format == Format::kRaw) {
      status = band.Verify();
      rows = {band.data + window.top % kTile * shape.row_bytes() + window.left * shape.planes(),
              shape.row_bytes()};
    } else {
      status = DecodeWindow(band, shape, &rows);
    }
    for (uint32_t y = 0; y < window.height && status == Status::kOk; ++y) {
      picker_.Pick(rows.data + y * rows.stride, Below(out, top + y).data);
    }
    return status;
  });
}

Status Placer::Place(const Excerpt& excerpt, const Placement& placement, const Canvas& canvas,
                     uint8_t* slot, bool stream, const ReadBytes& read,
                     const std::function<void()>& before_resize) {
  if (!HasSamplesOf(excerpt, canvas.shape)) return Status::kMalformed;
  const bool picks = placement.flip || canvas.class_map != nullptr;
  const bool has_bands = excerpt.header.format != Format::kDct;
  if (placement.resizes() || (picks && !has_bands)) {
    Pixels<const uint8_t> window;
    const Status status = DecodeWindow(excerpt, canvas.shape, &window, read);
    if (status != Status::kOk) return status;
    before_resize();
    Place(window, placement, canvas, slot, stream);
    return status;
  }
  const Pixels<uint8_t> out = Frame(placement.to, canvas, slot);
  if (!picks && (!stream || !has_bands || TilesFillLines(excerpt, out))) {
    return DecodeTo(excerpt, read, out, stream);
  }
  picker_.Plan(placement, canvas, stream, target_);
  const Status status = PickByBand(excerpt, read, out);
  if (stream) hwy::FlushStream();
  return status;
}

// Each tile's rows start at a cache line, as if the window began where its first tile does.
Pixels<uint8_t> Placer::RoomFor(const Excerpt& excerpt) {
  constexpr size_t kLine = 64;
  const Window& window = excerpt.window;
  const size_t planes = excerpt.header.shape.planes(), row_bytes = window.width * planes;
  if (row_bytes < 4 * kLine) return {decoded_.For<uint8_t>(window.height * row_bytes), row_bytes};
  const size_t lead = window.left * planes % kLine;
  // An odd number of lines, so that the rows of a tile spread over the cache's sets.
  const size_t stride = (DivideUp(lead + row_bytes, kLine) | 1) * kLine;
  return {decoded_.For<uint8_t>(window.height * stride) + lead, stride};
}

Status Placer::DecodeWindow(const Excerpt& excerpt, const Shape& like,
                            Pixels<const uint8_t>* window, const ReadBytes& read) {
  if (!HasSamplesOf(excerpt, like)) return Status::kMalformed;
  const Pixels<uint8_t> room = RoomFor(excerpt);
  *window = {room.data, room.stride};
  return DecodeTo(excerpt, read, room, false);
}

void Placer::Trim() {
  constexpr size_t kKeptBytes = 32 << 20;  // A 4K frame fits.
  for (Room* room : {&decoded_, &stored_band_}) {
    if (room->bytes() > kKeptBytes) *room = {};
  }
}

void Orient(Pixels<const uint8_t> stored, int orientation, const Shape& upright, uint8_t* out) {
  const Turn turn(orientation);
  const size_t pixel = upright.planes();
  const size_t across = turn.transposed ? stored.stride : pixel;
  const size_t down = turn.transposed ? pixel : stored.stride;
  for (size_t y = 0; y < upright.height; ++y) {
    for (size_t x = 0; x < upright.width; ++x) {
      const uint8_t* from = stored.data + (turn.mirror_x ? upright.width - 1 - x : x) * across +
                            (turn.mirror_y ? upright.height - 1 - y : y) * down;
      for (size_t i = 0; i < pixel; ++i) *out++ = from[i];
    }
  }
}

Window StoredWindow(const Window& window, int orientation, const Shape& upright) {
  return GridOf(Format::kRaw, upright, orientation).Stored(window);
}

}  // namespace liquid
