"""`liquid_tf.encode` for an array. Through TensorFlow, copying and dispatch take as long again."""

import ctypes

import numpy as np

from liquid_tf import native


def encode_array(pixels: np.ndarray, format: str) -> bytes:
    """`pixels` is [height, width, channels] of uint8 or uint16. `format` is one of ours."""
    pixels = np.ascontiguousarray(pixels, f"=u{pixels.itemsize}")
    shape, encoded, size = (
        native.Shape(*pixels.shape, pixels.itemsize),
        native.Loan(),
        ctypes.c_size_t(),
    )
    native.check(
        native.functions.liquid_encode(
            native.FORMATS.index(format, 1),
            shape,
            pixels.ctypes,
            ctypes.byref(encoded),
            ctypes.byref(size),
        )
    )
    return encoded.take(size.value)
