"""Turns one example into the bytes that are stored. It runs on many threads."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from liquid_tf.base.errors import InputError, printable
from liquid_tf.images.files import read_image, read_mask
from liquid_tf.images.formats import MASK_FORMAT, Encodings, Format
from liquid_tf.images.pixels import Decoded, check_limits, narrowed, with_channels
from liquid_tf.images.shrinking import Shrink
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
    displaced_from: str | None = None  # The format that it was assigned, if that cannot hold it.
    corruption: str = ""  # libjpeg-turbo's complaint about its file.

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
    size = example.shrink.original_size if example.shrink else size
    if ids.shape[:2] != size:
        raise InputError(
            f"{name} has {ids.shape[0]}x{ids.shape[1]} pixels, "
            f"but its image has {size[0]}x{size[1]}."
        )
    ids = narrowed(example.shrink.mask(ids) if example.shrink else ids, schema.mask_dtype, name)
    parts = {"mask": MASK_FORMAT.encode_pixels(ids), **parts}
    return EncodedTargets(parts, {"mask": _size(data)}, mask_kind(ids))


def open_image(example: Example, schema: Schema, exif: bool) -> Encodings:
    return decode_image(example, read_content(example.image), schema, exif)


def _decoded(data: Content, schema: Schema, name: str, exif: bool) -> Decoded:
    if isinstance(data, bytes):
        return read_image(data, schema.channels, name, exif, schema.dtype)
    return Decoded(with_channels(data, schema.channels, name))


class Shrunken(Encodings):
    """A smaller image, which keeps of the large one only what a summary reports."""

    def __init__(self, large: Encodings, shrink: Shrink, schema: Schema, name: str) -> None:
        small = shrink.image(large.decoded.upright())
        super().__init__(small, _decoded(small, schema, name, exif=False))
        self.input_bytes, self._corruption = _size(large.original), large.corruption

    @property
    def corruption(self) -> str:
        return self._corruption


def decode_image(example: Example, data: Content, schema: Schema, exif: bool) -> Encodings:
    name = _describe(example.image, example.name)
    decoded = _decoded(data, schema, name, exif)
    height, width, _ = decoded.upright().shape
    check_limits(name, height, width, schema.channels * decoded.stored.itemsize)
    if example.shrink is None:
        return Encodings(data, decoded)
    if (height, width) != example.shrink.original_size:
        raise InputError(f"{name} has {height}x{width} pixels, unlike the header that was read.")
    return Shrunken(Encodings(data, decoded), example.shrink, schema, name)


def encode_example(
    example: Example, image: Encodings, number: int, assigned: Format, schema: Schema, exif: bool
) -> Encoded:
    format = image.nearest(assigned)
    height, width, _ = image.decoded.upright().shape
    targets = encode_targets(example, (height, width), schema, exif)
    parts = {"name": stored_name(example), "image": b"", **targets.parts}
    label = -1 if example.label is None else example.label
    record = Record(number, height, width, label, example.weight, format, 1, parts)
    given = image.input_bytes if isinstance(image, Shrunken) else _size(image.original)
    return Encoded(
        record.with_image(image, format),
        {format.name: given, **targets.input_bytes},
        targets.mask_kind,
        displaced_from=None if format is assigned else assigned.name,
        corruption=image.corruption,
    )
