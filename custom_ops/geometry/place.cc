#include "custom_ops/geometry/place.h"

#include <algorithm>

#include "custom_ops/codec/crc32c.h"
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

// About what a core's own cache holds, beside the stored bytes and the tables.
constexpr size_t kCachedBytes = 800 << 10;
// Shorter pieces cost more to checksum one by one than they gain.
constexpr size_t kSummedAtOnce = 1536;

bool Blends(const Placement& placement, const Canvas& canvas) {
  return placement.resizes() && canvas.filter != Filter::kNearest;
}

template <typename Byte>
Pixels<Byte> Below(Pixels<Byte> pixels, size_t rows) {
  return {pixels.data + rows * pixels.stride, pixels.stride};
}

// Whether the decoder itself can stream: each tile's rows are then several whole cache lines.
bool TilesFillLines(const Excerpt& excerpt, Pixels<uint8_t> out) {
  return excerpt.header.format != Format::kRaw && excerpt.header.shape.planes() >= 3 &&
         (excerpt.window.left | reinterpret_cast<uintptr_t>(out.data) | out.stride) % 64 == 0;
}

// Cuts an excerpt into one for each band, from the top. With `read`, it reads each into `room`.
class Bands {
 public:
  Bands(const Excerpt& whole, const ReadBytes& read, Room* room)
      : whole_(whole), read_(read), room_(room) {}

  // How many rows of the window the bands so far have had.
  uint32_t rows() const { return rows_; }

  // Calls use(band, its first row in the window) until `end` rows have been had, or one call fails.
  template <class Use>
  Status UpTo(uint32_t end, Use use) {
    const Header& header = whole_.header;
    const Window& window = whole_.window;
    while (rows_ < end && status_ == Status::kOk) {
      const uint32_t top = window.top + rows_;
      const uint32_t height = std::min(window.height - rows_, kTile - top % kTile);
      Excerpt band = Excerpt::At(header, {top, window.left, height, window.width}, nullptr, false);
      status_ = Locate(&band) ? use(band, rows_) : Status::kCutOff;
      rows_ += height;
    }
    return status_;
  }

 private:
  bool Locate(Excerpt* band) {
    const uint32_t begin = whole_.header.begin(band->chunks.top, band->chunks.left);
    if (read_) {
      uint8_t* const bytes = room_->For<uint8_t>(band->size);
      band->data = bytes;
      return read_(begin, band->size, bytes);
    }
    const uint32_t first = whole_.header.begin(whole_.chunks.top, whole_.chunks.left);
    band->data = whole_.data + (whole_.gaps ? begin - first : passed_bytes_);
    band->verified = whole_.verified;
    passed_bytes_ += band->size;
    return true;
  }

  const Excerpt& whole_;
  const ReadBytes& read_;
  Room* const room_;
  uint32_t rows_ = 0, passed_bytes_ = 0;
  Status status_ = Status::kOk;
};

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
  if (Blends(placement, canvas)) {
    ResizeTo([&](uint32_t first, uint32_t) { return Below(window, first); }, placement, canvas, out,
             stream);
  } else {
    picker_.Plan(placement, canvas, stream, target_);
    for (uint32_t y = 0; y < placement.to.height; ++y) {
      picker_.Pick(Below(window, Nearest(y, placement.down())).data, Below(out, y).data);
    }
  }
  if (stream) hwy::FlushStream();
}

// Resizing writes short pieces of many rows, so only a copy of its result can be streamed.
void Placer::ResizeTo(const GetRows& rows, const Placement& placement, const Canvas& canvas,
                      Pixels<uint8_t> out, bool stream) {
  const size_t bytes = placement.to.height * out.stride;
  if (!stream || placement.to.width != canvas.shape.width || bytes > kCachedBytes) {
    return Resize(rows, placement, canvas, out, &resize_memory_, target_);
  }
  uint8_t* const resized = resized_.For<uint8_t>(bytes);
  Resize(rows, placement, canvas, {resized, out.stride}, &resize_memory_, target_);
  ByteStreamer(target_)(resized, bytes, out.data);
}

// Decodes each band just before the filter needs it, after the few earlier rows that it still
// needs.
Status Placer::ResizeByBand(const Excerpt& excerpt, const ReadBytes& read,
                            const Placement& placement, const Canvas& canvas, Pixels<uint8_t> out,
                            bool stream) {
  const Pixels<uint8_t> room = RoomFor(excerpt);
  const size_t row_bytes = size_t{excerpt.window.width} * canvas.shape.planes();
  Bands bands(excerpt, read, &stored_band_);
  uint32_t first_held = 0;
  const auto decode = [&](const Excerpt& band, uint32_t top) {
    return Decode(band, Below(room, top - first_held), &scratch_, {false, target_});
  };
  const auto rows = [&](uint32_t first, uint32_t end) -> Pixels<const uint8_t> {
    if (const uint32_t kept = std::min(first, bands.rows());
        end > bands.rows() && kept > first_held) {
      for (uint32_t y = kept; y < bands.rows(); ++y) {
        std::memcpy(Below(room, y - kept).data, Below(room, y - first_held).data, row_bytes);
      }
      first_held = kept;
    }
    (void)bands.UpTo(end, decode);  // The last call gives the error.
    return {Below(room, first - first_held).data, room.stride};
  };
  ResizeTo(rows, placement, canvas, out, stream);
  return bands.UpTo(excerpt.window.height, decode);
}

Status Placer::DecodeTo(const Excerpt& excerpt, const ReadBytes& read, Pixels<uint8_t> out,
                        bool stream) {
  if (!read) return Decode(excerpt, out, &scratch_, {stream, target_});
  return Bands(excerpt, read, &stored_band_)
      .UpTo(excerpt.window.height, [&](const Excerpt& band, uint32_t top) {
        return Decode(band, Below(out, top), &scratch_, {stream, target_});
      });
}

// Checksums each row while the one before it is still on its way to memory, which hides the cost.
Status Placer::PickRawBand(const Excerpt& band, Pixels<uint8_t> out) {
  const Chunk chunk = band.first_run().chunk(0);
  const Window& window = band.window;
  const size_t row_bytes = band.header.shape.row_bytes();
  const size_t left = size_t{window.left} * band.header.shape.planes();
  const auto verdict = [&](uint32_t checksum) {
    return band.verified || checksum == chunk.checksum ? Status::kOk : Status::kBadChecksum;
  };
  const bool is_whole = window.height * row_bytes == chunk.size && out.stride == row_bytes;
  if (is_whole && picker_.only_streams(row_bytes)) {
    if (const auto sum = StreamWithCrc32c(chunk.data, chunk.size, out.data, target_)) {
      return verdict(*sum);
    }
  }
  uint32_t checksum = 0;
  size_t summed = 0;
  const auto sum_up_to = [&](size_t end) {
    if (!band.verified) checksum = Crc32c(chunk.data + summed, end - summed, checksum, target_);
    summed = end;
  };
  for (uint32_t y = 0; y < window.height; ++y) {
    const size_t row = (window.top % kTile + y) * row_bytes;
    if (row + row_bytes - summed >= kSummedAtOnce) sum_up_to(row + row_bytes);
    picker_.Pick(chunk.data + row + left, Below(out, y).data);
  }
  sum_up_to(chunk.size);
  return verdict(checksum);
}

Status Placer::PickByBand(const Excerpt& excerpt, const ReadBytes& read, Pixels<uint8_t> out) {
  return Bands(excerpt, read, &stored_band_)
      .UpTo(excerpt.window.height, [&](const Excerpt& band, uint32_t top) {
        if (band.header.format == Format::kRaw) return PickRawBand(band, Below(out, top));
        Pixels<const uint8_t> rows;
        const Status status = DecodeWindow(band, band.header.shape, &rows);
        for (uint32_t y = 0; y < band.window.height && status == Status::kOk; ++y) {
          picker_.Pick(Below(rows, y).data, Below(out, top + y).data);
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
  const size_t bytes = size_t{placement.from.height} * placement.from.width * canvas.shape.planes();
  const bool resizes_by_band = has_bands && Blends(placement, canvas) && bytes > kCachedBytes;
  if (!resizes_by_band && (placement.resizes() || (picks && !has_bands))) {
    Pixels<const uint8_t> window;
    const Status status = DecodeWindow(excerpt, canvas.shape, &window, read);
    if (status != Status::kOk) return status;
    before_resize();
    Place(window, placement, canvas, slot, stream);
    return status;
  }
  const Pixels<uint8_t> out = Frame(placement.to, canvas, slot);
  Status status;
  if (resizes_by_band) {
    status = ResizeByBand(excerpt, read, placement, canvas, out, stream);
  } else if (picks || (stream && has_bands && !TilesFillLines(excerpt, out))) {
    picker_.Plan(placement, canvas, stream, target_);
    status = PickByBand(excerpt, read, out);
  } else {
    status = DecodeTo(excerpt, read, out, stream);
  }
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
