// The SIMD decoder of a tile.
//
// Undoing a predictor takes a running sum along rows and another down columns. A sum is cheap only
// from one vector to the next, so the tile is first built transposed, a vector being a run down one
// column, and then turned upright. That turn also interleaves the channels, however many they are.
// With GFNI, bit-packed grey and RGB tiles take a shorter way, block by block.
#if defined(__OPTIMIZE__) && !defined(__clang__)
#pragma GCC optimize("schedule-insns", "sched-pressure")  // Or GCC spills vectors, and loses 5%.
#endif
#define LIQUID_USES_VBMI2
#include <algorithm>

#include "custom_ops/codec/simd_config.h"

#define HWY_TARGET_INCLUDE "custom_ops/codec/decode_tile.cc"
#include "hwy/foreach_target.h"

#include "custom_ops/codec/plane_reader-inl.h"
#include "hwy/cache_control.h"
#if HWY_TARGET == HWY_AVX3_DL
#include "custom_ops/codec/block_reader-inl.h"
#endif

HWY_BEFORE_NAMESPACE();
namespace liquid::HWY_NAMESPACE {
namespace {

// Where one channel goes in Scratch::columns, and how much of it is wanted.
struct Columns {
  uint8_t* first;        // The low byte of column 0. Its high byte is kTile further on.
  const uint8_t* green;  // The same of channel 1.
  size_t step;           // From one column to the next.
  size_t strips, rows;
  // Output lines to prefetch meanwhile, one a row: the CPU does not foresee 64 streams of stores.
  Pixels<uint8_t> soon;
};

// Hands `take` each run of the plane's bytes, left to right: take(strip, row, v). With kSigned
// they are residuals, and otherwise still zigzagged.
// It prefetches from `next`, about where the next tile has this plane.
template <bool kSigned, bool kIsRice, class Take>
HWY_INLINE void ReadRuns(const PlaneReader* reader, const uint8_t* next, const Columns& to,
                         Take& take) {
  for (size_t row = 0; row < to.rows; row += kLanes) {
    take.Begin(row);
    for (size_t strip = 0; strip < to.strips; ++strip) {
      const size_t at = strip * kBlock * to.step + row;
      if (to.soon.data != nullptr) {
        const uint8_t* line = to.soon.data + (row + strip * (kLanes / kStrips)) * to.soon.stride;
        LIQUID_UNROLL for (size_t i = 0; i < kLanes / kStrips; ++i, line += to.soon.stride) {
          __builtin_prefetch(line);
        }
      }
      LIQUID_UNROLL for (size_t i = 0; i < kBlocks; ++i, next += 64) __builtin_prefetch(next, 0, 2);
      V v[8];
      if (reader != nullptr && reader->ReadBitPlanes(strip, row, v)) {
        if constexpr (kSigned && !kIsRice) {  // On bit planes, unzigzag is seven XORs.
          const V sign = v[0];
          LIQUID_UNROLL for (size_t p = 0; p < 7; ++p) v[p] = v[p + 1] ^ sign;
          v[7] = sign;
        }
        TransposeBits(v);
      } else {
        LIQUID_UNROLL for (size_t x = 0; x < 8; ++x) v[x] = Bytes(0);
      }
      if constexpr (kIsRice) {
        reader->AddQuotients(strip, row, v);
        if constexpr (kSigned) {
          LIQUID_UNROLL for (size_t x = 0; x < 8; ++x) v[x] = Samples<1>{{v[x]}}.Unzigzag().byte[0];
        }
      }
      take.Strip(at, v);
    }
  }
}

template <bool kSigned, class Take>
HWY_INLINE bool ReadPlane(const Plane& plane, const EncodedTile& tile, const Columns& to,
                          Scratch* scratch, Take take) {
  const uint8_t* next = tile.next + (plane.body - tile.data);
  PlaneReader reader;
  if (plane.size > 0 && (plane.flags & kRice)) {
    if (!reader.OpenRice(plane.body, plane.size, tile, scratch)) return false;
    ReadRuns<kSigned, true>(&reader, next, to, take);
  } else {
    if (plane.size > 0 && !reader.OpenPacked(plane.body, plane.size, tile, scratch)) return false;
    ReadRuns<kSigned, false>(plane.size > 0 ? &reader : nullptr, next, to, take);
  }
  return true;
}

// Keeps the low bytes of 16-bit residuals until the high ones arrive.
struct KeepLowBytes {
  Columns to;

  HWY_INLINE void Begin(size_t) {}
  HWY_INLINE void Strip(size_t at, const V (&v)[8]) {
    LIQUID_UNROLL for (size_t x = 0; x < 8; ++x) hn::Store(v[x], D(), to.first + at + x * to.step);
  }
};

// Sums residuals along the rows that need it, which leaves each sample's difference from the one
// above. The colour transform is linear, so it can be undone on those.
template <int kDepth, bool kAddGreen>
struct SumAlongRows {
  Columns to;
  const Plane* planes;
  V summed = Bytes(0);
  Samples<kDepth> sum = Samples<kDepth>::Zero();

  HWY_INLINE void Begin(size_t row) {
    summed = planes[0].flags & kGradient ? Bytes(255) : TopRow(row);
    for (int i = 0; i < kDepth; ++i) sum.byte[i] = Bytes(planes[i].first) & TopRow(row);
  }
  HWY_INLINE void Strip(size_t at, const V (&v)[8]) {
    LIQUID_UNROLL for (size_t x = 0; x < 8; ++x, at += to.step) {
      if constexpr (kDepth == 1) {
        sum = sum.Masked(summed).Plus({{v[x]}});
      } else {
        sum = sum.Masked(summed).Plus(Samples<2>{{hn::Load(D(), to.first + at), v[x]}}.Unzigzag());
      }
      if constexpr (kAddGreen) {
        sum.Plus(Samples<kDepth>::Load(to.green + at, kTile)).Store(to.first + at, kTile);
      } else {
        sum.Store(to.first + at, kTile);
      }
    }
  }
};

// kPlanes is the tile's, or 0 for any. Knowing it frees the registers that addresses would take.
template <int kDepth, bool kAddGreen, size_t kPlanes>
HWY_NOINLINE bool ReadChannel(const Plane* planes, const EncodedTile& tile, Columns to,
                              Scratch* scratch) {
  if constexpr (kPlanes != 0) to.step = kTile * kPlanes;
  if (kDepth == 2 && !ReadPlane<false>(planes[0], tile, to, scratch, KeepLowBytes{to})) {
    return false;
  }
  return ReadPlane<kDepth == 1>(planes[kDepth - 1], tile, to, scratch,
                                SumAlongRows<kDepth, kAddGreen>{to, planes});
}

HWY_INLINE void CopyRow(const uint8_t* from, uint8_t* to, size_t size, bool stream) {
  if (size < kLanes) {
    std::memcpy(to, from, size);
  } else if (stream) {
    for (size_t line = 0; line < size; line += 64) {
      for (size_t i = 0; i < 64; i += kLanes)
        hn::Stream(hn::LoadU(D(), from + line + i), D(), to + line + i);
    }
  } else {
    for (size_t i = 0; i + kLanes < size; i += kLanes) {
      hn::StoreU(hn::LoadU(D(), from + i), D(), to + i);
      HWY_FENCE;  // Or the compiler calls memcpy, which costs more than these few bytes.
    }
    hn::StoreU(hn::LoadU(D(), from + size - kLanes), D(), to + size - kLanes);
  }
}

// Turns 16 rows of kLanes columns upright, and sums down them from `above`. It works on eight rows
// at a time, since sixteen would not fit AVX2's registers.
template <int kDepth>
HWY_INLINE V SumDown(const uint8_t* columns, V above, Pixels<uint8_t> to) {
  V top[8];
  alignas(64) uint8_t bottom[8][kLanes];
  LIQUID_UNROLL for (size_t i = 0; i < 8; ++i) {
    const V a = LoadSpaced(columns + i * kTile, 16 * kTile);
    const V b = LoadSpaced(columns + (i + 8) * kTile, 16 * kTile);
    top[i] = hn::InterleaveLower(D(), a, b);
    hn::Store(hn::InterleaveUpper(D(), a, b), D(), bottom[i]);
  }
  auto sum = As<Sample<kDepth>>(above);
  LIQUID_UNROLL for (size_t half = 0; half < 2; ++half) {
    if (half) {
      HWY_FENCE;
      LIQUID_UNROLL for (size_t i = 0; i < 8; ++i) top[i] = hn::Load(D(), bottom[i]);
    }
    Interleave<uint8_t>(top);
    LIQUID_UNROLL for (size_t i = 0; i < 8; ++i, to.data += to.stride) {
      sum += As<Sample<kDepth>>(top[i]);
      hn::StoreU(As<uint8_t>(sum), D(), to.data);
    }
  }
  return As<uint8_t>(sum);
}

// Turns Scratch::columns upright, 16 rows at a time, sums down them, and writes `part`.
template <int kDepth, size_t kPlanes>
HWY_NOINLINE void WriteRows(size_t planes, const Window part, const Pixels<uint8_t> out,
                            bool stream, Scratch* scratch) {
  if constexpr (kPlanes != 0) planes = kPlanes;
  const size_t begin = part.left * planes, end = part.right() * planes, pitch = kTile * planes;
  const size_t first = begin / kLanes * kLanes;
  const bool whole_vectors = begin == first && end % kLanes == 0;
  for (size_t at = first; at < end; at += kLanes) hn::Store(Bytes(0), D(), scratch->above + at);
  for (size_t top = 0; top < part.bottom(); top += 16) {
    const auto sum_down = [&](size_t at,
                              Pixels<uint8_t> to) HWY_ATTR __attribute__((always_inline)) {
      const V above = hn::Load(D(), scratch->above + at);
      hn::Store(SumDown<kDepth>(&scratch->columns[at][top], above, to), D(), scratch->above + at);
    };
    // Streamed rows go through the scratch too, so that each cache line is written at once.
    if (!stream && whole_vectors && top >= part.top && top + 16 <= part.bottom()) {
      uint8_t* const row = out.data + (top - part.top) * out.stride;
      for (size_t at = first; at < end; at += kLanes)
        sum_down(at, {row + (at - first), out.stride});
      continue;
    }
    for (size_t at = first; at < end; at += kLanes) sum_down(at, {scratch->rows + at, pitch});
    for (size_t y = HWY_MAX(top, part.top); y < HWY_MIN(top + 16, part.bottom()); ++y) {
      CopyRow(scratch->rows + (y - top) * pitch + begin, out.data + (y - part.top) * out.stride,
              end - begin, stream);
    }
  }
}

template <int kDepth>
void FillConstant(const Plane* planes, size_t channels, const Window& part, Pixels<uint8_t> out,
                  bool stream, Scratch* scratch) {
  const auto first = [&](size_t c) {
    return planes[c * kDepth].first | (kDepth == 2 ? planes[2 * c + 1].first << 8 : 0);
  };
  for (size_t c = 0; c < channels; ++c) {
    const Sample<kDepth> value = first(c) + (planes[c * kDepth].flags & kMinusGreen ? first(1) : 0);
    for (size_t x = 0; x < part.width; ++x) Put(value, scratch->rows + (x * channels + c) * kDepth);
  }
  for (size_t y = 0; y < part.height; ++y) {
    CopyRow(scratch->rows, out.data + y * out.stride, part.width * channels * kDepth, stream);
  }
}

#if HWY_TARGET == HWY_AVX3_DL
// Three vectors of interleaved RGB have a channel's sample in each lane exactly once. So one
// permutation of each channel, and blends, make all three.
struct RgbOrder {
  alignas(64) uint8_t of[3][kLanes] = {};

  constexpr RgbOrder() {
    for (size_t at = 0; at < 3 * kLanes; ++at) of[at % 3][at % kLanes] = at / 3;
  }
};

HWY_INLINE void InterleaveChannels(V (&)[1]) {}

HWY_INLINE void InterleaveChannels(V (&v)[3]) {
  static constexpr RgbOrder kOrder;
  constexpr uint64_t kThirds[3] = {0x9249249249249249, 0x2492492492492492, 0x4924924924924924};
  __m512i spread[3];
  LIQUID_UNROLL for (size_t c = 0; c < 3; ++c) {
    spread[c] = _mm512_permutexvar_epi8(_mm512_load_si512(kOrder.of[c]), v[c].raw);
  }
  LIQUID_UNROLL for (size_t i = 0; i < 3; ++i) {
    const __m512i two = _mm512_mask_blend_epi8(kThirds[1], spread[i], spread[(i + 1) % 3]);
    v[i].raw = _mm512_mask_blend_epi8(kThirds[2], two, spread[(i + 2) % 3]);
  }
}

template <size_t kChannels>
HWY_NOINLINE bool DecodeBlocks(const Plane* planes, const EncodedTile& tile, const Window part,
                               const Pixels<uint8_t> out, bool stream, Scratch* scratch) {
  BlockReader readers[kChannels];
  V of_green[kChannels];
  __mmask64 written[kChannels];
  const size_t begin = part.left * kChannels, end = part.right() * kChannels;
  for (size_t c = 0; c < kChannels; ++c) {
    if (!readers[c].Open(planes[c], tile, scratch->columns[2 * kTile * c])) return false;
    of_green[c] = Bytes(planes[c].flags & kMinusGreen ? 255 : 0);
    const V at = hn::Iota(D(), c * kLanes);
    written[c] = hn::And(hn::Ge(at, Bytes(begin)), hn::Lt(at, Bytes(end))).raw;
  }
  alignas(64) uint8_t rows[kChannels][kBlock * kLanes];
  const auto interleave = [&](size_t y, V(&v)[kChannels]) HWY_ATTR {
    for (size_t c = 0; c < kChannels; ++c) v[c] = hn::Load(D(), rows[c] + y % kBlock * kLanes);
    if constexpr (kChannels == 3) v[0] += v[1] & of_green[0], v[2] += v[1] & of_green[2];
    InterleaveChannels(v);
  };
  // Where the tile's column 0 would be, in the next row to write.
  uintptr_t row = reinterpret_cast<uintptr_t>(out.data) - begin;
  const auto vector = [&](size_t i) { return reinterpret_cast<__m512i*>(row + i * kLanes); };
  for (size_t top = 0; top < part.bottom(); top += kBlock) {
#pragma GCC unroll 1
    for (size_t c = 0; c < kChannels; ++c) readers[c].ReadRows(top / kBlock, rows[c]);
    const size_t first = HWY_MAX(top, part.top), last = HWY_MIN(top + kBlock, part.bottom());
    V v[kChannels];
    if (stream && part.width == kTile) {
      for (size_t y = first; y < last; ++y, row += out.stride) {
        interleave(y, v);
        for (size_t i = 0; i < kChannels; ++i) _mm512_stream_si512(vector(i), v[i].raw);
      }
      continue;
    }
    for (size_t y = first; y < last; ++y, row += out.stride) {
      interleave(y, v);
      for (size_t i = 0; i < kChannels; ++i) {
        _mm512_mask_storeu_epi8(vector(i), written[i], v[i].raw);
        __builtin_prefetch(vector(kChannels + i + 1));  // For the next tile.
      }
    }
  }
  return true;
}
#endif

template <int kDepth, size_t kPlanes>
bool DecodeAs(const EncodedTile& tile, const Window& part, Pixels<uint8_t> out, bool stream,
              Scratch* scratch) {
  const Shape& shape = tile.shape;
  const size_t descriptors = kDescriptorBytes * shape.planes();
  if (tile.size < descriptors) return false;
  Plane planes[kMaxPlanes];
  size_t at = descriptors;
  for (uint32_t p = 0; p < shape.planes(); ++p) {
    const uint8_t* descriptor = tile.data + kDescriptorBytes * p;
    planes[p] = {descriptor[0], descriptor[1], tile.data + at, Get<uint16_t>(descriptor + 2)};
    at += planes[p].size;
    if (at > tile.size || planes[p].flags & ~AllowedFlags(tile.format, shape, p)) return false;
  }
  if (at != tile.size) return false;

  // Streaming a part of a cache line is far slower than not streaming.
  const size_t row_bytes = part.width * shape.planes();
  stream &= (reinterpret_cast<uintptr_t>(out.data) | out.stride | row_bytes) % 64 == 0;
  if (tile.size == descriptors) {
    FillConstant<kDepth>(planes, shape.channels, part, out, stream, scratch);
    return true;
  }
#if HWY_TARGET == HWY_AVX3_DL
  if constexpr (kPlanes != 0) {
    if (std::none_of(planes, planes + kPlanes, [](Plane each) { return each.flags & kRice; })) {
      return DecodeBlocks<kPlanes>(planes, tile, part, out, stream, scratch);
    }
  }
#endif
  for (uint32_t i = 0; i < shape.channels; ++i) {
    const uint32_t channel = shape.channels >= 3 && i < 2 ? 1 - i : i;  // Green comes first.
    const Plane* own = planes + channel * kDepth;
    const Pixels<uint8_t> soon{out.data + kTile * kDepth * i + 63, out.stride};
    const Columns to{scratch->columns[channel * kDepth],
                     scratch->columns[kDepth],
                     size_t{kTile} * shape.planes(),
                     DivideUp(part.right(), kBlock),
                     part.bottom(),
                     stream ? Pixels<uint8_t>{} : soon};
    const auto read = own->flags & kMinusGreen ? ReadChannel<kDepth, kPlanes != 1, kPlanes>
                                               : ReadChannel<kDepth, false, kPlanes>;
    if (!read(own, tile, to, scratch)) return false;
  }
  WriteRows<kDepth, kPlanes>(shape.planes(), part, out, stream, scratch);
  return true;
}

}  // namespace

bool DecodeTile(const EncodedTile& tile, const Window& part, Pixels<uint8_t> out, bool stream,
                Scratch* scratch) {
  const Shape& shape = tile.shape;
  const auto decode = shape.depth == 2      ? DecodeAs<2, 0>
                      : shape.channels == 3 ? DecodeAs<1, 3>
                      : shape.channels == 1 ? DecodeAs<1, 1>
                                            : DecodeAs<1, 0>;
  return decode(tile, part, out, stream, scratch);
}

}  // namespace liquid::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
liquid::DecodeTileFn* liquid::TileDecoder(Target target) {
  constexpr DecodeTileFn* kDecoders[kTargets] = LIQUID_PER_TARGET(DecodeTile);
  return kDecoders[target];
}
#endif
