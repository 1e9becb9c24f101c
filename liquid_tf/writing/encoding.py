"""Turns one example into the bytes that are stored. It runs on many threads."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from liquid_tf.base.errors import InputError, printable
from liquid_tf.images.files import read_image, read_mask
from liquid_tf.images.formats import MASK_FORMAT, Encodings, Format
from liquid_tf.images.pixels import Decoded, check_limits, narrowed, with_channels
from liquid_tf.storage.records import Record, annotation_parts
from liquid_tf.storage.schema import Example, ImageLike, Schema

Content = bytes | np.ndarray

# What a mask holds: only 0; 0 and white, which is its type's largest value; or other class ids.
BLANK_MASK, BINARY_MASK, CLASS_MASK = "blank", "binary", "classes"


@dataclass(frozen=True)
class Encoded:
    record: Record
    input_bytes: dict[str, int]  # For the image's format, and for "mask".
    mask_kind: str | None = None

    @classmethod
    def from_record(cls, old: Record, new: Record) -> "Encoded":
        """For a record that was made from the record `old`, and not from a file."""
        mask = {"mask": len(old.parts["mask"])} if "mask" in old.parts else {}
        return cls(new, {new.format.name: len(old.parts["image"]), **mask})


def _describe(image: ImageLike, fallback: str) -> str:
    return fallback if isinstance(image, Content) else str(image)


def read_content(image: ImageLike) -> Content:
    if isinstance(image, Content):
        return image
    try:
        return image.read_bytes()
    except (FileNotFoundError, PermissionError) as error:
        raise InputError(f"{image} cannot be read: {error.strerror or 'it is gone'}.") from None
    except OSError as error:  # A failure of the storage is no bad file, and is never skipped.
        raise OSError(printable(f"{image} cannot be read: {error}")) from error


def _size(data: Content) -> int:
    return len(data) if isinstance(data, bytes) else data.nbytes


def stored_name(example: Example) -> bytes:
    return example.name.encode(errors="backslashreplace")


def mask_kind(ids: np.ndarray) -> str:
    highest = ids.max()
    if highest == 0:
        return BLANK_MASK
    is_white = highest == np.iinfo(ids.dtype).max
    if is_white and np.count_nonzero(ids) == np.count_nonzero(ids == highest):
        return BINARY_MASK
    return CLASS_MASK


class EncodedTargets(NamedTuple):
    parts: dict[str, bytes]  # Those that follow the image.
    input_bytes: dict[str, int]
    mask_kind: str | None


def encode_targets(
    example: Example, size: tuple[int, int], schema: Schema, exif: bool
) -> EncodedTargets:
    """Encodes the mask, the boxes and the extra features that go with an image of this size."""
    parts = annotation_parts(example, schema)
    if example.mask is None or not schema.mask_dtype:
        return EncodedTargets(parts, {}, None)
    name = _describe(example.mask, f"The mask of {_describe(example.image, example.name)}")
    data = read_content(example.mask)
    ids = read_mask(data, name, exif) if isinstance(data, bytes) else data
    if ids.shape[:2] != size:
        raise InputError(
            f"{name} has {ids.shape[0]}x{ids.shape[1]} pixels, "
            f"but its image has {size[0]}x{size[1]}."
        )
    ids = narrowed(ids, schema.mask_dtype, name)
    parts = {"mask": MASK_FORMAT.encode_pixels(ids), **parts}
    return EncodedTargets(parts, {"mask": _size(data)}, mask_kind(ids))


def open_image(example: Example, schema: Schema, exif: bool) -> Encodings:
    return decode_image(example, read_content(example.image), schema, exif)


def decode_image(example: Example, data: Content, schema: Schema, exif: bool) -> Encodings:
    name = _describe(example.image, example.name)
    if isinstance(data, bytes):
        decoded = read_image(data, schema.channels, name, exif, schema.dtype)
    else:
        decoded = Decoded(with_channels(data, schema.channels, name))
    height, width, _ = decoded.upright().shape
    check_limits(name, height, width, schema.channels * decoded.stored.itemsize)
    return Encodings(data, decoded)


def encode_example(
    example: Example, image: Encodings, number: int, format: Format, schema: Schema, exif: bool
) -> Encoded:
    height, width, _ = image.decoded.upright().shape
    targets = encode_targets(example, (height, width), schema, exif)
    parts = {"name": stored_name(example), "image": b"", **targets.parts}
    label = -1 if example.label is None else example.label
    record = Record(number, height, width, label, example.weight, format, 1, parts)
    input_bytes = {format.name: _size(image.original), **targets.input_bytes}
    return Encoded(record.with_image(image, format), input_bytes, targets.mask_kind)
