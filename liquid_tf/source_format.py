"""Decodes the `source` format, a user's own JPEG or PNG, with TensorFlow's decoders."""

from typing import Any

import tensorflow as tf

_JPEG, _PNG = b"\xff\xd8\xff", b"\x89PNG"
# The only method whose pixels equal Pillow's.
_DCT = "INTEGER_ACCURATE"
# A cropped decode differs from a whole one near its edges, where chroma has no neighbours.
_MARGIN = 4


def _jpeg_gives(channels: int, dtype: tf.DType) -> bool:
    return dtype == tf.uint8 and channels in (1, 3)


def is_source(data: bytes, channels: int, dtype: tf.DType) -> bool:
    if data.startswith(_JPEG):
        return _jpeg_gives(channels, dtype)
    return data.startswith(_PNG) and channels in (1, 3, 4)


def decode_source(data: bytes, channels: int, dtype: tf.DType) -> tf.Tensor:
    if data.startswith(_JPEG):
        return tf.io.decode_jpeg(data, channels, dct_method=_DCT)
    return tf.io.decode_png(data, channels, dtype)


def covering_windows(windows: tf.Tensor, sizes: tf.Tensor) -> tf.Tensor:
    """The [count, 4] parts of JPEGs of these `sizes` to decode, for `windows` to be exact."""
    starts = tf.maximum(windows[:, :2] - _MARGIN, 0)
    ends = tf.minimum(windows[:, :2] + windows[:, 2:] + _MARGIN, sizes)
    return tf.concat([starts, ends - starts], axis=1)


def is_jpeg(data: tf.Tensor) -> tf.Tensor:
    return tf.strings.substr(data, 0, len(_JPEG)) == _JPEG


def decode_part(data: Any, jpeg: Any, window: Any, channels: int, dtype: tf.DType) -> tf.Tensor:
    """In a graph: `window` of a JPEG, or all of a PNG."""

    def png() -> tf.Tensor:
        return tf.io.decode_png(data, channels, dtype)

    def cropped_jpeg() -> tf.Tensor:
        return tf.io.decode_and_crop_jpeg(data, window, channels, dct_method=_DCT)

    return tf.cond(jpeg, cropped_jpeg, png) if _jpeg_gives(channels, dtype) else png()
