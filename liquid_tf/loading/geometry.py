"""Crop, resize and flip: their settings. custom_ops/geometry/crop.cc draws the windows."""

import ctypes
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

import numpy as np

from liquid_tf.base import native
from liquid_tf.base.errors import InputError, check_choice, check_integer
from liquid_tf.base.native import Fields, pack
from liquid_tf.loading.augmentation import Augmentation


def _range(name: str, value: Any, most: float = 1e4) -> tuple[float, float]:
    try:
        low, high = map(float, value) if hasattr(value, "__iter__") else (float(value),) * 2
    except (TypeError, ValueError):
        low = high = math.nan
    if not 0 < low <= high <= most:
        raise InputError(
            f"{name} must be a number or a (low, high) pair, above 0 and at most {most:g}, "
            f"but is {value!r}."
        )
    return low, high


def _sides(name: str, value: Any) -> tuple[int, int]:
    sides = np.asarray(value).tolist()
    sides = sides if isinstance(sides, list) else [sides, sides]
    if len(sides) != 2:
        raise InputError(f"{name} must be (height, width), but is {value!r}.")
    for side in sides:
        check_integer(f"Each side of {name}", side, 1, native.MAX_SIDE)
    return sides[0], sides[1]


@dataclass(frozen=True, kw_only=True)
class CenterCrop:
    """Takes the largest central window with the proportions of `image_size`, and resizes it.

    With `resize`, it gives the pixels of torchvision's `Resize` and then `CenterCrop` instead.

    Example:
        liquid_tf.dataset("data", image_size=224, crop=liquid_tf.CenterCrop(resize=256))

    Attributes:
        fraction: The factor that shrinks the window's sides.
        resize: The length that the image's shorter side is resized to, or its (height, width).
            The central `image_size` of the result is taken, and a smaller result is padded.
    """

    fraction: float = 1.0
    resize: int | tuple[int, int] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.fraction, int | float) or not 0 < self.fraction <= 1:
            raise InputError(f"fraction must be above 0 and at most 1, but is {self.fraction!r}.")
        if self.resize is None:
            return
        if self.fraction != 1:
            raise InputError("CenterCrop takes fraction or resize, but not both.")
        sides = _sides("resize", self.resize)
        object.__setattr__(self, "resize", sides if np.ndim(self.resize) else sides[0])


@dataclass(frozen=True, kw_only=True)
class RandomCrop:
    """Takes a window of `image_size` at a random place. A smaller image is padded.

    Example:
        liquid_tf.dataset("data", image_size=512, crop=liquid_tf.RandomCrop(scale=(0.5, 2)))

    Attributes:
        scale: The image is first scaled by a factor from this (low, high) range.
    """

    scale: float | tuple[float, float] = 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "scale", _range("scale", self.scale))


@dataclass(frozen=True, kw_only=True)
class RandomResizedCrop:
    """Takes a window of random size and proportions, and resizes it to `image_size`.

    Example:
        liquid_tf.dataset("data", image_size=224, crop=liquid_tf.RandomResizedCrop(area=(0.5, 1)))

    Attributes:
        area: The range of its share of the image.
        aspect: The range of its width over its height, drawn evenly on a log scale.
    """

    area: float | tuple[float, float] = (0.08, 1.0)
    aspect: float | tuple[float, float] = (3 / 4, 4 / 3)

    def __post_init__(self) -> None:
        object.__setattr__(self, "area", _range("area", self.area, most=1))
        object.__setattr__(self, "aspect", _range("aspect", self.aspect))


@dataclass(frozen=True, kw_only=True)
class Letterbox:
    """Fits the whole image into `image_size` in its own proportions, centres it, and pads it.

    Example:
        liquid_tf.dataset("data", image_size=640, crop=liquid_tf.Letterbox())
    """


Crop = CenterCrop | RandomCrop | RandomResizedCrop | Letterbox
CropLike = Crop | str | None

# In the order of Crop::Kind, from 1.
CROPS: dict[str, type[Crop]] = {
    "center": CenterCrop,
    "random": RandomCrop,
    "random_resized": RandomResizedCrop,
    "letterbox": Letterbox,
}


def as_crop(crop: CropLike) -> Crop | None:
    if isinstance(crop, str) and crop in CROPS:
        return CROPS[crop]()
    if crop is None or isinstance(crop, Crop):
        return crop
    raise InputError(
        f"crop must be None, {', '.join(map(repr, CROPS))}, or an object such as "
        f"CenterCrop(fraction=0.875), but is {crop!r}."
    )


def crop_fields(crop: Crop | None) -> Fields:
    """Returns the fields of the native Crop, except its flip."""
    if crop is None:
        return {"kind": 0}
    kind = next(n for n, kind in enumerate(CROPS.values(), 1) if isinstance(crop, kind))
    if isinstance(crop, CenterCrop) and isinstance(crop.resize, tuple):
        return {"kind": kind, "resized": {"height": crop.resize[0], "width": crop.resize[1]}}
    if isinstance(crop, CenterCrop):
        return {"kind": kind, "fraction": float(crop.fraction), "short_side": crop.resize}
    ranges = {name: {"low": low, "high": high} for name, (low, high) in vars(crop).items()}
    return {"kind": kind, **ranges}


_WINDOW = [(name, np.int32) for name in ("top", "left", "height", "width")]
# custom_ops/geometry/placement.h: a window of the image, and the place in the slot that it goes to.
_PLACEMENT = np.dtype([("window", _WINDOW), ("place", _WINDOW), ("flip", np.int32)])

SizeLike = Sequence[int] | int | None
FlipLike = bool | str
_FLIPS = (False, True, "always")  # In the order of Crop::Flip.

# The filter of each interpolation, without antialiasing and with it.
INTERPOLATIONS = {
    "bilinear": (native.BILINEAR, native.ANTIALIAS),
    "bicubic": (native.BICUBIC, native.BICUBIC_ANTIALIAS),
    "nearest": (native.NEAREST, native.NEAREST),
}


@dataclass(frozen=True)
class Geometry:
    size: tuple[int, int] | None
    crop: Crop | None
    flip: FlipLike
    antialias: bool
    interpolation: str
    augmentation: Augmentation = field(default_factory=Augmentation)

    @classmethod
    def of(
        cls,
        image_size: SizeLike,
        crop: CropLike = None,
        flip: FlipLike = False,
        antialias: bool = True,
        interpolation: str = "bilinear",
    ) -> "Geometry":
        check_choice("flip", flip, _FLIPS)
        flip = _FLIPS[_FLIPS.index(flip)]
        check_choice("antialias", antialias, (False, True))
        if isinstance(interpolation, Enum):  # Such as torchvision's InterpolationMode, or Pillow's.
            interpolation = interpolation.name.lower()
        check_choice("interpolation", interpolation, tuple(INTERPOLATIONS))
        if image_size is None and crop is not None:
            raise InputError("A crop needs image_size=(height, width).")
        size = None if image_size is None else _sides("image_size", image_size)
        if size and size[0] * size[1] > native.MAX_PIXELS:
            raise InputError(f"image_size={image_size!r} is past the limit of 2^28 pixels.")
        return cls(size, as_crop(crop), flip, bool(antialias), interpolation)

    @property
    def is_random(self) -> bool:
        random_crop = isinstance(self.crop, RandomCrop | RandomResizedCrop)
        return self.flip is True or random_crop or bool(self.augmentation.random_transforms)

    @property
    def may_resize(self) -> bool:
        return self.size is not None and self.crop != RandomCrop()

    @property
    def filter(self) -> int:
        return INTERPOLATIONS[self.interpolation][self.antialias]

    def fields(self, stored_size: Sequence[int] | None = None) -> Fields:
        return {
            "crop": {**crop_fields(self.crop), "flip": _FLIPS.index(self.flip)},
            "size": self.size and {"height": self.size[0], "width": self.size[1]},
            "stored_size": stored_size and {"height": stored_size[0], "width": stored_size[1]},
        }

    def draw(self, seed: int, epoch: int, image_sizes: Any) -> np.ndarray:
        """The placements of an epoch's first draws, whose images have these [count, 2] sizes."""
        fields, sizes = pack(self.fields()), np.ascontiguousarray(image_sizes, np.int32)
        placements = np.empty(len(sizes), _PLACEMENT)
        numbers = map(ctypes.c_int64, (len(fields), seed, epoch, len(sizes)))
        draw = native.functions.liquid_draw_placements
        native.check(draw(fields, *numbers, sizes.ctypes, placements.ctypes))
        return placements
