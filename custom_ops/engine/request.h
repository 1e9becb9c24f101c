// What a batch is to hold. liquid_tf/loading/request.py writes it.
#pragma once

#include <string>

#include "custom_ops/engine/floats.h"
#include "custom_ops/geometry/crop.h"
#include "custom_ops/io/cache.h"

namespace liquid {

// Parts that share a geometry share each example's window, flip and augmentation.
struct Geometry {
  explicit Geometry(const Fields& fields);

  Crop crop;
  Size size;         // Of a slot. 0 x 0 takes the size that a batch's images must then share.
  Size stored_size;  // The largest that is known to come then, or 0 x 0.
  augment::Pipeline pipeline;  // For what is not pixels: the warps, and the mixing of labels.
};

// Something that is read for each example: an image, a map, boxes, points, a name and so on.
struct Part {
  explicit Part(const Fields& fields);

  // `size` is that of the geometry's slot. The samples are as they are stored.
  Canvas CanvasOf(Size size) const;
  bool needs_floats() const { return floats.stored != augment::Floats::kNone; }
  // Of a pixel. A float32 takes two samples.
  uint32_t values() const { return channels / (has_wide_samples ? 2 : 1); }

  Column column;
  std::string key;  // In a tf.train.Example.
  bool listed;      // Its bytes are a tf.train.Example with a list under that key.
  // For pixels, boxes and points: the geometry of its first view, which those of the others follow.
  size_t geometry, views;
  // For pixels:
  uint32_t channels, depth, fill;
  uint32_t scale;  // It is this many times as large as the first image, and so is its output.
  bool has_wide_samples;
  Filter filter;
  augment::Floats floats;
  std::vector<augment::Pipeline> pipelines;  // One for each view.
  std::vector<uint8_t> class_map;
  std::vector<float> class_weights;  // For an output of kPixelWeights.
  // For points: the one that each swaps with under a mirror. It is empty if none does.
  std::vector<int32_t> twins;
};

// One tensor of a batch.
struct Output {
  enum Kind {
    kPixels,
    kPixelWeights,
    kLabels,
    kOneHot,
    kIndices,
    kSizes,
    kTransforms,  // From the image's own pixels to those of the slot, as 3 x 3 matrices.
    kWeights,
    kBoxes,
    kBoxLabels,
    kBoxFlags,   // A listed part with a number for each box of `boxes`.
    kBoxPoints,  // A listed part with as many points for each box of `boxes`.
    kPoints,
    kMultiHot,
    kValues,  // Floats that are mixed with their images.
    kBytes,
    kList,
    kRowSplits,  // Of a ragged kList.
  };

  explicit Output(const Fields& fields);

  size_t row_items() const;

  Kind kind;
  size_t part, boxes, view;
  size_t item_bytes;           // 0 for strings.
  std::vector<int64_t> shape;  // Of an example or, if it is ragged, of a row. Not for pixels.
  bool ragged;
  bool from_original;  // For kTransforms: `part` lists the size that each image was shrunk from.
  bool on_host;        // Even if the batch goes to a GPU.
};

struct BoxFormat {
  bool relative, centred, sized, y_first;
};

struct Request {
  explicit Request(const Fields& fields);

  std::vector<Geometry> geometries;
  std::vector<Part> parts;  // In the order of the index's columns.
  std::vector<Output> outputs;
  bool unbatched;                    // Outputs have no batch dimension.
  bool skips_damage;                 // Another example replaces a damaged one.
  std::vector<int32_t> class_ids;    // By stored label.
  std::vector<float> class_weights;  // By class id, or empty.
  double label_smoothing;
  BoxFormat box_format;
  size_t max_boxes;       // The rows that every example gets, or 0 for as few as its batch needs.
  double min_visibility;  // A box is dropped if less than this share of it is left in view.
};

}  // namespace liquid
