"""Reads the users' image and mask files. A file is judged by its bytes, never by its name."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tensorflow as tf
from PIL import ExifTags, Image, UnidentifiedImageError

from liquid_tf import native
from liquid_tf.errors import InputError
from liquid_tf.source_format import decode_source, is_source

_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF")
_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
_PNG_CHANNELS = {0: 1, 2: 3, 4: 2, 6: 4}  # By colour type.


class NotAnImageError(InputError):
    pass


@dataclass(frozen=True, slots=True)
class Kind:
    """What a header says of an image's samples."""

    channels: int
    dtype: str
    height: int = 0
    width: int = 0


@dataclass(frozen=True)
class Decoded:
    stored: np.ndarray  # [height, width, channels], as the file lays it out.
    orientation: int = 1

    def upright(self) -> np.ndarray:
        pixels = self.stored.swapaxes(0, 1) if self.orientation >= 5 else self.stored
        down = -1 if self.orientation in (3, 4, 7, 8) else 1
        across = -1 if self.orientation in (2, 3, 6, 7) else 1
        return pixels[::down, ::across]


def check_limits(name: str, height: int, width: int, pixel_bytes: int) -> None:
    pixels = height * width
    too_many = pixels > native.MAX_PIXELS or pixels * pixel_bytes > native.MAX_IMAGE_BYTES
    if too_many or max(height, width) > native.MAX_SIDE:
        raise InputError(
            f"{name} has {height}x{width} pixels, past the limit of 2^28 pixels, 2^20 a side "
            "and 1 GiB. Cut it into tiles."
        )


@contextmanager
def _opened(source: Path | bytes, name: str) -> Iterator[tuple[Image.Image, bytes]]:
    """The image, and the file's first bytes. Whatever goes wrong inside names the file."""
    try:
        with source.open("rb") if isinstance(source, Path) else io.BytesIO(source) as file:
            head = file.read(26)
            with Image.open(file, formats=_FORMATS) as image:
                yield image, head
    except InputError:
        raise
    except UnidentifiedImageError:
        cause = (
            "is not a JPEG, PNG, BMP, GIF, WebP or TIFF that can be read" if head else "is empty"
        )
        raise NotAnImageError(f"{name} {cause}.") from None
    # Pillow's plug-ins raise many kinds of error on damaged files.
    except Exception as error:
        raise InputError(f"{name} cannot be read: {error}") from None


def _kind(image: Image.Image, head: bytes, name: str) -> Kind:
    if image.format == "PNG" and head[24] == 16:
        channels, dtype = _PNG_CHANNELS[head[25]], "uint16"
    elif image.mode.startswith("I"):
        channels, dtype = 1, "uint16"
    elif image.mode == "F":
        raise InputError(f"{name} holds floating-point samples. Only uint8 and uint16 are stored.")
    else:
        alpha = image.mode[-1] in "Aa" or (image.mode == "P" and "transparency" in image.info)
        channels, dtype = (1 if image.mode in ("1", "L", "LA") else 3) + alpha, "uint8"
    if image.format == "TIFF":
        _check_tiff(image, dtype, name)
    check_limits(name, image.height, image.width, channels * np.dtype(dtype).itemsize)
    return Kind(channels, dtype, image.height, image.width)


def _check_tiff(image: Image.Image, dtype: str, name: str) -> None:
    """Pillow would drop pages, samples or bits of these without a word."""
    tags = image.getexif()
    bits = np.max(tags.get(ExifTags.Base.BitsPerSample, 1))
    if getattr(image, "n_frames", 1) > 1:
        kind = "several pages"
    elif dtype == "uint8" and bits > 8:
        kind = f"several channels of {bits} bits"
    elif tags.get(ExifTags.Base.SamplesPerPixel, 1) > len(image.getbands()):
        kind = "extra channels"
    else:
        return
    raise InputError(f"{name} is a TIFF with {kind}. Read it yourself, and give Writer the array.")


def probe(source: Path | bytes, name: str) -> Kind:
    """Reads only the header."""
    with _opened(source, name) as (image, head):
        return _kind(image, head, name)


def _orientation(image: Image.Image) -> int:
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    return int(orientation) if orientation in range(1, 9) else 1


def _deep_samples(image: Image.Image, data: bytes, kind: Kind, name: str) -> np.ndarray:
    if image.format == "PNG":  # Pillow cuts all but grey to 8 bits.
        if kind.channels == 2:  # TensorFlow gives grey with alpha only as RGBA.
            return tf.io.decode_png(data, 4, tf.uint16).numpy()[..., 2:]
        return tf.io.decode_png(data, kind.channels, tf.uint16).numpy()
    return narrowed(np.asarray(image)[..., None], "uint16", name)


def narrowed(values: np.ndarray, dtype: str, name: str) -> np.ndarray:
    if values.dtype != dtype and (values.min() < 0 or values.max() > np.iinfo(dtype).max):
        raise InputError(
            f"{name} has values from {values.min()} to {values.max()}, which do not fit {dtype}."
        )
    return values.astype(dtype, copy=False)


def with_channels(pixels: np.ndarray, channels: int, name: str) -> np.ndarray:
    """Converts between grey, grey with alpha, RGB and RGBA as Pillow does, at either depth."""
    have = pixels.shape[2]
    if have == channels:
        return pixels
    if have not in _MODES or channels not in _MODES:
        raise InputError(f"{name} has {have} channels, which cannot be made into {channels}.")
    colour = pixels[..., : 1 if have < 3 else 3]
    if channels >= 3:
        colour = np.broadcast_to(colour, (*pixels.shape[:2], 3))
    elif have >= 3:
        luma = colour @ np.array([[19595], [38470], [7471]], np.uint32)
        colour = ((luma + 0x8000) >> 16).astype(pixels.dtype)
    if channels % 2 == 1:
        return colour
    opaque = np.full_like(pixels[..., :1], np.iinfo(pixels.dtype).max)
    return np.concatenate([colour, opaque if have % 2 else pixels[..., -1:]], axis=2)


def read_image(
    data: bytes, channels: int, name: str, exif: bool = True, dtype: str | None = None
) -> Decoded:
    with _opened(data, name) as (image, head):
        kind = _kind(image, head, name)
        image.load()  # Before the orientation is read, as loading a TIFF applies and removes it.
        if kind.dtype == "uint16":
            pixels = _deep_samples(image, data, kind, name)
        else:
            mode = _MODES.get(channels, "RGB")
            pixels = np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode)))
        return Decoded(with_channels(pixels, channels, name), _orientation(image) if exif else 1)


def read_mask(data: bytes, name: str, exif: bool = True) -> np.ndarray:
    """The class ids, upright, as [height, width, 1]. A palette mask's ids are its indices."""
    with _opened(data, name) as (image, head):
        kind = _kind(image, head, name)
        image.load()
        if kind.dtype == "uint16":
            ids = _deep_samples(image, data, kind, name)
        else:
            ids = np.atleast_3d(np.asarray(image).astype(np.uint8))
        if image.format == "PNG" and image.mode == "L" and head[24] < 8:
            ids //= 255 // (2 ** head[24] - 1)  # Pillow stretches 2 and 4 bits over 0 to 255.
        if ids.shape[2] >= 3 and np.any(ids[..., 1:3] != ids[..., :1]):
            raise InputError(
                f"{name} holds colours, not class ids. Save it as grey or palette PNG."
            )
        if ids.shape[2] in (2, 4) and np.ptp(ids[..., -1]) > 0:
            raise InputError(f"{name} has uneven transparency, so its class ids are unclear.")
        return Decoded(ids[..., :1], _orientation(image) if exif else 1).upright()


def loads_the_same(data: bytes | np.ndarray, decoded: Decoded) -> bool:
    """Whether the loader, given the file itself, would see exactly these pixels."""
    channels, dtype = decoded.stored.shape[2], tf.as_dtype(decoded.stored.dtype)
    if not isinstance(data, bytes) or not is_source(data, channels, dtype):
        return False
    try:
        return np.array_equal(decode_source(data, channels, dtype), decoded.stored)
    except tf.errors.InvalidArgumentError:
        return False
