"""Checks a list of transforms as a whole, and turns it into the fields of custom_ops/augment."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np

from liquid_tf.base.errors import InputError
from liquid_tf.base.native import Fields
from liquid_tf.images.pixels import is_float
from liquid_tf.loading import transforms as t

AugmentLike = Sequence[t.Transform] | None

# Transform::Kind.
_Kind = IntEnum(
    "_Kind",
    "SEQUENCE CHOICE VERTICAL_FLIP ROT90 AFFINE JITTER SOLARIZE BLUR POLICY ERASE MIX_UP CUT_MIX",
    start=0,
)
# What a policy's highest magnitude means, in the order that draw.cc gives.
_RAND_AUGMENT = (0.3, 0, 150 / 331, 30, 0.9, 4)
_TRIVIAL_AUGMENT = (0.99, 32, 0, 135, 0.99, 6)

_COLOUR = t.ColorJitter | t.RandomGrayscale | t.RandAugment | t.TrivialAugmentWide
_EIGHT_BITS = _COLOUR | t.RandomSolarize | t.GaussianBlur
_MOST_FLOAT16 = 65504


def _white(dtype: str) -> int:
    """The sample that Normalize scales to 1. Floats are taken as they are."""
    return 1 if is_float(dtype) else int(np.iinfo(dtype).max)


def _name(transform: t.Transform) -> str:
    return type(transform).__name__


def _within(*transforms: t.Transform) -> Iterator[t.Transform]:
    """These, and all that they contain."""
    for transform in transforms:
        yield transform
        if isinstance(transform, t.Container):
            yield from _within(*transform.transforms)


def _leaves(*transforms: t.Transform) -> list[t.Transform]:
    return [each for each in _within(*transforms) if not isinstance(each, t.Container)]


def _mixes(transform: t.Transform) -> bool:
    return any(isinstance(each, t.Mixer) for each in _leaves(transform))


def _is_random(transform: t.Transform) -> bool:
    """Of the transform itself, and not of what it contains."""
    match transform:
        case t.Normalize():
            return False
        case t.RandomApply() | t.RandomVerticalFlip() | t.RandomGrayscale() | t.RandomSolarize():
            return transform.p not in (0, 1)
        case t.GaussianBlur():
            return len(set(np.ravel(transform.sigma))) > 1
    return True


def _own_fields(transform: Any) -> tuple[_Kind, Sequence[Any]]:
    """Its kind and its numbers."""
    match transform:
        case t.RandomApply() | t.RandAugment():
            return _Kind.SEQUENCE, ()
        case t.RandomChoice():
            edges = np.cumsum(transform.p or [1] * len(transform.transforms))
            return _Kind.CHOICE, (edges / edges[-1]).tolist()
        case t.RandomVerticalFlip():
            return _Kind.VERTICAL_FLIP, ()
        case t.RandomRot90():
            return _Kind.ROT90, ()
        case t.RandomRotation():
            clockwise = np.negative(transform.degrees)
            return _Kind.AFFINE, (*clockwise, *[0] * 4, 1, 1, *[0] * 4, *(transform.center or ()))
        case t.RandomAffine():
            x, y = transform.translate or (0, 0)
            shear = (*np.ravel(transform.shear or ()), 0, 0, 0, 0)[:4]
            ranges = (*np.ravel(transform.degrees), -x, x, -y, y, *(transform.scale or (1, 1)))
            return _Kind.AFFINE, (*ranges, *shear, *(transform.center or ()))
        case t.ColorJitter():
            factors = (transform.brightness, transform.contrast, transform.saturation)
            return _Kind.JITTER, [*(each or (1, 1) for each in factors), transform.hue or (0, 0)]
        case t.RandomGrayscale():
            return _Kind.JITTER, [(1, 1), (1, 1), (0, 0), (0, 0)]
        case t.RandomSolarize():
            return _Kind.SOLARIZE, [transform.threshold]
        case t.GaussianBlur():
            return _Kind.BLUR, [transform.sigma, np.floor_divide(transform.kernel_size, 2)]
        case t.TrivialAugmentWide():
            highest = transform.num_magnitude_bins - 1
            return _Kind.POLICY, (0, highest, highest, *_TRIVIAL_AUGMENT)
        case t.RandomErasing():
            return _Kind.ERASE, [transform.scale, np.log(transform.ratio)]
    return _Kind.MIX_UP if isinstance(transform, t.MixUp) else _Kind.CUT_MIX, [transform.alpha]


def _values(transform: t.Transform) -> tuple[float, ...]:
    """Those that it fills or erases with."""
    values = getattr(transform, "fill", getattr(transform, "value", ()))
    return () if isinstance(values, str) else tuple(values)


def _fields(transform: t.Transform, place: Fields) -> Fields:
    kind, numbers = _own_fields(transform)
    fields = {
        "kind": kind,
        "probability": 1.0 if kind is _Kind.CHOICE else getattr(transform, "p", 1.0),
        "numbers": np.array(numbers, np.float64),
        "values": np.array(_values(transform), np.float64),
        "bilinear": getattr(transform, "interpolation", None) == "bilinear",
        **place,
    }
    if isinstance(transform, t.RandAugment):
        magnitudes = (transform.magnitude, transform.magnitude, transform.num_magnitude_bins - 1)
        policy = np.array([*magnitudes, *_RAND_AUGMENT], np.float64)
        operation = {**fields, "kind": _Kind.POLICY, "numbers": policy, "children": []}
        return {**fields, "children": [operation] * int(transform.num_ops)}
    children = transform.transforms if isinstance(transform, t.Container) else ()
    return {**fields, "children": [_fields(each, place) for each in children]}


def _for_maps(fields: Fields, fill: np.ndarray) -> Fields:
    children = [_for_maps(child, fill) for child in fields["children"]]
    return {**fields, "bilinear": False, "values": fill, "children": children}


def _check_mixing(transform: t.Transform) -> None:
    for each in _within(transform):
        if isinstance(each, t.RandomApply) and len(each.transforms) > 1:
            raise InputError(
                "RandomApply takes MixUp or CutMix only alone, since a whole batch draws them "
                "together. Use RandomChoice to choose between them."
            )
        if not isinstance(each, t.Container | t.Mixer):
            raise InputError(
                f"{_name(transform)} cannot hold both {_name(each)}, which is drawn for each "
                "example, and MixUp or CutMix, which are drawn for each batch."
            )


def _check_order(transforms: Sequence[t.Transform]) -> None:
    normalized = mixed = False
    for transform in transforms:
        if isinstance(transform, t.Normalize):
            if normalized:
                raise InputError("augment has Normalize twice. Each scales samples to 0..1 first.")
            normalized = True
        elif _mixes(transform):
            if mixed:
                raise InputError(
                    "augment mixes twice, but a batch is mixed at most once. Pass "
                    "RandomChoice([MixUp(...), CutMix(...)])."
                )
            _check_mixing(transform)
            mixed = True
        else:
            for each in _leaves(transform):
                if isinstance(each, t.Normalize):
                    raise InputError(
                        f"Normalize cannot be inside {_name(transform)}, since it gives the whole "
                        "batch its type."
                    )
                if (normalized or mixed) and not isinstance(each, t.RandomErasing):
                    raise InputError(
                        f"{_name(each)} works on the samples of one image, so it must come before "
                        f"{'Normalize' if normalized else 'MixUp and CutMix'}."
                    )


@dataclass(frozen=True)
class Augmentation:
    """All that follows a crop and a flip."""

    transforms: tuple[t.Transform, ...] = ()
    dtype: str | None = None  # Of the result, unless that keeps the samples' own.

    @classmethod
    def of(cls, augment: AugmentLike, dtype: Any = None) -> "Augmentation":
        transforms = t.as_transforms("augment", () if augment is None else augment)
        _check_order(transforms)
        normalize = cls(transforms).normalize
        if dtype is None:
            return cls(transforms, normalize.dtype if normalize else None)
        if t.type_name(dtype) != "float32":
            raise InputError(
                f'dtype must be None or "float32", but is {dtype!r}. Normalize gives other floats.'
            )
        if normalize:
            raise InputError(
                'dtype="float32" gives unscaled floats, but Normalize scales them. Pass only one.'
            )
        return cls(transforms, "float32")

    @property
    def normalize(self) -> t.Normalize | None:
        return next((each for each in self.transforms if isinstance(each, t.Normalize)), None)

    @property
    def leaves(self) -> list[t.Transform]:
        """All that are not containers, at any depth."""
        return _leaves(*self.transforms)

    @property
    def mixers(self) -> list[t.Mixer]:
        return [each for each in self.leaves if isinstance(each, t.Mixer)]

    @property
    def random_transforms(self) -> list[t.Transform]:
        return [each for each in _within(*self.transforms) if _is_random(each)]

    def _placed(self) -> Iterator[tuple[t.Transform, Fields]]:
        """Each but Normalize, with what has come before it."""
        on_samples, after_mixing = True, False
        for transform in self.transforms:
            if isinstance(transform, t.Normalize):
                on_samples = False
            else:
                yield transform, {"on_samples": on_samples, "after_mixing": after_mixing}
                after_mixing = after_mixing or _mixes(transform)

    def check_images(
        self, size: Sequence[int | None], channels: int, dtype: str, only_moves: bool = False
    ) -> None:
        """Refuses what does not fit images of that size and those samples.

        With `only_moves`, they take the warps, the mixing and Normalize, but nothing else.
        """

        def check_count(transform: t.Transform, name: str, values: Any) -> None:
            if len(values) not in (0, 1, channels):
                raise InputError(
                    f"{_name(transform)}'s {name} has {len(values)} numbers, but the images have "
                    f"{channels} channel{'s' * (channels > 1)}."
                )

        most = _white(dtype)
        for transform, place in self._placed():
            for each in _leaves(transform):
                if only_moves and isinstance(each, t.RandomErasing):
                    continue
                name, values = "fill" if hasattr(each, "fill") else "value", _values(each)
                check_count(each, name, values)
                are_integers = place["on_samples"] and not is_float(dtype)
                if are_integers and not all(v % 1 == 0 and 0 <= v <= most for v in values):
                    raise InputError(
                        f"{_name(each)}'s {name} is a sample here, so it must be an integer from 0 "
                        f"to {most}, but is {values}."
                    )
                if isinstance(each, _EIGHT_BITS) and dtype != "uint8" and not only_moves:
                    raise InputError(
                        f"{_name(each)} needs 8-bit images, but these are {dtype}. Geometry, "
                        "erasing, mixing and Normalize take any."
                    )
                if isinstance(each, _COLOUR) and channels not in (1, 3) and not only_moves:
                    raise InputError(
                        f"{_name(each)} needs grey or RGB images, but these have {channels} "
                        "channels. Geometry, erasing, mixing and Normalize take any."
                    )
                if isinstance(each, t.RandomRot90) and (size[0] is None or size[0] != size[1]):
                    raise InputError(
                        "RandomRot90 needs square images, since it swaps their sides. Pass one "
                        "number as image_size."
                    )
        if normalize := self.normalize:
            check_count(normalize, "mean", normalize.mean)
            check_count(normalize, "std", normalize.std)
            if not is_float(dtype) and np.abs(normalize.mean).max() > 1:
                raise InputError(
                    f"Normalize's mean is for samples from 0 to 1, so divide it and std by {most}, "
                    f"but is {normalize.mean!r}."
                )
            scale, bias = self.scale_and_bias(dtype)
            reach = max(np.abs(bias).max(), np.abs(most * scale + bias).max())
            if self.dtype == "float16" and reach > _MOST_FLOAT16:
                raise InputError(f"Normalize gives values up to {reach:g}, too large for float16.")

    def scale_and_bias(self, dtype: str) -> tuple[np.ndarray, np.ndarray]:
        """What turns a sample of that type into a float: one of each, or one for each channel."""
        if (normalize := self.normalize) is None:
            return np.ones(1), np.zeros(1)
        std = np.array(normalize.std)
        return 1 / (_white(dtype) * std), -np.array(normalize.mean) / std

    def fields(self, channels: int, dtype: str) -> Fields:
        """For images with those samples."""
        scale, bias = self.scale_and_bias(dtype)
        placed = list(self._placed())
        return {
            "channels": channels,
            "depth": np.dtype(dtype).itemsize,
            "transforms": [_fields(each, place) for each, place in placed if not _mixes(each)],
            "mixing": [_fields(each, place) for each, place in placed if _mixes(each)],
            "type": (None, *t.FLOAT_TYPES).index(self.dtype),
            "scale": scale,
            "bias": bias,
        }

    def warp_fields(self, fill: np.ndarray) -> Fields:
        """For maps, which take the nearest pixel of each warp, and that fill for each channel."""
        transforms = self.fields(1, "uint8")["transforms"]
        return {"transforms": [_for_maps(each, fill.astype(np.float64)) for each in transforms]}
