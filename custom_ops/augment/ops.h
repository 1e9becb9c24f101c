// The primitive operations that every augmentation comes down to. The host draws them, and the CPU
// or the GPU applies them. CUDA code includes this file.
#pragma once

#include "custom_ops/codec/format.h"

namespace liquid::augment {

// Gives each pixel the value at another place. For pixel (y, x), that place is in column
// across[0] x + across[1] y + across[2], and likewise in a row. Pixel i spans i to i + 1.
struct Warp {
  static constexpr int kBits = 24;  // After the point.

  int64_t across[3], down[3];
  uint32_t bilinear;
  uint16_t fill[kMaxChannels];  // Lies all around the image.
};

// One axis of a symmetric filter. The weights add up to 2^14, and each is for the two samples at
// its distance. So the first, whose two samples are the same, is half of the middle's share.
struct Kernel {
  static constexpr uint32_t kMostRadius = 31;

  uint32_t radius;
  int16_t weights[kMostRadius + 1];
};

// The image is mirrored at its edges, which are not repeated.
struct Blur {
  Kernel down, across;
};

// A rectangle to erase.
struct Patch {
  Window window;
  uint32_t on_samples;  // Otherwise its values are those after the Conversion.
  uint32_t noisy;       // Then `key` decides its values.
  uint64_t key;
  float value[kMaxChannels];
};

constexpr int kGainBits = 12;  // After the point. A gain is below 8.

// It turns samples into samples. kWarp and kErase take any shape, and the others take 8 bits.
struct Op {
  enum Kind : uint32_t {
    kWarp,
    kErase,
    kBlur,
    kSharpness,
    kBrightness,
    kSolarize,
    kPosterize,
    // These two take three channels.
    kSaturation,
    kHue,
    // These take one or three, and measure the image first.
    kContrast,
    kAutoContrast,
    kEqualize,
  };

  constexpr bool measures() const { return kind >= kContrast; }

  Kind kind;
  // A gain, the least sample to invert, the bits to keep as a mask, or a turn of the hue in 2^-15.
  int amount;
  union {
    Warp warp;
    Blur blur;
    Patch patch;
  };
};

// The last pass turns each sample into a float, erases, mixes, and rounds to the output's type.

struct Conversion {
  enum Type : uint32_t { kSamples, kFloat32, kFloat16, kBfloat16 };

  // The bytes of a value, for samples of `depth` bytes.
  constexpr uint32_t bytes(uint32_t depth) const {
    return type == kSamples ? depth : type == kFloat32 ? 4 : 2;
  }

  Type type;
  float scale[kMaxChannels], bias[kMaxChannels];
};

// How each example of a batch is mixed with its partner.
struct Mixing {
  enum Kind : uint32_t { kNone, kBlend, kPaste };

  Kind kind;
  float share;    // The example's own. It is a multiple of 2^-24, so that 1 - share is exact.
  Window pasted;  // From the partner. It may be empty.
};

// An example as it comes to the last pass.
struct Source {
  const uint8_t* samples;
  const Patch* patches;
  uint32_t early_patches, all_patches;  // The early ones come before mixing.
};

// What the last pass makes one slot from. An example that is not mixed has no partner's samples.
struct Ending {
  Source own, partner;
  uint8_t* out;
};

}  // namespace liquid::augment
