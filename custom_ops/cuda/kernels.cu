// The kernels, which NVRTC compiles on the user's machine. Each block finds its slot, and then
// which part of that slot's work it has.
#include "custom_ops/cuda/augment.cuh"
#include "custom_ops/cuda/dct.cuh"
#include "custom_ops/cuda/excerpt.cuh"
#include "custom_ops/cuda/resize.cuh"

namespace liquid::cuda {

// The last slot that starts at or before this block. That passes over slots without blocks.
LIQUID_DEVICE uint32_t FindSlot(const Work& work, Launch launch) {
  // A warp tries 32 slots at once, so 1,024 slots take two loads in a row and not ten.
  uint32_t slot = 0;
  LIQUID_ROLLED
  for (uint32_t span = work.count; span > 1;) {
    span = DivideUp(span, kWarp);
    const uint32_t probe = slot + Lane() * span;
    const bool started = probe < work.count && work.jobs[probe].first_block[launch] <= blockIdx.x;
    slot += (__popc(__ballot_sync(kAllLanes, started)) - 1) * span;
  }
  return slot;
}

LIQUID_DEVICE void CopyReady(Span pixels, uint32_t index, uint8_t* slot) {
  const uint32_t at = index * kCopyBytes;
  WriteRows({slot + at, 0}, 1, Min(kCopyBytes, pixels.size - at), GlobalRows{pixels, at, 0});
}

// Fills what lies outside `to` in part `index` of the slot's rows.
LIQUID_DEVICE void FillMargins(const Canvas& canvas, Window to, uint32_t index, uint8_t* slot) {
  const Shape& shape = canvas.shape;
  const uint32_t first = index * kFillRows, end = Min(first + kFillRows, shape.height);
  LIQUID_ROLLED
  for (uint32_t side = 0; side < 4; ++side) {
    const Window margin = side == 0   ? Window{0, 0, to.top, shape.width}
                          : side == 1 ? Window{to.top, 0, to.height, to.left}
                          : side == 2
                              ? Window{to.top, to.right(), to.height, shape.width - to.right()}
                              : Window{to.bottom(), 0, shape.height - to.bottom(), shape.width};
    const uint32_t top = Max(margin.top, first), bottom = Min(margin.bottom(), end);
    if (top >= bottom || margin.width == 0) continue;
    WriteRows({slot + top * shape.row_bytes() + margin.left * shape.planes(), shape.row_bytes()},
              bottom - top, margin.width * shape.planes(), Repeated{canvas.fill_word()});
  }
}

template <typename Sample>
LIQUID_DEVICE void Decode(const Work& work) {
  const uint32_t slot = FindSlot(work, kDecode);
  const Job& job = work.jobs[slot];
  const uint32_t index = blockIdx.x - job.first_block[kDecode];
  uint8_t* out = work.out + slot * work.canvas.shape.bytes();
  if (index < job.tiles) {
    if (!PlaceTile<Sample>(work, job, index) && threadIdx.x == 0) {
      atomicMin(work.status, work.first_slot + slot);
    }
  } else if (index < job.copies) {
    CopyReady(job.bytes, index, out);
  } else if (index < job.tiles + job.fills) {
    FillMargins(work.canvas, job.placement.to, index - job.tiles, out);
  } else {
    TabulateTaps<Sample>(job, work.canvas.filter, index - job.tiles - job.fills);
  }
}

extern "C" __global__ void __launch_bounds__(kDctThreads, 5) liquid_decode_dct(const Work work) {
  const uint32_t slot = FindSlot(work, kDecodeDct);
  const Job& job = work.jobs[slot];
  if (!PlaceDctTile(work, job, blockIdx.x - job.first_block[kDecodeDct]) && threadIdx.x == 0) {
    atomicMin(work.status, work.first_slot + slot);
  }
}

template <typename Sample>
LIQUID_DEVICE void Resize(const Work& work) {
  const uint32_t slot = FindSlot(work, work.launch);
  const Job& job = work.jobs[slot];
  const uint32_t index = blockIdx.x - job.first_block[work.launch];
  if (work.launch == kSecondPass) {
    SecondPass<Sample>(job, work.canvas, index, work.out + slot * work.canvas.shape.bytes());
  } else if (IsBicubic(work.canvas.filter)) {
    FirstPass<Sample, Bicubic<Sample>>(job, work.canvas, index);
  } else {
    FirstPass<Sample, Bilinear<Sample>>(job, work.canvas, index);
  }
}

template <typename Sample>
LIQUID_DEVICE void Weigh(const Weighing& weighing) {
  const uint32_t blocks = DivideUp(weighing.pixels, kWeighPixels), slot = blockIdx.x / blocks;
  const uint32_t begin = blockIdx.x % blocks * kWeighPixels;
  const size_t first = size_t{slot} * weighing.pixels;
  const Sample* mask = static_cast<const Sample*>(weighing.masks) + first;
  const float weight = __ldg(weighing.by_slot + slot);
  const uint32_t end = Min(begin + kWeighPixels, weighing.pixels);
  for (uint32_t i = begin + threadIdx.x; i < end; i += blockDim.x) {
    weighing.out[first + i] = __ldg(weighing.by_class + __ldg(mask + i)) * weight;
  }
}

// Shared memory lets an H100 hold 24 warps a multiprocessor. The bounds keep registers to match.
#define LIQUID_KERNEL(blocks) extern "C" __global__ void __launch_bounds__(kMaxThreads, blocks)

LIQUID_KERNEL(3) liquid_decode_8(const Work work) { Decode<uint8_t>(work); }
LIQUID_KERNEL(3) liquid_decode_16(const Work work) { Decode<uint16_t>(work); }
LIQUID_KERNEL(4) liquid_resize_8(const Work work) { Resize<uint8_t>(work); }
LIQUID_KERNEL(4) liquid_resize_16(const Work work) { Resize<uint16_t>(work); }
LIQUID_KERNEL(4) liquid_weigh_8(const Weighing weighing) { Weigh<uint8_t>(weighing); }
LIQUID_KERNEL(4) liquid_weigh_16(const Weighing weighing) { Weigh<uint16_t>(weighing); }
LIQUID_KERNEL(4) liquid_measure(const Round round) { Measure(round); }
LIQUID_KERNEL(3) liquid_augment_8(const Round round) { Augment<uint8_t>(round); }
LIQUID_KERNEL(3) liquid_augment_16(const Round round) { Augment<uint16_t>(round); }
LIQUID_KERNEL(4) liquid_finish_8(const LastPass pass) { Finish<uint8_t>(pass); }
LIQUID_KERNEL(4) liquid_finish_16(const LastPass pass) { Finish<uint16_t>(pass); }

}  // namespace liquid::cuda
