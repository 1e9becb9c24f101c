#include "custom_ops/engine/values.h"

#include <algorithm>

#include "custom_ops/engine/moves.h"
#include "custom_ops/engine/record.h"

namespace liquid {
namespace {

// x0, y0, x1, y1 in pixels, and the label.
constexpr size_t kBoxColumns = 5;
// x, y and the visibility.
constexpr int64_t kPointColumns = 3;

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

  // A class has 1 if any of the example's labels is that class.
  Tensor MultiHot() const {
    Tensor tensor = Dense();
    float* row = Fill<float>(tensor, 0);
    const double smoothing = request_.label_smoothing;
    std::vector<bool> has;
    for (int64_t i = 0; i < count_; ++i, row += has.size()) {
      ForEachMixed(i, [&](const Example& example, double share) {
        has.assign(output_.row_items(), false);
        for (const int64_t label : ListOf(example).integers)
          has.at(ListedClassId(example, label)) = true;
        for (size_t k = 0; k < has.size(); ++k) {
          row[k] += share * (has[k] ? 1 - smoothing / 2 : smoothing / 2);
        }
      });
    }
    return tensor;
  }

  Tensor Values() const {
    Tensor tensor = Dense();
    float* row = Fill<float>(tensor, -0.f);  // Adding to it changes no value, nor a zero's sign.
    for (int64_t i = 0; i < count_; ++i, row += output_.row_items()) {
      ForEachMixed(i, [&](const Example& example, double share) {
        const std::vector<float> own = ListOf(example).floats;
        Check(own.size() == output_.row_items(), example, "Its label has another shape");
        for (size_t k = 0; k < own.size() && share > 0; ++k) row[k] += share * own[k];
      });
    }
    return tensor;
  }

  Tensor Sizes() const {
    Tensor tensor = Dense();
    int64_t* out = Fill<int64_t>(tensor, 0);
    for (const Example& example : examples_) {
      *out++ = example.size.height, *out++ = example.size.width;
    }
    return tensor;
  }

  Tensor Transforms() const {
    Tensor tensor = Dense();
    float* out = Fill<float>(tensor, 0);
    for (const Example& example : examples_) {
      augment::Affine shrunk{1, 0, 0, 0, 1, 0};
      if (output_.from_original) {
        const std::vector<int64_t> size = ListOf(example).integers;
        Check(size.size() == 2 && size[0] > 0 && size[1] > 0, example, "It has no original size");
        shrunk.yy = double(example.size.height) / size[0];
        shrunk.xx = double(example.size.width) / size[1];
      }
      const auto [xx, xy, x, yx, yy, y] = MovesOf(example, 0).Whole() * shrunk;
      for (const double value : {xx, xy, x, yx, yy, y, 0.0, 0.0, 1.0}) *out++ = value;
    }
    return tensor;
  }

  // If their number varies, each example's are padded with hidden points.
  Tensor Points() const {
    const bool varies = output_.shape.size() == 1;
    size_t rows = varies ? 0 : output_.shape[0];
    std::vector<std::vector<float>> stored;
    for (const Example& example : examples_) {
      const size_t size = stored.emplace_back(ListOf(example).floats).size();
      Check(varies ? size % kPointColumns == 0 : size == rows * kPointColumns, example,
            "It has other points than the manifest gives");
      rows = std::max(rows, size / kPointColumns);
    }
    const size_t items = rows * kPointColumns;
    Tensor tensor =
        NewTensor({count_, int64_t(rows), kPointColumns}, count_ * items * sizeof(float));
    float* const out = Fill<float>(tensor, 0);
    for (int64_t i = 0; i < count_; ++i) {
      MovePoints(examples_[i], stored[i].data(), stored[i].size() / kPointColumns, out + i * items);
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

  // Each example's rows are padded with -1, or with hidden points. A batch has at least one, since
  // detectors fail on none.
  Tensor ByBox() const {
    std::vector<std::vector<Box>> boxes;
    size_t rows = std::max<size_t>(request_.max_boxes, request_.unbatched ? 0 : 1);
    for (const Example& example : examples_) {
      rows = std::max(rows, boxes.emplace_back(BoxesOf(example)).size());
    }
    const bool coordinates = output_.kind == Output::kBoxes;
    Tensor tensor = NewTensor(Shape({count_, int64_t(rows)}), count_ * rows * RowBytes());
    const bool points = output_.kind == Output::kBoxPoints;
    coordinates ? (void)Fill<float>(tensor, -1) : (void)Fill<int32_t>(tensor, points ? 0 : -1);
    for (int64_t i = 0; i < count_; ++i) {
      const Example& example = examples_[i];
      const Feature list =
          points || output_.kind == Output::kBoxFlags ? ListOf(example) : Feature();
      uint8_t* out = tensor.data.get() + i * rows * RowBytes();
      for (const Box& box : boxes[i]) {
        if (coordinates) {
          std::memcpy(out, box.coordinates, sizeof box.coordinates);
        } else if (output_.kind == Output::kBoxLabels) {
          Put(ListedClassId(example, box.label), out);
        } else if (points) {
          const size_t items = output_.row_items();
          Check((box.number + 1) * items <= list.floats.size(), example, "A box has no points");
          MovePoints(example, &list.floats[box.number * items], items / kPointColumns,
                     reinterpret_cast<float*>(out));
        } else {
          Check(box.number < list.integers.size(), example, "A box has no flag");
          Put<int32_t>(list.integers[box.number], out);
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

  // For a label that a part holds, which the catalog has not renumbered as it does the index's.
  int32_t ListedClassId(const Example& example, double label) const {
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

  // `first` is the geometry of the first view.
  Moves MovesOf(const Example& example, size_t first) const {
    const size_t geometry = first + output_.view;
    const std::vector<augment::Program>& programs = drawn_.at(geometry)->programs;
    return {example.size, example.placements[geometry], sizes_[geometry],
            programs.empty() ? nullptr : &programs[&example - examples_.data()]};
  }

  void MovePoints(const Example& example, const float* stored, size_t count, float* out) const {
    const Part& part = request_.parts[output_.part];
    MovesOf(example, part.geometry).MovePoints(stored, count, part.twins, out);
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
    const Moves moves = MovesOf(example, part.geometry);
    std::vector<Box> boxes;
    for (size_t number = 0; number < count; ++number) {
      const float* own = &stored[number * kBoxColumns];
      Box box{number, {}, own[4]};
      if (moves.MoveBox(own, request_.min_visibility, request_.box_format, box.coordinates)) {
        boxes.push_back(box);
      }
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
    case Output::kMultiHot:
      return maker.MultiHot();
    case Output::kValues:
      return maker.Values();
    case Output::kSizes:
      return maker.Sizes();
    case Output::kTransforms:
      return maker.Transforms();
    case Output::kPoints:
      return maker.Points();
    case Output::kIndices:
      return maker.Indices();
    case Output::kWeights:
      return maker.Weights();
    case Output::kBoxes:
    case Output::kBoxLabels:
    case Output::kBoxFlags:
    case Output::kBoxPoints:
      return maker.ByBox();
    default:
      return maker.Lists();
  }
}

}  // namespace liquid
