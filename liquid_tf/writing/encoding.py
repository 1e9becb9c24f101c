"""Turns one example into the bytes that are stored. It runs on many threads."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from liquid_tf import pictures
from liquid_tf.errors import InputError
from liquid_tf.example import Example, Picture
from liquid_tf.storage.manifest import Schema
from liquid_tf.storage.record import Stored, annotation_parts
from liquid_tf.writing.payloads import encode_array

Content = bytes | np.ndarray
# Gives an image its format and its payload.
Choose = Callable[[Content, pictures.Decoded], tuple[str, bytes]]


@dataclass(frozen=True)
class Encoded:
    stored: Stored
    input_bytes: dict[str, int]  # For the image's format, and for "mask".

    @classmethod
    def instead_of(cls, old: Stored, new: Stored) -> "Encoded":
        """For an example whose input was a stored one."""
        mask = {"mask": len(old.parts["mask"])} if "mask" in old.parts else {}
        return cls(new, {new.format: len(old.parts["image"]), **mask})


def _describe(picture: Picture, fallback: str) -> str:
    return fallback if isinstance(picture, Content) else str(picture)


def content(picture: Picture) -> Content:
    if isinstance(picture, Content):
        return picture
    try:
        return picture.read_bytes()
    except (FileNotFoundError, PermissionError) as error:
        raise InputError(f"{picture} cannot be read: {error.strerror or 'it is gone'}.") from None
    except OSError as error:  # Storage that fails is not a bad file, to be skipped.
        raise OSError(f"{picture} cannot be read: {error}") from error


def _size(data: Content) -> int:
    return len(data) if isinstance(data, bytes) else data.nbytes


def stored_name(example: Example) -> bytes:
    return example.name.encode(errors="backslashreplace")


def target_parts(
    example: Example, size: tuple[int, int], schema: Schema, exif: bool
) -> tuple[dict[str, bytes], dict[str, int]]:
    """The parts that follow an image of this size, and the input's bytes for a mask."""
    parts = annotation_parts(example, schema)
    if example.mask is None or not schema.mask_dtype:
        return parts, {}
    name = _describe(example.mask, f"The mask of {_describe(example.image, example.name)}")
    data = content(example.mask)
    ids = pictures.read_mask(data, name, exif) if isinstance(data, bytes) else data
    if ids.shape[:2] != size:
        raise InputError(
            f"{name} has {ids.shape[0]}x{ids.shape[1]} pixels, "
            f"but its image has {size[0]}x{size[1]}."
        )
    mask = encode_array(pictures.narrowed(ids, schema.mask_dtype, name), "packed")
    return {"mask": mask, **parts}, {"mask": _size(data)}


def encode_example(
    example: Example, number: int, choose: Choose, schema: Schema, exif: bool = True
) -> Encoded:
    name, data = _describe(example.image, example.name), content(example.image)
    if isinstance(data, bytes):
        decoded = pictures.read_image(data, schema.channels, name, exif, schema.dtype)
    else:
        decoded = pictures.Decoded(pictures.with_channels(data, schema.channels, name))
    height, width, _ = decoded.upright().shape
    pictures.check_limits(name, height, width, schema.channels * decoded.stored.itemsize)
    format, payload = choose(data, decoded)
    targets, input_bytes = target_parts(example, (height, width), schema, exif)
    parts = {"name": stored_name(example), "image": payload, **targets}
    label = -1 if example.label is None else example.label
    orientation = decoded.orientation if format == "source" else 1
    stored = Stored(number, height, width, label, example.weight, format, orientation, parts)
    return Encoded(stored, {format: _size(data), **input_bytes})
