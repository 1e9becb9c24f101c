// What a batch is to hold. liquid_tf/loading/request.py writes it.
#pragma once

#include <string>

#include "custom_ops/augment/draw.h"
#include "custom_ops/geometry/crop.h"
#include "custom_ops/io/cache.h"

namespace liquid {

// Parts that share a geometry share each example's window, flip and augmentation.
struct Geometry {
  explicit Geometry(const Fields& fields);

  Crop crop;
  Size size;         // Of a slot. 0 x 0 takes the size that a batch's images must then share.
  Size stored_size;  // The largest that is known to come then, or 0 x 0.
  augment::Pipeline pipeline;
};

// Something that is read for each example: its image, its mask, its boxes, its name and so on.
struct Part {
  explicit Part(const Fields& fields);

  Canvas CanvasOf(Size size) const;

  Column column;
  std::string key;  // In a tf.train.Example.
  bool listed;      // Its bytes are a tf.train.Example with a list under that key.
  // For pixels and boxes: the geometry of its first view, which those of the others follow.
  size_t geometry, views;
  // For pixels:
  uint32_t channels, depth, fill;
  Filter filter;
  std::vector<uint8_t> class_map;
  std::vector<float> class_weights;  // For an output of kPixelWeights.
};

// One tensor of a batch.
struct Output {
  enum Kind {
    kPixels,
    kPixelWeights,
    kLabels,
    kOneHot,
    kIndices,
    kWeights,
    kBoxes,
    kBoxLabels,
    kBoxFlags,  // A listed part with a number for each box of `boxes`.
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
  bool on_host;  // Even if the batch goes to a GPU.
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
