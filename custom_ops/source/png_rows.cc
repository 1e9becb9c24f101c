#include "custom_ops/source/png_rows.h"

#define ZLIB_CONST
#include <zlib.h>

#include <cstring>
#include <vector>

#include "custom_ops/base/error.h"

namespace liquid {
namespace {

// The bytes that the IDAT chunks hold together.
class Inflater {
 public:
  Inflater(const SourceFile& file, size_t first_chunk) : file_(file), next_chunk_(first_chunk) {
    if (inflateInit(&stream_) != Z_OK) throw std::bad_alloc();
    inflateValidate(&stream_, false);
  }
  Inflater(const Inflater&) = delete;
  ~Inflater() { inflateEnd(&stream_); }

  void Read(uint8_t* out, size_t size) {
    stream_.next_out = out;
    stream_.avail_out = size;
    for (;;) {
      const int status = inflate(&stream_, Z_NO_FLUSH);
      if (stream_.avail_out == 0) return;
      if (status != Z_OK && status != Z_BUF_ERROR) throw Error{Code::kDataLoss, "Bad pixel data"};
      NextChunk();
    }
  }

 private:
  void NextChunk() {
    constexpr size_t kHead = 8, kTail = 4;
    if (next_chunk_ + kHead <= file_.size) {
      const uint8_t* const head = file_.data + next_chunk_;
      const size_t size = size_t{head[0]} << 24 | head[1] << 16 | head[2] << 8 | head[3];
      next_chunk_ += kHead + size + kTail;
      stream_.next_in = head + kHead;
      stream_.avail_in = size;
      if (next_chunk_ <= file_.size && std::memcmp(head + 4, "IDAT", 4) == 0) return;
    }
    throw Error{Code::kDataLoss, "The PNG is cut off"};
  }

  const SourceFile file_;
  size_t next_chunk_;
  z_stream stream_{};
};

// The first lanes are the samples of one pixel, and the others are ignored.
using Lanes = int16_t __attribute__((vector_size(16)));
using LaneBytes = uint8_t __attribute__((vector_size(8)));
constexpr size_t kPadding = sizeof(LaneBytes);  // That a row's last pixel reads or writes past it.

Lanes Load(const uint8_t* from) {
  LaneBytes bytes;
  std::memcpy(&bytes, from, sizeof bytes);
  return __builtin_convertvector(bytes, Lanes);
}

Lanes Abs(Lanes x) { return x > -x ? x : -x; }

Lanes Paeth(Lanes left, Lanes above, Lanes corner) {
  const Lanes to_left = Abs(above - corner), to_above = Abs(left - corner);
  const Lanes to_corner = Abs(left + (above - corner - corner));
  const Lanes nearer = to_above < to_corner ? to_above : to_corner;
  return to_left > nearer ? (to_above > to_corner ? corner : above) : left;
}

template <class Predict>
void AddPredictions(const uint8_t* in, const uint8_t* prior, size_t size, size_t step, uint8_t* out,
                    Predict predict) {
  Lanes left{}, corner{};
  for (size_t i = 0; i < size; i += step) {
    const Lanes above = Load(prior + i);
    left = (Load(in + i) + predict(left, above, corner)) & 0xFF;
    corner = above;
    const auto bytes = __builtin_convertvector(left, LaneBytes);
    std::memcpy(out + i, &bytes, 4);
  }
}

// `in` starts with the filter's number. `step` is the bytes of a pixel.
void Unfilter(const uint8_t* in, const uint8_t* prior, size_t size, size_t step, uint8_t* out) {
  const auto with = [&](auto predict) { AddPredictions(in + 1, prior, size, step, out, predict); };
  switch (in[0]) {
    case 0:
      std::memcpy(out, in + 1, size);
      return;
    case 1:
      return with([](Lanes left, Lanes, Lanes) { return left; });
    case 2:
      for (size_t i = 0; i < size; ++i) out[i] = in[1 + i] + prior[i];
      return;
    case 3:
      return with([](Lanes left, Lanes above, Lanes) { return (left + above) >> 1; });
    case 4:
      return with([](Lanes left, Lanes above, Lanes corner) { return Paeth(left, above, corner); });
  }
  throw Error{Code::kDataLoss, "A row has an unknown filter"};
}

}  // namespace

Pixels<const uint8_t> DecodePngRows(const SourceFile& file, size_t first_chunk,
                                    const Window& window, Workspace* room) {
  const size_t stride = file.shape.row_bytes(), step = file.shape.channels;
  const size_t padded = 1 + stride + kPadding;
  // A filtered row, two rows that take turns above the window, and then the window's rows.
  uint8_t* const filtered = room->AtLeast(3 * padded + window.height * stride + kPadding);
  uint8_t* const pixels = filtered + 3 * padded;
  std::memset(filtered, 0, 3 * padded);
  const uint8_t* prior = filtered + 2 * padded;
  Inflater inflater(file, first_chunk);
  for (uint32_t y = 0; y < window.bottom(); ++y) {
    uint8_t* const row =
        y < window.top ? filtered + (1 + y % 2) * padded : pixels + (y - window.top) * stride;
    inflater.Read(filtered, 1 + stride);
    // No pixel depends on one to its right.
    Unfilter(filtered, prior, (size_t{window.left} + window.width) * step, step, row);
    prior = row;
  }
  return {pixels + window.left * step, stride};
}

void UnfilterPng(const uint8_t* rows, const Shape& shape, uint8_t* pixels) {
  const size_t stride = shape.row_bytes(), padded = 1 + stride + kPadding;
  std::vector<uint8_t> room(3 * padded);  // A filtered row, and two rows that take turns.
  for (size_t y = 0; y < shape.height; ++y) {
    uint8_t *const row = &room[(1 + y % 2) * padded], *const prior = &room[(2 - y % 2) * padded];
    std::memcpy(room.data(), rows + y * (1 + stride), 1 + stride);
    Unfilter(room.data(), prior, stride, shape.channels, row);
    std::memcpy(pixels + y * stride, row, stride);
  }
}

}  // namespace liquid
