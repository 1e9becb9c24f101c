// Bilinear resizing of uint8, with or without antialiasing, in SIMD.
//
// Both passes multiply whole vectors by one weight, and neither gathers. The first blends input
// rows into a strip of as many rows as a vector has int16 lanes. The strip is transposed, so that a
// vector holds one column of samples, and the second pass blends those. A strip is made a tile at a
// time, so that it stays in the L1 cache.
//
// On all our targets, ReorderDemote2To joins two vectors block by block.
#include <algorithm>

#include "custom_ops/codec/simd_config.h"
#include "custom_ops/geometry/resize.h"

#define HWY_TARGET_INCLUDE "custom_ops/geometry/bilinear.cc"
#include "hwy/foreach_target.h"

#include "custom_ops/codec/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace liquid::HWY_NAMESPACE {
namespace {

using Taps = Bilinear<uint8_t>;
using D16 = hn::ScalableTag<int16_t>;
using D32 = hn::ScalableTag<int32_t>;
using V16 = hn::Vec<D16>;
using V32 = hn::Vec<D32>;

constexpr size_t kStripRows = kLanes / 2;
constexpr size_t kGroup = 16;  // Output samples of a row that are made together.
// The input samples of a tile's row. A strong reduction spends its time on reading the input, which
// is faster in long runs.
constexpr size_t kTileSamples = 512, kLongTileSamples = 16384;
constexpr size_t kMostTaps = 1024;  // Past it, a tile would take far more memory than a row does.
constexpr int kOne = 1 << Taps::kWeightBits;

static_assert(Taps::kWeightBits == 14 && Taps::kMidBits == 7, "The arithmetic below assumes them.");

HWY_INLINE V16 Broadcast(uint32_t pair) { return As<int16_t>(hn::Set(D32(), pair)); }

constexpr uint32_t Pair(int first, int second) {
  return uint16_t(first) | uint32_t(uint16_t(second)) << 16;
}

HWY_INLINE V16 RoundShift7(V16 v) { return hn::MulFixedPoint15(v, hn::Set(D16(), 1 << 8)); }

// Adds the products of a and b with the two weights of `pair`.
HWY_INLINE void AddProducts(V16 a, V16 b, V16 pair, V32* low, V32* high) {
  *low += hn::WidenMulPairwiseAdd(D32(), hn::InterleaveLower(D16(), a, b), pair);
  *high += hn::WidenMulPairwiseAdd(D32(), hn::InterleaveUpper(D16(), a, b), pair);
}

template <int kBits>
HWY_INLINE V16 Narrowed(V32 low, V32 high) {
  return hn::ReorderDemote2To(D16(), hn::ShiftRight<kBits>(low), hn::ShiftRight<kBits>(high));
}

// The first pass.

// Up to four weights, each split as 128 high + low, so that bytes can be multiplied by bytes. The
// highs add up to 128 and the positive lows to at most 128, so neither sum of products passes
// int16. Highs are stored negated, since 128 does not fit int8. Each word holds two taps' bytes,
// twice.
struct SplitWeights {
  uint32_t minus_high[2], low[2];
};

HWY_NOINLINE SplitWeights Split(const int32_t* weights) {
  int high[4], low[4], spare = 128;
  for (int j = 0; j < 4; ++j)
    high[j] = weights[j] >> 7, low[j] = weights[j] & 127, spare -= high[j];
  // The largest remainders round up.
  int rank[4] = {};
  for (int j = 0; j < 4; ++j) {
    for (int k = 0; k < j; ++k) rank[j] += low[k] >= low[j], rank[k] += low[k] < low[j];
  }
  for (int j = 0; j < 4; ++j) high[j] += rank[j] < spare, low[j] -= 128 * (rank[j] < spare);
  const auto word = [](int a, int b) { return (uint8_t(a) | uint8_t(b) << 8) * 0x10001u; };
  return {{word(-high[0], -high[1]), word(-high[2], -high[3])},
          {word(low[0], low[1]), word(low[2], low[3])}};
}

// Multiplies unsigned by signed bytes, and adds neighbours.
HWY_INLINE V16 ByteProducts(V samples, V16 weights) {
  return hn::SatWidenMulPairwiseAdd(D16(), samples, As<int8_t>(weights));
}

// A tile's input samples go in steps of a vector. The last step overlaps the one before it.
struct Tile {
  uint32_t begin, last_step;  // Both count samples of a row of the input.
  uint32_t steps, groups;

  size_t offset(size_t step) const { return HWY_MIN(step * kLanes, last_step - begin); }
};

// These write two vectors a step: the lower halves of the input's blocks, then the upper halves.
// Rows of the strip are a vector apart, so that the transposition reads memory in order.
HWY_INLINE void StoreStep(V16 lower, V16 upper, int16_t* mid, size_t step) {
  hn::Store(lower, D16(), mid + (2 * step) * kStripRows * kStripRows);
  hn::Store(upper, D16(), mid + (2 * step + 1) * kStripRows * kStripRows);
}

template <size_t kPairs>
HWY_INLINE void BlendFewRows(Pixels<const uint8_t> in, size_t count, const SplitWeights& split,
                             const Tile tile, int16_t* mid) {
  const uint8_t* rows[2 * kPairs];
  V16 minus_high[kPairs], low[kPairs];
  for (size_t j = 0; j < 2 * kPairs; ++j) rows[j] = in.data + HWY_MIN(j, count - 1) * in.stride;
  for (size_t p = 0; p < kPairs; ++p) {
    minus_high[p] = Broadcast(split.minus_high[p]);
    low[p] = Broadcast(split.low[p]);
  }
  const auto blend = [&](size_t at, size_t step) HWY_ATTR {
    V16 highs[2] = {hn::Zero(D16()), hn::Zero(D16())}, lows[2] = {highs[0], highs[0]};
    LIQUID_UNROLL for (size_t p = 0; p < kPairs; ++p) {
      V halves[2] = {hn::LoadU(D(), rows[2 * p] + at), hn::LoadU(D(), rows[2 * p + 1] + at)};
      Interleave<uint8_t>(halves);
      LIQUID_UNROLL for (size_t h = 0; h < 2; ++h) {
        highs[h] += ByteProducts(halves[h], minus_high[p]);
        lows[h] += ByteProducts(halves[h], low[p]);
      }
    }
    StoreStep(RoundShift7(lows[0]) - highs[0], RoundShift7(lows[1]) - highs[1], mid, step);
  };
  for (size_t step = 0; step + 1 < tile.steps; ++step) blend(step * kLanes, step);
  blend(tile.last_step - tile.begin, tile.steps - 1);
}

void BlendManyRows(Pixels<const uint8_t> in, const TapTable::Entry taps, const Tile tile,
                   int16_t* mid) {
  for (size_t step = 0; step < tile.steps; ++step) {
    const uint8_t* row = in.data + tile.offset(step);
    const V32 half = hn::Set(D32(), 64);
    V32 sums[4] = {half, half, half, half};
    const auto add = [&](V a, V b, V16 pair) HWY_ATTR {
      V quarters[4] = {a, Bytes(0), b, Bytes(0)};
      Interleave<uint8_t>(quarters);
      LIQUID_UNROLL for (size_t q = 0; q < 4; ++q) {
        sums[q] += hn::WidenMulPairwiseAdd(D32(), As<int16_t>(quarters[q]), pair);
      }
    };
    size_t j = 0;
    for (; j + 1 < taps.count; j += 2, row += 2 * in.stride) {
      add(hn::LoadU(D(), row), hn::LoadU(D(), row + in.stride),
          Broadcast(Pair(taps.weights[j], taps.weights[j + 1])));
    }
    if (j < taps.count) add(hn::LoadU(D(), row), Bytes(0), Broadcast(taps.weights[j]));
    StoreStep(Narrowed<7>(sums[0], sums[1]), Narrowed<7>(sums[2], sums[3]), mid, step);
  }
}

// Gives each sample of the tile a vector, whose lanes are the rows of the strip.
HWY_NOINLINE void TransposeTile(const int16_t* mid, const Tile tile, uint8_t* columns) {
  const auto* from = reinterpret_cast<const uint8_t*>(mid);
  for (size_t half = 0; half < 2 * tile.steps; ++half, from += kStripRows * kLanes) {
    uint8_t* const to = columns + (tile.offset(half / 2) + half % 2 * 8) * kLanes;
    LIQUID_UNROLL for (size_t b = 0; b < kBlocks; ++b) {
      V v[8];
      LIQUID_UNROLL for (size_t i = 0; i < 8; ++i) {
        v[i] = LoadSpaced(from + i * kLanes + 16 * b, 8 * kLanes);
      }
      Transpose<uint16_t>(v);
      LIQUID_UNROLL for (size_t i = 0; i < 8; ++i) hn::Store(v[i], D(), to + (16 * b + i) * kLanes);
    }
  }
}

// The second pass. Each of these kinds makes one column of output samples from `taps` columns of
// mid values that are `step` bytes apart. All give the sum >> 14, and rounding that rounds the sum.
// As the weights add up to one, the shorter kinds blend differences, which saves them a product.

struct Column {
  uint32_t offset;  // Of its first input sample, in the bytes of a transposed row.
  uint32_t words[2];
};

HWY_INLINE V16 LoadColumn(const uint8_t* at) { return As<int16_t>(hn::Load(D(), at)); }

// The heavier tap comes first. words[1] is the offset of the lighter one, and words[0] is -4 times
// its weight, which fits int16.
struct TwoTaps {
  HWY_INLINE V16 operator()(const uint8_t* columns, const Column& column) const {
    const V16 a = LoadColumn(columns + column.offset), b = LoadColumn(columns + column.words[1]);
    return a + hn::MulHigh(a - b, Broadcast(column.words[0]));
  }
};

// words[0] holds the weights of the last two.
struct ThreeTaps {
  HWY_INLINE V16 operator()(const uint8_t* columns, const Column& column) const {
    const uint8_t* const at = columns + column.offset;
    const V16 a = LoadColumn(at);
    V32 low = hn::Zero(D32()), high = low;
    AddProducts(LoadColumn(at + step) - a, LoadColumn(at + 2 * step) - a,
                Broadcast(column.words[0]), &low, &high);
    return a + Narrowed<14>(low, high);
  }

  size_t step;
};

struct FourTaps {
  HWY_INLINE V16 operator()(const uint8_t* columns, const Column& column) const {
    const uint8_t* const at = columns + column.offset;
    V32 low = hn::Zero(D32()), high = low;
    AddProducts(LoadColumn(at), LoadColumn(at + step), Broadcast(column.words[0]), &low, &high);
    AddProducts(LoadColumn(at + 2 * step), LoadColumn(at + 3 * step), Broadcast(column.words[1]),
                &low, &high);
    return Narrowed<14>(low, high);
  }

  size_t step;
};

// words[0] is where its pairs of weights begin. An odd tap out goes with itself.
struct ManyTaps {
  HWY_INLINE V16 operator()(const uint8_t* columns, const Column& column) const {
    const uint8_t* at = columns + column.offset;
    const uint32_t* pair = pairs + column.words[0];
    V32 low = hn::Zero(D32()), high = low;
    for (size_t left = taps / 2; left > 0; --left, at += 2 * step) {
      AddProducts(LoadColumn(at), LoadColumn(at + step), Broadcast(*pair++), &low, &high);
    }
    if (taps % 2) AddProducts(LoadColumn(at), LoadColumn(at), Broadcast(*pair), &low, &high);
    return Narrowed<14>(low, high);
  }

  size_t step, taps;
  const uint32_t* pairs;
};

// Writes kGroup samples to each row of a strip.
template <class Kind>
HWY_INLINE void BlendGroup(const Kind blend, const uint8_t* columns, const Column* plan,
                           uint8_t* out, size_t stride) {
  V v[8];
  LIQUID_UNROLL for (size_t i = 0; i < 8; ++i) {
    const V16 even = RoundShift7(blend(columns, plan[2 * i]));
    const V16 odd = RoundShift7(blend(columns, plan[2 * i + 1]));
    v[i] = As<uint8_t>(even | hn::ShiftLeft<8>(odd));
  }
  Transpose<uint16_t>(v);
  LIQUID_UNROLL for (size_t i = 0; i < 8; ++i) StoreSpaced(v[i], out + i * stride, 8 * stride);
}

class Resizer {
 public:
  Resizer(const Placement& placement, size_t channels, ResizeMemory* memory)
      : down_(memory->down),
        across_(memory->across),
        channels_(channels),
        in_width_(placement.from.width),
        out_size_(placement.to.width * channels),
        taps_(across_.most_taps()),
        flip_(placement.flip) {
    splits_ = memory->row_plan.For<SplitWeights>(down_.size());
    for (size_t y = 0; y < down_.size(); ++y) {
      if (down_[y].count <= 4) splits_[y] = Split(down_[y].weights);
    }
    PlanColumns(memory);
    const size_t steps = PlanTiles(memory);
    mid_ = memory->mid.For<int16_t>(steps * kLanes * kStripRows);
    columns_ = memory->columns.For<uint8_t>(steps * kLanes * kLanes);
  }

  void Run(const GetRows& rows, Pixels<uint8_t> out) const {
    const size_t height = down_.size();
    for (size_t next = 0; next < height; next += kStripRows) {
      // The last strip overlaps the one before it.
      const size_t top = HWY_MIN(next, height - kStripRows);
      const TapTable::Entry& last = down_[top + kStripRows - 1];
      const Pixels<const uint8_t> in = rows(down_[top].first, last.first + last.count);
      const Pixels<uint8_t> strip{out.data + top * out.stride, out.stride};
      for (size_t t = 0, group = 0; t < tile_count_; group += tiles_[t++].groups) {
        BlendRows(in, top, tiles_[t]);
        TransposeTile(mid_, tiles_[t], columns_);
        const size_t step = channels_ * kLanes;
        if (taps_ <= 2) {
          BlendColumns(TwoTaps{}, tiles_[t], group, strip);
        } else if (taps_ == 3) {
          BlendColumns(ThreeTaps{step}, tiles_[t], group, strip);
        } else if (taps_ == 4) {
          BlendColumns(FourTaps{step}, tiles_[t], group, strip);
        } else {
          BlendColumns(ManyTaps{step, taps_, pairs_}, tiles_[t], group, strip);
        }
      }
    }
  }

 private:
  // Every column takes taps_ inputs, so those at the right edge start early, with weights of 0.
  size_t FirstInput(size_t x) const { return HWY_MIN(across_[x].first, in_width_ - taps_); }

  // The first output sample of a group. Groups go from left to right in the input.
  size_t GroupStart(size_t group) const {
    const size_t start = HWY_MIN(group * kGroup, out_size_ - kGroup);
    return flip_ ? out_size_ - kGroup - start : start;
  }

  HWY_NOINLINE void PlanColumns(ResizeMemory* memory) {
    const size_t pairs_each = (taps_ + 1) / 2;
    plan_ = memory->column_plan.For<Column>(out_size_);
    pairs_ = memory->sums.For<uint32_t>(taps_ > 4 ? across_.size() * pairs_each : 0);
    Column* out = plan_;
    for (size_t x = 0; x < across_.size(); ++x) {
      const TapTable::Entry taps = across_[x];
      const size_t first = FirstInput(x), early = taps.first - first;
      const auto weight = [&](size_t j) {
        return j - early < taps.count ? taps.weights[j - early] : 0;
      };
      const uint32_t step = channels_ * kLanes;
      Column column{uint32_t(first * step), {}};
      if (taps_ <= 2) {
        const bool second_is_heavier = weight(0) < kOne / 2;
        const int lighter = second_is_heavier ? weight(0) : kOne - weight(0);
        column.words[0] = Pair(-4 * lighter, -4 * lighter);
        column.words[1] = column.offset + (second_is_heavier || taps_ == 1 ? 0 : step);
        column.offset += second_is_heavier ? step : 0;
      } else if (taps_ == 3) {
        column.words[0] = Pair(weight(1), weight(2));
      } else if (taps_ == 4) {
        column.words[0] = Pair(weight(0), weight(1));
        column.words[1] = Pair(weight(2), weight(3));
      } else {
        column.words[0] = x * pairs_each;
        for (size_t p = 0; p < pairs_each; ++p) {
          pairs_[column.words[0] + p] = Pair(weight(2 * p), weight(2 * p + 1));
        }
      }
      for (size_t c = 0; c < channels_; ++c) {
        *out++ = column;
        column.offset += kLanes;
        if (taps_ <= 2) column.words[1] += kLanes;
      }
    }
  }

  // Gives each tile as many groups as fit, and returns the most steps that one has.
  size_t PlanTiles(ResizeMemory* memory) {
    const size_t groups = DivideUp(out_size_, kGroup);
    // Neighbouring tiles share the taps of one column, so those are to be a small part of each.
    const size_t room =
        HWY_MAX(down_.most_taps() > 4 ? kLongTileSamples : kTileSamples, 8 * taps_ * channels_);
    const auto first_input = [&](size_t group, bool of_last) {
      const uint32_t sample = GroupStart(group) + (of_last != flip_ ? kGroup - 1 : 0);
      return FirstInput(sample / uint32_t(channels_)) * channels_;
    };
    const auto end_of = [&](size_t group) { return first_input(group, true) + taps_ * channels_; };
    tiles_ = memory->tiles.For<Tile>(groups);
    size_t most_steps = 0;
    for (size_t group = 0, next; group < groups; group = next) {
      const size_t needed = first_input(group, false);
      for (next = group + 1; next < groups && end_of(next) - needed <= room;) ++next;
      const size_t end = HWY_MAX(end_of(next - 1), kLanes), begin = HWY_MIN(needed, end - kLanes);
      const uint32_t steps = DivideUp(end - begin, kLanes);
      tiles_[tile_count_++] = {uint32_t(begin), uint32_t(end - kLanes), steps,
                               uint32_t(next - group)};
      most_steps = HWY_MAX(most_steps, steps);
    }
    return most_steps;
  }

  // `in` starts at the first row that the strip needs.
  HWY_NOINLINE void BlendRows(Pixels<const uint8_t> in, size_t top, const Tile tile) const {
    for (size_t i = 0; i < kStripRows; ++i) {
      const TapTable::Entry& taps = down_[top + i];
      const Pixels<const uint8_t> rows{
          in.data + (taps.first - down_[top].first) * in.stride + tile.begin, in.stride};
      int16_t* const mid = mid_ + i * kStripRows;
      if (taps.count <= 2) {
        BlendFewRows<1>(rows, taps.count, splits_[top + i], tile, mid);
      } else if (taps.count <= 4) {
        BlendFewRows<2>(rows, taps.count, splits_[top + i], tile, mid);
      } else {
        BlendManyRows(rows, taps, tile, mid);
      }
    }
  }

  template <class Kind>
  HWY_NOINLINE void BlendColumns(const Kind blend, const Tile tile, size_t first_group,
                                 const Pixels<uint8_t> strip) const {
    // Offsets count from the start of the row, and only those within the tile are used.
    const auto* const columns = reinterpret_cast<const uint8_t*>(
        reinterpret_cast<uintptr_t>(columns_) - size_t{tile.begin} * kLanes);
    for (size_t group = first_group; group < first_group + tile.groups; ++group) {
      const size_t start = GroupStart(group);
      BlendGroup(blend, columns, plan_ + start, strip.data + start, strip.stride);
    }
  }

  const TapTable &down_, &across_;
  const size_t channels_, in_width_, out_size_, taps_;
  const bool flip_;
  SplitWeights* splits_;  // For each output row.
  Column* plan_;          // For each sample of an output row.
  uint32_t* pairs_;       // For ManyTaps.
  Tile* tiles_;
  size_t tile_count_ = 0;
  int16_t* mid_;      // One tile of one strip.
  uint8_t* columns_;  // The same, transposed.
};

}  // namespace

bool ResizeBilinear(const GetRows& rows, const Placement& placement, const Canvas& canvas,
                    Pixels<uint8_t> out, ResizeMemory* memory) {
  const size_t channels = canvas.shape.channels;
  if (placement.from.width * channels < kLanes || placement.to.width * channels < kGroup ||
      placement.to.height < kStripRows || memory->across.most_taps() > kMostTaps) {
    return false;
  }
  Resizer(placement, channels, memory).Run(rows, out);
  return true;
}

}  // namespace liquid::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
liquid::FastResize* liquid::FastBilinear(Target target) {
  constexpr FastResize* kResizers[kTargets] = LIQUID_PER_TARGET(ResizeBilinear);
  return kResizers[target];
}
#endif
