#include "custom_ops/engine/values.h"

#include <algorithm>
#include <cmath>

#include "custom_ops/engine/record.h"

namespace liquid {
namespace {

// x0, y0, x1, y1 in pixels, and the label.
constexpr size_t kBoxColumns = 5;

Tensor NewTensor(std::vector<int64_t> shape, size_t bytes) {
  Tensor tensor;
  tensor.shape = std::move(shape);
  tensor.bytes = bytes;
  tensor.data = NewBuffer(bytes);
  return tensor;
}

template <class T>
T* Fill(const Tensor& tensor, T value) {
  T* const items = reinterpret_cast<T*>(tensor.data.get());
  std::fill_n(items, tensor.bytes / sizeof(T), value);
  return items;
}

template <class T>
std::string_view AsBytes(const std::vector<T>& items) {
  return {reinterpret_cast<const char*>(items.data()), items.size() * sizeof(T)};
}

// A box that is still in view.
struct Box {
  size_t number;  // Among the stored ones.
  float coordinates[4];
  float label;
};

// The stretch of the image that a placement shows, along one axis.
struct Shown {
  Shown(const Placement& placement, bool is_y) {
    const Axis axis = is_y ? placement.down() : placement.across();
    const uint32_t origin = (is_y ? placement.from.top : placement.from.left) - axis.first_in;
    start = origin + double(axis.first_out) * axis.in / axis.out;
    extent = double(is_y ? placement.to.height : placement.to.width) * axis.in / axis.out;
  }

  double start, extent;
};

// Where a coordinate of the image goes, along one axis.
double Moved(double point, Shown shown, double corner, double span, bool mirrored) {
  const double along = std::clamp(point - shown.start, 0.0, shown.extent) * span / shown.extent;
  return corner + (mirrored ? span - along : along);
}

// Gives x0, y0, x1, y1 in the slot. Returns false if no area is left.
bool MoveBox(const float* stored, const Placement& placement, double* box) {
  const Window& to = placement.to;
  for (const bool is_y : {false, true}) {
    const auto moved = [&](double point) {
      return is_y ? Moved(point, {placement, is_y}, to.top, to.height, false)
                  : Moved(point, {placement, is_y}, to.left, to.width, placement.flip);
    };
    const double a = moved(stored[is_y]), b = moved(stored[2 + is_y]);
    if (!(a < b || b < a)) return false;
    box[is_y] = std::min(a, b), box[2 + is_y] = std::max(a, b);
  }
  return true;
}

void FormatBox(const double* box, Size slot, BoxFormat format, float* out) {
  for (const bool is_y : {false, true}) {
    const double unit = !format.relative ? 1 : is_y ? slot.height : slot.width;
    const double low = box[is_y] / unit, high = box[2 + is_y] / unit;
    out[is_y != format.y_first] = format.centred ? (low + high) / 2 : low;
    out[2 + (is_y != format.y_first)] = format.sized ? high - low : high;
  }
}

// The area of the part of a stored box that `placement` shows.
double AreaInside(const float* stored, const Placement& placement) {
  const auto length = [](double a, double b, Shown shown) {
    const double low = shown.start, high = low + shown.extent;
    return std::abs(std::clamp(b, low, high) - std::clamp(a, low, high));
  };
  return length(stored[0], stored[2], {placement, false}) *
         length(stored[1], stored[3], {placement, true});
}

class Maker {
 public:
  Maker(Dataset& dataset, const Output& output, const std::vector<Example>& examples,
        const std::vector<Size>& sizes, const DrawnByGeometry& drawn)
      : dataset_(dataset),
        request_(dataset.request),
        output_(output),
        examples_(examples),
        sizes_(sizes),
        drawn_(drawn),
        count_(examples.size()) {}

  Tensor Labels() const {
    Tensor tensor = Dense();
    int32_t* out = Fill<int32_t>(tensor, 0);
    for (const Example& example : examples_) *out++ = LabelId(example);
    return tensor;
  }

  Tensor OneHot() const {
    Tensor tensor = Dense();
    float* row = Fill<float>(tensor, 0);
    const size_t classes = output_.row_items();
    const double smoothing = request_.label_smoothing;
    for (int64_t i = 0; i < count_; ++i, row += classes) {
      ForEachMixed(i, [&](const Example& example, double share) {
        const size_t id = LabelId(example);
        if (id >= classes) return;  // A hidden label is past every row.
        const double each = share * smoothing / classes, before = row[id];
        for (size_t k = 0; k < classes && each > 0; ++k) row[k] += float(each);
        row[id] = before + share * (1 - smoothing) + each;
      });
    }
    return tensor;
  }

  Tensor Indices() const {
    Tensor tensor = Dense();
    int64_t* out = Fill<int64_t>(tensor, 0);
    for (const Example& example : examples_) *out++ = example.index;
    return tensor;
  }

  Tensor Weights() const {
    const std::vector<float>& by_class = request_.class_weights;
    Tensor tensor = Dense();
    float* out = Fill<float>(tensor, 0);
    for (int64_t i = 0; i < count_; ++i) {
      double weight = 0;
      ForEachMixed(i, [&](const Example& example, double share) {
        const bool unweighted = by_class.empty() || example.label == -1;
        weight += share * (unweighted ? 1 : by_class.at(LabelId(example)));
      });
      out[i] = examples_[i].draw.real ? weight : 0;
    }
    return tensor;
  }

  // Each example's rows are padded with -1. A batch has at least one, since detectors fail on none.
  Tensor ByBox() const {
    std::vector<std::vector<Box>> boxes;
    size_t rows = std::max<size_t>(request_.max_boxes, request_.unbatched ? 0 : 1);
    for (const Example& example : examples_) {
      rows = std::max(rows, boxes.emplace_back(BoxesOf(example)).size());
    }
    const bool coordinates = output_.kind == Output::kBoxes;
    Tensor tensor = NewTensor(Shape({count_, int64_t(rows)}), count_ * rows * RowBytes());
    coordinates ? (void)Fill<float>(tensor, -1) : (void)Fill<int32_t>(tensor, -1);
    for (int64_t i = 0; i < count_; ++i) {
      const Example& example = examples_[i];
      const Feature flags = output_.kind == Output::kBoxFlags ? ListOf(example) : Feature();
      uint8_t* out = tensor.data.get() + i * rows * RowBytes();
      for (const Box& box : boxes[i]) {
        if (coordinates) {
          std::memcpy(out, box.coordinates, sizeof box.coordinates);
        } else if (output_.kind == Output::kBoxLabels) {
          Put(BoxClassId(example, box.label), out);
        } else {
          Check(box.number < flags.integers.size(), example, "A box has no flag");
          Put<int32_t>(flags.integers[box.number], out);
        }
        out += RowBytes();
      }
    }
    return tensor;
  }

  // For kBytes, kList and kRowSplits.
  Tensor Lists() const {
    std::string bytes;
    std::vector<int64_t> string_ends, row_splits{0};
    const size_t row_items = output_.row_items();
    for (const Example& example : examples_) {
      const size_t items = Append(example, &bytes, &string_ends);
      Check(output_.ragged ? row_items > 0 && items % row_items == 0 : items == row_items, example,
            "A feature has another shape than the manifest gives");
      row_splits.push_back(row_splits.back() + (output_.ragged ? items / row_items : 1));
    }
    const bool splits = output_.kind == Output::kRowSplits;
    const std::string_view data = splits ? AsBytes(row_splits) : bytes;
    Tensor tensor =
        NewTensor(splits ? std::vector{count_ + 1} : Shape({row_splits.back()}), data.size());
    std::copy(data.begin(), data.end(), tensor.data.get());
    if (!splits) tensor.string_ends = std::move(string_ends);
    return tensor;
  }

 private:
  void Check(bool holds, const Example& example, const char* otherwise) const {
    if (!holds) throw Malformed(dataset_, example, otherwise);
  }

  // Calls use(example, share) for the one or two examples that slot i is made of.
  template <class Use>
  void ForEachMixed(size_t i, Use use) const {
    for (const auto& drawn : drawn_) {
      if (drawn->partners.empty() || drawn->partners[i] == i) continue;
      use(examples_[i], drawn->mixing.share);
      return use(examples_[drawn->partners[i]], 1 - drawn->mixing.share);
    }
    use(examples_[i], 1);
  }

  std::vector<int64_t> Shape(std::vector<int64_t> first) const {
    first.insert(first.end(), output_.shape.begin(), output_.shape.end());
    return first;
  }
  size_t RowBytes() const { return output_.row_items() * output_.item_bytes; }
  Tensor Dense() const { return NewTensor(Shape({count_}), count_ * RowBytes()); }

  // -1 stands for a hidden label, as in a test split.
  int32_t LabelId(const Example& example) const {
    return example.label == -1 ? -1 : ClassId(example, example.label);
  }

  int32_t ClassId(const Example& example, double label) const {
    Check(label >= 0 && label < request_.class_ids.size(), example, "A label has no class");
    return request_.class_ids[size_t(label)];
  }

  int32_t BoxClassId(const Example& example, double label) const {
    if (dataset_.stored) label = dataset_.catalog.OriginOf(example.number).ClassOf(label);
    return ClassId(example, label);
  }

  Feature ListOf(const Example& example, size_t part) const {
    Feature list = FindFeature(example.payloads[part].bytes, request_.parts[part].key);
    Check(list.found, example, "It lacks a feature");
    return list;
  }
  Feature ListOf(const Example& example) const { return ListOf(example, output_.part); }

  // Returns how many items the example has.
  size_t Append(const Example& example, std::string* bytes, std::vector<int64_t>* ends) const {
    Feature list;
    if (request_.parts[output_.part].listed) {
      list = ListOf(example);
    } else {
      list.strings = {example.payloads[output_.part].bytes};
    }
    const size_t before = bytes->size();
    for (const std::string_view text : list.strings) {
      bytes->append(text);
      if (output_.item_bytes == 0) ends->push_back(bytes->size());
    }
    if (output_.item_bytes == 0) return list.strings.size();
    // A type that has no list of its own is stored as one string of bytes.
    bytes->append(AsBytes(list.floats)).append(AsBytes(list.integers));
    const size_t added = bytes->size() - before;
    Check(added % output_.item_bytes == 0, example, "A feature has another type");
    return added / output_.item_bytes;
  }

  std::vector<Box> BoxesOf(const Example& example) const {
    const Part& part = request_.parts[output_.boxes];
    std::vector<float> stored;
    if (part.listed) {
      stored = ListOf(example, output_.boxes).floats;
    } else {
      const std::string_view bytes = example.payloads[output_.boxes].bytes;
      stored.resize((bytes.size() + 3) / 4);
      bytes.copy(reinterpret_cast<char*>(stored.data()), bytes.size());
    }
    Check(stored.size() % kBoxColumns == 0, example, "Its boxes are cut off");
    // All stored boxes count, so that the error does not wait for a crop that keeps them all.
    const size_t count = stored.size() / kBoxColumns;
    if (request_.max_boxes > 0 && count > request_.max_boxes) {
      throw Error{Code::kInvalidArgument,
                  Text(NameOf(dataset_, example), " has ", count, " boxes, but max_boxes is ",
                       request_.max_boxes, ". Pass a larger max_boxes.")};
    }
    const size_t geometry = part.geometry + output_.view;
    const Placement& placement = example.placements[geometry];
    const Window image{0, 0, example.size.height, example.size.width};
    const Size slot = sizes_.at(geometry);
    const std::vector<augment::Program>& programs = drawn_.at(geometry)->programs;
    const augment::Program* const program =
        programs.empty() ? nullptr : &programs[&example - examples_.data()];
    std::vector<Box> boxes;
    for (size_t number = 0; number < count; ++number) {
      const float* own = &stored[number * kBoxColumns];
      double moved[4];
      if (!MoveBox(own, placement, moved)) continue;
      const double left = program ? program->MoveBox(slot.height, slot.width, moved) : 1;
      const double in_view = left * AreaInside(own, placement);
      if (left == 0 || in_view < request_.min_visibility * AreaInside(own, {image, image, 0}))
        continue;
      boxes.push_back({number, {}, own[4]});
      FormatBox(moved, slot, request_.box_format, boxes.back().coordinates);
    }
    return boxes;
  }

  Dataset& dataset_;
  const Request& request_;
  const Output& output_;
  const std::vector<Example>& examples_;
  const std::vector<Size>& sizes_;
  const DrawnByGeometry& drawn_;
  const int64_t count_;
};

}  // namespace

Tensor MakeValue(Dataset& dataset, const Output& output, const std::vector<Example>& examples,
                 const std::vector<Size>& sizes, const DrawnByGeometry& drawn) {
  const Maker maker(dataset, output, examples, sizes, drawn);
  switch (output.kind) {
    case Output::kLabels:
      return maker.Labels();
    case Output::kOneHot:
      return maker.OneHot();
    case Output::kIndices:
      return maker.Indices();
    case Output::kWeights:
      return maker.Weights();
    case Output::kBoxes:
    case Output::kBoxLabels:
    case Output::kBoxFlags:
      return maker.ByBox();
    default:
      return maker.Lists();
  }
}

}  // namespace liquid
