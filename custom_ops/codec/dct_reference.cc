// The plain decoder of `dct`. It follows docs/dct.md a value at a time, and shares only the
// header's parser and the order of the positions with the fast decoders.
#include <algorithm>
#include <array>
#include <map>
#include <optional>

#include "custom_ops/codec/dct_format.h"
#include "custom_ops/codec/reference.h"

namespace liquid {
namespace {

// Row x, column k: what frequency k adds to sample x. The last four rows mirror these.
constexpr int kCosines[4][8] = {{8192, 11363, 10703, 9633, 8192, 6437, 4433, 2260},
                                {8192, 9633, 4433, -2259, -8192, -11362, -10704, -6436},
                                {8192, 6437, -4433, -11362, -8192, 2261, 10704, 9633},
                                {8192, 2260, -10703, -6436, 8192, 9633, -4433, -11363}};

int64_t Cosine(int x, int k) {
  return x < 4 ? kCosines[x][k] : kCosines[7 - x][k] * (k % 2 ? -1 : 1);
}

using Values = std::array<std::array<int, 16>, 64>;  // By position and block.
using Samples = std::array<std::array<uint8_t, 32>, 32>;

std::optional<Values> ReadGroup(const uint8_t* bytes, size_t size) {
  Values values{};
  if (size == 0) return values;
  if (size < 2) return {};
  const size_t pairs = (bytes[0] & 31) + 1;
  size_t bit = 8 * (2 + pairs);
  if (bit > 8 * size) return {};
  int widths[64] = {};
  for (size_t position = 0; position < 2 * pairs; ++position) {
    const int width = widths[position] = bytes[2 + position / 2] >> 4 * (position % 2) & 15;
    if (width > 10 || bit + 16 * width > 8 * size) return {};
    for (int& value : values[position]) {
      for (int i = 0; i < width; ++i, ++bit) {
        value += (bytes[bit / 8] >> bit % 8 & 1) * (i == width - 1 ? -(1 << i) : 1 << i);
      }
    }
  }
  size_t index = 0;
  for (size_t at = bit / 8; at < size; ++at) {
    const int advance = bytes[at] / 2, sign = bytes[at] % 2 ? -1 : 1;
    if ((index += advance) >= 1024) return {};
    if (advance < 127) values[index / 16][index % 16] += sign * (1 << widths[index / 16]);
  }
  for (int& value : values[0]) value += Get<int16_t>(bytes) >> 5;
  return values;
}

Samples InverseDct(const Values& values, const uint8_t* table) {
  Samples samples;
  for (int block = 0; block < 16; ++block) {
    int16_t coefficients[8][8], middle[8][8];
    for (int position = 0; position < 64; ++position) {
      coefficients[dct::kOrder[position] / 8][dct::kOrder[position] % 8] =
          int16_t(int64_t{values[position][block]} * Get<uint16_t>(table + 2 * position));
    }
    for (int y = 0; y < 8; ++y) {
      for (int u = 0; u < 8; ++u) {
        int64_t sum = 1024;
        for (int v = 0; v < 8; ++v) sum += Cosine(y, v) * coefficients[v][u];
        middle[y][u] = int16_t((sum >> 11) + (u == 0 ? 4112 : 0));
      }
      for (int x = 0; x < 8; ++x) {
        int64_t sum = 0;
        for (int u = 0; u < 8; ++u) sum += Cosine(x, u) * middle[y][u];
        samples[block / 4 * 8 + y][block % 4 * 8 + x] = std::clamp(int32_t(sum) >> 18, 0, 255);
      }
    }
  }
  return samples;
}

// It decodes each group when one of its samples is first asked for.
class Reader {
 public:
  explicit Reader(const Excerpt& excerpt)
      : excerpt_(excerpt), grid_(excerpt.header.grid), own_(excerpt.header.own()) {}

  // For a pixel of the stored image.
  std::array<int, 3> Rgb(int y, int x) {
    const int first = Sample(0, y, x);
    if (own_[0] == 0) return {first, first, first};
    const int second = Upsampled(1, y, x), third = Upsampled(2, y, x);
    if (own_[0] == 2) return {first, second, third};
    const int cb = second - 128, cr = third - 128;
    const auto plus = [&](int sum) { return std::clamp(first + ((sum + 32768) >> 16), 0, 255); };
    return {plus(91881 * cr), plus(-22554 * cb - 46802 * cr), plus(116130 * cb)};
  }

  Status status = Status::kOk;

 private:
  int Upsampled(int component, int y, int x) {
    const bool down = own_[1], across = own_[2];
    const int height = (grid_.height + down) >> down, width = (grid_.width + across) >> across;
    const int row = y >> down, column = x >> across;
    const int other_row = down ? std::clamp(row + (y % 2 ? 1 : -1), 0, height - 1) : row;
    const int other_column = across ? std::clamp(column + (x % 2 ? 1 : -1), 0, width - 1) : column;
    const int near = Sample(component, row, column), beside = Sample(component, row, other_column);
    const int far = Sample(component, other_row, column);
    const int diagonal = Sample(component, other_row, other_column);
    if ((!down && !across) || (across && width <= 2)) return near;
    if (!down) return (3 * near + beside + 1 + x % 2) / 4;
    if (!across) return (3 * near + far + 1 + y % 2) / 4;
    return (9 * near + 3 * far + 3 * beside + diagonal + 8 - x % 2) / 16;
  }

  int Sample(int component, int y, int x) {
    const auto [found, is_new] =
        groups_.try_emplace(uint32_t(component) << 30 | y / 32 << 15 | x / 32);
    if (is_new) found->second = Group(component, y / 32, x / 32);
    return found->second[y % 32][x % 32];
  }

  Samples Group(int component, uint32_t row, uint32_t column) {
    const uint32_t chroma_groups = own_[0] == 0 ? 0 : (2 - own_[1]) * (2 - own_[2]);
    const uint32_t down = component == 0 ? 2 : 2 - own_[1],
                   across = component == 0 ? 2 : 2 - own_[2];
    const uint32_t number = (component == 0 ? 0 : 4 + (component - 1) * chroma_groups) +
                            row % down * across + column % across;
    Run run = excerpt_.first_run();
    while (run.row < row / down) run = excerpt_.after(run);
    const Chunk tile = run.chunk(column / across);
    if (!excerpt_.Sound(tile)) return Fail(Status::kBadChecksum);
    const uint32_t table = 2 * (4 + 2 * chroma_groups);
    if (tile.size < table) return Fail(Status::kMalformed);
    const uint32_t begin = number == 0 ? table : Get<uint16_t>(tile.data + 2 * (number - 1));
    const uint32_t end = Get<uint16_t>(tile.data + 2 * number);
    if (begin < table || begin > end || end > tile.size) return Fail(Status::kMalformed);
    const std::optional<Values> values = ReadGroup(tile.data + begin, end - begin);
    return values ? InverseDct(*values, own_ + 3 + 128 * component) : Fail(Status::kMalformed);
  }

  Samples Fail(Status why) {
    if (status == Status::kOk) status = why;
    return {};
  }

  const Excerpt& excerpt_;
  const Grid grid_;
  const uint8_t* const own_;
  std::map<uint32_t, Samples> groups_;
};

}  // namespace

Status DecodeDctReference(const Excerpt& excerpt, uint8_t* out) {
  const Shape& shape = excerpt.header.shape;
  const Window& window = excerpt.window;
  const uint32_t n = excerpt.header.grid.orientation;
  Reader reader(excerpt);
  for (uint32_t top = window.top; top < window.bottom(); ++top) {
    for (uint32_t left = window.left; left < window.right(); ++left) {
      const uint32_t y = n == 3 || n == 4 || n == 7 || n == 8 ? shape.height - 1 - top : top;
      const uint32_t x = n == 2 || n == 3 || n == 6 || n == 7 ? shape.width - 1 - left : left;
      const auto [red, green, blue] = n >= 5 ? reader.Rgb(x, y) : reader.Rgb(y, x);
      if (shape.channels >= 3) {
        *out++ = red, *out++ = green, *out++ = blue;
      } else {
        *out++ = (19595 * red + 38470 * green + 7471 * blue + 32768) >> 16;
      }
      if (shape.channels % 2 == 0) *out++ = 255;
    }
  }
  return reader.status;
}

}  // namespace liquid
