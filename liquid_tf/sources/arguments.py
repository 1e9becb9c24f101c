"""Checks the arguments of `Writer.write`, and copies them so that the caller may reuse its own."""

import os
from collections.abc import Mapping, Set
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
from PIL import Image

from liquid_tf.base.errors import InputError, check_integer
from liquid_tf.base.native import MAX_CHANNELS
from liquid_tf.base.paths import locate_input
from liquid_tf.base.tf_compat import untensored
from liquid_tf.images.files import probe, probe_lossy, probe_mask
from liquid_tf.images.pixels import (
    SAMPLE_TYPES,
    ImageHeader,
    check_channels,
    check_limits,
    narrowed,
)
from liquid_tf.sources.targets import one_hot_refusal
from liquid_tf.storage.parts import Map, PartValue, Points, points_array
from liquid_tf.storage.schema import ImageLike, Schema

# Box labels are stored as float32, which holds no larger integers.
MAX_LABEL = 2**24 - 1


def plain(value: Any) -> Any:
    """A tensor or a NumPy scalar as Python's own number, bytes or array."""
    value = untensored(value)
    return value.item() if isinstance(value, np.generic | np.ndarray) and value.ndim == 0 else value


def _called(name: str) -> str:
    """An example that was given no name is known by its number."""
    return f"example {name}" if name.isdigit() else name


def _image_like(value: Any, name: str) -> ImageLike:
    value = plain(value)
    if isinstance(value, str | os.PathLike):
        return locate_input(os.fspath(value))
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    pixels = np.array(value, order="C")
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    if pixels.ndim != 3 or pixels.size == 0 or pixels.shape[2] > MAX_CHANNELS:
        raise InputError(
            f"{name} must be [height, width] or [height, width, 1 to {MAX_CHANNELS} channels], "
            f"but has the shape {pixels.shape}."
        )
    return pixels


def _probe(file: ImageLike, name: str) -> ImageHeader:
    return probe(file, name if isinstance(file, bytes) else str(file))


def _probe_lossless(file: ImageLike, name: str, is_mask: bool) -> ImageHeader:
    harm = "would become classes" if is_mask else "would become values"
    header = (probe_mask if is_mask else probe_lossy)(
        file, name if isinstance(file, bytes) else str(file)
    )
    if header.lossy:
        raise InputError(
            f"{name} is a JPEG or a lossy WebP, whose noise {harm}. Give a PNG or an array."
        )
    return header


def as_image(value: Any, name: str) -> tuple[ImageLike, ImageHeader]:
    name = f"The image of {_called(name)}" if name.isdigit() else name
    if isinstance(value, Image.Image) and value.mode not in ("L", "LA", "RGB", "RGBA", "I;16"):
        raise InputError(f'{name} is in Pillow\'s mode {value.mode}. Pass it as .convert("RGB").')
    image = _image_like(value, name)
    if not isinstance(image, np.ndarray):
        return image, _probe(image, name)
    if image.dtype.name not in SAMPLE_TYPES:
        raise InputError(f"{name} must be uint8, uint16, float16 or float32, but is {image.dtype}.")
    height, width, channels = image.shape
    check_channels(name, channels, image.dtype.name)
    check_limits(name, height, width, channels * image.itemsize)
    image = image.astype(image.dtype.name, copy=False)  # To our own byte order.
    return image, ImageHeader(channels, image.dtype.name)


def as_mask(value: Any, name: str) -> tuple[ImageLike, str]:
    """The mask, and the type to store it in, which decides its default ignore value.

    The width of an array such as int64 says nothing about its ids, so those decide.
    """
    name = f"The mask of {_called(name)}"
    mask = _image_like(value, name)
    if not isinstance(mask, np.ndarray):
        return mask, _probe_lossless(mask, name, is_mask=True).dtype
    if mask.dtype.kind not in "bui" or mask.shape[2] != 1:
        raise InputError(
            f"{name} must hold one integer class id a pixel, but is {mask.dtype} {mask.shape}."
        )
    dtype = "uint16" if mask.dtype.name == "uint16" or mask.max() > 255 else "uint8"
    return narrowed(mask.astype(np.uint8) if mask.dtype == bool else mask, dtype, name), dtype


def as_part(value: PartValue, key: str, name: str) -> PartValue:
    name = f"The part {key!r} of {_called(name)}"
    if isinstance(value, Points):
        return replace(value, data=points_array(value, name))
    data = value.data
    if isinstance(value, Map):
        data = _image_like(data, name)
        if not isinstance(data, np.ndarray):
            _probe_lossless(data, name, is_mask=False)
            return replace(value, data=data)
        if data.dtype.kind in "bui":
            data = narrowed(data, "uint8" if data.itemsize == 1 else "uint16", name)
    return replace(value, data=as_image(data, name)[0])


def as_target(
    value: Any, known: Schema | None, class_names: list[str] | None, highest: int, name: str
) -> np.ndarray | None:
    """Several labels as int64, or real values as float32. It is None for one class.

    `highest` is the highest label of the earlier examples.
    """
    value, target = plain(value), known and known.target
    is_list = isinstance(value, list | tuple | Set | np.ndarray)
    items = np.array(sorted(value) if isinstance(value, Set) else value, object)
    is_real = any(isinstance(plain(item), float) for item in items.flat)
    if target.dtype == "float32" if target else is_real and (is_list or not class_names):
        numbers = all(isinstance(plain(item), Real) for item in items.flat)
        if not numbers or items.size == 0:
            raise InputError(f"The label of {_called(name)} must be numbers, not {value!r:.80}.")
        return items.astype(np.float32)
    if not (is_list or target):
        return None
    if items.ndim == 1 and items.size and all(isinstance(plain(item), bool) for item in items):
        items = np.flatnonzero(items)
    labels = [as_label(item, class_names, name) for item in np.atleast_1d(items)]
    if len(set(labels)) < len(labels):
        raise InputError(
            f"The labels of {_called(name)} name a class twice: {value!r:.80}. List the classes "
            "that it has, or give a boolean for every class."
        )
    if list(map(plain, items.flat)) == [1, 0] and max(highest + 1, len(class_names or ())) <= 2:
        raise one_hot_refusal(_called(name))
    return np.array(sorted(labels), np.int64)


def as_label(value: Any, class_names: list[str] | None, name: str) -> int:
    value, name = plain(value), _called(name)
    value = value.decode() if isinstance(value, bytes) else value
    if isinstance(value, str):
        if value not in (class_names or ()):
            raise InputError(f"The label {value!r} of {name} is not among Writer's class_names.")
        return (class_names or []).index(value)
    check_integer(
        f"The label of {name}", value, 0, len(class_names) - 1 if class_names else MAX_LABEL
    )
    return value


def as_boxes(
    value: Any, class_names: list[str] | None, name: str
) -> tuple[np.ndarray, np.ndarray | None]:
    """An example's `boxes` and `iscrowd`."""
    name = _called(name)
    form = '{"boxes": [[x0, y0, x1, y1], ...], "labels": [...]}'
    if not isinstance(value, Mapping) or set(value) - {"iscrowd"} != {"boxes", "labels"}:
        raise InputError(
            f'The boxes of {name} must be given as {form}, with "iscrowd" if they have it.'
        )
    labels = [as_label(label, class_names, f"a box of {name}") for label in value["labels"]]
    corners = np.array(value["boxes"], np.float32)
    if corners.shape != (len(labels), 4) and (labels or corners.size):
        raise InputError(
            f"The boxes of {name} have the shape {corners.shape} and {len(labels)} labels. "
            f"Give them as {form}."
        )
    corners = corners.reshape(-1, 4)
    wrong = ~np.isfinite(corners).all(axis=1) | (corners[:, 2:] < corners[:, :2]).any(axis=1)
    if wrong.any():
        raise InputError(
            f"The box {corners[wrong][0].tolist()} of {name} is not [x0, y0, x1, y1] in pixels, "
            "with x0 <= x1 and y0 <= y1."
        )
    iscrowd = np.array(value.get("iscrowd", [0] * len(labels)))
    if iscrowd.shape != (len(labels),) or not set(iscrowd.tolist()) <= {0, 1}:
        raise InputError(
            f"iscrowd of {name} must be 0 or 1 for each of its {len(labels)} boxes, "
            f"but is {iscrowd.tolist()}."
        )
    boxes = np.column_stack([corners, np.array(labels, np.float32)])
    return boxes, iscrowd.astype(bool) if "iscrowd" in value else None
