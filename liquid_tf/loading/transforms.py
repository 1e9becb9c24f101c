"""The objects of `augment=[...]`, which check their own numbers. They follow torchvision's."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from enum import Enum
from numbers import Real
from typing import Any

import numpy as np

from liquid_tf.base.errors import InputError, check_choice, check_integer
from liquid_tf.base.native import MAX_CHANNELS, MAX_SIDE

Numbers = float | Sequence[float]

FLOAT_TYPES = ("float32", "float16", "bfloat16")
# The limits of custom_ops/augment/ops.h.
_MOST_FACTOR, _MOST_KERNEL_SIZE, _MOST_SHEAR, _MOST_SCALE = 8, 63, 80, 100


def type_name(dtype: Any) -> str:
    """The name of a type of NumPy, TensorFlow, PyTorch or JAX."""
    return str(getattr(dtype, "name", getattr(dtype, "__name__", dtype))).removeprefix("torch.")


def as_transforms(name: str, given: Any) -> tuple["Transform", ...]:
    if not isinstance(given, list | tuple):
        raise InputError(f"{name} must be a list, such as [RandAugment()], but is {given!r}.")
    for each in given:
        if isinstance(each, type) and issubclass(each, Transform):
            raise InputError(f"{name} has the class {each.__name__}. Pass {each.__name__}(...).")
        if not isinstance(each, Transform):
            kind = type(each)
            raise InputError(
                f"{name} takes objects from liquid_tf.augment, but has a {kind.__module__}."
                f"{kind.__name__}. Apply other functions to the batches, as with map_fn."
            )
    return tuple(given)


class Transform:
    """The base of all. Each check replaces an attribute with its plain form."""

    def _set(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)

    def _refusal(self, name: str, rule: str) -> InputError:
        return InputError(f"{type(self).__name__}'s {name} {rule}, but is {getattr(self, name)!r}.")

    def _numbers(self, name: str, least: float, most: float, *counts: int) -> tuple[float, ...]:
        given = getattr(self, name)
        given = np.asarray(given).tolist() if hasattr(given, "__array__") else given
        values = list(given) if isinstance(given, Iterable) else [given]
        if not all(isinstance(each, Real) for each in values):
            raise self._refusal(
                name, "must be a number" if counts == (1,) else "takes only numbers"
            )
        if not all(least <= each <= most for each in values):
            raise self._refusal(name, f"must be from {least:g} to {most:g}")
        if len(values) not in counts:
            allowed = " or ".join(map(str, counts)) if len(counts) < 4 else f"1 to {counts[-1]}"
            raise self._refusal(name, f"must have {allowed} number{'s' * (counts != (1,))}")
        self._set(name, tuple(map(float, values)))
        return getattr(self, name)

    def _number(self, name: str, least: float, most: float) -> None:
        self._set(name, self._numbers(name, least, most, 1)[0])

    def _range(self, name: str, least: float, most: float, middle: float | None = None) -> None:
        """With a `middle`, a single number says how far the range reaches on each side of it."""
        if middle is not None and isinstance(getattr(self, name), Real):
            (reach,) = self._numbers(name, 0, most - middle, 1)
            self._set(name, (max(middle - reach, least), middle + reach))
        low, high = self._numbers(name, least, most, 2)
        if low > high:
            raise self._refusal(name, "must be (low, high)")

    def _for_channels(self, name: str, least: float, most: float) -> tuple[float, ...]:
        return self._numbers(name, least, most, *range(1, MAX_CHANNELS + 1))

    def _resampling(self) -> None:
        given = vars(self)
        if isinstance(
            given["interpolation"], Enum
        ):  # torchvision's InterpolationMode, or Pillow's.
            self._set("interpolation", given["interpolation"].name.lower())
        if given["interpolation"] not in ("nearest", "bilinear"):
            raise self._refusal("interpolation", 'must be "nearest" or "bilinear"')
        if given["fill"] is None:
            self._set("fill", 0)
        if isinstance(given["fill"], dict):
            raise self._refusal("fill", "is the image's alone, since masks get their ignore value")
        self._for_channels("fill", 0, 65535)
        if given.get("center") is not None:
            self._numbers("center", -MAX_SIDE, MAX_SIDE, 2)


@dataclass(frozen=True)
class RandomVerticalFlip(Transform):
    """Turns the image upside down, with probability `p`.

    Example:
        liquid_tf.dataset("data", flip=True, augment=[RandomVerticalFlip()])
    """

    p: float = 0.5

    def __post_init__(self) -> None:
        self._number("p", 0, 1)


@dataclass(frozen=True)
class RandomRot90(Transform):
    """With probability `p`, turns a square image by 0, 1, 2 or 3 quarter turns, all as likely.

    Example:
        liquid_tf.dataset("data", image_size=256, flip=True, augment=[RandomRot90()])
    """

    p: float = 1.0

    def __post_init__(self) -> None:
        self._number("p", 0, 1)


@dataclass(frozen=True)
class RandomRotation(Transform):
    """Rotates the image counter-clockwise by a random angle.

    Example:
        RandomRotation(10, interpolation="bilinear")

    Attributes:
        degrees: The (low, high) range of the angle. One number d means (-d, d).
        interpolation: "nearest" or "bilinear". Masks always take the nearest pixel.
        expand: It must be False, since the images of a batch share a size.
        center: The (x, y) to rotate around, in pixels. The default is the image's centre.
        fill: The sample outside the image, or one for each channel.
    """

    degrees: Numbers
    interpolation: str = "nearest"
    expand: bool = False
    center: Sequence[float] | None = None
    fill: Numbers | None = 0

    def __post_init__(self) -> None:
        self._range("degrees", -360, 360, middle=0)
        self._resampling()
        if self.expand:
            raise self._refusal("expand", "must be False, since a batch's images share a size")


@dataclass(frozen=True)
class RandomAffine(Transform):
    """Shears, rotates clockwise, scales and shifts the image by random amounts.

    Example:
        RandomAffine(15, translate=(0.1, 0.1), scale=(0.8, 1.2), shear=5)

    Attributes:
        degrees: As in `RandomRotation`, like `interpolation`, `fill` and `center`.
        translate: The largest shift in x and in y, as shares of the width and the height.
        scale: The (low, high) range of the factor.
        shear: The range of the shear along x, in degrees. Two more numbers give that along y.
    """

    degrees: Numbers
    translate: Sequence[float] | None = None
    scale: Sequence[float] | None = None
    shear: Numbers | None = None
    interpolation: str = "nearest"
    fill: Numbers | None = 0
    center: Sequence[float] | None = None

    def __post_init__(self) -> None:
        self._range("degrees", -360, 360, middle=0)
        if self.translate is not None:
            self._numbers("translate", 0, 1, 2)
        if self.scale is not None:
            self._range("scale", 1 / _MOST_SCALE, _MOST_SCALE)
        if isinstance(self.shear, Real):
            self._range("shear", -_MOST_SHEAR, _MOST_SHEAR, middle=0)
        elif self.shear is not None:
            self._numbers("shear", -_MOST_SHEAR, _MOST_SHEAR, 2, 4)
        self._resampling()


@dataclass(frozen=True)
class ColorJitter(Transform):
    """Changes the brightness, the contrast, the saturation and the hue, in a random order.

    Example:
        ColorJitter(0.4, 0.4, 0.2, 0.1)

    Attributes:
        brightness: The (low, high) range of a factor, as for `contrast` and `saturation`. One
            number d means (max(0, 1 - d), 1 + d).
        hue: The range of the turn, from -0.5 to 0.5. One number d means (-d, d).
    """

    brightness: Numbers | None = None
    contrast: Numbers | None = None
    saturation: Numbers | None = None
    hue: Numbers | None = None

    def __post_init__(self) -> None:
        for name in ("brightness", "contrast", "saturation"):
            if getattr(self, name) is not None:
                self._range(name, 0, _MOST_FACTOR, middle=1)
        if self.hue is not None:
            self._range("hue", -0.5, 0.5, middle=0)


@dataclass(frozen=True)
class RandomGrayscale(Transform):
    """Makes the image grey, with probability `p`. It keeps its channels.

    Example:
        RandomGrayscale(p=0.2)
    """

    p: float = 0.1

    def __post_init__(self) -> None:
        self._number("p", 0, 1)


@dataclass(frozen=True)
class RandomSolarize(Transform):
    """With probability `p`, inverts the samples from `threshold` up.

    Example:
        RandomSolarize(128, p=0.2)
    """

    threshold: float
    p: float = 0.5

    def __post_init__(self) -> None:
        self._number("threshold", 0, 255)
        self._number("p", 0, 1)
        if 0 < self.threshold < 1:
            raise self._refusal("threshold", "is a sample from 0 to 255, such as 128")


@dataclass(frozen=True)
class GaussianBlur(Transform):
    """Blurs the image with a Gaussian of random width.

    Example:
        RandomApply([GaussianBlur(23, sigma=(0.1, 2.0))], p=0.5)

    Attributes:
        kernel_size: An odd number of pixels up to 63, or one in x and one in y.
        sigma: The standard deviation in pixels, or its (low, high) range.
    """

    kernel_size: int | Sequence[int]
    sigma: Numbers = (0.1, 2.0)

    def __post_init__(self) -> None:
        sizes = self._numbers("kernel_size", 1, _MOST_KERNEL_SIZE, 1, 2)
        if any(size % 2 != 1 for size in sizes):
            raise self._refusal("kernel_size", "must be odd")
        self._set("kernel_size", (int(sizes[0]), int(sizes[-1])))
        sigmas = self._numbers("sigma", 1e-6, 1e6, 1, 2)
        self._set("sigma", (sigmas[0], sigmas[-1]))
        self._range("sigma", 0, math.inf)


@dataclass(frozen=True)
class RandAugment(Transform):
    """Applies `num_ops` operations, each drawn from torchvision's 14, at one magnitude.

    Example:
        RandAugment(num_ops=2, magnitude=9)

    Attributes:
        magnitude: From 0 to `num_magnitude_bins` - 1, which is the strongest.
        interpolation: As in `RandomRotation`, like `fill`.
    """

    num_ops: int = 2
    magnitude: int = 9
    num_magnitude_bins: int = 31
    interpolation: str = "nearest"
    fill: Numbers | None = None

    def __post_init__(self) -> None:
        check_integer("RandAugment's num_ops", self.num_ops, 0, 64)
        check_integer("RandAugment's num_magnitude_bins", self.num_magnitude_bins, 2, 2**20)
        check_integer("RandAugment's magnitude", self.magnitude, 0, self.num_magnitude_bins - 1)
        self._resampling()


@dataclass(frozen=True)
class TrivialAugmentWide(Transform):
    """Applies one of `RandAugment`'s operations, at a random magnitude from a wider range.

    Example:
        TrivialAugmentWide(interpolation="bilinear")
    """

    num_magnitude_bins: int = 31
    interpolation: str = "nearest"
    fill: Numbers | None = None

    def __post_init__(self) -> None:
        check_integer("TrivialAugmentWide's num_magnitude_bins", self.num_magnitude_bins, 2, 2**20)
        self._resampling()


@dataclass(frozen=True)
class Container(Transform):
    transforms: Sequence[Transform]

    def __post_init__(self) -> None:
        self._set("transforms", as_transforms(type(self).__name__, self.transforms))
        if not self.transforms:
            raise self._refusal("transforms", "must not be empty")


@dataclass(frozen=True)
class RandomApply(Container):
    """Applies all of `transforms` with probability `p`, and otherwise none.

    Example:
        RandomApply([ColorJitter(0.4, 0.4, 0.2, 0.1)], p=0.8)
    """

    p: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        self._number("p", 0, 1)


@dataclass(frozen=True)
class RandomChoice(Container):
    """Applies one of `transforms`. `p` gives each a weight, and by default all have the same.

    Example:
        RandomChoice([MixUp(alpha=0.8), CutMix(alpha=1.0)])
    """

    p: Sequence[float] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.p is not None and sum(self._numbers("p", 0, 1e30, len(self.transforms))) == 0:
            raise self._refusal("p", "must have a weight above 0")


@dataclass(frozen=True)
class RandomErasing(Transform):
    """With probability `p`, erases a rectangle of the image. Masks and boxes stay as they are.

    Example:
        RandomErasing(p=0.25, value="random")

    Attributes:
        scale: The (low, high) range of its share of the image.
        ratio: The range of its height over its width, drawn evenly on a log scale.
        value: A number, one for each channel, or "random". Before `Normalize` it is a sample, and
            the noise is uniform. After it, it is a normalised value, and the noise is normal.
        inplace: It has no effect.
    """

    p: float = 0.5
    scale: Sequence[float] = (0.02, 0.33)
    ratio: Sequence[float] = (0.3, 3.3)
    value: Numbers | str = 0
    inplace: bool = False

    def __post_init__(self) -> None:
        self._number("p", 0, 1)
        self._range("scale", 0, 1)
        self._range("ratio", 1e-4, 1e4)
        if not isinstance(self.value, str):
            self._for_channels("value", -65535, 65535)
        elif self.value != "random":
            raise self._refusal("value", 'must be numbers or "random"')


@dataclass(frozen=True)
class Mixer(Transform):
    alpha: float = 1.0
    num_classes: int | None = None

    def __post_init__(self) -> None:
        self._number("alpha", 1e-6, 1e6)
        if self.num_classes is not None:
            check_integer(f"{type(self).__name__}'s num_classes", self.num_classes, 1)


class MixUp(Mixer):
    """Blends each image with the one before it in the batch. Labels become class probabilities.

    Example:
        liquid_tf.dataset("data", image_size=224, augment=[MixUp(alpha=0.2)])

    Attributes:
        alpha: Each batch draws the images' own share from Beta(alpha, alpha).
        num_classes: If it is given, it must be the dataset's.
    """


class CutMix(Mixer):
    """Pastes into each image a rectangle of the one before it. The rest is as in `MixUp`.

    Example:
        liquid_tf.dataset("data", image_size=224, augment=[CutMix(alpha=1.0)])
    """


@dataclass(frozen=True)
class Normalize(Transform):
    """Scales the samples to 0..1, subtracts `mean`, and divides by `std`.

    Images of floats are not scaled, so their `mean` and `std` are in their own units.

    Example:
        Normalize(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))

    Attributes:
        mean: One number, or one for each channel, like `std`.
        inplace: It has no effect.
        dtype: "float32", "float16" or "bfloat16".
    """

    mean: Numbers
    std: Numbers
    inplace: bool = False
    _: KW_ONLY
    dtype: str = "float32"

    def __post_init__(self) -> None:
        self._for_channels("mean", -1e9, 1e9)
        self._for_channels("std", 1e-9, 1e9)
        if not isinstance(self.inplace, bool):
            raise self._refusal("inplace", "must be a bool. Pass a type as dtype=")
        self._set("dtype", type_name(self.dtype))
        check_choice("Normalize's dtype", self.dtype, FLOAT_TYPES)
