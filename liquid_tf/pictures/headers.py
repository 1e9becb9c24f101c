"""Finds an image's size, channels and depth without decoding it."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

from PIL import ExifTags, Image, UnidentifiedImageError

from liquid_tf.errors import InputError
from liquid_tf.pictures import arrays, ordinary, tiff
from liquid_tf.pictures.pixels import Kind, as_orientation, check_limits

FORMAT_NAMES = "JPEG, PNG, BMP, GIF, WebP or TIFF"

_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF")
_MAGIC = re.compile(rb"(?s)\xff\xd8\xff|\x89PNG|BM.{13}\0\0\0|GIF8[79]a|RIFF....WEBP")
_HEAD = 32


def is_picture(head: bytes) -> bool:
    """`head` is at least the first 18 bytes of a file."""
    return bool(_MAGIC.match(head)) or head.startswith(tiff.MAGICS)


@contextmanager
def naming(name: str) -> Iterator[None]:
    """Whatever goes wrong inside names the file."""
    try:
        yield
    except (InputError, ConnectionError):
        raise
    except UnidentifiedImageError:
        raise InputError(f"{name} has a damaged or cut-off header.") from None
    # Decoders raise many kinds of error on damaged files.
    except Exception as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"{name} cannot be read: {cause}") from None


def pillow_image(file: BinaryIO) -> Image.Image:
    file.seek(0)
    return Image.open(file, formats=_FORMATS)


def pillow_orientation(image: Image.Image) -> int:
    """Decodes a PNG, whose EXIF may follow its pixels."""
    try:
        return as_orientation(image.getexif().get(ExifTags.Base.Orientation))
    except SyntaxError:  # The EXIF is damaged, which the pixels need not be.
        return 1


def pillow_kind(image: Any) -> Kind:
    alpha = image.mode[-1] in "Aa" or (image.mode == "P" and "transparency" in image.info)
    channels = (1 if image.mode in ("1", "L", "LA") else 3) + alpha
    height, width = image.height, image.width
    if image.format == "TIFF":  # Pillow gives the upright size, in some versions.
        height, width = (image.tag_v2[tag] for tag in (257, 256))
    orientation = 1 if image.format == "PNG" else pillow_orientation(image)
    return Kind(channels, "uint8", height, width, orientation)


def own_kind(file: BinaryIO, name: str) -> Kind | None:
    """None for the files that are left to Pillow."""
    head = file.read(_HEAD)
    if head.startswith(arrays.MAGIC):
        return arrays.kind(head)
    if not is_picture(head):
        raise InputError(f"{name} is not a {FORMAT_NAMES} file." if head else f"{name} is empty.")
    if len(head) < _HEAD:
        return None
    if head.startswith(ordinary.JPEG):
        return ordinary.jpeg_kind(file)
    if head.startswith(ordinary.PNG):
        return ordinary.png_kind(head)
    return tiff.kind(file, name) if head.startswith(tiff.MAGICS) else None


def within_limits(kind: Kind, name: str) -> Kind:
    if 0 in (kind.height, kind.width, kind.channels) or kind.dtype not in ("uint8", "uint16"):
        raise InputError(f"{name} has a damaged header.")
    check_limits(name, kind.height, kind.width, kind.channels * (1 + (kind.dtype == "uint16")))
    return kind


def probe(source: Any, name: str, thorough: bool = False) -> Kind:
    """Reads the header of a file's bytes, or of anything with `open`.

    A PNG may give its orientation anywhere, so that is found only if `thorough`.
    """
    with naming(name), io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as f:
        kind = within_limits(own_kind(f, name) or pillow_kind(pillow_image(f)), name)
        if thorough and f.seek(0) == 0 and f.read(len(ordinary.PNG)) == ordinary.PNG:
            data = ordinary.PNG + f.read()
            if not ordinary.png_is_bare(data):
                orientation = pillow_orientation(pillow_image(io.BytesIO(data)))
                return Kind(kind.channels, kind.dtype, kind.height, kind.width, orientation)
        return kind
