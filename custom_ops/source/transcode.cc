#include "custom_ops/source/transcode.h"

#include <algorithm>
#include <csetjmp>
#include <cstdio>
#include <list>
#include <optional>
#include <vector>

// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include "custom_ops/base/error.h"
#include "custom_ops/geometry/place.h"
#include "custom_ops/source/huffman.h"

namespace liquid {
namespace {

// By dct::Colors.
constexpr J_COLOR_SPACE kColorSpaces[] = {JCS_GRAYSCALE, JCS_YCbCr, JCS_RGB};

// One component's coefficients, in pooled memory. It takes the place of libjpeg's own array, whose
// fresh pages would add a quarter to the time of decoding.
class BlockArray {
 public:
  BlockArray(size_t width, size_t height)
      : buffer_(NewBuffer(width * height * sizeof(JBLOCK))), width_(width), rows_(height) {
    for (size_t y = 0; y < height; ++y) rows_[y] = JBLOCKROW(buffer_.get()) + y * width;
  }

  // Rows are cleared when they are first asked for, and so are in the cache when they are filled.
  JBLOCKARRAY Rows(size_t first, size_t count) {
    if (first + count > rows_.size()) throw Error{Code::kDataLoss, "The JPEG has too many rows"};
    for (; cleared_ < first + count; ++cleared_) {
      std::memset(rows_[cleared_], 0, width_ * sizeof(JBLOCK));
    }
    return &rows_[first];
  }

  static BlockArray* Of(jvirt_barray_ptr handle) { return reinterpret_cast<BlockArray*>(handle); }

 private:
  const Buffer buffer_;
  const size_t width_;
  std::vector<JBLOCKROW> rows_;
  size_t cleared_ = 0;
};

int16_t* BlocksOf(jvirt_barray_ptr array, uint32_t row) {
  return BlockArray::Of(array)->Rows(row, 1)[0][0];
}

// Owns libjpeg's state for reading or for writing.
template <class Info>
class Session {
 public:
  Session() {
    info.err = jpeg_std_error(&errors_);
    info.client_data = this;
    errors_.error_exit = Jump;
    errors_.emit_message = [](j_common_ptr jpeg, int level) {
      if (jpeg->err->msg_code == JWRN_JPEG_EOF) Jump(jpeg);
      char* const warning = static_cast<Session*>(jpeg->client_data)->warning;
      // These two are about fields that libjpeg does not use.
      const bool harmless =
          jpeg->err->msg_code == JWRN_JFIF_MAJOR || jpeg->err->msg_code == JWRN_NOT_SEQUENTIAL;
      if (level < 0 && !harmless && warning[0] == '\0') jpeg->err->format_message(jpeg, warning);
    };
  }
  Session(const Session&) = delete;
  ~Session() { jpeg_destroy(reinterpret_cast<j_common_ptr>(&info)); }

  // libjpeg reports an error by a long jump, so `work` must hold nothing that has a destructor.
  template <class Work>
  [[gnu::noinline]] void Run(const Work& work) {
    if (setjmp(on_error_)) throw Error{Code::kDataLoss, reason_};
    work();
  }

  jvirt_barray_ptr NewArray(size_t width, size_t height) {
    return reinterpret_cast<jvirt_barray_ptr>(&arrays_.emplace_back(width, height));
  }

  void DropArrays() { arrays_.clear(); }

  // Call it once libjpeg has created `info`.
  void UseOwnArrays() {
    info.mem->request_virt_barray = [](j_common_ptr jpeg, int, boolean, JDIMENSION width,
                                       JDIMENSION height, JDIMENSION) {
      return static_cast<Session*>(jpeg->client_data)->NewArray(width, height);
    };
    info.mem->access_virt_barray = [](j_common_ptr, jvirt_barray_ptr array, JDIMENSION first,
                                      JDIMENSION count, boolean) {
      return BlockArray::Of(array)->Rows(first, count);
    };
  }

  Info info{};
  char warning[JMSG_LENGTH_MAX] = "";

 private:
  [[noreturn]] static void Jump(j_common_ptr jpeg) {
    auto* self = static_cast<Session*>(jpeg->client_data);
    jpeg->err->format_message(jpeg, self->reason_);
    std::longjmp(self->on_error_, 1);
  }

  std::list<BlockArray> arrays_;
  jpeg_error_mgr errors_;
  std::jmp_buf on_error_;
  char reason_[JMSG_LENGTH_MAX];
};

// None for the colours and the sampling that `dct` does not hold.
std::optional<dct::Frame> FrameOf(const jpeg_decompress_struct& jpeg) {
  const auto space = std::find(kColorSpaces, std::end(kColorSpaces), jpeg.jpeg_color_space);
  if (space == std::end(kColorSpaces)) return {};
  const jpeg_component_info& last = jpeg.comp_info[jpeg.num_components - 1];
  const dct::Frame frame{jpeg.image_height, jpeg.image_width, dct::Colors(space - kColorSpaces),
                         last.v_samp_factor < jpeg.max_v_samp_factor,
                         last.h_samp_factor < jpeg.max_h_samp_factor};
  for (uint32_t c = 0; c < frame.components(); ++c) {
    const jpeg_component_info& own = jpeg.comp_info[c];
    if (own.v_samp_factor << frame.component(c).shift_y != jpeg.max_v_samp_factor ||
        own.h_samp_factor << frame.component(c).shift_x != jpeg.max_h_samp_factor) {
      return {};
    }
  }
  return frame;
}

// libjpeg smooths over the lowest frequencies of a progressive file if their scans are unfinished.
bool IsFinished(const jpeg_decompress_struct& jpeg, uint32_t component) {
  if (jpeg.comp_info[component].quant_table == nullptr) return false;
  if (jpeg.coef_bits == nullptr) return true;
  const int* const missing_bits = jpeg.coef_bits[component];
  return std::all_of(missing_bits, missing_bits + 10, [](int bits) { return bits == 0; });
}

void DescribeFrame(const Header& header, const dct::Frame& frame, jpeg_compress_struct* jpeg) {
  jpeg->image_height = frame.height;
  jpeg->image_width = frame.width;
  jpeg->input_components = frame.components();
  jpeg->in_color_space = kColorSpaces[int(frame.colors)];
  jpeg_set_defaults(jpeg);
  jpeg_set_colorspace(jpeg, jpeg->in_color_space);
  jpeg->optimize_coding = TRUE;
  for (uint32_t c = 0; c < frame.components(); ++c) {
    jpeg_component_info& own = jpeg->comp_info[c];
    own.v_samp_factor = c == 0 ? 1 << frame.shift_y : 1;
    own.h_samp_factor = c == 0 ? 1 << frame.shift_x : 1;
    const uint8_t* const steps = dct::TableOf(header, c);
    const bool repeated = c > 0 && std::equal(steps - dct::kTableBytes, steps, steps);
    own.quant_tbl_no = repeated ? jpeg->comp_info[c - 1].quant_tbl_no : c;
    JQUANT_TBL*& table = jpeg->quant_tbl_ptrs[own.quant_tbl_no];
    if (table == nullptr) table = jpeg_alloc_quant_table(reinterpret_cast<j_common_ptr>(jpeg));
    for (uint32_t position = 0; position < dct::kPositions; ++position) {
      table->quantval[dct::kOrder[position]] = Get<uint16_t>(steps + 2 * position);
    }
  }
}

void WriteOrientation(uint8_t orientation, jpeg_compress_struct* jpeg) {
  // A little-endian TIFF header, and a directory whose only entry is tag 0x112, of one SHORT.
  const uint8_t exif[32] = {'E', 'x', 'i', 'f',  0, 0, 'I', 'I', 42, 0, 8, 0,          0,
                            0,   1,   0,   0x12, 1, 3, 0,   1,   0,  0, 0, orientation};
  jpeg_write_marker(jpeg, JPEG_APP0 + 1, exif, sizeof exif);
}

// Collects what libjpeg writes, in a buffer that doubles when it is full.
struct Destination : jpeg_destination_mgr {
  explicit Destination(size_t first_size) : file{NewBuffer(first_size), first_size} {
    next_output_byte = file.data.get();
    free_in_buffer = file.size;
    init_destination = term_destination = [](j_compress_ptr) {};
    empty_output_buffer = [](j_compress_ptr jpeg) -> boolean {
      auto& self = *static_cast<Destination*>(jpeg->dest);
      const Buffer larger = NewBuffer(2 * self.file.size);
      self.next_output_byte = std::copy_n(self.file.data.get(), self.file.size, larger.get());
      self.free_in_buffer = self.file.size;
      self.file = {larger, 2 * self.file.size};
      return TRUE;
    };
  }

  Encoded file;
};

}  // namespace

struct JpegCoefficients::Reader : Session<jpeg_decompress_struct> {
  // In its buffered mode, libjpeg keeps the coefficients that it makes the pixels of.
  void Decode(const Shape& shape, uint8_t* pixels) {
    info.dct_method = JDCT_ISLOW;
    info.out_color_space = shape.channels == 1 ? JCS_GRAYSCALE : JCS_RGB;
    info.buffered_image = TRUE;
    jpeg_start_decompress(&info);
    while (jpeg_consume_input(&info) != JPEG_REACHED_EOI) continue;
    jpeg_start_output(&info, info.input_scan_number);
    while (info.output_scanline < shape.height) {
      JSAMPROW row = pixels + info.output_scanline * shape.row_bytes();
      jpeg_read_scanlines(&info, &row, 1);
    }
    jpeg_finish_output(&info);
  }

  // Returns false if libjpeg must read the coefficients. It has then consumed none of the scan.
  bool ReadWithOwnDecoder() {
    if (info.num_components > int(dct::kMaxComponents)) return false;
    for (int c = 0; c < info.num_components; ++c) {
      const jpeg_component_info& own = info.comp_info[c];
      if (own.quant_tbl_no >= NUM_QUANT_TBLS || !info.quant_tbl_ptrs[own.quant_tbl_no])
        return false;
      own_arrays[c] = NewArray(own.width_in_blocks + own.h_samp_factor - 1,
                               own.height_in_blocks + own.v_samp_factor - 1);
    }
    if (!ReadBaselineScan(info,
                          [&](uint32_t c, uint32_t row) { return BlocksOf(own_arrays[c], row); })) {
      DropArrays();
      return false;
    }
    for (int c = 0; c < info.num_components; ++c) {
      info.comp_info[c].quant_table = info.quant_tbl_ptrs[info.comp_info[c].quant_tbl_no];
    }
    arrays = own_arrays;
    return true;
  }

  jvirt_barray_ptr *arrays, own_arrays[dct::kMaxComponents];
};

JpegCoefficients::JpegCoefficients(const uint8_t* file, size_t size, const Shape& stored,
                                   uint8_t* pixels)
    : reader_(new Reader) {
  jpeg_decompress_struct& jpeg = reader_->info;
  reader_->Run([&] {
    jpeg_create_decompress(&jpeg);
    reader_->UseOwnArrays();
    jpeg_mem_src(&jpeg, file, size);
    jpeg_read_header(&jpeg, TRUE);
    if (jpeg.image_height != stored.height || jpeg.image_width != stored.width ||
        stored.depth != 1 || (pixels && stored.channels != 1 && stored.channels != 3)) {
      throw Error{Code::kDataLoss, "The JPEG has another shape than was expected"};
    }
    if (pixels == nullptr && reader_->ReadWithOwnDecoder()) return;
    if (pixels != nullptr) reader_->Decode(stored, pixels);
    reader_->arrays = jpeg_read_coefficients(&jpeg);
  });
}

JpegCoefficients::~JpegCoefficients() = default;

const char* JpegCoefficients::warning() const { return reader_->warning; }

bool JpegCoefficients::is_grey() const { return reader_->info.num_components == 1; }

Encoded JpegCoefficients::ToDct(uint32_t orientation, uint32_t channels, dct::Aim aim) {
  const jpeg_decompress_struct& jpeg = reader_->info;
  const std::optional<dct::Frame> frame = FrameOf(jpeg);
  if (!frame || channels - 1 >= 4 || orientation - 1 >= 8) return {};
  dct::Coefficients coefficients{*frame, {}, [&](uint32_t component, uint32_t row) {
                                   return BlocksOf(reader_->arrays[component], row);
                                 }};
  for (uint32_t c = 0; c < frame->components(); ++c) {
    if (!IsFinished(jpeg, c)) return {};
    std::copy_n(jpeg.comp_info[c].quant_table->quantval, dct::kPositions, coefficients.tables[c]);
  }
  Encoded image{NewBuffer(dct::EncodedBound(*frame))};
  image.size = dct::Encode(coefficients, orientation, channels, image.data.get(), aim);
  return image.size > 0 ? image : Encoded{};
}

Encoded TranscodeJpeg(const uint8_t* file, size_t size, const Shape& stored, uint32_t orientation,
                      dct::Aim aim) {
  if (size == 0 || file[0] != 0xFF) return {};
  try {
    JpegCoefficients jpeg(file, size, stored, nullptr);
    // libjpeg makes grey of a colour file in another way than `dct` and Pillow do.
    const bool same_way = stored.channels == 3 || (stored.channels == 1 && jpeg.is_grey());
    if (same_way && jpeg.warning()[0] == '\0') return jpeg.ToDct(orientation, stored.channels, aim);
  } catch (const Error&) {
    // The caller then decodes the file, and so gets the reason.
  }
  return {};
}

Encoded TranscodeAndCompare(const SourceFile& file, uint32_t orientation, Scratch* scratch,
                            uint8_t* pixels) {
  const Shape& stored = file.shape;
  if (file.size == 0 || file.data[0] != 0xFF) return {};
  const Buffer expected = NewBuffer(stored.bytes());
  Encoded image;
  try {
    image =
        JpegCoefficients(file.data, file.size, stored, orientation == 1 ? expected.get() : pixels)
            .ToDct(orientation, stored.channels);
  } catch (const Error&) {
    // The caller then decodes the file, and so gets the reason.
  }
  Header header;
  if (!image.data || ParseImage(image.data.get(), image.size, &header) != Status::kOk) return {};
  const Shape& upright = header.shape;
  if (orientation != 1) Orient({pixels, stored.row_bytes()}, orientation, upright, expected.get());
  const Status status = Decode(Excerpt::OfImage(header, {0, 0, upright.height, upright.width}),
                               {pixels, upright.row_bytes()}, scratch);
  const bool same =
      status == Status::kOk && std::memcmp(expected.get(), pixels, stored.bytes()) == 0;
  return same ? image : Encoded{};
}

Encoded RestoreJpeg(const Header& header, dct::Memory* memory) {
  const dct::Frame frame = dct::FrameOf(header);
  Destination destination(header.image_size());
  Session<jpeg_compress_struct> writer;
  jpeg_compress_struct& jpeg = writer.info;
  jvirt_barray_ptr arrays[dct::kMaxComponents];
  const dct::Coefficients coefficients{frame, {}, [&](uint32_t component, uint32_t row) {
                                         return BlocksOf(arrays[component], row);
                                       }};
  writer.Run([&] {
    jpeg_create_compress(&jpeg);
    writer.UseOwnArrays();
    jpeg.dest = &destination;
    DescribeFrame(header, frame, &jpeg);
    for (uint32_t c = 0; c < frame.components(); ++c) {
      // libjpeg takes up to two rows of blocks at once.
      const dct::Component own = frame.component(c);
      arrays[c] =
          writer.NewArray(DivideUp(own.width, kBlock), DivideUp(own.height, 2 * kBlock) * 2);
    }
    jpeg_write_coefficients(&jpeg, arrays);
    if (header.grid.orientation != 1) WriteOrientation(header.grid.orientation, &jpeg);
    if (const Status status = dct::ReadBlocks(header, coefficients, memory);
        status != Status::kOk) {
      throw Error{Code::kDataLoss, Text("The image ", Describe(status), ".")};
    }
    jpeg_finish_compress(&jpeg);
  });
  return {destination.file.data, destination.file.size - destination.free_in_buffer};
}

}  // namespace liquid
