"""Reads the users' image and mask files. A file is judged by its bytes, never by its name."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, BinaryIO

import imagecodecs
import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from liquid_tf.base.errors import InputError
from liquid_tf.images import arrays, fast_decode, tiff
from liquid_tf.images.pixels import (
    ARRAY_MAGIC,
    MODES,
    Decoded,
    ImageHeader,
    array_header,
    array_of_file,
    as_orientation,
    check_channels,
    check_limits,
    is_float,
    with_channels,
    with_depth,
)

FORMAT_NAMES = "JPEG, PNG, BMP, GIF, WebP or TIFF"

_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF")
_MAGIC = re.compile(rb"(?s)\xff\xd8\xff|\x89PNG|BM.{13}\0\0\0|GIF8[79]a|RIFF....WEBP")
_HEAD = 32
_MOST_MASK_COLOURS = 64


def is_image(head: bytes) -> bool:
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
    if fast_decode.png_misplaces_header(file):  # Pillow goes by the last one, and we by the first.
        raise UnidentifiedImageError
    file.seek(0)
    return Image.open(file, formats=_FORMATS)


def pillow_orientation(image: Image.Image) -> int:
    """Decodes a PNG, whose EXIF may follow its pixels."""
    try:
        return as_orientation(image.getexif().get(ExifTags.Base.Orientation))
    except SyntaxError:  # The EXIF is damaged, which the pixels need not be.
        return 1


def pillow_header(image: Any) -> ImageHeader:
    alpha = image.mode[-1] in "Aa" or (image.mode == "P" and "transparency" in image.info)
    channels = (1 if image.mode in ("1", "L", "LA") else 3) + alpha
    height, width = image.height, image.width
    if image.format == "TIFF":  # Pillow gives the upright size, in some versions.
        height, width = (image.tag_v2[tag] for tag in (257, 256))
    orientation = 1 if image.format == "PNG" else pillow_orientation(image)
    palette = bytes(image.palette.palette) if image.mode == "P" else image.mode.encode()
    return ImageHeader(channels, "uint8", height, width, orientation, palette)


def own_header(file: BinaryIO, name: str) -> ImageHeader | None:
    """None for the files that are left to Pillow."""
    head = file.read(_HEAD)
    if head.startswith(ARRAY_MAGIC):
        return array_header(head)
    if arrays.is_array(head):
        return arrays.read_header(file, name)
    if not is_image(head):
        raise InputError(f"{name} is not a {FORMAT_NAMES} file." if head else f"{name} is empty.")
    if len(head) < _HEAD:
        return None
    if head.startswith(fast_decode.JPEG):
        return fast_decode.jpeg_header(file)
    if head.startswith(fast_decode.PNG):
        return fast_decode.png_header(head)
    return tiff.read_header(file, name) if head.startswith(tiff.MAGICS) else None


def within_limits(header: ImageHeader, name: str) -> ImageHeader:
    if min(header.height, header.width, header.channels) < 1:
        raise InputError(f"{name} has a damaged header.")
    check_channels(name, header.channels, header.dtype)
    pixel_bytes = header.channels * np.dtype(header.dtype).itemsize
    check_limits(name, header.height, header.width, pixel_bytes)
    return header


def probe(source: Any, name: str, thorough: bool = False) -> ImageHeader:
    """Reads the header of a file's bytes, or of anything with `open`.

    A PNG may give its orientation anywhere, so that is found only if `thorough`.
    """
    with naming(name), io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as f:
        header = within_limits(own_header(f, name) or pillow_header(pillow_image(f)), name)
        if thorough and f.seek(0) == 0 and f.read(len(fast_decode.PNG)) == fast_decode.PNG:
            data = fast_decode.PNG + f.read()
            if not fast_decode.png_is_bare(data):
                orientation = pillow_orientation(pillow_image(io.BytesIO(data)))
                return replace(header, orientation=orientation)
        return header


def is_lossy(start: bytes) -> bool:
    """Whether a file that starts with these bytes is a JPEG or a lossy WebP."""
    return start.startswith(fast_decode.JPEG) or start[8:16] == b"WEBPVP8 "


def probe_lossy(source: Any, name: str) -> ImageHeader:
    """As `probe`, but also says whether the file is lossy."""
    with naming(name), io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as f:
        lossy = is_lossy(f.read(_HEAD))
        f.seek(0)
        header = within_limits(own_header(f, name) or pillow_header(pillow_image(f)), name)
        return replace(header, lossy=lossy)


def _check_ids(dtype: np.dtype | str, name: str) -> None:
    if is_float(dtype):
        raise InputError(
            f"{name} holds floating-point samples, but a mask holds class ids. Store it as a map, "
            "with the option maps or liquid_tf.Map."
        )


def probe_mask(source: Any, name: str) -> ImageHeader:
    """As `probe_lossy`. The width of a .npy file's integers says nothing, so its ids decide."""
    header = probe_lossy(source, name)
    _check_ids(header.dtype, name)
    if header.dtype == "uint16":
        with (
            naming(name),
            io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as f,
        ):
            if arrays.has_wide_small_integers(f):
                return replace(header, dtype="uint8")
    return header


def probe_map(source: Any, name: str) -> ImageHeader:
    """The header of what `read_map` gives."""
    header = probe(source, name, thorough=True)
    has_palette = header.palette.decode("latin-1") not in ("", "1", *MODES.values())
    return replace(header, channels=1) if has_palette else header


def _by_pillow(data: bytes, channels: int | None, name: str) -> Decoded:
    image = pillow_image(io.BytesIO(data))
    header = within_limits(pillow_header(image), name)
    image.load()
    bits = data[24] if image.format == "PNG" and image.mode == "L" else 8
    stretch = 255 // (2**bits - 1)  # Pillow spreads 2 and 4 bits over 0 to 255.
    if channels is None and image.mode in ("1", "P", *MODES.values()):
        pixels = np.asarray(image).astype(np.uint8) // stretch
    else:
        if bits < 8 and image.info.get("transparency", 255) < 2**bits:
            image.info["transparency"] *= stretch
        mode = MODES.get(channels or 3, MODES[header.channels])
        if image.mode == "P":
            image = image.convert(MODES[header.channels]) if header.channels == 4 else image
        pixels = np.asarray(image if image.mode == mode else image.convert(mode))
    pixels = np.atleast_3d(pixels)
    if data.startswith(tiff.MAGICS):  # Pillow has turned it already.
        return Decoded.from_upright(pixels, header.orientation)
    return Decoded(pixels, pillow_orientation(image))


def _deep_png(data: bytes, header: ImageHeader, channels: int | None) -> Decoded:
    # Pillow cuts it to 8 bits, but finds the orientation, and whether the file is whole.
    image = pillow_image(io.BytesIO(data))
    image.load()
    pixels = np.atleast_3d(imagecodecs.png_decode(data))  # A transparent colour becomes alpha.
    pixels = pixels if channels else pixels[..., : header.channels]
    return Decoded(pixels, pillow_orientation(image))


def _decode(data: bytes, channels: int | None, name: str) -> Decoded:
    """The result may still have its own channels. Without `channels`, palettes give indices."""
    with naming(name):
        file = io.BytesIO(data)
        if header := own_header(file, name):
            within_limits(header, name)
            if data.startswith(ARRAY_MAGIC):
                return Decoded(array_of_file(data))
            if arrays.is_array(data):
                return Decoded(arrays.decode(data, header, name))
            if data.startswith(tiff.MAGICS):
                return Decoded(tiff.decode(file, header, name), header.orientation)
            if decoded := fast_decode.decode(data, header, channels or header.channels):
                return decoded
            if header.dtype == "uint16":
                return _deep_png(data, header, channels)
        return _by_pillow(data, channels, name)


def read_image(
    data: bytes, channels: int, name: str, exif: bool = True, dtype: str | None = None
) -> Decoded:
    own = _decode(data, channels, name)
    pixels = with_channels(with_depth(own.stored, dtype, name), channels, name)
    as_it_was = own.stored.shape[2] == channels or (own.stored.shape[2], channels) == (1, 3)
    as_is = own.loads_as_is and as_it_was and pixels.dtype == own.stored.dtype
    return Decoded(pixels, own.orientation if exif else 1, as_is, own.jpeg)


def read_mask(data: bytes, name: str, exif: bool = True) -> np.ndarray:
    """The class ids, upright, as [height, width, 1]. A palette mask's ids are its indices."""
    own = _decode(data, None, name)
    ids = own.stored
    _check_ids(ids.dtype, name)
    if ids.shape[2] > 4:
        raise InputError(f"{name} has {ids.shape[2]} channels, but a mask has one class a pixel.")
    if ids.shape[2] >= 3 and np.any(ids[..., 1:3] != ids[..., :1]):
        raise InputError(f"{name} holds colours, not class ids. Say which is which in color_map.")
    if ids.shape[2] in (2, 4) and np.ptp(ids[..., -1]) > 0:
        raise InputError(f"{name} has uneven transparency, so its class ids are unclear.")
    return Decoded(ids[..., :1], own.orientation if exif else 1).upright()


def read_map(data: bytes, name: str, exif: bool = True) -> np.ndarray:
    """The file's own values, upright. Those of a palette image are its indices."""
    own = _decode(data, None, name)
    return Decoded(own.stored, own.orientation if exif else 1).upright()


def mask_colours(data: bytes, name: str) -> dict[int, tuple[int, ...]]:
    """The colour in which a viewer shows each id that a mask uses."""
    ids, places = np.unique(read_mask(data, name, exif=False), return_index=True)
    colours = read_image(data, 3, name, exif=False).stored.reshape(-1, 3)[places]
    return dict(zip(ids.tolist(), map(tuple, colours.tolist()), strict=True))


def looks_like_mask(data: bytes) -> bool:
    """Whether nearly all pixels have one of a few colours, as no photograph does."""
    pixels = np.ascontiguousarray(read_image(data, 3, "", dtype="uint8").stored)
    if is_lossy(data):  # Noise blurs the colours, so only black and white can be recognised.
        planes = pixels.transpose(2, 0, 1).copy()  # NumPy is slow along a short last axis.
        extremes = np.mean(planes.max(axis=0) < 32), np.mean(planes.min(axis=0) > 223)
        return bool(min(extremes) > 0.005 and sum(extremes) > 0.98)
    counts = [count for count, _ in Image.fromarray(pixels).getcolors(_MOST_MASK_COLOURS) or ()]
    return len(counts) > 1 and bool(np.median(counts) > 3)  # Smoothed edges have rare colours.


def is_drawn_in_alpha(data: bytes, name: str) -> bool:
    """Whether dropping alpha would erase the image: what shows has the colour of what is hidden."""
    pixels = read_image(data, 4, name, dtype="uint8").stored
    colours, alpha = pixels[..., :3], pixels[..., 3]
    low, high = int(alpha.min()), int(alpha.max())
    if high - low < 64:
        return False
    shown = alpha > (low + high) // 2
    ground = np.median(colours[~shown], axis=0).astype(np.int16)
    return bool(np.mean(np.abs(colours[shown] - ground).max(axis=1) <= 8) > 0.9)
