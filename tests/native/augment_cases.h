// Random operations on random images, and what the reference makes of them.
#pragma once

#include <cmath>

#include "custom_ops/augment/draw.h"
#include "custom_ops/augment/reference.h"
#include "tests/native/cases.h"

namespace liquid::testing {

inline double Uniform(double low, double high, Random& random) {
  return std::uniform_real_distribution(low, high)(random);
}

// Mostly those that all operations take. Some are narrower than a vector, or than a blur.
inline Shape RandomImageShape(Random& random) {
  const auto side = [&]() -> uint32_t { return 1 + random() % (random() % 4 ? 80 : 4); };
  constexpr uint32_t kChannels[] = {3, 3, 3, 3, 1, 1, 2, 4, 5, 16};
  return {side(), side(), kChannels[random() % 10], random() % 4 ? 1u : 2u};
}

inline augment::Warp RandomWarp(const Shape& shape, Random& random) {
  // The largest reach does not fit in 32-bit lanes.
  const double reach = random() % 8 ? 1.2 : random() % 2 ? 30 : 3000;
  const auto fixed = [&](double most) -> int64_t {
    return Uniform(-most, most, random) * (1 << augment::Warp::kBits);
  };
  augment::Warp warp{{fixed(reach), fixed(reach), fixed(shape.width)},
                     {fixed(reach), fixed(reach), fixed(shape.height)},
                     uint32_t(random() % 2),
                     {}};
  if (random() % 3 == 0) warp.across[0] = 1 << augment::Warp::kBits, warp.down[0] = 0;
  for (uint16_t& fill : warp.fill) fill = random() % (1 << 8 * shape.depth);
  return warp;
}

inline augment::Kernel RandomKernel(Random& random) {
  augment::Kernel kernel{uint32_t(random() % (random() % 4 ? 5 : 32)), {1 << 14}};
  for (uint32_t i = 1; i <= kernel.radius; ++i) {
    kernel.weights[0] -= kernel.weights[i] = random() % ((1 << 14) / kernel.radius);
  }
  return kernel;
}

inline augment::Patch RandomPatch(const Shape& shape, bool on_samples, Random& random) {
  augment::Patch patch{RandomWindow(shape.height, shape.width, random),
                       on_samples,
                       uint32_t(random() % 2),
                       random(),
                       {}};
  // Normalised values reach from below the least float16 to past the greatest.
  for (float& value : patch.value) {
    value = on_samples ? random() % (1 << 8 * shape.depth)
                       : std::ldexp(Uniform(-1, 1, random), int(random() % 48) - 29);
  }
  return patch;
}

inline augment::Op RandomOp(const Shape& shape, Random& random) {
  using augment::Op;
  Op op{};
  const Op::Kind last = shape.depth == 2                             ? Op::kErase
                        : shape.channels == 1 || shape.channels == 3 ? Op::kEqualize
                                                                     : Op::kPosterize;
  do {
    op.kind = random() % 6 ? Op::Kind(random() % (last + 1)) : Op::kWarp;
  } while (shape.channels == 1 && (op.kind == Op::kSaturation || op.kind == Op::kHue));
  op.amount = op.kind == Op::kHue ? int(random() % 32769) - 16384
              : op.kind == Op::kSolarize || op.kind == Op::kPosterize
                  ? random() % 256
                  : random() % (random() % 4 ? 8192 : 32768);
  if (op.kind == Op::kWarp) op.warp = RandomWarp(shape, random);
  if (op.kind == Op::kBlur) op.blur = {RandomKernel(random), RandomKernel(random)};
  if (op.kind == Op::kErase) op.patch = RandomPatch(shape, true, random);
  return op;
}

inline Bytes Applied(const std::vector<augment::Op>& ops, const Shape& shape, Bytes image) {
  Bytes out(image.size());
  for (const augment::Op& op : ops) {
    if (shape.depth == 1) {
      augment::ReferenceApply<uint8_t>(op, {image.data(), shape}, out.data());
    } else {
      augment::ReferenceApply<uint16_t>(op, {reinterpret_cast<uint16_t*>(image.data()), shape},
                                        reinterpret_cast<uint16_t*>(out.data()));
    }
    image.swap(out);
  }
  return image;
}

// One part of a batch.
struct AugmentCase {
  AugmentCase(size_t count, Random& random) : shape(RandomImageShape(random)) {
    effect.most_ops = 5, effect.mixes = true;
    const bool floats = (effect.conversion.type = augment::Conversion::Type(random() % 4));
    for (uint32_t c = 0; c < shape.channels && floats; ++c) {
      effect.conversion.scale[c] = Uniform(0, 9, random) / (1 << 8 * shape.depth);
      effect.conversion.bias[c] = Uniform(-3, 3, random);
    }
    drawn.mixing = {augment::Mixing::Kind(random() % 3), random() % (1 << 24) * 0x1p-24f, {}};
    if (drawn.mixing.kind == augment::Mixing::kPaste) {
      drawn.mixing.pasted = RandomWindow(shape.height, shape.width, random);
    }
    std::vector<bool> real;
    for (size_t i = 0; i < count; ++i) {
      images.push_back(MakePixels(shape, Content(random() % kContents), random));
      augment::Program& program = drawn.programs.emplace_back();
      for (size_t n = random() % 4; n > 0; --n) program.ops.push_back(RandomOp(shape, random));
      for (size_t n = random() % 3; n > 0; --n) {
        program.patches.push_back(RandomPatch(shape, !floats || random() % 2, random));
      }
      program.early_patches = random() % (program.patches.size() + 1);
      real.push_back(random() % 5);
    }
    drawn.Pair(real);
  }

  augment::Ending EndingOf(size_t slot, const std::vector<Bytes>& applied, uint8_t* out) const {
    const auto source = [&](size_t i) -> augment::Source {
      const augment::Program& program = drawn.programs[i];
      return {applied[i].data(), program.patches.data(), program.early_patches,
              uint32_t(program.patches.size())};
    };
    const size_t partner = drawn.partners[slot];
    return {source(slot), partner == slot ? augment::Source{} : source(partner), out};
  }

  std::vector<Bytes> AllApplied() const {
    std::vector<Bytes> applied;
    for (size_t i = 0; i < images.size(); ++i) {
      applied.push_back(Applied(drawn.programs[i].ops, shape, images[i]));
    }
    return applied;
  }

  // All slots.
  Bytes Expected(const std::vector<Bytes>& applied) const {
    Bytes out(images.size() * effect.slot_bytes(shape));
    for (size_t i = 0; i < images.size(); ++i) {
      (shape.depth == 1
           ? augment::ReferenceFinish<uint8_t>
           : augment::ReferenceFinish<uint16_t>)(EndingOf(i, applied,
                                                          &out[i * effect.slot_bytes(shape)]),
                                                 shape, effect.conversion, drawn.mixing);
    }
    return out;
  }

  std::string Name() const {
    std::string name = Text(shape.height, "x", shape.width, "x", shape.channels, " of depth ",
                            shape.depth, " to type ", int(effect.conversion.type), ", operations");
    for (const augment::Program& program : drawn.programs) {
      for (const augment::Op& op : program.ops) name += Text(" ", int(op.kind));
      name += ";";
    }
    return name;
  }

  Shape shape;
  augment::Effect effect;
  augment::Drawn drawn;
  std::vector<Bytes> images;
};

}  // namespace liquid::testing
