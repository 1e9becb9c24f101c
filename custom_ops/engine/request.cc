#include "custom_ops/engine/request.h"

#include <algorithm>

namespace liquid {
namespace {

Size SizeOf(const Fields& fields) {
  return {uint32_t(fields.Integer("height")), uint32_t(fields.Integer("width"))};
}

BoxFormat BoxFormatOf(const Fields& fields) {
  return {fields.Integer("relative") != 0, fields.Integer("centred") != 0,
          fields.Integer("sized") != 0, fields.Integer("y_first") != 0};
}

template <class T>
std::vector<T> ListOf(const Fields& fields, std::string_view name) {
  std::vector<T> list;
  for (const Fields& each : fields.List(name)) list.emplace_back(each);
  return list;
}

}  // namespace

Geometry::Geometry(const Fields& fields)
    : crop(fields.Group("crop")),
      size(SizeOf(fields.Group("size"))),
      stored_size(SizeOf(fields.Group("stored_size"))),
      pipeline(fields.Group("augment")) {}

Part::Part(const Fields& fields)
    : column{int(fields.Integer("column")), fields.Integer("pixels") != 0},
      key(fields.Bytes("key")),
      listed(fields.Integer("listed")),
      geometry(fields.Integer("geometry")),
      views(std::max<int64_t>(fields.Integer("views"), 1)),
      channels(fields.Integer("channels")),
      depth(fields.Integer("depth")),
      fill(fields.Integer("fill")),
      scale(std::max<int64_t>(fields.Integer("scale"), 1)),
      has_wide_samples(fields.Integer("wide_samples")),
      filter(fields.Choice("filter", Filter::kBicubicAntialias)),
      floats(fields.Group("floats")),
      pipelines(ListOf<augment::Pipeline>(fields, "augment")),
      class_map(fields.Array<uint8_t>("class_map")),
      class_weights(fields.Array<float>("class_weights")),
      twins(fields.Array<int32_t>("twins")) {
  for (const int32_t twin : twins) Require(size_t(twin) < twins.size(), "A point has no twin.");
  if (!column.pixels) return;
  pipelines.resize(views, augment::Pipeline(Fields("")));
  Require(Shape{1, 1, channels, depth}.well_formed(), "A part's samples are malformed.");
  const size_t values = size_t{1} << 8 * depth;
  Require(class_map.empty() || (filter == Filter::kNearest && class_map.size() == depth * values),
          "A class map needs the nearest filter, and an entry for every value.");
  Require(class_weights.empty() || (channels == 1 && class_weights.size() == values),
          "Class weights need one channel, and an entry for every value.");
  Require(class_weights.empty() || views == 1, "Class weights need a part with one view.");
}

Canvas Part::CanvasOf(Size size) const {
  return {{scale * size.height, scale * size.width, channels, depth},
          filter,
          fill,
          class_map.empty() ? nullptr : class_map.data(),
          has_wide_samples};
}

Output::Output(const Fields& fields)
    : kind(fields.Choice("kind", kRowSplits)),
      part(fields.Integer("part")),
      boxes(fields.Integer("boxes")),
      view(fields.Integer("view")),
      item_bytes(fields.Integer("item_bytes")),
      shape(fields.Array<int64_t>("shape")),
      ragged(fields.Integer("ragged")),
      from_original(fields.Integer("from_original")),
      on_host(fields.Integer("on_host")) {}

size_t Output::row_items() const {
  size_t items = 1;
  for (const int64_t side : shape) items *= side;
  return items;
}

Request::Request(const Fields& fields)
    : geometries(ListOf<Geometry>(fields, "geometries")),
      parts(ListOf<Part>(fields, "parts")),
      outputs(ListOf<Output>(fields, "outputs")),
      unbatched(fields.Integer("unbatched")),
      skips_damage(fields.Integer("skips_damage")),
      class_ids(fields.Array<int32_t>("class_ids")),
      class_weights(fields.Array<float>("class_weights")),
      label_smoothing(fields.Real("label_smoothing")),
      box_format(BoxFormatOf(fields.Group("box_format"))),
      max_boxes(fields.Integer("max_boxes")),
      min_visibility(fields.Real("min_visibility")) {
  for (const Part& part : parts) {
    Require(!part.column.pixels || (part.geometry < geometries.size() &&
                                    part.views <= geometries.size() - part.geometry),
            "A part has no geometry.");
  }
  for (const Output& output : outputs) {
    const bool from_index = output.kind >= Output::kLabels && output.kind <= Output::kWeights;
    Require(
        (from_index && !output.from_original) || std::max(output.part, output.boxes) < parts.size(),
        "An output has no part.");
    Require(from_index || output.view < parts[output.part].views, "An output has no view.");
  }
}

}  // namespace liquid
