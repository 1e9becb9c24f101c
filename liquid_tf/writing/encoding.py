"""Turns one example into the bytes that are stored. It runs on many threads."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tensorflow as tf

from liquid_tf import pictures
from liquid_tf.codec import encode
from liquid_tf.errors import InputError
from liquid_tf.example import Example, Picture
from liquid_tf.source_format import decode_source, is_source
from liquid_tf.storage.manifest import Schema
from liquid_tf.storage.record import Stored
from liquid_tf.writing.mix import AUTO

# Under "auto", an image is packed if that takes at most this many times the bytes of its file.
# Photos in PNG come to about 1, and JPEGs and screenshots to 2 or more.
_AUTO_GROWTH = 1.25


@dataclass(frozen=True)
class Encoded:
    stored: Stored
    input_bytes: dict[str, int]  # For the image's format, and for "mask".


def _describe(picture: Picture, fallback: str) -> str:
    return str(picture) if isinstance(picture, Path) else fallback


def _content(picture: Picture) -> bytes | np.ndarray:
    if not isinstance(picture, Path):
        return picture
    try:
        return picture.read_bytes()
    except OSError as error:
        raise InputError(f"{picture} cannot be read: {error.strerror}.") from None


def _size(content: bytes | np.ndarray) -> int:
    return len(content) if isinstance(content, bytes) else content.nbytes


def _loads_the_same(data: bytes | np.ndarray, decoded: pictures.Decoded) -> bool:
    """Whether the loader, given the file itself, would see exactly these pixels."""
    channels, dtype = decoded.stored.shape[2], tf.as_dtype(decoded.stored.dtype)
    if not isinstance(data, bytes) or not is_source(data, channels, dtype):
        return False
    try:
        return np.array_equal(decode_source(data, channels, dtype), decoded.stored)
    except tf.errors.InvalidArgumentError:
        return False


def _choose(data: bytes | np.ndarray, decoded: pictures.Decoded, wanted: str) -> tuple[str, bytes]:
    """The format that the image gets, and its payload."""
    if wanted == "source" and _loads_the_same(data, decoded):
        return "source", bytes(data)
    format = {"source": "dense", AUTO: "packed"}.get(wanted, wanted)
    payload = encode(decoded.upright(), format).numpy()
    if (
        wanted == AUTO
        and len(payload) > _AUTO_GROWTH * len(data)
        and _loads_the_same(data, decoded)
    ):
        return "source", bytes(data)
    return format, payload


def _mask(content: bytes | np.ndarray, name: str, size: tuple[int, ...], dtype: str) -> bytes:
    ids = pictures.read_mask(content, name) if isinstance(content, bytes) else content
    if ids.shape[:2] != size:
        raise InputError(
            f"{name} has {ids.shape[0]}x{ids.shape[1]} pixels, "
            f"but its image has {size[0]}x{size[1]}."
        )
    return encode(pictures.narrowed(ids, dtype, name), "packed").numpy()


def encode_example(example: Example, number: int, wanted: str, schema: Schema) -> Encoded:
    name, data = _describe(example.image, example.name), _content(example.image)
    with tf.device("/CPU:0"):
        if isinstance(data, bytes):
            decoded = pictures.read_image(data, schema.channels, name)
        else:
            decoded = pictures.Decoded(pictures.with_channels(data, schema.channels, name))
        height, width, _ = decoded.upright().shape
        pictures.check_limits(name, height, width, schema.channels * decoded.stored.itemsize)
        format, payload = _choose(data, decoded, wanted)
        parts = {"name": example.name.encode(errors="backslashreplace"), "image": payload}
        input_bytes = {format: _size(data)}
        if example.mask is not None and schema.mask_dtype:
            mask, mask_name = _content(example.mask), _describe(example.mask, f"The mask of {name}")
            parts["mask"] = _mask(mask, mask_name, (height, width), schema.mask_dtype)
            input_bytes["mask"] = _size(mask)
    if example.boxes is not None:
        parts["boxes"] = example.boxes.astype("<f4").tobytes()
    label = -1 if example.label is None else example.label
    orientation = decoded.orientation if format == "source" else 1
    stored = Stored(number, height, width, label, example.weight, format, orientation, parts)
    return Encoded(stored, input_bytes)
