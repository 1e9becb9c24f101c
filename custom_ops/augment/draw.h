// Draws each example's operations, and each batch's mixing, with torchvision's distributions.
// liquid_tf/loading/transforms.py documents the transforms, and checks their numbers.
#pragma once

#include <optional>
#include <vector>

#include "custom_ops/augment/ops.h"
#include "custom_ops/base/fields.h"
#include "custom_ops/base/random.h"

namespace liquid::augment {

struct Transform {
  enum Kind {
    kSequence,
    kChoice,
    kVerticalFlip,
    kRot90,
    kAffine,
    kJitter,
    kSolarize,
    kBlur,
    kPolicy,
    kErase,
    kMixUp,
    kCutMix,
  };

  explicit Transform(const Fields& fields);

  // Throws if there is none.
  double Number(size_t i) const { return numbers.at(i); }
  double Value(size_t channel) const;
  double Draw(size_t range, Draws& draws) const {
    return draws.Between(Number(2 * range), Number(2 * range + 1));
  }

  Kind kind;
  double probability;
  std::vector<double> numbers;  // The function that draws each kind lists them.
  std::vector<double> values;   // To fill or erase with: one, or one for each channel.
  std::vector<Transform> children;
  bool bilinear, on_samples, after_mixing;
};

// What is known in advance of how one part of every example changes.
struct Effect {
  Effect();  // None.

  bool any() const { return most_ops > 0 || mixes || conversion.type != Conversion::kSamples; }
  size_t slot_bytes(const Shape& shape) const {
    return shape.bytes() / shape.depth * conversion.bytes(shape.depth);
  }

  size_t most_ops = 0;  // With the patches.
  bool mixes = false;
  Conversion conversion{};
};

// All that follows a crop and a flip, for one part. All parts of a geometry make the same draws.
struct Pipeline {
  explicit Pipeline(const Fields& fields);

  uint32_t channels, depth;
  uint32_t scale;   // The part is this many times as large as the geometry's slot.
  bool only_moves;  // It takes the warps, but no other operation.
  bool has_floats;  // Its values to fill with are not samples of `depth` bytes.
  std::vector<Transform> transforms;  // For each example.
  std::optional<Transform> mixing;    // For each batch.
  Effect effect;
};

// Where a point of the slot goes: x' = xx x + xy y + x, and likewise y'.
struct Affine {
  double xx, xy, x, yx, yy, y;
};

// `second` after `first`.
Affine operator*(const Affine& second, const Affine& first);

struct Move {
  Affine map;                  // In the geometry's slot, whatever the part's scale.
  const Transform* transform;  // That it was drawn for.
};

// What happens to one example.
struct Program {
  // Moves a box of x0, y0, x1, y1 in a slot of that shape, and cuts it to the slot. Returns the
  // share of it that is left.
  double MoveBox(uint32_t height, uint32_t width, double* box) const;

  std::vector<Op> ops;
  std::vector<Move> moves;     // One for each warp.
  std::vector<Patch> patches;  // For the last pass.
  uint32_t early_patches = 0;
};

// What happens to the examples of one batch.
struct Drawn {
  // Each example that is `real` gets the real one before it, and the first gets the last.
  void Pair(const std::vector<bool>& real);

  std::vector<Program> programs;
  Mixing mixing{};
  std::vector<uint32_t> partners;  // An example that is not mixed is its own.
};

// One example of a batch.
struct Member {
  Draws draws;  // The same that its crop had. Nothing that follows from them depends on the crop's.
  bool real;    // Padding is not mixed.
};

// It has no programs if the pipeline has no effect. The size is that of the geometry's slot.
Drawn DrawBatch(const Pipeline& pipeline, uint32_t height, uint32_t width,
                const std::vector<Member>& members);

}  // namespace liquid::augment
