// The C interface for single images, and for the pure functions that batches are made with.
#include <algorithm>

#include "custom_ops/augment/slots.h"
#include "custom_ops/engine/interface.h"
#include "custom_ops/engine/pixels.h"
#include "custom_ops/source/png_rows.h"
#include "custom_ops/source/source.h"
#include "custom_ops/source/transcode.h"

using namespace liquid;

namespace {

uint32_t Narrow(int64_t size) { return std::clamp<int64_t>(size, 0, UINT32_MAX); }

Shape CheckedShape(const LiquidShape& given) {
  const auto [height, width, channels, depth] = given;
  const Shape shape{Narrow(height), Narrow(width), Narrow(channels), Narrow(depth)};
  Require(shape.well_formed(),
          "An image needs at least 1x1 pixels and 1 to 16 channels, but its shape is [", height,
          ", ", width, ", ", channels, "].");
  Require(shape.within_limits(), "An image of shape [", height, ", ", width, ", ", channels, "] ",
          Describe(Status::kTooLarge), ".");
  return shape;
}

void Check(Status status) {
  if (status != Status::kOk)
    throw Error{Code::kDataLoss, Text("The image ", Describe(status), ".")};
}

Size SlotOf(const Geometry& geometry, Size image) {
  return geometry.size.height > 0 ? geometry.size : image;
}

}  // namespace

int liquid_encode(int format, const LiquidShape* given, const uint8_t* pixels, LiquidLoan* encoded,
                  size_t* size) {
  return Guarded([&] {
    Require(format >= int(Format::kDense) && format <= int(Format::kRaw), "Unknown format.");
    const Shape shape = CheckedShape(*given);
    const Buffer room = NewBuffer(EncodedBound(Format(format), shape));
    *size = Encode(Format(format), shape, pixels, room.get(), ThreadPlacer().scratch());
    *encoded = Lend(room);
  });
}

int liquid_read_shape(const uint8_t* encoded, size_t size, LiquidShape* shape) {
  return Guarded([&] {
    Header header;
    Check(ParseImage(encoded, size, &header));
    *shape = {header.shape.height, header.shape.width, header.shape.channels, header.shape.depth};
  });
}

int liquid_decode(const uint8_t* encoded, size_t size, const LiquidWindow* given,
                  LiquidLoan* pixels) {
  return Guarded([&] {
    Header header;
    Check(ParseImage(encoded, size, &header));
    const Shape& image = header.shape;
    const auto [top, left, height, width] = *given;
    const Window window{Narrow(top), Narrow(left), Narrow(height), Narrow(width)};
    Require(top >= 0 && left >= 0 && window.fits(image.height, image.width),
            "The window (top, left, height, width) = (", top, ", ", left, ", ", height, ", ", width,
            ") must be inside the image of ", image.height, "x", image.width,
            " pixels, and not empty.");
    const Shape shape{window.height, window.width, image.channels, image.depth};
    const Buffer out = NewBuffer(shape.bytes());
    // The next op may find a smaller image in the cache. Rows of one cache line lose by streaming.
    constexpr size_t kUncachedBytes = 4 << 20;
    Check(Decode(Excerpt::OfImage(header, window), {out.get(), shape.row_bytes()},
                 ThreadPlacer().scratch(),
                 {shape.planes() >= 3 && shape.bytes() >= kUncachedBytes}));
    *pixels = Lend(out);
  });
}

int liquid_decode_source(const uint8_t* file, size_t size, const LiquidShape* given,
                         uint8_t* pixels) {
  return Guarded([&] {
    const Shape shape = CheckedShape(*given);
    Workspace room;
    const Pixels<const uint8_t> rows =
        DecodeSource({file, size, shape, false}, {0, 0, shape.height, shape.width}, &room);
    for (size_t y = 0; y < shape.height; ++y) {
      std::memcpy(pixels + y * shape.row_bytes(), rows.data + y * rows.stride, shape.row_bytes());
    }
  });
}

int liquid_unfilter_png(const uint8_t* rows, const LiquidShape* shape, uint8_t* pixels) {
  return Guarded([&] {
    Require(shape->channels <= 4 && shape->depth == 1, "A PNG's pixel has 1 to 4 bytes here.");
    UnfilterPng(rows, CheckedShape(*shape), pixels);
  });
}

int liquid_read_jpeg(const uint8_t* file, size_t size, const LiquidShape* shape, uint8_t* pixels,
                     LiquidLoan* jpeg, char* warning, size_t warning_bytes) {
  return Guarded([&] {
    auto* const read = new JpegCoefficients(file, size, CheckedShape(*shape), pixels);
    *jpeg = {read, read, [](void* owner) { delete static_cast<JpegCoefficients*>(owner); }};
    std::snprintf(warning, warning_bytes, "%s", read->warning());
  });
}

int liquid_encode_dct(void* jpeg, int orientation, int channels, LiquidLoan* encoded,
                      size_t* size) {
  return Guarded([&] {
    const Encoded image = static_cast<JpegCoefficients*>(jpeg)->ToDct(orientation, channels);
    *encoded = Lend(image.data);
    *size = image.size;
  });
}

int liquid_restore_jpeg(const uint8_t* encoded, size_t size, LiquidLoan* file, size_t* file_size) {
  return Guarded([&] {
    Header header;
    Check(ParseImage(encoded, size, &header));
    Require(header.format == Format::kDct, "Only a `dct` image can become a JPEG again.");
    const Encoded jpeg = RestoreJpeg(header, &ThreadPlacer().scratch()->dct);
    *file = Lend(jpeg.data);
    *file_size = jpeg.size;
  });
}

int liquid_preprocess(const char* fields, size_t size, int filter, const uint8_t* pixels,
                      LiquidShape* shape, LiquidLoan* placed) {
  return Guarded([&] {
    Require(uint32_t(filter) <= uint32_t(Filter::kBicubicAntialias), "Unknown filter.");
    const Geometry geometry(Fields({fields, size}));
    const Shape image = CheckedShape(*shape);
    const Size own{image.height, image.width}, slot = SlotOf(geometry, own);
    shape->height = slot.height, shape->width = slot.width;
    const Canvas canvas{CheckedShape(*shape), Filter(filter), 0, nullptr};
    const Placement placement = DrawPlacement(geometry.crop, own, slot, GeometryDraws({}, 0));
    pixels += placement.from.top * image.row_bytes() + size_t{placement.from.left} * image.planes();
    const Buffer out = NewBuffer(canvas.shape.bytes());
    ThreadPlacer().Place({pixels, image.row_bytes()}, placement, canvas, out.get());
    *placed = Lend(out);
  });
}

int liquid_augment(const char* fields, size_t size, const uint8_t* pixels, const LiquidShape* given,
                   size_t value_bytes, LiquidLoan* result) {
  return Guarded([&] {
    const augment::Pipeline pipeline(Fields({fields, size}));
    const Shape shape = CheckedShape(*given);
    Require(shape.channels == pipeline.channels && shape.depth == pipeline.depth &&
                value_bytes == pipeline.effect.conversion.bytes(shape.depth),
            "The augmentation was made for images of another type, or with other channels.");
    const augment::Drawn drawn =
        augment::DrawBatch(pipeline, shape.height, shape.width, {{GeometryDraws({}, 0), true}});
    augment::Slots slots(shape, 1, pipeline.effect, &drawn);
    slots.Fill(0, [&](uint8_t* out, bool) { std::memcpy(out, pixels, shape.bytes()); });
    *result = Lend(slots.buffer());
  });
}

int liquid_draw_placements(const char* fields, size_t size, int64_t seed, int64_t epoch,
                           size_t count, const uint32_t* sizes, uint32_t* placements) {
  return Guarded([&] {
    const Geometry geometry(Fields({fields, size}));
    for (size_t i = 0; i < count; ++i) {
      const Size image{sizes[2 * i], sizes[2 * i + 1]};
      CheckedShape({image.height, image.width, 1, 1});
      const Placement placement = DrawPlacement(geometry.crop, image, SlotOf(geometry, image),
                                                GeometryDraws({0, seed, epoch, 0, 0}, i));
      std::memcpy(placements + 9 * i, &placement, offsetof(Placement, cut_down));
    }
  });
}

int liquid_draw_epoch(const char* fields, size_t size, int64_t seed, int64_t epoch,
                      int64_t* draws) {
  return Guarded([&] {
    const Order order(Fields({fields, size}));
    for (Step step{0, seed, epoch, 0, 0}; step.number < order.steps_per_epoch(); ++step.number) {
      for (step.worker = 0; step.worker < order.workers(); ++step.worker) {
        for (const Draw& draw : order.DrawsOf(step)) {
          int64_t* const out = draws + 3 * draw.position;
          out[0] = order.ExampleOf(step, draw);
          out[1] = draw.block.first_place;
          out[2] = draw.block.end_place;
        }
      }
    }
  });
}
