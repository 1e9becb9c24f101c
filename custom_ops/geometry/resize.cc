// Each output row is made alone: the input rows under it are blended into one row of `mid` values,
// which is then filtered across. So the pass that must gather runs once for each output row.
// On all our targets, ReorderDemote2To joins two vectors block by block.
#include "custom_ops/geometry/resize.h"

#include <algorithm>

#include "custom_ops/codec/bytes.h"
#include "custom_ops/codec/simd_config.h"
#include "custom_ops/geometry/filter.h"

#define HWY_TARGET_INCLUDE "custom_ops/geometry/resize.cc"
#include "hwy/foreach_target.h"

#include "custom_ops/codec/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace liquid::HWY_NAMESPACE {
namespace {

using D16 = hn::ScalableTag<int16_t>;
using D32 = hn::ScalableTag<int32_t>;

// Output pixels made at a time. Block b of the k-th vector holds pixel 4 b + k of them.
constexpr size_t kRun = 4 * kBlocks;

template <typename T>
T* AtLeast(std::vector<T>& buffer, size_t size) {
  if (buffer.size() < size) buffer.resize(size);
  return buffer.data();
}

Taps ColumnTaps(uint32_t x, const Placement& placement, const Canvas& canvas) {
  return Taps(placement.flip ? placement.to.width - 1 - x : x, placement.from.width,
              placement.to.width, canvas.filter == Filter::kAntialias);
}

// No output sample has more taps than this.
size_t MostTaps(uint32_t in, uint32_t out, const Canvas& canvas) {
  return canvas.filter == Filter::kAntialias && in > out ? DivideUp(2 * in, out) : 2;
}

// Returns the weights of output row y, and moves `in` to the first input row under it.
const std::vector<uint32_t>& RowWeights(uint32_t y, const Placement& placement,
                                        const Canvas& canvas, int bits, Pixels<const uint8_t>* in,
                                        ResizeMemory* memory) {
  Taps taps(y, placement.from.height, placement.to.height, canvas.filter == Filter::kAntialias);
  in->data += taps.first() * in->stride;
  memory->row_weights.resize(taps.count());
  for (uint32_t& weight : memory->row_weights) weight = taps.Next(bits);
  return memory->row_weights;
}

// The first pass on uint8.
void BlendRows(Pixels<const uint8_t> in, const std::vector<uint32_t>& weights, size_t size,
               int16_t* mid) {
  using P = Precision<uint8_t>;
  constexpr size_t kStep = hn::MaxLanes(D16());
  const auto load = [&](size_t row, size_t at) HWY_ATTR {
    return hn::PromoteTo(D16(),
                         hn::LoadU(hn::Rebind<uint8_t, D16>(), in.data + row * in.stride + at));
  };
  const size_t last = weights.size() - 1;
  if (size < kStep) {
    for (size_t at = 0; at < size; ++at) {
      uint32_t sum = 0;
      for (size_t i = 0; i <= last; ++i) sum += weights[i] * in.data[i * in.stride + at];
      mid[at] = P::Mid(sum);
    }
  } else if (last == 0 || (last == 1 && weights[0] > 0)) {
    // As the weights add up to one, a + w (b - a) is the same sum, and rounds the same way.
    const auto twice = hn::Set(D16(), last == 0 ? 0 : 2 * weights[1]);
    for (size_t next = 0; next < size; next += kStep) {
      const size_t at = HWY_MIN(next, size - kStep);
      const auto a = hn::ShiftLeft<P::kMidBits>(load(0, at)),
                 b = hn::ShiftLeft<P::kMidBits>(load(last, at));
      hn::StoreU(a + hn::MulFixedPoint15(b - a, twice), D16(), mid + at);
    }
  } else {
    for (size_t next = 0; next < size; next += kStep) {
      const size_t at = HWY_MIN(next, size - kStep);
      constexpr int kShift = P::kWeightBits - P::kMidBits;
      auto low = hn::Set(D32(), 1 << (kShift - 1)), high = low;
      for (size_t i = 0; i <= last; i += 2) {  // An odd row out goes with itself, at no weight.
        const auto a = load(i, at), b = load(HWY_MIN(i + 1, last), at);
        const auto pair =
            As<int16_t>(hn::Set(D32(), weights[i] | (i < last ? weights[i + 1] << 16 : 0)));
        low += hn::WidenMulPairwiseAdd(D32(), hn::InterleaveLower(D16(), a, b), pair);
        high += hn::WidenMulPairwiseAdd(D32(), hn::InterleaveUpper(D16(), a, b), pair);
      }
      const auto both =
          hn::ReorderDemote2To(D16(), hn::ShiftRight<kShift>(low), hn::ShiftRight<kShift>(high));
      hn::StoreU(both, D16(), mid + at);
    }
  }
}

// The second pass on uint8. One 16-byte load holds two neighbouring pixels of up to four channels,
// so taps go in pairs. Pixels of more channels are made four channels at a time.
class RowFilter {
 public:
  RowFilter(const Placement& placement, const Canvas& canvas, ResizeMemory* memory)
      : channels_(canvas.shape.channels),
        width_(placement.to.width),
        pairs_((MostTaps(placement.from.width, width_, canvas) + 1) / 2) {
    const size_t padded = hwy::RoundUpTo(width_, kRun);
    memory->starts.assign(padded, 0);
    memory->column_weights.assign(padded * pairs_ * 4, 0);
    starts_ = memory->starts.data();
    weights_ = memory->column_weights.data();
    row_ = AtLeast(memory->row, padded * channels_ + kLanes);
    for (size_t i = 0; i < 16; ++i) {
      interleave_[i] = 2 * (i / 4 + (i & 2 ? channels_ : 0)) + i % 2;
      compact_[i] = (4 * (i / channels_) + i % channels_) % 16;
    }
    for (uint32_t x = 0; x < width_; ++x) {
      Taps taps = ColumnTaps(x, placement, canvas);
      starts_[x] = taps.first() * channels_ * sizeof(int16_t);
      for (size_t j = 0; j < taps.count(); ++j) {
        const uint32_t weight = taps.Next(P::kWeightBits) << (16 * (j % 2));
        uint32_t* block = Weights(x / kRun * kRun, j / 2, x % 4) + 4 * (x % kRun / 4);
        for (size_t lane = 0; lane < 4; ++lane) block[lane] |= weight;
      }
    }
  }

  // How far past a row of `mid` values it reads, with weights of 0.
  size_t overread() const { return 2 * pairs_ * channels_ + 8; }

  void Run(const int16_t* mid, uint8_t* out) const {
    const auto* bytes = reinterpret_cast<const uint8_t*>(mid);
    if (channels_ > 4) return RunWide(bytes, out);
    pairs_ == 1 ? RunNarrow<1>(bytes) : pairs_ == 2 ? RunNarrow<2>(bytes) : RunNarrow<0>(bytes);
    std::memcpy(out, row_, width_ * channels_);
  }

 private:
  using P = Precision<uint8_t>;

  uint32_t* Weights(size_t x, size_t pair, size_t k) const {
    return weights_ + 4 * (x * pairs_ + pair * kRun + k * kBlocks);
  }

  // Channel c of a block's pixel k comes out as its byte 4 k + c. `load` interleaves two pixels.
  template <class Load>
  HWY_INLINE V FilterRun(const uint8_t* mid, size_t x, size_t pairs, const Load& load) const {
    constexpr int kShift = P::kWeightBits + P::kMidBits;
    hn::Vec<D32> sums[4];
    LIQUID_UNROLL for (size_t k = 0; k < 4; ++k) {
      auto sum = hn::Set(D32(), 1 << (kShift - 1));
      for (size_t pair = 0; pair < pairs; ++pair) {
        const uint8_t* from[kBlocks];
        LIQUID_UNROLL for (size_t b = 0; b < kBlocks; ++b) {
          from[b] = mid + starts_[x + 4 * b + k] + 4 * pair * channels_;
        }
        const auto weights = hn::LoadU(hn::ScalableTag<uint32_t>(), Weights(x, pair, k));
        sum += hn::WidenMulPairwiseAdd(D32(), As<int16_t>(load(from)), As<int16_t>(weights));
      }
      sums[k] = hn::ShiftRight<kShift>(sum);
    }
    return hn::ReorderDemote2To(D(), hn::ReorderDemote2To(D16(), sums[0], sums[1]),
                                hn::ReorderDemote2To(D16(), sums[2], sums[3]));
  }

  template <size_t kKnownPairs>
  void RunNarrow(const uint8_t* mid) const {
    const RowFilter local = *this;  // Stores of bytes could alias our members, but not a copy's.
    const V to_pairs = hn::LoadDup128(D(), interleave_), to_pixels = hn::LoadDup128(D(), compact_);
    const auto load = [&](const uint8_t* const* from)
                          HWY_ATTR { return hn::TableLookupBytes(LoadBlocks(from), to_pairs); };
    for (size_t x = 0; x < local.width_; x += kRun) {
      const V run = local.FilterRun(mid, x, kKnownPairs ? kKnownPairs : local.pairs_, load);
      StoreSpaced(hn::TableLookupBytes(run, to_pixels), local.row_ + x * local.channels_,
                  4 * local.channels_);
    }
  }

  void RunWide(const uint8_t* mid, uint8_t* out) const {
    const auto load = [&](const uint8_t* const* from) HWY_ATTR {
      const uint8_t* next[kBlocks];
      for (size_t b = 0; b < kBlocks; ++b) next[b] = from[b] + 2 * channels_;
      return hn::InterleaveLower(D16(), As<int16_t>(LoadBlocks(from)),
                                 As<int16_t>(LoadBlocks(next)));
    };
    for (size_t x = 0; x < width_; x += kRun) {
      for (size_t first = 0; first < channels_; first += 4) {
        alignas(64) uint8_t run[kLanes];
        hn::Store(FilterRun(mid + 2 * first, x, pairs_, load), D(), run);
        for (size_t i = 0; i < HWY_MIN(kRun, width_ - x); ++i) {
          for (size_t c = 0; c < HWY_MIN(4, channels_ - first); ++c) {
            out[(x + i) * channels_ + first + c] = run[4 * i + c];
          }
        }
      }
    }
  }

  size_t channels_, width_, pairs_;
  uint32_t* starts_;   // For each output pixel, the byte in `mid` where its taps begin.
  uint32_t* weights_;  // Two int16 a lane, laid out as the vectors that use them.
  uint8_t* row_;
  alignas(16) uint8_t interleave_[16], compact_[16];  // Shuffles for up to four channels.
};

void Resize8(Pixels<const uint8_t> in, const Placement& placement, const Canvas& canvas,
             Pixels<uint8_t> out, ResizeMemory* memory) {
  const RowFilter filter(placement, canvas, memory);
  const size_t size = size_t{placement.from.width} * canvas.shape.channels;
  const size_t row_bytes = size_t{placement.to.width} * canvas.shape.channels;
  int16_t* mid = AtLeast(memory->mid8, size + filter.overread());
  std::fill_n(mid + size, filter.overread(), 0);
  for (uint32_t y = 0; y < placement.to.height; ++y) {
    Pixels<const uint8_t> rows = in;
    const auto& weights =
        RowWeights(y, placement, canvas, Precision<uint8_t>::kWeightBits, &rows, memory);
    uint8_t* const row = out.data + y * out.stride;
    for (size_t at = 0; at < row_bytes; at += 64) __builtin_prefetch(row + at, 1);
    BlendRows(rows, weights, size, mid);
    filter.Run(mid, row);
  }
}

// Sums of uint16 need 64 bits. The compiler vectorises the first pass.
void Resize16(Pixels<const uint8_t> in, const Placement& placement, const Canvas& canvas,
              Pixels<uint8_t> out, ResizeMemory* memory) {
  using P = Precision<uint16_t>;
  const size_t channels = canvas.shape.channels, size = placement.from.width * channels;
  memory->starts.clear();  // The first tap and the count, for each output pixel.
  memory->column_weights.clear();
  for (uint32_t x = 0; x < placement.to.width; ++x) {
    Taps taps = ColumnTaps(x, placement, canvas);
    memory->starts.insert(memory->starts.end(), {taps.first(), taps.count()});
    for (size_t j = 0; j < taps.count(); ++j)
      memory->column_weights.push_back(taps.Next(P::kWeightBits));
  }
  uint64_t* sums = AtLeast(memory->sums, size);
  uint32_t* mid = AtLeast(memory->mid16, size);
  for (uint32_t y = 0; y < placement.to.height; ++y) {
    Pixels<const uint8_t> rows = in;
    std::fill_n(sums, size, 0);
    for (const uint32_t weight : RowWeights(y, placement, canvas, P::kWeightBits, &rows, memory)) {
      for (size_t i = 0; i < size; ++i)
        sums[i] += uint64_t{weight} * Get<uint16_t>(rows.data + 2 * i);
      rows.data += rows.stride;
    }
    for (size_t i = 0; i < size; ++i) mid[i] = P::Mid(sums[i]);

    const uint32_t* weights = memory->column_weights.data();
    auto* sample = reinterpret_cast<uint16_t*>(out.data + y * out.stride);
    for (size_t x = 0; x < placement.to.width; ++x) {
      const size_t first = memory->starts[2 * x], count = memory->starts[2 * x + 1];
      for (size_t c = 0; c < channels; ++c) {
        uint64_t sum = 0;
        for (size_t j = 0; j < count; ++j)
          sum += uint64_t{weights[j]} * mid[(first + j) * channels + c];
        *sample++ = P::Out(sum);
      }
      weights += count;
    }
  }
}

}  // namespace

void Resize(Pixels<const uint8_t> in, const Placement& placement, const Canvas& canvas,
            Pixels<uint8_t> out, ResizeMemory* memory) {
  (canvas.shape.depth == 1 ? Resize8 : Resize16)(in, placement, canvas, out, memory);
}

}  // namespace liquid::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
liquid::ResizeFn* liquid::Resizer(Target target) {
  constexpr ResizeFn* kResizers[kTargets] = LIQUID_PER_TARGET(Resize);
  return kResizers[target];
}
#endif
