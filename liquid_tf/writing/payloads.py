"""`liquid_tf.encode` for an array. Through TensorFlow, copying and dispatch take as long again."""

import ctypes
import threading

import numpy as np

from liquid_tf import native
from liquid_tf.errors import InputError

_encode = native.functions.liquid_encode_array
_bound = ctypes.PyDLL(str(native.LIBRARY)).liquid_encoded_bound  # Too short to let go of the GIL.
_bound.restype = _encode.restype = ctypes.c_size_t
_Sides = ctypes.c_uint32 * 4
_thread = threading.local()  # Keeps its room, as fresh memory costs page faults.


def encode_array(pixels: np.ndarray, format: str) -> bytes:
    """`pixels` is [height, width, channels] of uint8 or uint16. `format` is one of ours."""
    pixels = np.ascontiguousarray(pixels, f"=u{pixels.itemsize}")
    image = native.FORMATS.index(format, 1), _Sides(*pixels.shape, pixels.itemsize)
    bound = _bound(*image)
    if not bound:
        raise InputError(f"An image of {pixels.dtype} {pixels.shape} cannot be encoded.")
    if len(getattr(_thread, "room", ())) < bound:
        _thread.room = np.empty(bound, np.uint8)
    size = _encode(*image, pixels.ctypes, _thread.room.ctypes)
    return _thread.room[:size].tobytes()
