"""The JPEG and PNG files that all decoders read alike, which is nearly all of them.

Pillow would hold the interpreter's lock for longer than a small one takes to decode, and its pixels
would have to be checked against the loader's by a second decode.
"""

import io
import logging
import re
import struct
from typing import BinaryIO

import imagecodecs
import numpy as np
from PIL import ExifTags, Image

from liquid_tf.images.coefficients import Coefficients
from liquid_tf.images.pixels import Decoded, ImageHeader, as_orientation

JPEG, PNG = b"\xff\xd8\xff", b"\x89PNG\r\n\x1a\n"
PNG_CHANNELS = {0: 1, 2: 3, 4: 2, 6: 4}  # By colour type.

_END, _SCAN, _APP1 = 0xD9, 0xDA, 0xE1
_HUFFMAN_FRAMES = (0xC0, 0xC1, 0xC2)
_MARKER = re.compile(rb"\xff[^\0\xd0-\xd7\xff]")  # Not a stuffed byte, a restart or padding.
_OTHER_SEGMENTS = frozenset({0xC4, 0xDB, 0xDD, 0xFE, *range(0xE0, 0xF0)})
_PNG_END = b"\0\0\0\0IEND\xaeB`\x82"
# Any chunk of text may hold EXIF or XMP.
_TEXT_CHUNKS = (b"tEXt", b"zTXt", b"iTXt")
_TURNING_KEYWORDS = (b"exif", b"Raw profile type exif", b"XML:com.adobe.xmp")

# libpng remarks on colour profiles, which we do not use, and names no file.
logging.getLogger("imagecodecs").addFilter(lambda record: "PNG warn" not in record.getMessage())


def jpeg_header(file: BinaryIO) -> ImageHeader | None:
    """For an 8-bit, Huffman-coded file of one or three components."""
    file.seek(2)
    frame, tag = None, None
    while len(head := file.read(4)) == 4 and head[0] == 0xFF:
        marker, size = head[1], (head[2] << 8 | head[3]) - 2
        if marker == _SCAN and frame:
            bits, height, width, channels = frame
            usual = bits == 8 and channels in (1, 3) and height and width
            return (
                ImageHeader(channels, "uint8", height, width, as_orientation(tag))
                if usual
                else None
            )
        if marker in _HUFFMAN_FRAMES and size >= 6:
            frame = struct.unpack_from(">BHHB", file.read(size))
        elif marker not in _OTHER_SEGMENTS or size < 0:
            break
        elif marker != _APP1:
            file.seek(size, 1)
        elif (segment := file.read(size)).startswith(b"Exif\0\0") and tag is None:
            exif = Image.Exif()
            try:
                exif.load(segment)
                tag = exif.get(ExifTags.Base.Orientation)
            except (SyntaxError, struct.error):  # Pillow, too, passes over EXIF that is damaged.
                tag = 1
        elif tag is None and b"tiff:Orientation" in segment:
            break
    return None


def _jpeg_markers(data: bytes) -> list[int]:
    """Up to its end, or to the first that is out of place."""
    markers, at = [], 2
    while found := _MARKER.search(data, at):
        at = found.end()
        markers.append(marker := data[at - 1])
        if marker not in _OTHER_SEGMENTS and marker not in (*_HUFFMAN_FRAMES, _SCAN):
            break
        at += int.from_bytes(data[at : at + 2], "big")
    return markers


def _decode_jpeg(data: bytes, header: ImageHeader) -> Decoded | None:
    pixels = np.empty((header.height, header.width, header.channels), np.uint8)
    jpeg = Coefficients.read(data, pixels.shape, pixels)
    # libjpeg makes up whatever follows a marker that is out of place.
    if jpeg is None or (jpeg.warning and _jpeg_markers(data)[-1:] != [_END]):
        return None
    return Decoded(pixels, header.orientation, loads_as_is=True, jpeg=jpeg)


def _decode_png(data: bytes) -> Decoded | None:
    if not png_is_bare(data):
        return None
    return Decoded(np.atleast_3d(imagecodecs.png_decode(data)), loads_as_is=True)


def png_header(head: bytes) -> ImageHeader | None:
    """For a file without a palette, of 8 or 16 bits a sample. Its orientation is not looked up."""
    chunk, width, height, bits, colour_type = struct.unpack_from(">4s2I2B", head, 12)
    if chunk == b"IHDR" and bits in (8, 16) and colour_type in PNG_CHANNELS and height and width:
        return ImageHeader(PNG_CHANNELS[colour_type], f"uint{bits}", height, width)
    return None


def png_misplaces_header(file: BinaryIO) -> bool:
    """Whether it is a PNG with a header before its pixels that is not its first chunk."""
    file.seek(0)
    if file.read(len(PNG)) != PNG:
        return False
    while len(head := file.read(8)) == 8 and head[4:] != b"IDAT" and any(head[4:]):
        if head[4:] == b"IHDR" and file.tell() != len(PNG) + 8:
            return True
        file.seek(int.from_bytes(head[:4], "big") + 4, io.SEEK_CUR)
    return False


def png_is_bare(data: bytes) -> bool:
    """Whether its chunks are whole, and none of them can turn it or make it transparent."""
    at = 33
    while at < len(data) - len(_PNG_END):
        size, chunk = struct.unpack_from(">I4s", data, at)
        if chunk in (b"eXIf", b"tRNS", b"acTL") or not chunk.isalpha():
            return False
        if chunk[:1].isupper() and chunk != b"IDAT":
            return False
        if chunk in _TEXT_CHUNKS and data.startswith(_TURNING_KEYWORDS, at + 8):
            return False
        at += 12 + size
    return data[at:] == _PNG_END


def decode(data: bytes, header: ImageHeader, channels: int) -> Decoded | None:
    """The pixels of a file of this `header`, in its own channels. None leaves it to Pillow."""
    try:
        if data.startswith(PNG):
            return _decode_png(data)
        # Pillow converts colour to greyscale faster than we would, so it gets those files.
        return _decode_jpeg(data, header) if channels >= header.channels else None
    except (RuntimeError, ValueError):
        return None
