"""The quickest way from an ordinary JPEG or PNG to a format that decodes fast.

It is for a folder's first epoch. `convert` takes longer, since it compares what it stores with the
pixels of a second decoder.
"""

import io
import struct
import zlib

import imagecodecs
import numpy as np

from liquid_tf.base import native
from liquid_tf.images import fast_decode
from liquid_tf.images.coefficients import Coefficients
from liquid_tf.images.formats import DCT, PACKED, Format
from liquid_tf.images.pixels import ImageHeader

_PNG_SIGNATURE_BYTES = len(fast_decode.PNG)
_PNG_METHODS = slice(26, 29)  # Of compression, filtering and interlacing.


def _jpeg_as_dct(data: bytes, header: ImageHeader, channels: int) -> bytes:
    if channels not in (header.channels, 3) or not fast_decode.jpeg_header(io.BytesIO(data)):
        return b""
    jpeg = Coefficients.read(data, (header.height, header.width, header.channels))
    return b"" if jpeg is None or jpeg.warning else jpeg.to_dct(header.orientation, channels)


def _png_stream(data: bytes) -> bytes:
    """Joins the IDAT chunks. It is empty if any chunk fails its checksum."""
    view, at, pieces = memoryview(data), _PNG_SIGNATURE_BYTES, []
    while at < len(data):
        size, kind = struct.unpack_from(">I4s", data, at)
        end = at + 8 + size
        if zlib.crc32(view[at + 4 : end]).to_bytes(4, "big") != data[end : end + 4]:
            return b""
        if kind == b"IDAT":
            pieces.append(view[at + 8 : end])
        at = end + 4
    return b"".join(pieces)


def _png_as_packed(data: bytes, header: ImageHeader, channels: int) -> bytes:
    """libdeflate takes well under half of the time of the zlib that libpng uses."""
    if channels != header.channels or any(data[_PNG_METHODS]):
        return b""
    if not fast_decode.png_header(data) or not fast_decode.png_is_bare(data):
        return b""
    rows = np.empty(header.height * (1 + header.width * channels), np.uint8)
    try:
        if len(imagecodecs.deflate_decode(_png_stream(data), out=rows.data)) != len(rows):
            return b""
    except (RuntimeError, ValueError):
        return b""
    pixels = np.empty((header.height, header.width, channels), np.uint8)
    failed = native.functions.liquid_unfilter_png(
        rows.ctypes, native.Shape.of(pixels), pixels.ctypes
    )
    return b"" if failed else PACKED.encode_pixels(pixels)


def encode_file(data: bytes, header: ImageHeader, channels: int) -> tuple[Format, bytes]:
    """Gives no bytes unless the file is sound, has 8 bits, and would keep Pillow's pixels."""
    if data.startswith(fast_decode.JPEG):
        return DCT, _jpeg_as_dct(data, header, channels)
    is_png = data.startswith(fast_decode.PNG) and header.dtype == "uint8"
    return PACKED, _png_as_packed(data, header, channels) if is_png else b""
