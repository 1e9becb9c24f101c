"""Turns one example into the bytes that are stored. It runs on many threads."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from liquid_tf.base.errors import InputError, printable
from liquid_tf.images.files import probe, read_image, read_map, read_mask
from liquid_tf.images.formats import DCT, MASK_FORMAT, RAW, Encodings, Format
from liquid_tf.images.pixels import Decoded, check_limits, is_float, narrowed, with_channels
from liquid_tf.images.shrinking import Shrink, fits_jpeg
from liquid_tf.storage.parts import IMAGE, Part, is_pixel_column
from liquid_tf.storage.records import Record, annotation_parts, reopen_pixels
from liquid_tf.storage.schema import Example, ImageLike, Schema

Content = bytes | np.ndarray
_MOST_RECORD_BYTES = 2**31 - 2**20  # Protocol buffers end at 2 GiB.

# What a mask holds: only 0; 0 and white, which is its type's largest value; or other class ids.
BLANK_MASK, BINARY_MASK, CLASS_MASK = "blank", "binary", "classes"


@dataclass(frozen=True)
class Encoded:
    record: Record
    input_bytes: dict[str, int]  # For the image's format, and for each other column of pixels.
    mask_kind: str | None = None
    displaced_from: str | None = None  # The format that it was assigned, if that cannot hold it.
    corruption: str = ""  # libjpeg-turbo's complaint about its file.

    @classmethod
    def from_record(cls, old: Record, new: Record) -> "Encoded":
        """For a record that was made from the record `old`, and not from a file."""
        return cls(new, pixel_sizes(replace(old, format=new.format)))


def pixel_sizes(record: Record) -> dict[str, int]:
    """The bytes of each part that is pixels: by format for the first image, and else by column."""
    return {
        record.format.name if column == "image" else column: len(payload)
        for column, payload in record.parts.items()
        if is_pixel_column(column)
    }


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


def _read_mask(example: Example, size: tuple[int, int], dtype: str, exif: bool) -> Encodings:
    assert example.mask is not None
    name = _describe(example.mask, f"The mask of {_describe(example.image, example.name)}")
    data = read_content(example.mask)
    ids = read_mask(data, name, exif) if isinstance(data, bytes) else data
    size = example.shrink.original_size if example.shrink else size
    if ids.shape[:2] != size:
        raise InputError(
            f"{name} has {ids.shape[0]}x{ids.shape[1]} pixels, "
            f"but its image has {size[0]}x{size[1]}."
        )
    ids = narrowed(example.shrink.mask(ids) if example.shrink else ids, dtype, name)
    return Encodings(data, Decoded(ids))


def shrunken_part(part: Part, pixels: np.ndarray, first: Shrink) -> Encodings:
    """Shrinks a part as its first image is. A target and a map never become JPEG data."""
    is_lossy = not part.target and fits_jpeg(part.channels, part.dtype)
    shrink = first.times(part.scale, first.quality if is_lossy else None)
    if part.kind == IMAGE:
        small = shrink.image(pixels)
    else:
        small = (
            shrink.disparity(pixels, float(part.fill)) if part.disparity else shrink.mask(pixels)
        )
    if isinstance(small, bytes):
        return Encodings(small, read_image(small, part.channels, part.name, exif=False))
    return Encodings(small, Decoded(small))


def _read_part(example: Example, part: Part, size: tuple[int, int], exif: bool) -> Encodings:
    """Reads an Image or a Map, which must be like that of the first example."""
    given = example.extra_parts[part.name].data
    name = _describe(given, f"The part {part.name!r} of {example.name}")
    data = read_content(given)
    if not isinstance(data, bytes):
        channels, decoded = data.shape[2], Decoded(data)
    elif part.kind == IMAGE:
        channels = probe(data, name).channels
        decoded = read_image(data, part.channels, name, exif)
    else:
        decoded = Decoded(read_map(data, name, exif))
        channels = decoded.stored.shape[2]
    size = example.shrink.original_size if example.shrink else size
    pixels, wanted = decoded.upright(), (size[0] * part.scale, size[1] * part.scale)
    if pixels.shape[:2] != wanted:
        raise InputError(
            f"{name} has {pixels.shape[0]}x{pixels.shape[1]} pixels, but must have "
            f"{wanted[0]}x{wanted[1]} beside its image of {size[0]}x{size[1]}."
        )
    if part.kind != IMAGE and not (is_float(pixels.dtype) or is_float(part.dtype)):
        pixels = narrowed(pixels, part.dtype, name)
    is_grey_among_colour = part.kind == IMAGE and (channels, part.channels) == (1, 3)
    if pixels.dtype != part.dtype or not (channels == part.channels or is_grey_among_colour):
        raise InputError(
            f"{name} has {channels} channels of {pixels.dtype}, but the first example's "
            f"{part.name!r} has {part.channels} of {part.dtype}."
        )
    check_limits(name, *wanted, part.channels * pixels.itemsize)
    if example.shrink:
        return shrunken_part(part, with_channels(pixels, part.channels, name), example.shrink)
    if part.kind == IMAGE and isinstance(data, bytes):
        return Encodings(data, decoded)
    return Encodings(data, Decoded(with_channels(pixels, part.channels, name)))


def part_payload(part: Part, pixels: Encodings, assigned: Format) -> bytes:
    if part.kind != IMAGE:
        return pixels.payload(MASK_FORMAT)
    # The format was chosen for the first image, which may be a PNG. A JPEG's pixels would take
    # several times its bytes, and decode little faster.
    stays_jpeg = assigned is not RAW and DCT.holds(pixels)
    return pixels.payload(DCT if stays_jpeg else pixels.nearest_tiled(assigned))


def encode_targets(
    example: Example,
    size: tuple[int, int],
    schema: Schema,
    exif: bool,
    assigned: Format = MASK_FORMAT,
) -> EncodedTargets:
    """Encodes all that follows an image of this size, which was assigned that format."""
    parts, input_bytes, kind = {}, {}, None
    for part in schema.typed_parts[1:]:
        if part in schema.extra_parts and part.is_pixels:
            pixels = _read_part(example, part, size, exif)
        elif part.is_pixels and example.mask is not None:
            pixels = _read_mask(example, size, part.dtype, exif)
            kind = mask_kind(pixels.decoded.stored)
        else:
            continue
        parts[part.column] = part_payload(part, pixels, assigned)
        input_bytes[part.column] = _size(pixels.original)
    return EncodedTargets(parts | annotation_parts(example, schema), input_bytes, kind)


def reencode_parts(record: Record, schema: Schema, format: Format) -> Record:
    """Gives the images other than the first the tiled format that is nearest to `format`."""
    parts, owner = dict(record.parts), record.parts["name"].decode(errors="backslashreplace")
    for part in schema.extra_parts:
        if part.kind == IMAGE:
            pixels = reopen_pixels(part, parts[part.column], record.height, record.width, owner)
            parts[part.column] = part_payload(part, pixels, format)
    return replace(record, parts=parts)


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
    targets = encode_targets(example, (height, width), schema, exif, assigned)
    parts = {"name": stored_name(example), "image": b"", **targets.parts}
    size = len(image.payload(format)) + sum(map(len, parts.values()))
    if schema.extra_parts and size > _MOST_RECORD_BYTES:
        raise InputError(
            f"The parts of {example.name} take {size} bytes, past a record's limit of 2 GiB. "
            "Cut them into tiles."
        )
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
