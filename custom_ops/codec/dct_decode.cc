// The SIMD decoder of `dct`. It decodes one row of groups of each component at a time, and makes
// pixels of those samples while they are in the cache.
#include "custom_ops/codec/simd_config.h"

#define HWY_TARGET_INCLUDE "custom_ops/codec/dct_decode.cc"
#include "hwy/foreach_target.h"

#include "custom_ops/codec/dct.h"
#include "custom_ops/codec/dct_rows-inl.h"

#if HWY_ONCE
namespace liquid::dct {
namespace {

// The steps that are compiled for each target.
struct Steps {
  decltype(&HWY_NAMESPACE::DecodeGroup) decode_group;
  decltype(&HWY_NAMESPACE::UpsampleAcross) upsample_across;
  decltype(&HWY_NAMESPACE::UpsampleDown) upsample_down;
  decltype(&HWY_NAMESPACE::WriteRgb<true>) convert, interleave;

  static Steps Of(Target target) {
    constexpr decltype(decode_group) kDecode[] = LIQUID_PER_TARGET(DecodeGroup);
    constexpr decltype(upsample_across) kAcross[] = LIQUID_PER_TARGET(UpsampleAcross);
    constexpr decltype(upsample_down) kDown[] = LIQUID_PER_TARGET(UpsampleDown);
    constexpr decltype(convert) kConvert[] = LIQUID_PER_TARGET(WriteRgb<true>);
    constexpr decltype(convert) kInterleave[] = LIQUID_PER_TARGET(WriteRgb<false>);
    return {kDecode[target], kAcross[target], kDown[target], kConvert[target], kInterleave[target]};
  }
};

// One component's samples for the rows of a strip, which are asked for from the top down.
class Samples {
 public:
  Samples(const Excerpt& excerpt, const Frame& frame, uint32_t index, const Window& strip,
          const Steps& steps, Memory* memory)
      : excerpt_(excerpt),
        steps_(steps),
        memory_(memory),
        index_(index),
        tile_groups_(frame.tile_groups()),
        component_(frame.component(index)),
        strip_(strip),
        groups_(index < frame.components() ? component_.Under(strip, kGroupSide) : Window{}),
        stride_(kRowPadding + groups_.width * kGroupSide),
        run_(excerpt.first_run()),
        end_row_(groups_.top * kGroupSide) {}

  // One sample for each pixel of row `y`. After an error, they are of no use.
  const uint8_t* Row(uint32_t y, Status* status) {
    const Component& c = component_;
    const uint32_t near = y >> c.shift_y;
    uint32_t far = near;
    if (c.shift_y) far = y % 2 ? std::min(near + 1, c.height - 1) : std::max(near, 1u) - 1;
    while (std::max(near, far) >= end_row_ && *status == Status::kOk) *status = DecodeGroups();
    if (*status != Status::kOk) return nullptr;
    if (!c.shift_y && !c.shift_x) return At(near, strip_.left);

    uint8_t* const out = memory_->upsampled[index_ - 1];
    if (c.repeats()) {
      for (uint32_t x = 0; x < strip_.width; ++x) out[x] = *At(near, (strip_.left + x) / 2);
      return out;
    }
    if (!c.shift_x) {
      steps_.upsample_down(At(near, strip_.left), At(far, strip_.left), strip_.width,
                           UpsamplingBias(c, y, 0), out);
      return out;
    }
    const int32_t first = (int32_t(strip_.left) - 1) >> 1;
    steps_.upsample_across(At(near, first), At(far, first), strip_.width / 2 + 1,
                           UpsamplingBias(c, y, 1), UpsamplingBias(c, y, 0), out);
    return out + (1 - strip_.left % 2);
  }

 private:
  // The row is one of the last row of groups that was decoded, or the one above those.
  uint8_t* At(uint32_t row, int32_t column) const {
    return memory_->samples[index_] + (row + kGroupSide + 1 - end_row_) * stride_ + kRowPadding +
           (column - int32_t(groups_.left * kGroupSide));
  }

  Status DecodeGroups() {
    const Component& c = component_;
    const uint32_t row = end_row_ / kGroupSide;
    uint8_t* const above = memory_->samples[index_] + kRowPadding - 1;
    if (c.shift_y) std::memcpy(above, above + kGroupSide * stride_, stride_);
    const bool new_tiles = row == groups_.top || c.TileRow(row) != c.TileRow(row - 1);
    while (run_.row < c.TileRow(row)) run_ = excerpt_.after(run_);
    end_row_ += kGroupSide;

    for (uint32_t column = groups_.left; column < groups_.right(); ++column) {
      const Chunk tile = run_.chunk(c.TileColumn(column));
      const bool new_tile =
          new_tiles && (column == groups_.left || c.TileColumn(column) != c.TileColumn(column - 1));
      if (index_ == verifier() && new_tile && !excerpt_.Sound(tile)) return Status::kBadChecksum;
      Chunk group;
      if (!FindGroup(tile, tile_groups_, c.GroupInTile(row, column), &group) ||
          !steps_.decode_group(group.data, group.size, excerpt_.end(), memory_->quantizers[index_],
                               At(row * kGroupSide, column * kGroupSide), stride_,
                               &memory_->group)) {
        return Status::kMalformed;
      }
    }
    if (c.shift_x) RepeatEdges();
    return Status::kOk;
  }

  // The component that comes first to every tile. With its margin, it also comes to the most.
  uint32_t verifier() const { return tile_groups_ == 4 ? 0 : kMaxComponents - 1; }

  // Gives the image's first and last column a neighbour.
  void RepeatEdges() {
    const int32_t width = component_.width;
    for (uint32_t row = end_row_ - kGroupSide; row < end_row_; ++row) {
      if (groups_.left == 0) *At(row, -1) = *At(row, 0);
      if (groups_.right() * kGroupSide >= component_.width) *At(row, width) = *At(row, width - 1);
    }
  }

  const Excerpt& excerpt_;
  const Steps& steps_;
  Memory* const memory_;
  const uint32_t index_, tile_groups_;
  const Component component_;
  const Window strip_, groups_;
  const size_t stride_;
  Run run_;
  uint32_t end_row_;  // Of the samples that have been decoded.
};

// Gives a row of grey or RGB pixels another number of channels, as Pillow does.
void ChangeChannels(const uint8_t* in, uint32_t from, uint32_t count, uint32_t to, uint8_t* out) {
  if (from == to) return void(std::memcpy(out, in, count * to));
  for (uint32_t x = 0; x < count; ++x, in += from) {
    if (to >= 3) {
      out = std::copy_n(in, 3, out);
    } else {
      *out++ = from == 1 ? in[0] : Luma(in[0], in[1], in[2]);
    }
    if (to % 2 == 0) *out++ = 255;
  }
}

// Where the pixels of the stored window go in the upright one.
struct Turn {
  Turn(uint32_t orientation, const Window& stored, uint32_t channels, Pixels<uint8_t> out)
      : transposed(orientation >= 5), corner(out.data), down(out.stride), across(channels) {
    const uint32_t n = orientation;
    if (transposed) std::swap(down, across);
    if (n == 3 || n == 4 || n == 6 || n == 7) corner += (stored.height - 1) * down, down = -down;
    if (n == 2 || n == 3 || n == 7 || n == 8) {
      corner += (stored.width - 1) * across, across = -across;
    }
  }

  uint8_t* At(uint32_t y, uint32_t x) const { return corner + y * down + x * across; }

  // `out` is where the first pixel of `rows` goes. It fills each upright row from the left, so a
  // pixel of three bytes can move as four: the next one overwrites the fourth.
  template <uint32_t kChannels>
  void Write(const uint8_t* rows, uint32_t height, uint32_t width, uint8_t* out) const {
    const ptrdiff_t row_bytes = width * kChannels, out_line = transposed ? across : down;
    const ptrdiff_t in_line = transposed ? kChannels : row_bytes;
    const uint32_t lines = transposed ? width : height, last = (transposed ? height : width) - 1;
    ptrdiff_t in_pixel = transposed ? row_bytes : kChannels;
    if ((transposed ? down : across) < 0) {
      out -= last * kChannels, rows += last * in_pixel, in_pixel = -in_pixel;
    }
    for (ptrdiff_t line = 0; line < lines; ++line) {
      const uint8_t* from = rows + line * in_line;
      uint8_t* to = out + line * out_line;
      _Pragma("GCC unroll 4") for (uint32_t i = 0; i < last;
                                   ++i, from += in_pixel, to += kChannels) {
        std::memcpy(to, from, kChannels == 3 ? 4 : kChannels);
      }
      std::memcpy(to, from, kChannels);
    }
  }

  const bool transposed;
  uint8_t* corner;
  ptrdiff_t down, across;
};

// `x` is the strip's place in the stored window.
Status DecodeStrip(const Excerpt& excerpt, const Frame& frame, const Window& strip, uint32_t x,
                   const Turn& turn, const Steps& steps, Memory* memory) {
  const uint32_t channels = excerpt.header.shape.channels;
  const bool in_rows = turn.across == channels && !turn.transposed;
  Samples samples[] = {{excerpt, frame, 0, strip, steps, memory},
                       {excerpt, frame, 1, strip, steps, memory},
                       {excerpt, frame, 2, strip, steps, memory}};
  const auto write_rgb = frame.colors == Colors::kYCbCr ? steps.convert : steps.interleave;
  for (uint32_t y = 0; y < strip.height; ++y) {
    Status status = Status::kOk;
    const uint8_t* rows[kMaxComponents] = {};
    for (uint32_t c = frame.components(); c-- > 0;) {
      rows[c] = samples[c].Row(strip.top + y, &status);
    }
    if (status != Status::kOk) return status;
    const uint32_t waiting = y % kTurnedRows;
    uint8_t* const out =
        in_rows ? turn.At(y, x) : memory->unturned + waiting * strip.width * channels;
    if (frame.colors == Colors::kGrey) rows[1] = rows[2] = rows[0];
    if (frame.colors == Colors::kGrey && channels < 3) {
      ChangeChannels(rows[0], 1, strip.width, channels, out);
    } else {
      write_rgb(rows[0], rows[1], rows[2], strip.width, channels == 3 ? out : memory->rgb);
      if (channels != 3) ChangeChannels(memory->rgb, 3, strip.width, channels, out);
    }
    if (!in_rows && (waiting == kTurnedRows - 1 || y == strip.height - 1)) {
      constexpr decltype(&Turn::Write<1>) kWrite[] = {&Turn::Write<1>, &Turn::Write<2>,
                                                      &Turn::Write<3>, &Turn::Write<4>};
      (turn.*kWrite[channels - 1])(memory->unturned, waiting + 1, strip.width,
                                   turn.At(y - waiting, x));
    }
  }
  return Status::kOk;
}

}  // namespace

Status Decode(const Excerpt& excerpt, Pixels<uint8_t> out, Memory* memory, Target target) {
  const Header& header = excerpt.header;
  const Frame frame = FrameOf(header);
  for (uint32_t c = 0; c < frame.components(); ++c) memory->quantizers[c].Load(TableOf(header, c));
  const Window stored = header.grid.Stored(excerpt.window);
  const Turn turn(header.grid.orientation, stored, header.shape.channels, out);
  const Steps steps = Steps::Of(target);
  for (uint32_t left = stored.left, right; left < stored.right(); left = right) {
    right = std::min(stored.right(), left / kTile * kTile + kStripWidth);
    const Window strip{stored.top, left, stored.height, right - left};
    const Status status =
        DecodeStrip(excerpt, frame, strip, left - stored.left, turn, steps, memory);
    if (status != Status::kOk) return status;
  }
  return Status::kOk;
}

Status ReadBlocks(const Header& header, const Coefficients& coefficients, Memory* memory) {
  Excerpt excerpt = Excerpt::OfImage(header, {0, 0, header.shape.height, header.shape.width});
  if (const Status status = excerpt.Verify(); status != Status::kOk) return status;
  const Frame& frame = coefficients.frame;
  for (uint32_t index = 0; index < frame.components(); ++index) {
    const Component c = frame.component(index);
    const uint32_t rows = DivideUp(c.height, kBlock), columns = DivideUp(c.width, kBlock);
    Run run = excerpt.first_run();
    for (uint32_t top = 0; top < rows; top += 4) {
      if (run.row < c.TileRow(top / 4)) run = excerpt.after(run);
      for (uint32_t left = 0; left < columns; left += 4) {
        Chunk group;
        if (!FindGroup(run.chunk(c.TileColumn(left / 4)), frame.tile_groups(),
                       c.GroupInTile(top / 4, left / 4), &group) ||
            HWY_NAMESPACE::ReadValues(group.data, group.size, excerpt.end(), &memory->group) ==
                HWY_NAMESPACE::Filled::kMalformed) {
          return Status::kMalformed;
        }
        for (uint32_t lane = 0; lane < kGroupBlocks; ++lane) {
          if (top + lane / 4 >= rows || left + lane % 4 >= columns) continue;
          int16_t* block = coefficients.blocks(index, top + lane / 4) + (left + lane % 4) * 64;
          for (uint32_t position = 0; position < kPositions; ++position) {
            block[kOrder[position]] = memory->group.values[position * kGroupBlocks + lane];
          }
        }
      }
    }
  }
  return Status::kOk;
}

}  // namespace liquid::dct
#endif
