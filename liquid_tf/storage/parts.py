"""The typed parts of an example, which one draw of the geometry moves together."""

import math
import re
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from liquid_tf.base.errors import InputError, check_choice
from liquid_tf.base.tf_compat import untensored
from liquid_tf.images.files import probe, probe_map
from liquid_tf.images.pixels import ImageHeader, check_channels, is_float

IMAGE, MAP, POINTS, BOXES = "image", "map", "points", "boxes"
MAP_KINDS = ("values", "ids", "depth", "disparity")
MOST_SCALE = 64

Pairs = tuple[tuple[int, int], ...]


@dataclass(frozen=True, eq=False)
class Image:
    """Another image of an example, which is cropped, flipped and augmented with the first.

    It may be a whole number of times as large as the first. Its output is then as much larger.

    Example:
        writer.write(small, features={"large": liquid_tf.Image(large, target=True)})

    Attributes:
        data: An array, the path of an image file, or such a file's bytes.
        target: Whether it takes only the geometry, and no change of colour, blur or erasing.
    """

    data: Any
    _: KW_ONLY
    target: bool = False

    def __post_init__(self) -> None:
        check_choice("target", self.target, (False, True))


@dataclass(frozen=True, eq=False)
class Map:
    """A value for each pixel, such as an id or a depth. Resizing takes the nearest pixel.

    Example:
        writer.write(image, features={"depth": liquid_tf.Map(depth, fill=float("nan"))})

    Attributes:
        data: An array of integers up to 65535, float16 or float32, a path, or a file's bytes.
        fill: The value that pads it. The default is NaN for floats. For integers it is 0 in a depth
            or a disparity, the type's largest value among ids, and otherwise 255 in 8 bits and 0
            in 16.
        kind: "values", "ids", "depth" or "disparity". A disparity scales with the width.
    """

    data: Any
    _: KW_ONLY
    fill: float | None = None
    kind: str = "values"

    def __post_init__(self) -> None:
        check_choice("kind", self.kind, MAP_KINDS)
        if self.fill is not None and not isinstance(self.fill, Real):
            raise InputError(f"fill must be a number, but is {self.fill!r}.")


@dataclass(frozen=True, eq=False)
class Points:
    """Keypoints, as x and y in pixels of the first image, and a visibility that is 0 if hidden.

    Example:
        eyes = liquid_tf.Points([[12, 20, 2], [8, 20, 2]], names=["left_eye", "right_eye"])
        writer.write(image, features={"eyes": eyes})

    Attributes:
        data: [points, 3], or [boxes, points, 3] with a row for each of the example's boxes. Without
            the third column, all points are visible.
        pairs: The indices of each left point and its right one, which swap on a flip. Pass () if
            the points have no sides. Without `pairs` or `names`, the loader refuses to flip them.
        names: The name of each point, such as "left_eye", from which `pairs` follows.
    """

    data: Any
    _: KW_ONLY
    pairs: Sequence[Sequence[int]] | None = None
    names: Sequence[str] | None = None


PartValue = Image | Map | Points


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


@dataclass(frozen=True)
class Part:
    """What one typed part is like in every example of a dataset."""

    name: str
    kind: str  # IMAGE, MAP, POINTS or BOXES.
    channels: int = 0  # It is 0 unless the part is pixels.
    dtype: str = "float32"
    scale: int = 1  # Its sides are this many times those of the first image.
    target: bool = False
    fill: str = "0"  # As text, since JSON has no NaN.
    disparity: bool = False
    per_box: bool = False
    count: int | None = None  # Of points, for each box if `per_box`. None if it varies.
    pairs: Pairs | None = None

    @property
    def is_pixels(self) -> bool:
        return self.kind in (IMAGE, MAP)

    @property
    def column(self) -> str:
        """Its key in a record's parts and in the index."""
        if self.name in ("image", "mask", "boxes"):  # Format version 1 gave these their keys.
            return self.name
        return f"{'pixels' if self.is_pixels else 'points'}/{self.name}"

    @property
    def pixel_bytes(self) -> int:
        """Its bytes for each pixel of the first image."""
        return self.channels * np.dtype(self.dtype).itemsize * self.scale**2

    @property
    def description(self) -> str:
        """Such as "target image, 3 channels of uint8, 4 times as large"."""
        if not self.is_pixels:
            count = "any number of" if self.count is None else self.count
            sides = "unknown sides" if self.pairs is None else _counted(len(self.pairs), "pair")
            return f"{count} points{' for each box' * self.per_box}, {sides}"
        kind = "disparity" if self.disparity else f"{'target ' * self.target}{self.kind}"
        words = [kind, f"{_counted(self.channels, 'channel')} of {self.dtype}"]
        if self.scale > 1:
            words.append(f"{self.scale} times as large")
        if self.kind == MAP:
            words.append(f"fill {self.fill}")
        return ", ".join(words)


def is_pixel_column(column: str) -> bool:
    return column in ("image", "mask") or column.startswith("pixels/")


# Points.

_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_OTHER_SIDE = {"left": "right", "right": "left", "l": "r", "r": "l"}


def pairs_of_names(names: Sequence[str]) -> Pairs | None:
    """Pairs names such as "left_eye", "LEye" or "eye.l". It is None unless they settle it."""
    words = [tuple(word.lower() for word in _WORDS.findall(name)) for name in names]
    places = {own: place for place, own in enumerate(words)}
    twins = [places.get(tuple(_OTHER_SIDE.get(word, word) for word in own)) for own in words]
    if None in twins or len(places) < len(words):
        return None
    pairs = tuple((place, twin) for place, twin in enumerate(twins) if twin and place < twin)
    return pairs or None  # Names such as "1" and "2" do not say that there are no sides.


def are_pairs(pairs: Pairs, count: int | None) -> bool:
    places = [place for pair in pairs for place in pair]
    return len(set(places)) == len(places) and all(0 <= place < (count or 0) for place in places)


def _pairs(points: Points, count: int, what: str) -> Pairs | None:
    if points.pairs is None:
        if points.names is not None and len(points.names) != count:
            raise InputError(f"{what} has {count} points, but {len(points.names)} names.")
        return None if points.names is None else pairs_of_names(points.names)
    given = np.array(points.pairs, object)
    is_table = given.shape[1:] == (2,) and all(isinstance(n, int | np.integer) for n in given.flat)
    pairs = tuple(sorted((int(min(p)), int(max(p))) for p in given)) if is_table else ()
    if (given.size and not is_table) or not are_pairs(pairs, count):
        raise InputError(
            f"The pairs of {what} must be pairs of distinct indices below {count}, such as "
            f"[(1, 2), (3, 4)], but are {points.pairs!r:.80}."
        )
    return pairs


def points_array(points: Points, what: str) -> np.ndarray:
    """A copy as float32, with three columns. An empty list has the shape (0,)."""
    try:
        array = np.array(untensored(points.data), np.float32)
    except (TypeError, ValueError):
        array = np.zeros((), np.float32)
    if array.shape == (0,):
        return array
    if array.ndim not in (2, 3) or array.shape[-1] not in (2, 3) or 0 in array.shape[1:]:
        raise InputError(
            f"{what} must be [points, 3] or [boxes, points, 3], with x, y and a visibility, but is "
            f"{points.data!r:.80}."
        )
    if array.shape[-1] == 2:
        array = np.concatenate([array, np.ones_like(array[..., :1])], axis=-1)
    visibility = array[..., 2]
    if not (np.isfinite(array[visibility != 0]).all() and (visibility >= 0).all()):
        raise InputError(
            f"{what} has a visibility below 0, or a visible point that is not finite. Give a point "
            "that is missing the visibility 0."
        )
    return array


def points_part(known: Part | None, name: str, points: Points, boxes: Any, what: str) -> Part:
    """Returns a part that holds these points, and those of earlier examples if it is `known`."""
    array = points_array(points, what)
    if array.ndim == 1:
        if known is None and boxes is not None:
            raise InputError(
                f"{what} is an empty list, but the first example must show the shape of its "
                "points. Give an array such as np.zeros((0, 17, 3))."
            )
        array = np.zeros((0, known.count or 0, 3) if known and known.per_box else (0, 3))
    per_box, count = array.ndim == 3, array.shape[-2]
    if per_box and (boxes is None or len(boxes) != len(array)):
        raise InputError(
            f"{what} has points for {len(array)} boxes, but the example has "
            f"{'no' if boxes is None else len(boxes)} boxes."
        )
    own = Part(name, POINTS, per_box=per_box, count=count, pairs=_pairs(points, count, what))
    if known and known.count != count and not (per_box or known.per_box or known.pairs):
        return replace(own, count=None)
    return own


# Images and maps.


def _header(value: Image | Map, what: str) -> ImageHeader:
    data = value.data
    if isinstance(data, np.ndarray):
        return ImageHeader(data.shape[2], data.dtype.name, *data.shape[:2])
    name = what if isinstance(data, bytes) else str(data)
    return probe(data, name, thorough=True) if isinstance(value, Image) else probe_map(data, name)


def _fill(value: Map, dtype: str, what: str) -> str:
    if is_float(dtype):
        with np.errstate(over="ignore"):
            fill = np.dtype(dtype).type(math.nan if value.fill is None else value.fill)
        if np.isinf(fill) and not math.isinf(value.fill or 0):
            raise InputError(f"The fill of {what} is {value.fill}, too large for {dtype}.")
        return str(fill)
    most = int(np.iinfo(dtype).max)
    if value.fill is None:
        has_ids = value.kind == "ids" or (value.kind, dtype) == ("values", "uint8")
        return str(most if has_ids else 0)
    if not (0 <= value.fill <= most and value.fill % 1 == 0):
        raise InputError(
            f"{what} is {dtype}, so its fill must be an integer from 0 to {most}, not {value.fill}."
        )
    return str(int(value.fill))


def scale_of(own: Sequence[int], size: Sequence[int], what: str) -> int:
    """How many times as large a part of the size `own` is as its image, of the size `size`."""
    scale = own[0] // size[0]
    if not 1 <= scale <= MOST_SCALE or tuple(own) != (scale * size[0], scale * size[1]):
        fix = "Make the smallest image the first." if own[0] < size[0] else "Crop it to fit."
        raise InputError(
            f"{what} has {own[0]}x{own[1]} pixels, but must have its image's {size[0]}x{size[1]}, "
            f"or a whole multiple up to {MOST_SCALE}. {fix}"
        )
    return scale


def pixel_part(
    known: Part | None, name: str, value: Image | Map, image: Any, what: str, exif: bool = True
) -> Part:
    """Returns the part of an Image or a Map, beside the example's first `image`.

    Only the first example's files are probed. Later ones are checked when they are encoded.
    """
    if known is None or not known.is_pixels or isinstance(value.data, np.ndarray):
        header = _header(value, what)
        channels, dtype = header.channels, header.dtype
        check_channels(what, channels, dtype)
        if known is None or isinstance(image, np.ndarray):
            size = _header(Image(image), f"The image beside {what}").size(exif)
            scale = scale_of(header.size(exif), size, what)
        else:
            scale = known.scale
        if known and isinstance(value, Image) and (channels, known.channels) == (1, 3):
            channels = 3
        if known and isinstance(value, Map) and not (is_float(dtype) or is_float(known.dtype)):
            dtype = known.dtype if value.data.max() <= np.iinfo(known.dtype).max else dtype
    else:
        channels, dtype, scale = known.channels, known.dtype, known.scale
    if isinstance(value, Image):
        return Part(name, IMAGE, channels, dtype, scale, target=bool(value.target))
    fill, disparity = _fill(value, dtype, what), value.kind == "disparity"
    return Part(name, MAP, channels, dtype, scale, fill=fill, disparity=disparity)
