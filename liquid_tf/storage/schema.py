"""An example, and the schema that all examples of a dataset share."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, Protocol

import numpy as np

from liquid_tf.base.errors import InputError
from liquid_tf.base.paths import Location
from liquid_tf.base.tf_compat import untensored
from liquid_tf.images.shrinking import Shrink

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
    features: Mapping[str, Any] | None = None  # Extra numbers, strings, and arrays of either.
    shrink: Shrink | None = None  # What is still to be done to the image and the mask.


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

    @property
    def pixel_bytes(self) -> int:
        return self.channels * np.dtype(self.dtype).itemsize

    @property
    def parts(self) -> tuple[str, ...]:
        """The features that the index locates, in the order of a row."""
        optional = {"mask": self.mask_dtype, "boxes": self.boxes, "iscrowd": self.iscrowd}
        present = (name for name, has in optional.items() if has)
        return ("name", "image", *present, *(each.part for each in self.extra_features))

    @property
    def features(self) -> tuple[str, ...]:
        """What can be loaded. The richest target comes second."""
        has = {"image": True, "mask": self.mask_dtype, "boxes": self.boxes, "label": self.labels}
        has |= {"name": True, "iscrowd": self.iscrowd}
        return (*filter(has.get, has), *(each.name for each in self.extra_features))

    def to_json(self) -> dict[str, Any]:
        """As the manifest and `inspect --json` have it."""
        content = asdict(self)
        content[EXTRA_FEATURES_KEY] = content.pop("extra_features")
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
    """Checks and copies an example's features. Strings become `bytes` in arrays of objects."""
    if not isinstance(features, Mapping):
        raise InputError(f"The features of {owner} must be a dict by name, not {features!r}.")
    arrays = {}
    for name, value in features.items():
        if not is_feature_name(name):
            raise InputError(
                f"{owner} has a feature called {name!r}. Give it a name of printable text, "
                f"other than {', '.join(RESERVED_NAMES)}."
            )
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


def fit_schema(known: Schema, own: Schema, name: str, converts_channels: bool = False) -> Schema:
    """Returns the dataset's schema after examples with the schema `own` have joined it.

    `own` must already have the extra features that `join_features` gives.
    """
    fitted = replace(known, extra_features=own.extra_features)
    own = replace(own, iscrowd=own.iscrowd or known.iscrowd)  # Where it is left out, it is 0.
    if own.features != fitted.features:
        raise InputError(
            f"{name} has the features {own.features}, but earlier examples have {fitted.features}."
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
    schema: Schema, examples: Iterable[Example], stored: Schema | None = None
) -> Schema:
    """Sets `boxes`, `iscrowd` and the extra features. `stored` is the schema to append to."""
    boxes = iscrowd = False
    extra = stored.extra_features if stored else None
    for example in examples:
        boxes |= example.boxes is not None
        iscrowd |= example.iscrowd is not None
        if example.features or extra != ():
            extra = join_features(extra, example, widen=stored is None)
    iscrowd |= bool(stored and stored.iscrowd)
    return replace(schema, boxes=boxes, iscrowd=iscrowd, extra_features=extra or ())
