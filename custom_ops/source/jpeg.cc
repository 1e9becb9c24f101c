#include <algorithm>
#include <csetjmp>
#include <cstdio>

// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include "custom_ops/base/error.h"
#include "custom_ops/source/source.h"

#ifndef LIBJPEG_TURBO_VERSION
#error "liquid_tf needs libjpeg-turbo. Other libjpegs give other pixels than Pillow does."
#endif

namespace liquid {
namespace {

// A cropped decode differs from a whole one near its edges, where chroma has no neighbours.
constexpr uint32_t kMargin = 4;

// libjpeg reports an error by a long jump, so the functions that call it hold no destructors.
class Decoder {
 public:
  explicit Decoder(const SourceFile& file) : file_(file) {
    jpeg_.err = jpeg_std_error(&errors_);
    jpeg_.client_data = this;
    errors_.error_exit = Jump;
    errors_.emit_message = [](j_common_ptr jpeg, int) {
      const bool trusted = static_cast<Decoder*>(jpeg->client_data)->file_.trusted;
      if (jpeg->err->msg_code == JWRN_JPEG_EOF && !trusted) Jump(jpeg);
    };
  }
  Decoder(const Decoder&) = delete;
  ~Decoder() { jpeg_destroy_decompress(&jpeg_); }

  Pixels<const uint8_t> Decode(const Window& window, Workspace* room) {
    if (setjmp(on_error_)) throw Error{Code::kDataLoss, reason_};
    Start();
    return Read(window, room);
  }

 private:
  [[noreturn]] static void Jump(j_common_ptr jpeg) {
    auto* self = static_cast<Decoder*>(jpeg->client_data);
    jpeg->err->format_message(jpeg, self->reason_);
    std::longjmp(self->on_error_, 1);
  }

  void Start() {
    const Shape& shape = file_.shape;
    jpeg_create_decompress(&jpeg_);
    jpeg_mem_src(&jpeg_, file_.data, file_.size);
    jpeg_read_header(&jpeg_, TRUE);
    if (jpeg_.image_height != shape.height || jpeg_.image_width != shape.width ||
        shape.depth != 1 || (shape.channels != 1 && shape.channels != 3)) {
      throw Error{Code::kDataLoss, "The JPEG has another shape than was expected"};
    }
    jpeg_.dct_method = JDCT_ISLOW;  // The only method whose pixels equal Pillow's.
    const bool inks = jpeg_.jpeg_color_space == JCS_CMYK || jpeg_.jpeg_color_space == JCS_YCCK;
    jpeg_.out_color_space = shape.channels == 1 ? JCS_GRAYSCALE : inks ? JCS_CMYK : JCS_RGB;
    jpeg_start_decompress(&jpeg_);
  }

  [[gnu::noinline]] Pixels<const uint8_t> Read(const Window& window, Workspace* room) {
    const uint32_t channels = file_.shape.channels;
    const uint32_t top = window.top - std::min(window.top, kMargin);
    JDIMENSION left = window.left - std::min(window.left, kMargin);
    JDIMENSION width = std::min(window.right() + kMargin, file_.shape.width) - left;
    jpeg_crop_scanline(&jpeg_, &left, &width);  // It widens them to whole blocks.
    if (top > 0) jpeg_skip_scanlines(&jpeg_, top);

    const size_t stride = size_t{width} * jpeg_.output_components;
    uint8_t* const pixels = room->AtLeast((window.bottom() - top) * stride);
    while (jpeg_.output_scanline < window.bottom()) {
      JSAMPROW row = pixels + (jpeg_.output_scanline - top) * stride;
      jpeg_read_scanlines(&jpeg_, &row, 1);
      if (jpeg_.out_color_space == JCS_CMYK) InksToRgb(row, width);
    }
    return {pixels + (window.top - top) * stride + size_t{window.left - left} * channels, stride};
  }

  // In place. Adobe's files store the inks inverted.
  void InksToRgb(uint8_t* row, size_t width) const {
    const uint8_t invert = jpeg_.saw_Adobe_marker ? 0 : 255;
    for (size_t x = 0; x < width; ++x) {
      const uint32_t black = row[4 * x + 3] ^ invert;
      for (size_t c = 0; c < 3; ++c) row[3 * x + c] = (row[4 * x + c] ^ invert) * black / 255;
    }
  }

  const SourceFile file_;
  jpeg_decompress_struct jpeg_{};
  jpeg_error_mgr errors_;
  std::jmp_buf on_error_;
  char reason_[JMSG_LENGTH_MAX];
};

}  // namespace

Pixels<const uint8_t> DecodeJpeg(const SourceFile& file, const Window& window, Workspace* room) {
  return Decoder(file).Decode(window, room);
}

}  // namespace liquid
