// The terms are those of the JPEG standard, ITU-T T.81, annexes C and F.
#include "custom_ops/source/huffman.h"

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstring>

// clang-format off
#include <jpeglib.h>
// clang-format on

#include "custom_ops/base/buffer.h"
#include "custom_ops/codec/bytes.h"

namespace liquid {
namespace {

constexpr int kMostComponents = 3, kLongestCode = 16, kLastPosition = DCTSIZE2 - 1;
// A block's reader may load this far past the end of the data, before that is noticed.
constexpr size_t kPaddingBytes = 256;
constexpr int kLookupBits = 10;
constexpr uint8_t kFirstRestart = 0xD0, kEndOfImage = 0xD9;

// Each zigzag position's place in a block's rows.
constexpr auto kNaturalOrder = [] {
  std::array<uint8_t, DCTSIZE2> order{};
  for (int diagonal = 0, position = 0; diagonal < 2 * DCTSIZE - 1; ++diagonal) {
    for (int i = 0; i <= diagonal; ++i) {
      const int y = diagonal % 2 ? i : diagonal - i, x = diagonal - y;
      if (y < DCTSIZE && x < DCTSIZE) order[position++] = y * DCTSIZE + x;
    }
  }
  return order;
}();

// What a code stands for. Its value's bits follow it.
struct Symbol {
  // Steps that leave the block, so that one comparison finds them.
  static constexpr uint8_t kEndOfBlock = 128, kInvalid = 64;

  uint8_t bits;   // Of the code and the value together. 0 is a code that is longer than the lookup.
  uint8_t step;   // To the value's position.
  uint16_t mask;  // As many ones as the value has bits.
};

// The value whose bits end `used` bits below the top.
int ValueOf(uint64_t bits, int used, int mask) {
  const int stored = bits >> (64 - used) & mask;
  return stored - (mask & (2 * stored - mask) >> 31);  // The lower half stands for negative values.
}

class Table {
 public:
  // Returns false if the codes are not those of a valid table.
  bool Build(const JHUFF_TBL* given, bool is_dc) {
    if (given == nullptr) return false;
    uint32_t code = 0, count = 0;
    Symbol* filled = short_;
    for (int length = 1; length <= kLongestCode; ++length, code *= 2) {
      offsets_[length] = count - code;
      for (int i = 0; i < given->bits[length]; ++i, ++count) {
        if (count == 256 || ++code >= 1u << length) return false;
        const uint8_t value = given->huffval[count];
        if (is_dc && value > 15) return false;
        all_[count] = SymbolOf(value, length, is_dc);
        if (length <= kLookupBits)
          filled = std::fill_n(filled, 1 << (kLookupBits - length), all_[count]);
      }
      ends_[length] = code;
    }
    std::fill(filled, std::end(short_), Symbol{});
    return true;
  }

  // The code starts at the highest bit.
  Symbol FindShort(uint64_t bits) const { return short_[bits >> (64 - kLookupBits)]; }
  Symbol Find(uint64_t bits) const {
    const Symbol symbol = FindShort(bits);
    return __builtin_expect(symbol.bits != 0, true) ? symbol : FindLong(bits);
  }

 private:
  static constexpr Symbol kNone{1, Symbol::kInvalid, 0};

  static Symbol SymbolOf(uint8_t value, int length, bool is_dc) {
    const int run = value >> 4, size = value & 15;
    if (size > (is_dc ? 11 : 10) || (size == 0 && run != 0 && run != 15)) return kNone;
    const uint8_t step = value == 0 ? Symbol::kEndOfBlock : run + 1;
    return {uint8_t(length + size), step, uint16_t((1 << size) - 1)};
  }

  [[gnu::noinline]] Symbol FindLong(uint64_t bits) const {
    for (int length = kLookupBits + 1; length <= kLongestCode; ++length) {
      const uint32_t code = bits >> (64 - length);
      if (code < ends_[length]) return all_[offsets_[length] + code];
    }
    return kNone;
  }

  Symbol short_[1 << kLookupBits], all_[256];
  // By length: the first code that is not used, and what to add to a code for its place in `all_`.
  uint32_t ends_[kLongestCode + 1], offsets_[kLongestCode + 1];
};

// Each lookup must wait for the one before, so most take two AC values at once. Where only one
// fits, the first is a zero at the next position, which takes no bits.
struct Pair {
  Symbol both;  // The bits and the steps of the two, and the second one's mask.
  int16_t first_value;
  uint16_t first_step;
};

struct AcTable : Table {
  bool Build(const JHUFF_TBL* given) {
    if (!Table::Build(given, false)) return false;
    for (uint64_t i = 0; i < std::size(pairs); ++i) {
      const uint64_t bits = i << (64 - kLookupBits);
      const Symbol first = FindShort(bits), second = FindShort(bits << first.bits);
      const int used = first.bits + second.bits;
      if (first.bits == 0) {
        pairs[i] = {{0, Symbol::kInvalid, 0}, 0, 1};
      } else if (first.step >= Symbol::kInvalid || second.bits == 0 ||
                 second.step == Symbol::kInvalid ||
                 used - (31 - __builtin_clz(second.mask + 1)) > kLookupBits) {
        pairs[i] = {first, 0, 1};
      } else {
        pairs[i] = {{uint8_t(used), uint8_t(first.step + second.step), second.mask},
                    int16_t(ValueOf(bits, first.bits, first.mask)),
                    first.step};
      }
    }
    return true;
  }

  Pair pairs[1 << kLookupBits];
};

// Reads data that has no stuffed bytes, and so needs no branch to refill.
class BitReader {
 public:
  explicit BitReader(const uint8_t* data) : next_(data) {}

  // After it, two symbols or pairs can be taken.
  void Refill() {
    bits_ |= __builtin_bswap64(Get<uint64_t>(next_)) >> count_;
    next_ += (63 - count_) >> 3;
    count_ |= 56;
  }

  uint64_t bits() const { return bits_; }

  // Returns its value.
  int Take(Symbol symbol) {
    const int value = ValueOf(bits_, symbol.bits, symbol.mask);
    bits_ <<= symbol.bits;
    count_ -= symbol.bits;
    return value;
  }

  // Past the last byte that a taken bit was in.
  const uint8_t* end() const { return next_ - count_ / 8; }

 private:
  const uint8_t* next_;
  uint64_t bits_ = 0, count_ = 0;
};

struct Component {
  const Table* dc;
  const AcTable* ac;
  uint16_t last_dc;
  uint32_t across, down;  // Its blocks in an MCU.
  int16_t* rows[MAX_SAMP_FACTOR];
};

[[gnu::always_inline]] inline bool ReadBlock(BitReader& reader, Component& component,
                                             int16_t* block) {
  reader.Refill();
  const Symbol dc = component.dc->Find(reader.bits());
  if (dc.step == Symbol::kInvalid) return false;
  block[0] = component.last_dc += reader.Take(dc);

  const AcTable& table = *component.ac;
  const Pair* pair;
  size_t position = 0;
  const auto take_inner_pair = [&] {
    pair = &table.pairs[reader.bits() >> (64 - kLookupBits)];
    const size_t last = position + pair->both.step;
    if (last >= kLastPosition) return false;
    block[kNaturalOrder[position + pair->first_step]] = pair->first_value;
    block[kNaturalOrder[position = last]] = reader.Take(pair->both);
    return true;
  };
  for (;; reader.Refill()) {
    while (take_inner_pair()) {
      reader.Refill();
      if (!take_inner_pair()) break;
    }
    if (pair->both.step >= Symbol::kEndOfBlock && position + pair->first_step < kLastPosition) {
      block[kNaturalOrder[position + pair->first_step]] = pair->first_value;
      reader.Take(pair->both);
      return true;
    }
    // A long code, or one near the block's end, where what follows it may be the next block's.
    const Symbol symbol = table.Find(reader.bits());
    const int value = reader.Take(symbol);
    position += symbol.step;
    if (position > kLastPosition) return symbol.step == Symbol::kEndOfBlock;
    block[kNaturalOrder[position]] = value;
    if (position == kLastPosition) return true;
  }
}

// The data between one marker and the next.
class Intervals {
 public:
  Intervals(const uint8_t* data, size_t size)
      : next_(data), file_end_(data + size), room_(NewBuffer(size + kPaddingBytes)) {}

  // Copies the next one without its stuffed bytes. Returns the marker after it, or 0 for none.
  uint8_t Advance() {
    uint8_t marker = 0;
    for (end_ = room_.get(); marker == 0;) {
      const auto* found = static_cast<const uint8_t*>(std::memchr(next_, 0xFF, file_end_ - next_));
      if (found == nullptr || found + 1 == file_end_) return 0;
      marker = found[1];
      end_ = std::copy(next_, found + (marker == 0), end_);
      next_ = found + 2;
    }
    std::memset(end_, 0, kPaddingBytes);
    return marker;
  }

  const uint8_t* begin() const { return room_.get(); }
  const uint8_t* end() const { return end_; }

 private:
  const uint8_t *next_, *const file_end_;
  const Buffer room_;
  uint8_t* end_ = nullptr;
};

struct Tables {
  Table dc[kMostComponents];
  AcTable ac[kMostComponents];
};

bool Prepare(const jpeg_decompress_struct& jpeg, Tables* tables, Component* components) {
  const int count = jpeg.num_components;
  if (jpeg.progressive_mode || jpeg.arith_code || jpeg.data_precision != 8 || jpeg.Ss != 0 ||
      jpeg.Se != kLastPosition || jpeg.Ah != 0 || jpeg.Al != 0 || count > kMostComponents ||
      jpeg.comps_in_scan != count) {
    return false;
  }
  uint32_t blocks = 0;
  for (int c = 0; c < count; ++c) {
    const jpeg_component_info& given = jpeg.comp_info[c];
    Component& own = components[c];
    own.across = count == 1 ? 1 : given.h_samp_factor;
    own.down = count == 1 ? 1 : given.v_samp_factor;
    blocks += own.across * own.down;
    if (jpeg.cur_comp_info[c] != &given || given.dc_tbl_no >= NUM_HUFF_TBLS ||
        given.ac_tbl_no >= NUM_HUFF_TBLS) {
      return false;
    }
    const jpeg_component_info& before = jpeg.comp_info[std::max(c - 1, 0)];
    if (c > 0 && given.dc_tbl_no == before.dc_tbl_no && given.ac_tbl_no == before.ac_tbl_no) {
      own.dc = components[c - 1].dc, own.ac = components[c - 1].ac;
      continue;
    }
    own.dc = &tables->dc[c], own.ac = &tables->ac[c];
    if (!tables->dc[c].Build(jpeg.dc_huff_tbl_ptrs[given.dc_tbl_no], true) ||
        !tables->ac[c].Build(jpeg.ac_huff_tbl_ptrs[given.ac_tbl_no])) {
      return false;
    }
  }
  return blocks <= D_MAX_BLOCKS_IN_MCU;
}

}  // namespace

bool ReadBaselineScan(const jpeg_decompress_struct& jpeg, const BlockRows& rows) {
  const std::unique_ptr<Tables> tables(new Tables);
  Component components[kMostComponents];
  if (!Prepare(jpeg, tables.get(), components)) return false;
  const int count = jpeg.num_components;
  const auto mcus = [&](uint32_t side, int factor) {
    const uint32_t pixels = DCTSIZE * (count == 1 ? 1 : factor);
    return (side + pixels - 1) / pixels;
  };
  const uint32_t across = mcus(jpeg.image_width, jpeg.max_h_samp_factor);
  const uint32_t total = across * mcus(jpeg.image_height, jpeg.max_v_samp_factor);
  const uint32_t each = jpeg.restart_interval > 0 ? jpeg.restart_interval : total;

  Intervals intervals(jpeg.src->next_input_byte, jpeg.src->bytes_in_buffer);
  for (uint32_t first = 0; first < total; first += each) {
    const uint32_t end = std::min(first + each, total);
    if (intervals.Advance() != (end == total ? kEndOfImage : kFirstRestart + first / each % 8)) {
      return false;
    }
    BitReader reader(intervals.begin());
    for (int c = 0; c < count; ++c) components[c].last_dc = 0;
    for (uint32_t mcu = first; mcu < end; ++mcu) {
      const uint32_t column = mcu % across;
      for (int c = 0; c < count; ++c) {
        Component& own = components[c];
        for (uint32_t y = 0; y < own.down; ++y) {
          if (column == 0) own.rows[y] = rows(c, mcu / across * own.down + y);
          for (uint32_t x = 0; x < own.across; ++x) {
            int16_t* const block = own.rows[y] + (column * own.across + x) * DCTSIZE2;
            if (!ReadBlock(reader, own, block) || reader.end() > intervals.end()) return false;
          }
        }
      }
    }
    if (reader.end() != intervals.end()) return false;
  }
  return true;
}

}  // namespace liquid
