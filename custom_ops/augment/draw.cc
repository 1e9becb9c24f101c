// Users' seeds depend on the order of the draws in this file.
#include "custom_ops/augment/draw.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace liquid::augment {
namespace {

constexpr double kDegree = M_PI / 180;

uint64_t NewKey(Draws& draws) {
  const uint64_t high = draws.UpTo(UINT32_MAX);
  return high << 32 | draws.UpTo(UINT32_MAX);
}

bool Happens(const Transform& transform, Draws& draws) {
  return draws.Between(0, 1) < transform.probability;
}

// Its numbers are the children's cumulative shares.
const Transform& Chosen(const Transform& choice, Draws& draws) {
  const std::vector<double>& edges = choice.numbers;
  return choice.children.at(std::upper_bound(edges.begin(), edges.end(), draws.Between(0, 1)) -
                            edges.begin());
}

double ValueOf(const std::vector<double>& values, size_t channel) {
  return values.empty() ? 0 : values[std::min(channel, values.size() - 1)];
}

// Affine maps.

Affine Shift(double x, double y) { return {1, 0, x, 0, 1, y}; }
Affine ShearX(double slope) { return {1, -slope, 0, 0, 1, 0}; }
Affine ShearY(double slope) { return {1, 0, 0, -slope, 1, 0}; }

Affine Clockwise(double degrees, double scale = 1) {
  const double cos = scale * std::cos(degrees * kDegree), sin = scale * std::sin(degrees * kDegree);
  return {cos, -sin, 0, sin, cos, 0};
}

Affine Around(double x, double y, const Affine& map) { return Shift(x, y) * map * Shift(-x, -y); }

Affine Inverse(const Affine& map) {
  const double area = map.xx * map.yy - map.xy * map.yx;
  return Affine{map.yy / area, -map.xy / area, 0, -map.yx / area, map.xx / area, 0} *
         Shift(-map.x, -map.y);
}

Kernel Gaussian(uint32_t radius, double sigma) {
  // Outer weights are left out while they move no sample by more than a quarter of a level.
  constexpr double kNegligible = 1.0 / 1024;
  double shares[Kernel::kMostRadius + 1] = {0.5}, sum = 0.5;
  Kernel kernel{std::min(radius, Kernel::kMostRadius), {}};
  for (uint32_t i = 1; i <= kernel.radius; ++i) {
    sum += shares[i] = std::exp(-0.5 * (i / sigma) * (i / sigma));
  }
  double dropped = 0;
  while (dropped + shares[kernel.radius] < kNegligible * sum) dropped += shares[kernel.radius--];
  kernel.weights[0] = 1 << 14;
  for (uint32_t i = 1; i <= kernel.radius; ++i) {
    kernel.weights[0] -= kernel.weights[i] = std::lround(shares[i] / (sum - dropped) * (1 << 14));
  }
  return kernel;
}

// Adds the operations of transforms to a program, and leaves out those that change nothing.
class Drawer {
 public:
  Drawer(const Pipeline& pipeline, const Shape& image, Program* program)
      : pipeline_(pipeline), image_(image), program_(*program) {}

  // Each has random numbers of its own, so that changing one changes no other.
  void AddAll(const std::vector<Transform>& transforms, Draws& draws) {
    for (const Transform& transform : transforms) Add(transform, Draws(NewKey(draws)));
  }

 private:
  void Add(const Transform& transform, Draws draws) {
    if (!Happens(transform, draws)) return;
    switch (transform.kind) {
      case Transform::kSequence:
        return AddAll(transform.children, draws);
      case Transform::kChoice: {
        const Transform& chosen = Chosen(transform, draws);
        return Add(chosen, Draws(NewKey(draws)));
      }
      case Transform::kVerticalFlip:
        return AddSymmetry(transform, {1, 0, 0, 0, -1, double(image_.height)});
      case Transform::kRot90:
        return AddSymmetry(transform, AroundCentre(Clockwise(90 * draws.UpTo(3))));
      case Transform::kAffine:
        return AddAffine(transform, draws);
      case Transform::kJitter:
        return AddJitter(transform, draws);
      case Transform::kSolarize:
        return AddSolarize(transform.Number(0));
      case Transform::kBlur:
        return AddBlur(transform, draws);
      case Transform::kPolicy:
        return AddPolicy(transform, draws);
      case Transform::kErase:
        return AddErase(transform, draws);
      case Transform::kMixUp:
      case Transform::kCutMix:
        Require(false, "Mixing is for a whole batch.");
    }
  }

  Op& AddOp(Op::Kind kind, int amount = 0) {
    if (pipeline_.only_moves && kind != Op::kWarp) return unused_;
    const bool any_channels = kind <= Op::kPosterize;
    Require(kind <= Op::kErase || (image_.depth == 1 &&
                                   (any_channels || image_.channels == 1 || image_.channels == 3)),
            "An augmentation does not fit the images' samples.");
    Op& op = program_.ops.emplace_back();
    op.kind = kind, op.amount = amount;
    return op;
  }

  Affine AroundCentre(const Affine& map) const {
    return Around(image_.width / 2.0, image_.height / 2.0, map);
  }

  void AddWarp(const Transform& transform, const Affine& move) {
    Affine scaled = move;
    scaled.x *= pipeline_.scale, scaled.y *= pipeline_.scale;
    const Affine back = Inverse(scaled) * Shift(0.5, 0.5);
    constexpr int64_t kOne = 1 << Warp::kBits;
    const auto fixed = [](double value) -> int64_t { return std::llround(value * kOne); };
    Warp warp{{fixed(back.xx), fixed(back.xy), fixed(back.x)},
              {fixed(back.yx), fixed(back.yy), fixed(back.y)},
              0,
              {}};
    const auto is = [](const int64_t* axis, int64_t x, int64_t y) {
      return axis[0] == x && axis[1] == y && axis[2] == kOne / 2;
    };
    if (is(warp.across, kOne, 0) && is(warp.down, 0, kOne)) return;
    // Where each pixel lands on another's middle, the nearest is the same and costs less.
    for (const int64_t* axis : {warp.across, warp.down}) {
      warp.bilinear |= transform.bilinear && (axis[0] | axis[1] | (axis[2] - kOne / 2)) % kOne != 0;
    }
    for (size_t c = 0; c < kMaxChannels && !pipeline_.has_floats; ++c) {
      warp.fill[c] = transform.Value(c);
    }
    AddOp(Op::kWarp).warp = warp;
    program_.moves.push_back({move, &transform});
  }

  // A flip or a quarter turn loses no pixel, so it is merged with one that comes just before it.
  void AddSymmetry(const Transform& transform, Affine move) {
    std::vector<Op>& ops = program_.ops;
    if (ops.size() == end_of_symmetry_) {
      move = move * program_.moves.back().map;
      ops.pop_back(), program_.moves.pop_back();
    }
    const size_t before = ops.size();
    AddWarp(transform, move);
    end_of_symmetry_ = ops.size() > before ? std::optional(ops.size()) : std::nullopt;
  }

  // Its numbers are ranges: of the angle, of the shifts in x and y as shares of the sides, of the
  // scale, and of the shears in x and y. The centre's x and y may follow.
  void AddAffine(const Transform& transform, Draws& draws) {
    double drawn[6];
    for (size_t i = 0; i < 6; ++i) drawn[i] = transform.Draw(i, draws);
    const auto [angle, x, y, scale, shear_x, shear_y] = drawn;
    const Affine map = Clockwise(angle, scale) * ShearY(std::tan(shear_y * kDegree)) *
                       ShearX(std::tan(shear_x * kDegree));
    const bool centred = transform.numbers.size() == 12;
    AddWarp(transform, Shift(std::nearbyint(x * image_.width), std::nearbyint(y * image_.height)) *
                           (centred ? AroundCentre(map)
                                    : Around(transform.Number(12), transform.Number(13), map)));
  }

  void AddGain(Op::Kind kind, double factor) {
    const int gain = std::clamp<long>(std::lround(factor * (1 << kGainBits)), 0, INT16_MAX);
    if (gain != 1 << kGainBits && (kind != Op::kSaturation || image_.channels > 1)) {
      AddOp(kind, gain);
    }
  }

  void AddSolarize(double threshold) {
    AddOp(Op::kSolarize, std::clamp(std::ceil(threshold), 0.0, 255.0));
  }

  // Its numbers are the ranges of the brightness, the contrast, the saturation and the hue.
  void AddJitter(const Transform& transform, Draws& draws) {
    constexpr Op::Kind kKinds[] = {Op::kBrightness, Op::kContrast, Op::kSaturation, Op::kHue};
    size_t order[] = {0, 1, 2, 3};
    for (uint32_t i = 3; i > 0; --i) std::swap(order[i], order[draws.UpTo(i)]);
    for (const size_t i : order) {
      const double factor = transform.Draw(i, draws);
      if (kKinds[i] != Op::kHue) {
        AddGain(kKinds[i], factor);
      } else if (const int turn = std::lround(factor * (1 << 15)); turn && image_.channels > 1) {
        AddOp(Op::kHue, turn);
      }
    }
  }

  // Its numbers are the range of sigma, and the radii in x and y.
  void AddBlur(const Transform& transform, Draws& draws) {
    const double scale = pipeline_.scale, sigma = scale * transform.Draw(0, draws);
    const Blur blur{Gaussian(scale * transform.Number(3), sigma),
                    Gaussian(scale * transform.Number(2), sigma)};
    if (blur.down.radius + blur.across.radius > 0) AddOp(Op::kBlur).blur = blur;
  }

  // One of the 14 operations of RandAugment and TrivialAugment. Its numbers are the first and the
  // last magnitude to draw from, the highest there is, and what that one means: a shear, a shift in
  // pixels, one as a share of the side, an angle, a change of a factor, and the bits to drop.
  void AddPolicy(const Transform& transform, Draws& draws) {
    const uint32_t operation = draws.UpTo(13), first = transform.Number(0);
    const double magnitude = first + draws.UpTo(transform.Number(1) - first);
    const double highest = transform.Number(2), sign = draws.UpTo(1) == 1 ? 1 : -1;
    const auto strength = [&](size_t i) { return transform.Number(i) * magnitude / highest; };
    const auto shift = [&](uint32_t side) {
      return sign * std::floor(strength(4) + strength(5) * side + 1e-9);
    };
    constexpr Op::Kind kGains[] = {Op::kBrightness, Op::kSaturation, Op::kContrast, Op::kSharpness};
    switch (operation) {
      case 0:
        return;
      case 1:
        return AddWarp(transform, ShearX(sign * strength(3)));
      case 2:
        return AddWarp(transform, ShearY(sign * strength(3)));
      case 3:
        return AddWarp(transform, Shift(shift(image_.width), 0));
      case 4:
        return AddWarp(transform, Shift(0, shift(image_.height)));
      case 5:
        return AddWarp(transform, AroundCentre(Clockwise(sign * strength(6))));
      case 6:
        if (const int dropped = 8 - std::nearbyint(8 - strength(8)); dropped > 0) {
          AddOp(Op::kPosterize, 256 - (1 << dropped));
        }
        return;
      case 7:
        return AddSolarize(255 * (highest - magnitude) / highest);
      case 8:
        return void(AddOp(Op::kAutoContrast));
      case 9:
        return void(AddOp(Op::kEqualize));
      default:
        return AddGain(kGains[operation - 10], 1 + sign * strength(7));
    }
  }

  // Its numbers are the ranges of the share of the area, and of the log of height over width.
  // Without values, it erases with noise.
  void AddErase(const Transform& transform, Draws& draws) {
    for (int tries = 0; tries < 10 && !pipeline_.only_moves; ++tries) {
      const double area = transform.Draw(0, draws) * image_.height * image_.width;
      const double aspect = std::exp(transform.Draw(1, draws));
      const double height = std::nearbyint(std::sqrt(area * aspect));
      const double width = std::nearbyint(std::sqrt(area / aspect));
      if (height >= image_.height || width >= image_.width) continue;
      Patch patch{{draws.UpTo(image_.height - height), draws.UpTo(image_.width - width),
                   uint32_t(height), uint32_t(width)},
                  transform.on_samples,
                  transform.values.empty(),
                  NewKey(draws),
                  {}};
      patch.window = patch.window.Times(pipeline_.scale);
      for (size_t c = 0; c < kMaxChannels; ++c) patch.value[c] = transform.Value(c);
      if (transform.on_samples && !transform.after_mixing) {
        AddOp(Op::kErase).patch = patch;
      } else {
        program_.patches.push_back(patch);
        program_.early_patches += !transform.after_mixing;
      }
      return;
    }
  }

  const Pipeline& pipeline_;
  const Shape image_;  // Before the pipeline's scale.
  Op unused_;          // Takes the operations that the part is spared.
  Program& program_;
  std::optional<size_t> end_of_symmetry_;  // The number of operations just after the last one.
};

// Mixing.

// The log of a draw from Gamma(alpha), which may be too small for a double. It is Marsaglia and
// Tsang's method for alpha + 1, and then the usual step down.
double LogOfGamma(double alpha, Draws& draws) {
  const auto log_of_uniform = [&] { return std::log(1 - draws.Between(0, 1)); };
  const double d = alpha + 2.0 / 3;
  while (true) {
    const double radius = std::sqrt(-2 * log_of_uniform());
    const double normal = radius * std::cos(draws.Between(0, 2 * M_PI));
    const double v = std::pow(1 + normal / std::sqrt(9 * d), 3);
    if (v > 0 && log_of_uniform() < normal * normal / 2 + d * (1 - v + std::log(v))) {
      return std::log(d * v) + log_of_uniform() / alpha;
    }
  }
}

float AsShare(double share) { return std::nearbyint(share * 0x1p24) * 0x1p-24; }

// A sequence has one child. The number of the others is alpha.
Mixing MixingOf(const Transform& transform, const Shape& image, Draws& draws) {
  if (!Happens(transform, draws)) return {};
  if (transform.kind == Transform::kSequence) {
    return MixingOf(transform.children.at(0), image, draws);
  }
  if (transform.kind == Transform::kChoice) return MixingOf(Chosen(transform, draws), image, draws);
  const double own = LogOfGamma(transform.Number(0), draws);
  const double share = 1 / (1 + std::exp(LogOfGamma(transform.Number(0), draws) - own));
  if (transform.kind == Transform::kMixUp) return {Mixing::kBlend, AsShare(share), {}};
  const auto span = [&](uint32_t side) {
    const uint32_t middle = draws.UpTo(side - 1), half = 0.5 * std::sqrt(1 - share) * side;
    const uint32_t start = middle - std::min(middle, half);
    return std::pair(start, std::min(middle + half, side) - start);
  };
  const auto [left, width] = span(image.width);
  const auto [top, height] = span(image.height);
  return {Mixing::kPaste,
          AsShare(1 - double(height) * width / image.height / image.width),
          {top, left, height, width}};
}

size_t MostOps(const Transform& transform, bool only_warps) {
  const Transform::Kind kind = transform.kind;
  if (kind > Transform::kChoice) {
    const bool warps = kind <= Transform::kAffine || kind == Transform::kPolicy;
    return only_warps ? warps : kind == Transform::kJitter ? 4 : 1;
  }
  size_t most = 0;
  for (const Transform& child : transform.children) {
    const size_t own = MostOps(child, only_warps);
    most = kind == Transform::kChoice ? std::max(most, own) : most + own;
  }
  return most;
}

}  // namespace

Affine operator*(const Affine& second, const Affine& first) {
  const auto& [xx, xy, x, yx, yy, y] = second;
  return {xx * first.xx + xy * first.yx,   xx * first.xy + xy * first.yy,
          xx * first.x + xy * first.y + x, yx * first.xx + yy * first.yx,
          yx * first.xy + yy * first.yy,   yx * first.x + yy * first.y + y};
}

Transform::Transform(const Fields& fields)
    : kind(fields.Choice("kind", kCutMix)),
      probability(fields.Real("probability")),
      numbers(fields.Array<double>("numbers")),
      values(fields.Array<double>("values")),
      bilinear(fields.Integer("bilinear")),
      on_samples(fields.Integer("on_samples")),
      after_mixing(fields.Integer("after_mixing")) {
  for (const Fields& child : fields.List("children")) children.emplace_back(child);
}

double Transform::Value(size_t channel) const { return ValueOf(values, channel); }

Effect::Effect() { std::fill_n(conversion.scale, kMaxChannels, 1); }

Pipeline::Pipeline(const Fields& fields)
    : channels(fields.Integer("channels")),
      depth(fields.Integer("depth")),
      scale(std::max<int64_t>(fields.Integer("part_scale"), 1)),
      only_moves(fields.Integer("only_moves")),
      has_floats(fields.Integer("has_floats")) {
  for (const Fields& each : fields.List("transforms")) {
    const Transform& transform = transforms.emplace_back(each);
    effect.most_ops += MostOps(transform, only_moves);
  }
  for (const Fields& each : fields.List("mixing")) mixing.emplace(each);
  effect.mixes = mixing.has_value();
  Conversion& conversion = effect.conversion;
  conversion.type = fields.Choice("type", Conversion::kBfloat16);
  const auto gain = fields.Array<double>("scale"), bias = fields.Array<double>("bias");
  for (size_t c = 0; c < kMaxChannels && conversion.type != Conversion::kSamples; ++c) {
    conversion.scale[c] = ValueOf(gain, c), conversion.bias[c] = ValueOf(bias, c);
  }
}

double Program::MoveBox(uint32_t height, uint32_t width, double* box) const {
  double left = 1;
  for (const Move& each : moves) {
    const Affine& move = each.map;
    const double x = (box[0] + box[2]) / 2, y = (box[1] + box[3]) / 2;
    const double across = (box[2] - box[0]) / 2, down = (box[3] - box[1]) / 2;
    // A row of the map moves the box's middle, and gives how far its corners then reach.
    const auto along = [&](double by_x, double by_y, double shift, double side, double* ends) {
      const double middle = by_x * x + by_y * y + shift;
      const double reach = std::abs(by_x) * across + std::abs(by_y) * down;
      const auto cut = [&](double end) {  // Without the error of a cosine of 90 degrees.
        return std::clamp(std::nearbyint(end * 0x1p24) * 0x1p-24, 0.0, side);
      };
      ends[0] = cut(middle - reach), ends[2] = cut(middle + reach);
      const bool whole = ends[0] > 0 && ends[2] < side;
      return ends[0] == ends[2] ? 0 : whole ? 1 : (ends[2] - ends[0] + 0x1p-24) / (2 * reach);
    };
    left *= std::min(along(move.xx, move.xy, move.x, width, box), 1.0) *
            std::min(along(move.yx, move.yy, move.y, height, box + 1), 1.0);
    if (left == 0) break;
  }
  return left;
}

Drawn DrawBatch(const Pipeline& pipeline, uint32_t height, uint32_t width,
                const std::vector<Member>& members) {
  Drawn drawn;
  if (!pipeline.effect.any()) return drawn;
  const Shape image{height, width, pipeline.channels, pipeline.depth};
  std::vector<bool> real;
  for (Member member : members) {
    const uint64_t key = NewKey(member.draws);
    Draws for_example(key), for_batch(~key);
    Drawer(pipeline, image, &drawn.programs.emplace_back())
        .AddAll(pipeline.transforms, for_example);
    if (pipeline.mixing && real.empty())
      drawn.mixing = MixingOf(*pipeline.mixing, image, for_batch);
    real.push_back(member.real);
  }
  drawn.mixing.pasted = drawn.mixing.pasted.Times(pipeline.scale);
  drawn.Pair(real);
  return drawn;
}

void Drawn::Pair(const std::vector<bool>& real) {
  partners.resize(real.size());
  std::iota(partners.begin(), partners.end(), 0);
  if (mixing.kind == Mixing::kNone) return;
  uint32_t before = real.rend() - std::find(real.rbegin(), real.rend(), true) - 1;
  for (uint32_t i = 0; i < real.size(); ++i) {
    if (real[i]) partners[i] = std::exchange(before, i);
  }
}

}  // namespace liquid::augment
