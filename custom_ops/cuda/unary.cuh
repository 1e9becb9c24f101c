// A warp adds a Rice body's quotients to its values, a lane to each two columns. Population
// counts and a scan tell each lane where in the unary stream it starts.
#pragma once

#include "custom_ops/cuda/values.cuh"

namespace liquid::cuda {

// The position just past one number `rank` of `word`, counting from 1.
LIQUID_DEVICE uint32_t PastOne(uint32_t word, uint32_t rank) {
  uint32_t at = 0;
  LIQUID_UNROLLED
  for (uint32_t step = 16; step > 0; step /= 2) {
    if (uint32_t(__popc(word & LowBits(at + step))) < rank) at += step;
  }
  return at + 1;
}

// Sets *at to the bit where this lane's `wanted` quotients start, those of lower lanes coming
// first. Fails, on all lanes, unless bits [begin, end) hold exactly as many ones as all want.
template <class Words>
LIQUID_DEVICE bool FindQuotients(const Words& words, uint32_t begin, uint32_t end, uint32_t wanted,
                                 uint32_t* at) {
  // An odd share keeps the lanes on different banks.
  const uint32_t first = begin / 32, stop = DivideUp(end, 32);
  const uint32_t share = DivideUp(stop - first, kWarp) | 1, mine = first + Lane() * share;
  uint32_t ones = 0;
  LIQUID_ROLLED
  for (uint32_t i = mine; i < Min(mine + share, stop); ++i) ones += __popc(words[i]);
  ones = InclusiveSum(ones);
  // Whole words are counted, so the ones on either side of the stream are in the count.
  const uint32_t before = __popc(words[first] & LowBits(begin % 32));
  const uint32_t after = end % 32 ? __popc(words[end / 32] >> end % 32) : 0;
  const uint32_t through = before + InclusiveSum(wanted), rank = through - wanted;
  if (__shfl_sync(kAllLanes, through + after != ones, kWarp - 1)) return false;

  uint32_t owner = 0, passed = 0;
  LIQUID_UNROLLED
  for (uint32_t step = 16; step > 0; step /= 2) {
    const uint32_t count = FromLane(ones, owner + step - 1);
    if (count < rank) owner += step, passed = count;
  }
  *at = begin;
  if (rank == before) return true;
  uint32_t i = first + owner * share, word = words[i];
  while (passed + __popc(word) < rank) passed += __popc(word), word = words[++i];
  *at = 32 * i + PastOne(word, rank - passed);
  return true;
}

// The next four quotients modulo 256, a byte each. The stream must hold them.
template <class Words>
LIQUID_DEVICE uint32_t NextQuotients(const Words& words, uint32_t* at) {
  uint32_t bits = BitsAt(words, *at), ends = 0, last = 0;
  LIQUID_UNROLLED
  for (uint32_t i = 0; i < 4; ++i) {
    last = bits;
    ends += uint32_t(__popc(bits ^ (bits - 1))) << 8 * i;
    bits &= bits - 1;
  }
  if (last != 0) {
    *at += ends >> 24;
    return ends - (ends << 8) - kEachByte;
  }
  uint32_t quotients = 0;  // The four take more than 32 bits.
  LIQUID_ROLLED
  for (uint32_t i = 0; i < 4; ++i) {
    const uint32_t from = *at;
    while ((bits = BitsAt(words, *at)) == 0) *at += 32;
    *at += __ffs(bits);
    quotients |= (*at - from - 1) % 256 << 8 * i;
  }
  return quotients;
}

// `codes` are those of strip Lane() / 4, and at most 9. The stream is bits [begin, end) of `words`.
template <class Words>
LIQUID_DEVICE bool AddQuotients(const Words& words, uint32_t begin, uint32_t end, uint32_t codes,
                                uint32_t* values) {
  const uint32_t present = __popc((codes | codes >> 1 | codes >> 2 | codes >> 3) & 0x11111111);
  uint32_t at;
  if (!FindQuotients(words, begin, end, 2 * kBlock * present, &at)) return false;
  LIQUID_ROLLED
  for (uint32_t x = 2 * Lane(); x < 2 * Lane() + 2; ++x) {
    uint32_t* block = values + ColumnAt(x);
    LIQUID_ROLLED
    for (uint32_t left = codes; left != 0; left >>= 4, block += 2) {
      if (left % 16 == 0) continue;
      const uint32_t k = left % 16 - 1, kept = (255u >> k) * kEachByte;
      block[0] |= (NextQuotients(words, &at) & kept) << k;
      block[1] |= (NextQuotients(words, &at) & kept) << k;
    }
  }
  return true;
}

}  // namespace liquid::cuda
