// Writes one byte plane of a tile. Compiled once per target.
#if defined(LIQUID_PLANE_WRITER_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef LIQUID_PLANE_WRITER_INL_H_
#undef LIQUID_PLANE_WRITER_INL_H_
#else
#define LIQUID_PLANE_WRITER_INL_H_
#endif

#include "custom_ops/codec/bytes.h"
#include "custom_ops/codec/simd-inl.h"
#include "custom_ops/codec/tables.h"
#include "custom_ops/codec/tile.h"

HWY_BEFORE_NAMESPACE();
namespace liquid::HWY_NAMESPACE {

// The number of bits that each lane needs.
HWY_INLINE V BitWidth(V v) {
  alignas(16) static constexpr uint8_t kLow[16] = {0, 1, 2, 2, 3, 3, 3, 3, 4, 4, 4, 4, 4, 4, 4, 4};
  alignas(16) static constexpr uint8_t kHigh[16] = {0, 5, 6, 6, 7, 7, 7, 7, 8, 8, 8, 8, 8, 8, 8, 8};
  return hn::Max(hn::TableLookupBytes(hn::LoadDup128(D(), kLow), v & Bytes(15)),
                 hn::TableLookupBytes(hn::LoadDup128(D(), kHigh), hn::ShiftRight<4>(v)));
}

class PlaneWriter {
 public:
  // `columns` holds zigzagged residuals, by column and then row, and 0 outside the tile.
  PlaneWriter(const uint8_t (*columns)[kTile], uint32_t strips)
      : columns_(columns), strips_(strips) {}

  // Writes the body in the smallest coding that `format` allows. Returns its size.
  size_t Write(Format format, uint8_t* out, bool* rice, Scratch* scratch) {
    const size_t packed_size = PlanPacked();
    *rice = false;
    if (present_ == 0) return 0;
    *rice = format == Format::kDense && PlanRice(scratch->unary) < packed_size;
    return (*rice ? WriteRice(scratch->unary, out) : WritePacked(out)) - out;
  }

 private:
  using Widths = uint8_t[kStrips * kTile];  // By strip, then row.
  using D64 = hn::ScalableTag<uint64_t>;

  HWY_INLINE void Load(size_t strip, size_t row, V (&v)[8]) const {
    LIQUID_UNROLL for (size_t x = 0; x < 8; ++x) v[x] =
        hn::Load(D(), &columns_[strip * kBlock + x][row]);
  }

  size_t PlanPacked() {
    auto bits = hn::Zero(D64());
    for (size_t at = 0; at < strips_ * kTile; at += kLanes) {
      V v[8];
      Load(at / kTile, at % kTile, v);
      const V widths = BitWidth(v[0] | v[1] | v[2] | v[3] | v[4] | v[5] | v[6] | v[7]);
      hn::Store(widths, D(), packed_widths_ + at);
      bits += hn::SumsOf8(widths);
      present_ |= hn::BitsFromMask(D64(), hn::Ne(As<uint64_t>(widths), hn::Zero(D64())))
                  << (at / kBlock);
    }
    return strips_ + 4 * hwy::PopCount(present_) + hn::ReduceSum(D64(), bits);
  }

  // Chooses each block's parameter, and leaves the quotients laid out as columns_ is.
  size_t PlanRice(uint8_t* quotients) {
    // The sum of a block's 64 values from which each further low bit pays.
    constexpr int16_t kThresholds[] = {100, 228, 484, 996, 2020, 4068, 8164};
    const hn::ScalableTag<int16_t> d16;
    auto bits = hn::Zero(D64());
    for (size_t at = 0; at < strips_ * kTile; at += kLanes) {
      V v[8];
      Load(at / kTile, at % kTile, v);
      auto sum = hn::Zero(D64());
      LIQUID_UNROLL for (size_t x = 0; x < 8; ++x) sum += hn::SumsOf8(v[x]);
      auto k = hn::Zero(d16);
      for (const int16_t from : kThresholds) {
        k -= hn::VecFromMask(d16, hn::Gt(As<int16_t>(sum), hn::Set(d16, from)));
      }
      const V widths = hn::TableLookupBytes(As<uint8_t>(k), hn::Iota(D(), 0) & Bytes(8));
      hn::Store(widths, D(), rice_widths_ + at);
      bits += hn::ShiftLeft<6>(As<uint64_t>(k));
      alignas(16) static constexpr uint8_t kKept[16] = {255, 127, 63, 31, 15, 7, 3, 1};
      const V mask = hn::TableLookupBytes(hn::LoadDup128(D(), kKept), widths);
      const auto shift = hn::ShiftRight<24>(As<uint32_t>(widths));
      LIQUID_UNROLL for (size_t x = 0; x < 8; ++x) {
        const V quotient = As<uint8_t>(hn::Shr(As<uint32_t>(v[x]), shift)) & mask;
        hn::Store(quotient, D(), quotients + (at / kTile * kBlock + x) * kTile + at % kTile);
        bits += hn::SumsOf8(quotient);
      }
    }
    const size_t ones = kBlock * kBlock * hwy::PopCount(present_);
    return 4 * strips_ + (hn::ReduceSum(D64(), bits) + ones + 7) / 8;
  }

  HWY_INLINE uint8_t* WriteGroups(const Widths& widths, uint8_t* out) const {
    const hn::Full128<uint8_t> d;
    for (size_t at = 0; at < strips_ * kTile; at += kLanes) {
      if (hn::AllTrue(D(), hn::Eq(hn::Load(D(), widths + at), Bytes(0)))) continue;
      V v[8];
      Load(at / kTile, at % kTile, v);
      TransposeBits(v);
      Transpose<uint16_t>(v);
      alignas(64) uint8_t spread[8][kLanes];
      LIQUID_UNROLL for (size_t i = 0; i < 8; ++i) hn::Store(v[i], D(), spread[i]);
      LIQUID_UNROLL for (size_t pair = 0; pair < kLanes / 2; ++pair) {
        const size_t first = widths[at + 2 * pair], second = widths[at + 2 * pair + 1];
        const auto planes = hn::Load(d, spread[pair % 8] + 16 * (pair / 8));
        const auto shuffle =
            hn::Load(d, kGroupShuffles.gather + GroupShuffles::Offset(first, second));
        hn::StoreU(hn::TableLookupBytes(planes, shuffle), d, out);
        out += first + second;
      }
    }
    return out;
  }

  static uint32_t BytesToNibbles(uint64_t bytes) {
    bytes = (bytes | bytes >> 4) & 0x00FF00FF00FF00FF;
    bytes = (bytes | bytes >> 8) & 0x0000FFFF0000FFFF;
    return bytes | bytes >> 16;
  }

  uint8_t* WritePacked(uint8_t* out) const {
    Put(present_, out);
    out += strips_;
    for (uint64_t left = present_; left != 0; left &= left - 1, out += 4) {
      const size_t block = hwy::Num0BitsBelowLS1Bit_Nonzero64(left);
      Put(BytesToNibbles(Get<uint64_t>(packed_widths_ + kBlock * block)), out);
    }
    return WriteGroups(packed_widths_, out);
  }

  uint8_t* WriteRice(const uint8_t* quotients, uint8_t* out) const {
    for (size_t block = 0; block < 8 * strips_; block += 2) {
      const auto code = [&](size_t b) { return rice_widths_[kBlock * b] + (present_ >> b & 1); };
      *out++ = code(block) | code(block + 1) << 4;
    }
    out = WriteGroups(rice_widths_, out);

    uint64_t pending = 0;  // `used` bits, fewer than 8, that are not yet a whole byte.
    size_t used = 0;
    const auto append = [&](uint64_t bits, size_t count) {  // At most 56 bits.
      pending |= bits << used;
      used += count;
      Put(pending, out);
      out += used / 8;
      pending >>= used / 8 * 8;
      used %= 8;
    };
    for (size_t x = 0; x < kBlock * strips_; ++x) {
      for (uint32_t left = present_ >> (x / kBlock * 8) & 255; left != 0; left &= left - 1) {
        const uint8_t* run =
            quotients + x * kTile + kBlock * hwy::Num0BitsBelowLS1Bit_Nonzero32(left);
        const uint64_t eight = Get<uint64_t>(run);
        // Byte i is the position of the run's i-th one, provided that no byte overflows.
        const uint64_t ends = eight * kEachByte + 0x0706050403020100;
        if (HWY_LIKELY((eight & 0xF0 * kEachByte) == 0 && ends >> 56 < 56)) {
          uint64_t bits = 0;
          LIQUID_UNROLL for (size_t i = 0; i < 8; ++i) bits |= uint64_t{1}
                                                               << (ends >> (8 * i) & 63);
          append(bits, (ends >> 56) + 1);
          continue;
        }
        for (size_t i = 0; i < 8; ++i) {
          size_t zeros = run[i];
          for (; zeros >= 48; zeros -= 48) append(0, 48);
          append(uint64_t{1} << zeros, zeros + 1);
        }
      }
    }
    return out + (used > 0);
  }

  alignas(64) Widths packed_widths_;
  alignas(64) Widths rice_widths_;
  const uint8_t (*columns_)[kTile];
  size_t strips_;
  uint64_t present_ = 0;  // A bit for each block that is not all zero.
};

}  // namespace liquid::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
