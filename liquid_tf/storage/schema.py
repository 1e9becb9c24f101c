"""An example, and the schema that all examples of a dataset share."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from liquid_tf.base.errors import InputError
from liquid_tf.base.paths import Location
from liquid_tf.base.tf_compat import untensored
from liquid_tf.images.shrinking import Shrink
from liquid_tf.storage.parts import (
    BOXES,
    IMAGE,
    MAP,
    Part,
    PartValue,
    Points,
    pixel_part,
    points_part,
)

EXTRA_FEATURES_KEY = "further"


class Reference(Protocol):
    """Bytes that are read on demand, such as an archive's member. writing/beam.py lists them."""

    def read_bytes(self) -> bytes: ...

    def __str__(self) -> str:
        """What messages call it."""


# A file, a file's bytes, or [height, width, channels] pixels.
ImageLike = Location | Reference | bytes | np.ndarray


@dataclass(frozen=True, slots=True)
class Example:
    name: str
    image: ImageLike
    split: str = "train"
    label: int | None = None
    mask: ImageLike | None = None
    boxes: np.ndarray | None = None  # float32 [count, 5]: x0, y0, x1, y1, label.
    weight: float = 1.0
    iscrowd: np.ndarray | None = None  # bool [count], for each box.
    # Extra numbers, strings and arrays of either, and each Image, Map and Points.
    features: Mapping[str, Any] | None = None
    shrink: Shrink | None = None  # What is still to be done to the image and the mask.
    target: np.ndarray | None = None  # In place of `label`: several as int64, or float32 values.

    @property
    def extra_parts(self) -> dict[str, PartValue]:
        features = self.features or {}
        return {name: value for name, value in features.items() if isinstance(value, PartValue)}


@dataclass(frozen=True)
class Feature:
    """An extra number, string or array that every example has."""

    name: str
    dtype: str  # NumPy's name for it, or "string".
    shape: tuple[int | None, ...]  # The first is None where the examples differ in it.

    @property
    def part(self) -> str:
        return f"features/{self.name}"

    @property
    def is_ragged(self) -> bool:
        return None in self.shape

    @property
    def kind(self) -> str:
        """Such as "int64" or "float32[any, 2]"."""
        sides = ", ".join("any" if side is None else str(side) for side in self.shape)
        return f"{self.dtype}[{sides}]" if self.shape else self.dtype


@dataclass(frozen=True)
class Schema:
    """What every example of a dataset has."""

    channels: int
    dtype: str
    mask_dtype: str | None = None
    labels: bool = False
    boxes: bool = False
    iscrowd: bool = False
    extra_features: tuple[Feature, ...] = ()  # Sorted by name.
    extra_parts: tuple[Part, ...] = ()  # Sorted by name.
    target: Feature | None = None  # Called "label". With it, `labels` is false.

    @property
    def pixel_bytes(self) -> int:
        """Of the first image."""
        return self.channels * np.dtype(self.dtype).itemsize

    @property
    def example_pixel_bytes(self) -> int:
        """The same with the extra parts. Shards and blocks are measured by it."""
        return self.pixel_bytes + sum(part.pixel_bytes for part in self.extra_parts)

    @property
    def has_several_labels(self) -> bool:
        return self.target is not None and self.target.dtype == "int64"

    @cached_property
    def typed_parts(self) -> tuple[Part, ...]:
        """All that the geometry moves: first the pixels, then the boxes and the points."""
        pixels = [Part("image", IMAGE, self.channels, self.dtype)]
        if self.mask_dtype:
            most = str(np.iinfo(self.mask_dtype).max)
            pixels.append(Part("mask", MAP, 1, self.mask_dtype, fill=most))
        boxes = [Part("boxes", BOXES)] if self.boxes else []
        return tuple(sorted([*pixels, *boxes, *self.extra_parts], key=lambda p: not p.is_pixels))

    def typed_part(self, name: str) -> Part | None:
        return next((part for part in self.typed_parts if part.name == name), None)

    @property
    def listed_features(self) -> tuple[Feature, ...]:
        """Those that a record holds as plain lists of values."""
        return (self.target, *self.extra_features) if self.target else self.extra_features

    @cached_property
    def parts(self) -> tuple[str, ...]:
        """The columns of the index, in the order of a row."""
        typed = (part.column for part in self.typed_parts)
        flags = ["iscrowd"] if self.iscrowd else []
        return ("name", *typed, *flags, *(each.part for each in self.listed_features))

    @property
    def features(self) -> tuple[str, ...]:
        """What can be loaded. The richest target comes second."""
        has = {"image": True, "mask": self.mask_dtype, "boxes": self.boxes}
        has |= {"label": self.labels or bool(self.target)}
        has |= {part.name: True for part in self.extra_parts}
        has |= {"name": True, "iscrowd": self.iscrowd}
        return (*filter(has.get, has), *(each.name for each in self.extra_features))

    def to_json(self) -> dict[str, Any]:
        """As the manifest and `inspect --json` have it."""
        content = asdict(self)
        content[EXTRA_FEATURES_KEY] = content.pop("extra_features")
        for optional in ("extra_parts", "target"):
            if not content[optional]:
                del content[optional]
        return content


# The names of the built-in features.
RESERVED_NAMES = ("image", "mask", "boxes", "iscrowd", "label", "name", "weight")


def is_feature_name(name: object) -> bool:
    return isinstance(name, str) and name.isprintable() and name not in ("", *RESERVED_NAMES)


# The limit for one example's extra features. With its image, a record then stays under 2 GiB.
_MOST_BYTES = 256 << 20

_TEXT = str | bytes | os.PathLike


def _encoded(text: str | bytes | os.PathLike) -> bytes:
    text = os.fspath(text)
    return bytes(text) if isinstance(text, bytes) else text.encode(errors="backslashreplace")


def _as_array(value: Any) -> np.ndarray | None:
    value = untensored(value)
    try:
        array = np.array(value, object if isinstance(value, _TEXT) else None)
    except ValueError:  # Rows of unequal length.
        return None
    if array.dtype.kind in "biuf" and array.itemsize <= 8:
        return array.astype(array.dtype.name, copy=False)  # To our own byte order.
    # NumPy's own string types would cut off trailing zero bytes, and turn numbers into text.
    items = np.array(value, object)
    if not all(isinstance(item, _TEXT) for item in items.flat):
        return None
    return np.array([_encoded(item) for item in items.flat], object).reshape(items.shape)


def as_arrays(features: Any, owner: str) -> dict[str, np.ndarray]:
    """Checks and copies an example's features, and leaves out its typed parts.

    Strings become `bytes` in arrays of objects.
    """
    if not isinstance(features, Mapping):
        raise InputError(f"The features of {owner} must be a dict by name, not {features!r}.")
    arrays = {}
    for name, value in features.items():
        if not is_feature_name(name):
            raise InputError(
                f"{owner} has a feature called {name!r}. Give it a name of printable text, "
                f"other than {', '.join(RESERVED_NAMES)}."
            )
        if isinstance(value, PartValue):
            continue
        array = _as_array(value)
        if array is None or 0 in array.shape[1:]:
            raise InputError(
                f"The feature {name!r} of {owner} must be a real number, a string, or an array "
                f"of either with rows of one length, but is {value!r:.80}."
            )
        arrays[name] = array
    size = sum(sum(map(len, a.flat)) if a.dtype == object else a.nbytes for a in arrays.values())
    if size > _MOST_BYTES:
        raise InputError(f"The features of {owner} have {size} bytes, past the limit of 256 MiB.")
    return arrays


def _kind(name: str, array: np.ndarray) -> Feature:
    return Feature(name, "string" if array.dtype == object else array.dtype.name, array.shape)


def cast_exactly(array: np.ndarray, feature: Feature, owner: str) -> np.ndarray:
    """The values in the feature's type, if that changes none of them."""
    if array.size == 0 or _kind(feature.name, array).dtype == feature.dtype:
        return array
    with np.errstate(all="ignore"):
        cast = array.astype(feature.dtype)
        kept = (cast.astype(array.dtype) == array) & (cast == array)
        kept |= np.isnan(cast) & np.isnan(array)
    if not kept.all():
        raise InputError(
            f"The feature {feature.name!r} of {owner} has the value {array[~kept].flat[0]}, but "
            f"the dataset stores it as {feature.dtype}. Give it one type that holds every value, "
            "from the first example on."
        )
    return cast


def _joined(known: Feature, array: np.ndarray, owner: str, widen: bool) -> Feature:
    own = _kind(known.name, array)
    if own == known:
        return known
    # An empty list says nothing of its type or its rows.
    for empty, other in ((own, known), (known, own)):
        if empty.shape == (0,) and other.shape:
            return other if other.shape[0] == 0 else replace(other, shape=(None, *other.shape[1:]))
    if (
        (own.dtype == "string") != (known.dtype == "string")
        or len(own.shape) != len(known.shape)
        or own.shape[1:] != known.shape[1:]
    ):
        raise InputError(
            f"The feature {own.name!r} of {owner} is {own.kind}, but earlier examples have "
            f"{known.kind}. Only an array's first dimension may differ between examples."
        )
    if own.shape != known.shape:
        known = replace(known, shape=(None, *known.shape[1:]))
    if widen and own.dtype != known.dtype:
        return replace(known, dtype=np.promote_types(own.dtype, known.dtype).name)
    cast_exactly(array, known, owner)
    return known


def join_features(
    known: tuple[Feature, ...] | None, example: Example, widen: bool = False
) -> tuple[Feature, ...]:
    """Returns features that hold both the earlier examples, if there are any, and this one.

    Types may `widen` only while nothing is stored. A first dimension may always come to vary.
    """
    arrays = as_arrays(example.features or {}, example.name)
    if known is None:
        return tuple(_kind(name, arrays[name]) for name in sorted(arrays))
    if odd := sorted(arrays.keys() ^ {feature.name for feature in known}):
        has, have = ("has", "lack") if odd[0] in arrays else ("lacks", "have")
        raise InputError(
            f"{example.name} {has} the feature {odd[0]!r}, which earlier examples {have}. "
            "Give every example the same features."
        )
    return tuple(_joined(each, arrays[each.name], example.name, widen) for each in known)


def join_parts(
    known: tuple[Part, ...] | None, example: Example, exif: bool = True
) -> tuple[Part, ...]:
    """The same for the example's Image, Map and Points features."""
    values, earlier = example.extra_parts, {part.name: part for part in known or ()}
    if known is not None and (odd := sorted(values.keys() ^ earlier.keys())):
        has, have = ("has", "lack") if odd[0] in values else ("lacks", "have")
        raise InputError(
            f"{example.name} {has} the part {odd[0]!r}, which earlier examples {have}. "
            "Give every example the same parts."
        )
    parts = []
    for name, value in sorted(values.items()):
        what, old = f"The part {name!r} of {example.name}", earlier.get(name)
        if isinstance(value, Points):
            own = points_part(old, name, value, example.boxes, what)
        else:
            own = pixel_part(old, name, value, example.image, what, exif)
        if old and own not in (old, replace(old, count=None)):
            same = " Its pairs differ." if own.description == old.description else ""
            raise InputError(
                f"{what} is ({own.description}), but earlier examples have ({old.description})."
                + same
            )
        parts.append(own)
    return tuple(parts)


def target_of(example: Example) -> Feature | None:
    if example.target is None:
        return None
    if example.target.dtype.kind == "f":
        return Feature("label", "float32", example.target.shape)
    return Feature("label", "int64", (None,))


def _label_kind(labels: bool, target: Feature | None) -> str:
    if target is None:
        return "one class as its label" if labels else "no label"
    return "several labels" if target.dtype == "int64" else f"a label of {target.kind}"


def fit_schema(known: Schema, own: Schema, name: str, converts_channels: bool = False) -> Schema:
    """Returns the dataset's schema after examples with the schema `own` have joined it.

    `own` must already have the extra features and parts that `join_features` and `join_parts` give.
    """
    fitted = replace(known, extra_features=own.extra_features, extra_parts=own.extra_parts)
    own = replace(own, iscrowd=own.iscrowd or known.iscrowd)  # Where it is left out, it is 0.
    if own.features != fitted.features:
        raise InputError(
            f"{name} has the features {own.features}, but earlier examples have {fitted.features}."
        )
    if own.target != known.target:
        raise InputError(
            f"{name} has {_label_kind(own.labels, own.target)}, but earlier examples have "
            f"{_label_kind(known.labels, known.target)}."
        )
    if own.dtype != known.dtype:
        raise InputError(
            f"{name} is {own.dtype}, but earlier images are {known.dtype}. A dataset has one "
            f'depth: give {known.dtype} images, or pass dtype="{known.dtype}" to convert.'
        )
    is_lossless = own.channels == known.channels or (own.channels, known.channels) == (1, 3)
    if not (is_lossless or converts_channels):
        raise InputError(
            f"{name} has {own.channels} channels, but earlier images have {known.channels}. "
            f"Pass channels={known.channels} to convert every image."
        )
    return fitted


def with_annotations(
    schema: Schema, examples: Iterable[Example], stored: Schema | None = None, exif: bool = True
) -> Schema:
    """Sets all that follows from the examples' annotations. `stored` is the schema to append to."""
    boxes = iscrowd = False
    extra = stored.extra_features if stored else None
    parts = stored.extra_parts if stored else None
    targets: dict[Feature | None, str] = {}  # An example of each kind.
    for example in examples:
        boxes |= example.boxes is not None
        iscrowd |= example.iscrowd is not None
        if example.features or extra != ():
            extra = join_features(extra, example, widen=stored is None)
        if example.features or parts != ():
            parts = join_parts(parts, example, exif)
        targets.setdefault(target_of(example), example.name)
    if len(targets) > 1:
        first, second, *_ = (f"{name} has {_label_kind(False, t)}" for t, name in targets.items())
        raise InputError(f"{first}, but {second}. Give every example the same kind of label.")
    target = next(iter(targets), None)
    return replace(
        schema,
        labels=schema.labels and target is None,
        boxes=boxes,
        iscrowd=iscrowd or bool(stored and stored.iscrowd),
        extra_features=extra or (),
        extra_parts=parts or (),
        target=target,
    )
