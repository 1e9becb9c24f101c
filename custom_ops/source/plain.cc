#include "custom_ops/source/plain.h"

#include <algorithm>

#include "custom_ops/base/error.h"
#include "custom_ops/source/source.h"

namespace liquid {
namespace {

using namespace std::string_view_literals;

// Bytes past the end count as absent.
size_t BigEndian(std::string_view bytes, size_t at, size_t size) {
  size_t number = 0;
  for (const char byte : bytes.substr(std::min(at, bytes.size()), size)) {
    number = number << 8 | uint8_t(byte);
  }
  return number;
}

// Whether EXIF's first directory is whole, and has no orientation other than 1.
bool IsUprightByExif(std::string_view tiff) {
  constexpr size_t kOrientation = 0x112, kShort = 3, kEntryBytes = 12;
  const bool is_little = tiff.substr(0, 2) == "II";
  const auto number = [&](size_t at, size_t size) -> size_t {
    const uint32_t big = BigEndian(tiff, at, size);
    return is_little ? __builtin_bswap32(big) >> (32 - 8 * size) : big;
  };
  const size_t first = number(4, 4) + 2, end = first + kEntryBytes * number(first - 2, 2);
  if ((!is_little && tiff.substr(0, 2) != "MM") || number(2, 2) != 42 || end > tiff.size()) {
    return false;
  }
  for (size_t at = first; at < end; at += kEntryBytes) {
    const bool is_one =
        number(at + 2, 2) == kShort && number(at + 4, 4) == 1 && number(at + 8, 2) == 1;
    if (number(at, 2) == kOrientation && !is_one) return false;
  }
  return true;
}

// An APP1 segment holds EXIF or XMP.
bool MayHoldRotation(std::string_view segment) {
  constexpr std::string_view kExif = "Exif\0\0"sv, kKey = "tiff:Orientation";
  if (segment.substr(0, kExif.size()) == kExif)
    return !IsUprightByExif(segment.substr(kExif.size()));
  const size_t at = segment.find(kKey);
  if (at == segment.npos) return false;
  const std::string_view value = segment.substr(at + kKey.size(), 4);
  return value != "=\"1\"" && value != ">1</";
}

std::optional<Shape> PlainJpegShape(std::string_view file) {
  constexpr size_t kFirstFrame = 0xFFC0, kProgressive = 0xFFC2, kScan = 0xFFDA, kApp1 = 0xFFE1;
  std::optional<Shape> shape;
  for (size_t at = 2; at + 4 <= file.size();) {
    const size_t marker = BigEndian(file, at, 2), size = BigEndian(file, at + 2, 2);
    const std::string_view segment = file.substr(at + 4, size - 2);
    if (marker == kScan) return shape;
    // Markers from 0xFFD0 to 0xFFD9 have no segment, and 0xFFFF is padding.
    const bool has_segment = marker >= kFirstFrame && marker != 0xFFFF && marker - 0xFFD0 > 9;
    if (!has_segment || size < 2 || (marker == kApp1 && MayHoldRotation(segment))) break;
    if (marker <= kProgressive && BigEndian(segment, 0, 1) == 8) {
      shape = {uint32_t(BigEndian(segment, 1, 2)), uint32_t(BigEndian(segment, 3, 2)),
               uint32_t(BigEndian(segment, 5, 1)), 1};
    }
    at += 2 + size;
  }
  return {};
}

std::optional<Shape> PlainPngShape(std::string_view file) {
  constexpr uint32_t kChannels[] = {1, 0, 3, 0, 0, 0, 4};  // By colour type.
  constexpr std::string_view kHarmless[] = {"IDAT", "bKGD", "cHRM", "gAMA", "iCCP",
                                            "pHYs", "sBIT", "sRGB", "tIME"};
  constexpr std::string_view kEnd = "\0\0\0\0IEND\xae\x42\x60\x82"sv;
  const size_t type = BigEndian(file, 25, 1);
  if (BigEndian(file, 24, 1) != 8 || type >= std::size(kChannels)) return {};
  for (size_t at = 33; at + kEnd.size() <= file.size(); at += 12 + BigEndian(file, at, 4)) {
    if (file.substr(at) == kEnd) {
      return Shape{uint32_t(BigEndian(file, 20, 4)), uint32_t(BigEndian(file, 16, 4)),
                   kChannels[type], 1};
    }
    if (std::count(kHarmless, std::end(kHarmless), file.substr(at + 4, 4)) == 0) break;
  }
  return {};
}

Encoded PngAsPacked(const SourceFile& file, Scratch* scratch) {
  thread_local Workspace room;
  Encoded image;
  try {
    const uint8_t* pixels =
        DecodePng(file, {0, 0, file.shape.height, file.shape.width}, &room).data;
    image.data = NewBuffer(EncodedBound(Format::kPacked, file.shape));
    image.size = Encode(Format::kPacked, file.shape, pixels, image.data.get(), scratch);
  } catch (const Error&) {
    image = {};
  }
  room.Trim();
  return image;
}

}  // namespace

std::optional<PlainImage> EncodePlainFile(std::string_view file, uint32_t channels,
                                          Scratch* scratch) {
  const bool is_jpeg = file.substr(0, 3) == "\xff\xd8\xff", is_png = file.substr(0, 4) == "\x89PNG";
  std::optional<Shape> shape;
  if (is_jpeg || is_png) shape = is_jpeg ? PlainJpegShape(file) : PlainPngShape(file);
  if (shape && shape->channels == 1 && channels == 3) shape->channels = 3;
  if (!shape || shape->channels != channels || !shape->well_formed() || !shape->within_limits()) {
    return {};
  }
  const auto* bytes = reinterpret_cast<const uint8_t*>(file.data());
  const Encoded encoded = is_jpeg ? TranscodeJpeg(bytes, file.size(), *shape, 1, dct::Aim::kSpeed)
                                  : PngAsPacked({bytes, file.size(), *shape, false}, scratch);
  if (encoded.data == nullptr) return {};
  return PlainImage{encoded, is_jpeg ? Format::kDct : Format::kPacked, *shape};
}

}  // namespace liquid
