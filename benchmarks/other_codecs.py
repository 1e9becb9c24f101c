"""The codecs beside ours. Each decodes on one thread and, where it can, into a reused buffer."""

import io
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import imagecodecs as ic
import numpy as np
import tensorflow as tf
from PIL import Image


class ImageLike(NamedTuple):
    file: bytes
    pixels: np.ndarray  # [height, width, channels]
    out: np.ndarray  # Like `pixels`, and shared by all pictures of that shape.


Decode = Callable[[], Any]


class Codec(NamedTuple):
    encode: Callable[[ImageLike], bytes]
    decoder: Callable[[bytes, ImageLike], Decode]  # Does all that need not be timed.
    holds: Callable[[np.ndarray], bool] = lambda pixels: True


def png(picture: ImageLike) -> bytes:
    """The file itself, unless it is no PNG of these pixels, or libpng makes a smaller one."""
    file, pixels, _ = picture
    own = ic.png_check(file) and np.array_equal(np.atleast_3d(ic.png_decode(file)), pixels)
    return min([file] * bool(own) + [bytes(ic.png_encode(pixels.squeeze()))], key=len)


def with_tensorflow(data: bytes, picture: ImageLike) -> Decode:
    return partial(tf.io.decode_png, tf.constant(data), dtype=tf.as_dtype(picture.pixels.dtype))


def _with_pillow(data: bytes, picture: ImageLike) -> Decode:
    def decode() -> Image.Image:
        image = Image.open(io.BytesIO(data))
        image.load()
        return image.convert("RGB") if image.mode == "P" else image

    return decode


def _into_array(decode: Any, **options: Any) -> Callable[[bytes, ImageLike], Decode]:
    return lambda data, picture: partial(decode, data, out=picture.out.squeeze(), **options)


def _image(encode: Any, decode: Any, **options: Any) -> Codec:
    return Codec(lambda picture: encode(picture.pixels.squeeze(), **options), decode)


def _stream(encode: Any, decode: Any, **options: Any) -> Codec:
    return Codec(
        lambda picture: encode(picture.pixels.tobytes(), **options),
        lambda data, picture: partial(decode, data, out=picture.out.reshape(-1).view(np.uint8)),
    )


def _is_8_bit(pixels: np.ndarray) -> bool:
    return pixels.dtype == np.uint8


def _is_colour(pixels: np.ndarray) -> bool:
    return _is_8_bit(pixels) and pixels.shape[2] in (3, 4)


_jxl = partial(
    _image,
    ic.jpegxl_encode,
    _into_array(ic.jpegxl_decode, numthreads=1),
    lossless=True,
    numthreads=1,
)
_webp = partial(_image, ic.webp_encode, _into_array(ic.webp_decode), lossless=True)
TF_PNG = "PNG, tf.io.decode_png"
CODECS = {
    TF_PNG: Codec(png, with_tensorflow),
    "PNG, libpng": Codec(png, _into_array(ic.png_decode)),
    "PNG, libspng": Codec(png, _into_array(ic.spng_decode), _is_8_bit),
    "PNG, Pillow": Codec(png, _with_pillow, _is_8_bit),
    "QOI": _image(ic.qoi_encode, _into_array(ic.qoi_decode))._replace(holds=_is_colour),
    "WebP": _webp(level=75)._replace(holds=_is_colour),
    "JPEG XL, effort 1": _jxl(effort=1),
    "JPEG XL, decoding speed 4": _jxl(effort=2, decodingspeed=4),
    "JPEG XL, effort 7": _jxl(effort=7),
    "zstd, level 1": _stream(ic.zstd_encode, ic.zstd_decode, level=1),
    "zstd, level 15": _stream(ic.zstd_encode, ic.zstd_decode, level=15),
    "LZ4": _stream(ic.lz4_encode, ic.lz4_decode),
    "LZ4, HC": _stream(ic.lz4_encode, ic.lz4_decode, level=9, hc=True),
}
