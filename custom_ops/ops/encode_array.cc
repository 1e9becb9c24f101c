// The encoder for liquid_tf/writing/payloads.py, which calls it through ctypes.
#include "custom_ops/ops/pixels.h"

#define LIQUID_EXPORT extern "C" __attribute__((visibility("default")))

// `sides` is the height, the width, the channels and the bytes of a sample. Returns the room that
// liquid_encode_array needs, or 0 for an image that cannot be encoded.
LIQUID_EXPORT size_t liquid_encoded_bound(int format, const uint32_t sides[4]) {
  const liquid::Shape shape{sides[0], sides[1], sides[2], sides[3]};
  const bool fits = shape.well_formed() && shape.within_limits();
  return fits ? liquid::EncodedBound(liquid::Format(format), shape) : 0;
}

// Returns the size.
LIQUID_EXPORT size_t liquid_encode_array(int format, const uint32_t sides[4], const uint8_t* pixels,
                                         uint8_t* out) {
  return liquid::Encode(liquid::Format(format), {sides[0], sides[1], sides[2], sides[3]}, pixels,
                        out, liquid::ThreadPlacer().scratch());
}
