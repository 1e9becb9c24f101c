// Channels and depth are converted as tf.io.decode_png converts them, which is what every stored
// dataset was checked against.
#include <png.h>

#include <cstdio>
#include <cstring>

#include "custom_ops/base/error.h"
#include "custom_ops/source/png_rows.h"

namespace liquid {
namespace {

// libpng reports an error by a long jump, so the functions that call it hold no destructors.
class Decoder {
 public:
  explicit Decoder(const SourceFile& file)
      : file_(file),
        png_(png_create_read_struct(PNG_LIBPNG_VER_STRING, this, Jump, [](auto, auto) {})),
        info_(png_create_info_struct(png_)) {}
  Decoder(const Decoder&) = delete;
  ~Decoder() { png_destroy_read_struct(&png_, &info_, nullptr); }

  Pixels<const uint8_t> Decode(const Window& window, Workspace* room) {
    if (info_ == nullptr) throw std::bad_alloc();
    if (setjmp(png_jmpbuf(png_))) throw Error{Code::kDataLoss, reason_};
    Start();
    // libpng has read up to the length and the name of the first IDAT.
    return plain_ ? DecodePngRows(file_, read_ - 8, window, room) : Read(window, room);
  }

 private:
  [[noreturn]] static void Jump(png_structp png, const char* reason) {
    auto* self = static_cast<Decoder*>(png_get_error_ptr(png));
    std::snprintf(self->reason_, sizeof self->reason_, "%s", reason);
    png_longjmp(png, 1);
  }

  static void Feed(png_structp png, png_bytep out, size_t size) {
    auto* self = static_cast<Decoder*>(png_get_io_ptr(png));
    if (size > self->file_.size - self->read_) png_error(png, "The PNG is cut off");
    std::memcpy(out, self->file_.data + self->read_, size);
    self->read_ += size;
  }

  void Start() {
    const Shape& shape = file_.shape;
    png_set_read_fn(png_, this, Feed);
    png_set_user_limits(png_, kMaxSide, kMaxSide);
    if (file_.trusted) {
      png_set_crc_action(png_, PNG_CRC_QUIET_USE, PNG_CRC_QUIET_USE);
#ifdef PNG_IGNORE_ADLER32
      png_set_option(png_, PNG_IGNORE_ADLER32, PNG_OPTION_ON);
#endif
    }
    png_read_info(png_, info_);
    const int type = png_get_color_type(png_, info_), bits = png_get_bit_depth(png_, info_);
    const bool keyed = png_get_valid(png_, info_, PNG_INFO_tRNS);
    const bool alpha = type & PNG_COLOR_MASK_ALPHA, colour = type & PNG_COLOR_MASK_COLOR;
    const bool as_stored = bits == 8 && shape.depth == 1 && shape.channels >= 3 &&
                           shape.channels == png_get_channels(png_, info_);
    if (shape.channels % 2 == 1) {
      if (alpha || keyed) png_set_strip_alpha(png_);
    } else if (!alpha && keyed) {
      png_set_tRNS_to_alpha(png_);
    } else if (!alpha) {
      png_set_add_alpha(png_, (1u << bits) - 1, PNG_FILLER_AFTER);
    }
    if (bits == 16) shape.depth == 1 ? png_set_strip_16(png_) : png_set_swap(png_);
    png_set_packing(png_);
    if (type == PNG_COLOR_TYPE_PALETTE) png_set_palette_to_rgb(png_);
    if (!colour && bits < 8) png_set_expand_gray_1_2_4_to_8(png_);
    if (colour && shape.channels < 3) png_set_rgb_to_gray(png_, PNG_ERROR_ACTION_NONE, .299, .587);
    if (!colour && shape.channels >= 3) png_set_gray_to_rgb(png_);
    widen_ = bits < 16 && shape.depth == 2;
    passes_ = png_set_interlace_handling(png_);
    plain_ = file_.trusted && as_stored && passes_ == 1;
    png_read_update_info(png_, info_);
    if (png_get_image_height(png_, info_) != shape.height ||
        png_get_image_width(png_, info_) != shape.width ||
        png_get_rowbytes(png_, info_) << widen_ != shape.row_bytes()) {
      png_error(png_, "The PNG has another shape than was expected");
    }
  }

  [[gnu::noinline]] Pixels<const uint8_t> Read(const Window& window, Workspace* room) {
    const Shape& shape = file_.shape;
    const size_t stride = shape.row_bytes();
    uint8_t* const pixels = room->AtLeast(window.height * stride);
    const uint32_t end = passes_ == 1 && file_.trusted ? window.bottom() : shape.height;
    for (int pass = 0; pass < passes_; ++pass) {
      for (uint32_t y = 0; y < end; ++y) {
        const bool wanted = y >= window.top && y < window.bottom();
        png_read_row(png_, wanted ? pixels + (y - window.top) * stride : nullptr, nullptr);
      }
    }
    if (!file_.trusted) png_read_end(png_, info_);
    for (uint32_t y = 0; widen_ && y < window.height; ++y) {
      uint8_t* const row = pixels + y * stride;
      for (size_t i = stride; i-- > 0;) row[i] = row[i / 2];
    }
    return {pixels + size_t{window.left} * shape.planes(), stride};
  }

  const SourceFile file_;
  png_structp png_;
  png_infop info_;
  size_t read_ = 0;
  int passes_ = 1;
  bool plain_ = false;  // It needs none of libpng's conversions or checks.
  bool widen_ = false;  // From 8 bits to 16.
  char reason_[200];
};

}  // namespace

Pixels<const uint8_t> DecodePng(const SourceFile& file, const Window& window, Workspace* room) {
  return Decoder(file).Decode(window, room);
}

}  // namespace liquid
