"""The ways to take a window from an image. custom_ops/geometry/crop.cc draws them."""

import math
from dataclasses import dataclass
from typing import Any

from liquid_tf.errors import InputError
from liquid_tf.loading.fields import Fields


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


@dataclass(frozen=True, kw_only=True)
class CenterCrop:
    """The largest central window with the proportions of `image_size`, resized to it.

    Attributes:
        fraction: Shrinks the window's sides. The usual ImageNet evaluation takes 0.875.
    """

    fraction: float = 1.0

    def __post_init__(self) -> None:
        if not isinstance(self.fraction, int | float) or not 0 < self.fraction <= 1:
            raise InputError(f"fraction must be above 0 and at most 1, but is {self.fraction!r}.")


@dataclass(frozen=True, kw_only=True)
class RandomCrop:
    """A window of `image_size` at a random place. A smaller image is padded.

    Attributes:
        scale: The image is first scaled by a factor from this (low, high) range.
    """

    scale: float | tuple[float, float] = 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "scale", _range("scale", self.scale))


@dataclass(frozen=True, kw_only=True)
class RandomResizedCrop:
    """A window of random size and proportions, resized to `image_size`.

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
    """The whole image in its own proportions, as large as fits `image_size`, centred and padded."""


Crop = CenterCrop | RandomCrop | RandomResizedCrop | Letterbox
CropLike = Crop | str | None

# In the order of Crop::Kind, from 1.
_BY_NAME: dict[str, type[Crop]] = {
    "center": CenterCrop,
    "random": RandomCrop,
    "random_resized": RandomResizedCrop,
    "letterbox": Letterbox,
}


def as_crop(crop: CropLike) -> Crop | None:
    if isinstance(crop, str) and crop in _BY_NAME:
        return _BY_NAME[crop]()
    if crop is None or isinstance(crop, Crop):
        return crop
    raise InputError(
        f"crop must be None, {', '.join(map(repr, _BY_NAME))}, or an object such as "
        f"CenterCrop(fraction=0.875), but is {crop!r}."
    )


def crop_fields(crop: Crop | None) -> Fields:
    """Those of the native Crop, but for its flip."""
    if crop is None:
        return {"kind": 0}
    kind = next(n for n, kind in enumerate(_BY_NAME.values(), 1) if isinstance(crop, kind))
    numbers = {
        name: {"low": value[0], "high": value[1]} if isinstance(value, tuple) else float(value)
        for name, value in vars(crop).items()
    }
    return {"kind": kind, **numbers}
