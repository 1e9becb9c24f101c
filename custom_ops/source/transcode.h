// Between a JPEG file and the format `dct`, through libjpeg-turbo's coefficients.
#pragma once

#include <memory>

#include "custom_ops/base/buffer.h"
#include "custom_ops/codec/dct.h"
#include "custom_ops/source/source.h"

namespace liquid {

struct Encoded {
  Buffer data;  // Null if there is none.
  size_t size = 0;
};

// A JPEG whose Huffman codes have been read, which is most of the work of decoding it.
class JpegCoefficients {
 public:
  // `stored` is the file's shape before any EXIF turn. Unless `pixels` is null, libjpeg also
  // decodes the file into it, in 1 or 3 channels. Throws Error with libjpeg's reason.
  JpegCoefficients(const uint8_t* file, size_t size, const Shape& stored, uint8_t* pixels);
  ~JpegCoefficients();

  // libjpeg's first complaint that the file is corrupt, or nothing.
  const char* warning() const;
  bool is_grey() const;

  // An image of 1 to 4 channels, turned as EXIF's `orientation` asks. There is none if the format
  // cannot hold the file, or might give other pixels than libjpeg makes of these coefficients.
  Encoded ToDct(uint32_t orientation, uint32_t channels, dct::Aim aim = dct::Aim::kSize);

 private:
  struct Reader;
  const std::unique_ptr<Reader> reader_;
};

// The file in `dct`, with the very pixels that DecodeSource gives it, or none if that is in doubt.
// `stored` is its shape before the turn. It makes no pixels, and so takes the least time.
Encoded TranscodeJpeg(const uint8_t* file, size_t size, const Shape& stored, uint32_t orientation,
                      dct::Aim aim = dct::Aim::kSize);

// The file in `dct`, once that has decoded to libjpeg's very pixels. For any other file, none.
// `pixels` has room for the image, and with a result holds it upright.
Encoded TranscodeAndCompare(const SourceFile& file, uint32_t orientation, Scratch* scratch,
                            uint8_t* pixels);

// A JPEG with the coefficients of a whole `dct` image, and its orientation in EXIF. Throws a
// kDataLoss error if the image is damaged.
Encoded RestoreJpeg(const Header& header, dct::Memory* memory);

}  // namespace liquid
