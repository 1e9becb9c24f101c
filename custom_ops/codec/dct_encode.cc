// The encoder of `dct`. It is compiled for each target, since the first epoch of a folder waits for
// it. All targets write the same bytes.
#include "custom_ops/codec/simd_config.h"

#include <algorithm>

#define HWY_TARGET_INCLUDE "custom_ops/codec/dct_encode.cc"
#include "hwy/foreach_target.h"

#include "custom_ops/codec/dct.h"
#include "custom_ops/codec/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace liquid::HWY_NAMESPACE {
namespace {

using dct::kGroupBlocks;
using dct::kPositions;
using D16 = hn::Full128<int16_t>;
using D32 = hn::Full128<int32_t>;
using V16 = hn::Vec<D16>;
// One or more rows of a block.
using DRows = hn::ScalableTag<int16_t>;
using VRows = hn::Vec<DRows>;
constexpr uint32_t kRowLanes = kLanes / 2;

// In quarters of a byte. A patch counts for more than its byte, since it is slower to decode.
constexpr int kByteCost = 4, kPatchCost = 6;

// The length of a block of dequantised coefficients is at most 1,024 before it is rounded. Below
// this one, no decoder's 16-bit sums overflow.
constexpr int kLongestBlock = 2000;
constexpr int kLargestCoefficient = 1023;  // That JPEG's Huffman codes hold. DC may be -1,024.

class GroupEncoder {
 public:
  GroupEncoder(const uint16_t* table, dct::Aim aim) : aim_(aim) {
    for (uint32_t i = 0; i < kPositions; ++i) {
      steps_[i] = table[i];
      highest_[i] = std::min(kLargestCoefficient, kLongestBlock / std::max<int>(table[i], 1));
      lowest_[i] = -highest_[i];
    }
    if (table[0] <= 1) lowest_[0] = -kLargestCoefficient - 1;
  }

  // A block past the component's edge is null. Returns false if the format cannot hold a block.
  bool Load(const int16_t* const* blocks) {
    int low = INT16_MAX, high = INT16_MIN;
    for (uint32_t lane = 0; lane < kGroupBlocks; ++lane) {
      if (blocks[lane] == nullptr) continue;
      if (!Fits(blocks[lane])) return false;
      low = std::min<int>(low, blocks[lane][0]), high = std::max<int>(high, blocks[lane][0]);
    }
    base_ = (low + high + 1) >> 1;
    has_patches_ = aim_ == dct::Aim::kSize;
    for (uint32_t row = 0; row < kPositions; row += kRowLanes) {
      const VRows base = hn::IfThenElseZero(hn::FirstN(rows_, row == 0), hn::Set(rows_, base_));
      V halves[2][8];
      LIQUID_UNROLL for (uint32_t lane = 0; lane < kGroupBlocks; ++lane) {
        halves[lane / 8][lane % 8] =
            blocks[lane] ? As<uint8_t>(hn::LoadU(rows_, blocks[lane] + row) - base) : Bytes(0);
      }
      if (aim_ == dct::Aim::kSize) {
        ChooseWidths(halves, row);
      } else if (!TakeFullWidths(halves, row)) {
        has_patches_ = true;
      }
      for (uint32_t half = 0; half < 2; ++half) {
        Transpose<int16_t>(halves[half]);
        LIQUID_UNROLL for (uint32_t x = 0; x < kBlock; ++x) {
          StoreSpaced(halves[half][x], reinterpret_cast<uint8_t*>(values_[row + x] + 8 * half),
                      kBlock * sizeof values_[0]);
        }
      }
    }
    return true;
  }

  // Returns the end. It may write kEncodeSlack bytes past that.
  uint8_t* Write(uint8_t* out) {
    const uint32_t pairs = ChoosePairs();
    Put<uint16_t>(uint32_t(base_) << 5 | (pairs - 1), out);
    uint8_t* const nibbles = out + dct::kHeadBytes;
    out = nibbles + pairs;
    uint64_t patched[kPositions / 4] = {};
    for (uint32_t position = 0; position < kPositions; ++position) {
      if (position == 2 * pairs && !has_patches_) break;
      const int16_t* const values = values_[dct::kOrder[position]];
      V16 first = hn::Load(d_, values), second = hn::Load(d_, values + 8);
      if (position < 2 * pairs) {
        const int width = widths_[dct::kOrder[position]];
        nibbles[position / 2] = position % 2 ? nibbles[position / 2] | width << 4 : width;
        out = Pack(second, width, Pack(first, width, out));
        if (!has_patches_) continue;
        first = HighPart(first, width), second = HighPart(second, width);
      }
      hn::Store(first, d_, high_parts_ + position * kGroupBlocks);
      hn::Store(second, d_, high_parts_ + position * kGroupBlocks + 8);
      const hn::Full128<int8_t> d8;
      const auto needed = hn::Ne(hn::OrderedDemote2To(d8, first, second), hn::Zero(d8));
      patched[position / 4] |= hn::BitsFromMask(d8, needed) << position % 4 * kGroupBlocks;
    }
    return WritePatches(patched, out);
  }

 private:
  bool Fits(const int16_t* block) const {
    const hn::ScalableTag<int32_t> d32;
    auto outside = hn::MaskFalse(rows_);
    auto squares = hn::Zero(d32);
    LIQUID_UNROLL for (uint32_t i = 0; i < kPositions; i += kRowLanes) {
      const VRows v = hn::LoadU(rows_, block + i), scaled = v * hn::Load(rows_, steps_ + i);
      outside = hn::Or(outside, hn::Or(hn::Gt(v, hn::Load(rows_, highest_ + i)),
                                       hn::Lt(v, hn::Load(rows_, lowest_ + i))));
      squares += hn::WidenMulPairwiseAdd(d32, scaled, scaled);
    }
    return hn::AllFalse(rows_, outside) &&
           hn::ReduceSum(d32, squares) <= kLongestBlock * kLongestBlock;
  }

  // What is left for patches once the low bits are read as a signed number.
  static V16 HighPart(V16 values, int width) {
    return hn::ShiftRightSame(values + hn::Set(D16(), 1 << width >> 1), width);
  }

  // Gives each position a width that holds all its values. Returns false if none does.
  bool TakeFullWidths(const V (&blocks)[2][8], uint32_t row) {
    VRows bits = hn::Zero(rows_), widths = bits;
    LIQUID_UNROLL for (uint32_t lane = 0; lane < kGroupBlocks; ++lane) {
      const VRows values = As<int16_t>(blocks[lane / 8][lane % 8]);
      bits = bits | (hn::ShiftLeft<1>(values) ^ hn::ShiftRight<15>(values));
    }
    LIQUID_UNROLL for (uint32_t width = 0; width < dct::kMaxWidth; ++width) {
      widths += hn::Min(bits, hn::Set(rows_, 1));
      bits = hn::ShiftRight<1>(bits);
    }
    hn::Store(widths, rows_, widths_ + row);
    // Enough that ChoosePairs packs every position that has a value.
    hn::Store(widths * hn::Set(rows_, kPositions * kByteCost), rows_, savings_ + row);
    return hn::AllTrue(rows_, hn::Eq(bits, hn::Zero(rows_)));
  }

  // For some rows of the blocks. A lane is a position here.
  void ChooseWidths(const V (&blocks)[2][8], uint32_t row) {
    VRows best = hn::Set(rows_, INT16_MAX), widths = hn::Zero(rows_), unpacked = best;
    for (int width = 0; width <= int(dct::kMaxWidth); ++width) {
      const VRows packed = hn::Set(rows_, 2 * width * kByteCost);
      if (hn::AllTrue(rows_, hn::Gt(packed, best))) break;
      VRows patches = hn::Zero(rows_);
      // It gives what HighPart does, in one step.
      const VRows factor = hn::Set(rows_, int16_t(1 << 15 >> width));
      LIQUID_UNROLL for (uint32_t lane = 0; lane < kGroupBlocks; ++lane) {
        patches += hn::Abs(hn::MulFixedPoint15(As<int16_t>(blocks[lane / 8][lane % 8]), factor));
      }
      const VRows cost =
          packed + hn::Min(patches, hn::Set(rows_, 2048)) * hn::Set(rows_, kPatchCost);
      if (width == 0) unpacked = cost;
      widths = hn::IfThenElse(hn::Le(cost, best), hn::Set(rows_, width), widths);
      best = hn::Min(best, cost);
    }
    hn::Store(widths, rows_, widths_ + row);
    hn::Store(unpacked - best, rows_, savings_ + row);
  }

  // Stops packing where the rest of the positions would not pay for their widths.
  uint32_t ChoosePairs() const {
    int total = 0, most = INT32_MIN;
    uint32_t pairs = 1;
    for (uint32_t i = 0; i < kPositions; i += 2) {
      total += savings_[dct::kOrder[i]] + savings_[dct::kOrder[i + 1]] - kByteCost;
      pairs = total > most ? i / 2 + 1 : pairs;
      most = std::max(most, total);
    }
    return pairs;
  }

  // Writes the low bits of eight values, which make `width` bytes.
  static uint8_t* Pack(V16 values, int width, uint8_t* out) {
    const V16 low = values & hn::Set(D16(), (1 << width) - 1);
    const V16 factors = hn::BitCast(D16(), hn::Set(D32(), 1 | 1 << (16 + width)));
    const hn::Full128<uint64_t> d64;
    const auto twos = hn::BitCast(d64, hn::WidenMulPairwiseAdd(D32(), low, factors));
    const auto fours = hn::OrAnd(hn::ShiftLeftSame(hn::ShiftRight<32>(twos), 2 * width), twos,
                                 hn::Set(d64, UINT32_MAX));
    const uint64_t first = hn::GetLane(fours), second = hn::ExtractLane(fours, 1);
    Put<uint64_t>(first | second << 4 * width, out);
    Put<uint16_t>(second >> 1 >> (63 - 4 * width), out + 8);
    return out + width;
  }

  uint8_t* WritePatches(const uint64_t* patched, uint8_t* out) const {
    uint32_t at = 0;
    for (uint32_t word = 0; word < kPositions / 4; ++word) {
      for (uint64_t left = patched[word]; left != 0; left &= left - 1) {
        const uint32_t index = 64 * word + __builtin_ctzll(left);
        for (; index - at >= dct::kSkip; at += dct::kSkip) *out++ = 2 * dct::kSkip;
        const int high = high_parts_[index];
        *out++ = 2 * (index - at) + (high < 0);
        for (int more = std::abs(high) - 1; more > 0; --more) *out++ = high < 0;
        at = index;
      }
    }
    return out;
  }

  const D16 d_{};
  const DRows rows_{};
  // These are in the order of a block's rows.
  alignas(64) int16_t steps_[kPositions], lowest_[kPositions], highest_[kPositions];
  alignas(64) int16_t widths_[kPositions], savings_[kPositions];
  alignas(16) int16_t values_[kPositions][kGroupBlocks];
  alignas(16) int16_t high_parts_[dct::kGroupValues];  // In the order of the positions.
  const dct::Aim aim_;
  int base_;
  bool has_patches_;
};

// Returns the size, or 0 if the format cannot hold a block.
size_t EncodeDctTile(const dct::Coefficients& coefficients, GroupEncoder* encoders,
                     uint32_t tile_row, uint32_t tile_column, uint8_t* tile) {
  const dct::Frame& frame = coefficients.frame;
  uint8_t *ends = tile, *out = tile + 2 * frame.tile_groups();
  for (uint32_t index = 0; index < frame.components(); ++index) {
    const dct::Component c = frame.component(index);
    const uint32_t down = 2 >> c.shift_y, across = 2 >> c.shift_x;
    for (uint32_t group = 0; group < down * across; ++group, ends += 2) {
      const uint32_t top = 4 * (tile_row * down + group / across);
      const uint32_t left = 4 * (tile_column * across + group % across);
      const int16_t* blocks[kGroupBlocks] = {};
      for (uint32_t y = 0; y < 4 && (top + y) * kBlock < c.height; ++y) {
        const int16_t* const row = coefficients.blocks(index, top + y);
        for (uint32_t x = 0; x < 4 && (left + x) * kBlock < c.width; ++x) {
          blocks[4 * y + x] = row + (left + x) * kPositions;
        }
      }
      if (blocks[0] != nullptr) {
        if (!encoders[index].Load(blocks)) return 0;
        out = encoders[index].Write(out);
      }
      Put<uint16_t>(out - tile, ends);
    }
  }
  return out - tile;
}

}  // namespace

bool EncodeDctTiles(const dct::Coefficients& coefficients, dct::Aim aim, ImageWriter* writer) {
  const auto& tables = coefficients.tables;
  GroupEncoder encoders[] = {{tables[0], aim}, {tables[1], aim}, {tables[2], aim}};
  for (uint32_t row = 0; row * kTile < coefficients.frame.height; ++row) {
    for (uint32_t column = 0; column * kTile < coefficients.frame.width; ++column) {
      const size_t size = EncodeDctTile(coefficients, encoders, row, column, writer->next());
      if (size == 0) return false;
      writer->Add(size);
    }
  }
  return true;
}

}  // namespace liquid::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace liquid::dct {

size_t EncodedBound(const Frame& frame) {
  // No position costs more than at the largest width, where a value has at most one patch.
  using HWY_NAMESPACE::kByteCost, HWY_NAMESPACE::kPatchCost;
  constexpr size_t kGroupBytes =
      kMostPackedBytes + kGroupValues * kPatchCost / kByteCost + kGroupValues / kSkip;
  const size_t tiles = size_t{DivideUp(frame.height, kTile)} * DivideUp(frame.width, kTile);
  return MostHeaderBytes({frame.height, frame.width, 1, 1}) +
         tiles * frame.tile_groups() * (2 + kGroupBytes) + kEncodeSlack;
}

size_t Encode(const Coefficients& coefficients, uint32_t orientation, uint32_t channels,
              uint8_t* out, Aim aim, Target target) {
  const Frame& frame = coefficients.frame;
  uint8_t own[kFrameBytes + kMaxComponents * kTableBytes] = {
      uint8_t(frame.colors), uint8_t(frame.shift_y), uint8_t(frame.shift_x)};
  for (uint32_t i = 0; i < frame.components() * kPositions; ++i) {
    Put(coefficients.tables[i / kPositions][kOrder[i % kPositions]], own + kFrameBytes + 2 * i);
  }
  Shape upright{frame.height, frame.width, channels, 1};
  if (orientation >= 5) std::swap(upright.height, upright.width);
  ImageWriter writer(Format::kDct, upright, out, own, frame.own_bytes(), orientation,
                     frame.margin());
  constexpr decltype(&HWY_NAMESPACE::EncodeDctTiles) kEncoders[kTargets] =
      LIQUID_PER_TARGET(EncodeDctTiles);
  return kEncoders[target](coefficients, aim, &writer) ? writer.Seal() : 0;
}

}  // namespace liquid::dct
#endif
