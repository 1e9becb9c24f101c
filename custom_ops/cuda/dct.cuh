// A block makes up to 64x64 pixels of a `dct` image. It decodes every JPEG block that those need,
// also the few in neighbouring tiles that upsampling reaches, and so waits for no other block.
#pragma once

#include "custom_ops/cuda/dct_group.cuh"
#include "custom_ops/cuda/excerpt.cuh"

namespace liquid::cuda {

__device__ const uint8_t dct_order[dct::kPositions] = LIQUID_DCT_ORDER;

class DctDecoder {
 public:
  // `upright` is the part of the job's window that this block makes.
  LIQUID_DEVICE DctDecoder(const Job& job, const Image& image, const dct::Frame& frame,
                           const Window& upright)
      : job_(job),
        image_(image),
        frame_(frame),
        stored_(image.grid.Stored(upright)),
        tiles_(image.grid.Under(upright)),
        memory_(*reinterpret_cast<DctMemory*>(Shared())) {}

  // Fails on all threads, or on none.
  LIQUID_DEVICE bool Decode(const TileTarget& target) const {
    LoadTables();
    if (__syncthreads_or(!FindTiles()) || __syncthreads_or(!DecodeGroups())) return false;
    if (frame_.margin() > 0) {
      MakePixels<true>(target);
    } else {
      MakePixels<false>(target);
    }
    __syncthreads();
    const uint32_t channels = image_.shape.channels;
    WriteRows(target.out, target.part.height, target.part.width * channels,
              SharedRows{pixels(), kTile * channels});
    return true;
  }

 private:
  // They take the place of the warps' values.
  LIQUID_DEVICE uint8_t* pixels() const { return reinterpret_cast<uint8_t*>(memory_.values); }

  LIQUID_DEVICE void LoadTables() const {
    const uint8_t* const tables = job_.bytes.data + kFixedHeaderBytes + dct::kFrameBytes;
    LIQUID_ROLLED
    for (uint32_t i = threadIdx.x; i < frame_.components() * dct::kPositions; i += kDctThreads) {
      const uint32_t place = __ldg(dct_order + i % dct::kPositions);
      memory_.positions[i] =
          LoadLittle<uint16_t>(tables + 2 * i) << 16 | CellOf(place / 8, place % 8);
    }
  }

  LIQUID_DEVICE bool FindTiles() const {
    LIQUID_ROLLED
    for (uint32_t i = Warp(); i < tiles_.height * tiles_.width; i += kDctWarps) {
      Span tile;
      if (!FindChunk(job_, image_, tiles_.top + i / tiles_.width, tiles_.left + i % tiles_.width,
                     &tile)) {
        return false;
      }
      if (Lane() == 0) memory_.tiles[i] = tile;
    }
    return true;
  }

  LIQUID_DEVICE bool FindGroup(const dct::Component& component, uint32_t row, uint32_t column,
                               Span* group) const {
    const Span tile = memory_.tiles[(component.TileRow(row) - tiles_.top) * tiles_.width +
                                    component.TileColumn(column) - tiles_.left];
    const uint32_t table = 2 * frame_.tile_groups(), index = component.GroupInTile(row, column);
    if (tile.size < table) return false;
    const uint32_t begin = index == 0 ? table : LoadLittle<uint16_t>(tile.data + 2 * index - 2);
    const uint32_t end = LoadLittle<uint16_t>(tile.data + 2 * index);
    *group = {tile.data + begin, end - begin};
    return table <= begin && begin <= end && end <= tile.size;
  }

  // The warps take the groups of all components in turn.
  LIQUID_DEVICE bool DecodeGroups() const {
    uint32_t* const values = memory_.values + Warp() * kDctValueWords;
    uint32_t i = Warp();
    LIQUID_ROLLED
    for (uint32_t c = 0; c < frame_.components(); ++c) {
      const dct::Component component = frame_.component(c);
      const Window groups = component.Under(stored_, dct::kGroupSide);
      const Window blocks = component.Under(stored_, kBlock);
      LIQUID_ROLLED
      for (; i < groups.height * groups.width; i += kDctWarps) {
        const uint32_t row = groups.top + i / groups.width, column = groups.left + i % groups.width;
        Span group;
        if (!FindGroup(component, row, column, &group) ||
            !ReadGroup(group, memory_.positions + c * dct::kPositions, values)) {
          return false;
        }
        const uint32_t top = Max(blocks.top, 4 * row), left = Max(blocks.left, 4 * column);
        const Window wanted{top % 4, left % 4, Min(blocks.bottom(), 4 * row + 4) - top,
                            Min(blocks.right(), 4 * column + 4) - left};
        const uint32_t corner = (top - blocks.top) * kDctPitch + (left - blocks.left);
        InverseDct(values, wanted, memory_.samples[c] + kBlock * corner);
      }
      i -= groups.height * groups.width;
    }
    return true;
  }

  // What to take from a row times the pitch, plus a column, to find that sample in shared memory.
  LIQUID_DEVICE uint32_t Origin(const dct::Component& component) const {
    const Window blocks = component.Under(stored_, kBlock);
    return kBlock * (blocks.top * kDctPitch + blocks.left);
  }

  // Of the sample next to `near` that is the closer to `pixel`.
  LIQUID_DEVICE static uint32_t Beside(uint32_t near, uint32_t pixel, uint32_t count) {
    return pixel % 2 ? Min(near + 1, count - 1) : Max(near, 1) - 1;
  }

  // A thread keeps one column of the output.
  template <bool kUpsamples>
  LIQUID_DEVICE void MakePixels(const TileTarget& target) const {
    const uint32_t column = threadIdx.x % kTile, channels = image_.shape.channels;
    if (column >= target.part.width) return;
    const uint32_t upright_x = target.flip ? target.part.width - 1 - column : column;
    const auto stored_at = [&](uint32_t upright_y) {
      const Grid own{stored_.height, stored_.width, 0, 0, image_.grid.orientation, 0};
      return own.Stored({upright_y, upright_x, 1, 1});
    };
    constexpr uint32_t kStep = kDctThreads / kTile;
    const uint32_t first = threadIdx.x / kTile;
    const Window start = stored_at(first), next = stored_at(first + kStep);
    const dct::Component chroma = frame_.component(1);
    const uint32_t luma_origin = Origin(frame_.component(0)), chroma_origin = Origin(chroma);
    const bool down = chroma.shift_y && !chroma.repeats();
    const bool across = chroma.shift_x && !chroma.repeats();

    uint32_t y = stored_.top + start.top, x = stored_.left + start.left;
    for (uint32_t row = first; row < target.part.height; row += kStep) {
      const uint32_t own = y * kDctPitch + x - luma_origin;
      uint32_t rgb[3];
      rgb[0] = rgb[1] = rgb[2] = memory_.samples[0][own];
      if constexpr (kUpsamples) {
        const uint32_t near_y = y >> chroma.shift_y, near_x = x >> chroma.shift_x;
        const uint32_t near = near_y * kDctPitch - chroma_origin;
        const uint32_t far =
            down ? Beside(near_y, y, chroma.height) * kDctPitch - chroma_origin : near;
        const uint32_t far_x = across ? Beside(near_x, x, chroma.width) : near_x;
        LIQUID_UNROLLED
        for (uint32_t c = 1; c < 3; ++c) {
          const uint8_t* const s = memory_.samples[c];
          rgb[c] = (9 * s[near + near_x] + 3 * (s[near + far_x] + s[far + near_x]) +
                    s[far + far_x] + dct::UpsamplingBias(chroma, y, x)) /
                   16;
        }
      } else if (frame_.colors != dct::Colors::kGrey) {
        rgb[1] = memory_.samples[1][own], rgb[2] = memory_.samples[2][own];
      }
      if (frame_.colors == dct::Colors::kYCbCr) {
        const int32_t luma = (rgb[0] << 16) + 32768, cb = rgb[1] - 128, cr = rgb[2] - 128;
        rgb[0] = ClampToByte((luma + 91881 * cr) >> 16);
        rgb[1] = ClampToByte((luma - 22554 * cb - 46802 * cr) >> 16);
        rgb[2] = ClampToByte((luma + 116130 * cb) >> 16);
      }
      Store(rgb, channels, target.class_map, pixels() + (row * kTile + column) * channels);
      y += next.top - start.top, x += next.left - start.left;
    }
  }

  LIQUID_DEVICE static void Store(const uint32_t (&rgb)[3], uint32_t channels,
                                  const void* class_map, uint8_t* pixel) {
    if (channels >= 3) {
      pixel[0] = rgb[0], pixel[1] = rgb[1], pixel[2] = rgb[2];
    } else {
      pixel[0] = dct::Luma(rgb[0], rgb[1], rgb[2]);
    }
    if (channels % 2 == 0) pixel[channels - 1] = 255;
    if (class_map == nullptr) return;
    LIQUID_ROLLED
    for (uint32_t c = 0; c < channels; ++c) pixel[c] = Mapped(class_map, pixel[c]);
  }

  const Job& job_;
  const Image image_;
  const dct::Frame frame_;
  const Window stored_, tiles_;
  DctMemory& memory_;
};

// Does square `index` of those under the job's window. Fails on all threads, or on none.
LIQUID_DEVICE bool PlaceDctTile(const Work& work, const Job& job, uint32_t index) {
  Image image;
  if (!FindImage<uint8_t>(job, work.canvas.shape.channels, &image) ||
      image.format != Format::kDct) {
    return false;
  }
  const uint8_t* const own = job.bytes.data + kFixedHeaderBytes;
  const dct::Frame frame{image.grid.height, image.grid.width, dct::Colors(__ldg(own)),
                         __ldg(own + 1), __ldg(own + 2)};
  const uint32_t own_bytes = image.header_bytes - kFixedHeaderBytes - image.grid.table_bytes();
  if (!frame.suits(image.shape, image.grid.margin, own_bytes)) return false;
  const Square square = SquareOf(work, job, index);
  const Window& part = square.target.part;
  const Window upright{square.row * kTile + part.top, square.column * kTile + part.left,
                       part.height, part.width};
  return DctDecoder(job, image, frame, upright).Decode(square.target);
}

}  // namespace liquid::cuda
