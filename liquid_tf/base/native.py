"""Loads the engine's library, and holds the types and limits that Python shares with it."""

import ctypes
import os
import struct
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from liquid_tf.base.errors import DamageError, InputError, data_loss

LIBRARY = Path(__file__).parents[1] / "_engine.so"
if not LIBRARY.exists():
    raise ImportError(
        f"{LIBRARY} has not been built. Run `pip install .` and import liquid_tf from outside its "
        "source folder, or run `pip install -e .` to build it in place."
    )
# The functions of custom_ops/engine/engine.h.
functions = ctypes.CDLL(str(LIBRARY))
functions.liquid_error.restype = ctypes.c_char_p

# The filters of custom_ops/geometry/placement.h.
BILINEAR, ANTIALIAS, NEAREST, BICUBIC, BICUBIC_ANTIALIAS = range(5)

MAX_CHANNELS = 16
MAX_SIDE = 2**20
MAX_PIXELS = 2**28
MAX_IMAGE_BYTES = 2**30

_UNKNOWN, _INVALID_ARGUMENT, _DATA_LOSS = 2, 3, 15


def integers(*names: str) -> list[tuple[str, Any]]:
    return [(name, ctypes.c_int64) for name in names]


class Shape(ctypes.Structure):
    _fields_ = integers("height", "width", "channels", "depth")

    @classmethod
    def of(cls, pixels: np.ndarray) -> Any:
        height, width, channels = pixels.shape
        return ctypes.byref(
            cls(height=height, width=width, channels=channels, depth=pixels.itemsize)
        )


class Window(ctypes.Structure):
    _fields_ = integers("top", "left", "height", "width")


# Given no data, it leaves the new object for the caller to fill.
_new_bytes = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_ssize_t)(
    ("PyBytes_FromStringAndSize", ctypes.pythonapi)
)
_LONG_COPY = 1 << 16  # From this many bytes on, a copy is worth releasing the GIL for.


class Loan(ctypes.Structure):
    """LiquidLoan: the engine's memory, which is ours until `take` has copied it."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("owner", ctypes.c_void_p),
        ("release", ctypes.PYFUNCTYPE(None, ctypes.c_void_p)),
    )

    def take(self, size: int) -> bytes:
        try:
            if size < _LONG_COPY:
                return ctypes.string_at(self.data, size)
            copy: bytes = _new_bytes(None, size)
            ctypes.memmove(ctypes.c_char_p(copy), self.data, size)
            return copy
        finally:
            self.release(self.owner)


def check(code: int) -> None:
    """Raises the error of a call that returned `code`."""
    if code == 0:
        return
    message = functions.liquid_error().decode(errors="backslashreplace")
    if code == _DATA_LOSS:
        raise data_loss(message)
    raise (InputError if code == _INVALID_ARGUMENT else OSError)(message)


def code_of(error: Exception) -> int:
    """The code that `check` turns into an error of this kind."""
    if isinstance(error, DamageError):
        return _DATA_LOSS
    return _INVALID_ARGUMENT if isinstance(error, InputError) else _UNKNOWN


@contextmanager
def _decoded(data: bytes, shape: tuple[int, ...], depth: int) -> Iterator[ctypes.c_void_p | None]:
    """Lends the pixels of an image in our codec, or None unless it is valid and has that shape."""
    found, loan = Shape(), Loan()
    size, window = ctypes.c_size_t(len(data)), Window(height=shape[0], width=shape[1])
    if (
        functions.liquid_read_shape(data, size, ctypes.byref(found)) != 0
        or (found.height, found.width, found.channels, found.depth) != (*shape, depth)
        or functions.liquid_decode(data, size, ctypes.byref(window), ctypes.byref(loan)) != 0
    ):
        yield None
        return
    try:
        yield ctypes.c_void_p(loan.data)
    finally:
        loan.release(loan.owner)


def decode(data: bytes, shape: tuple[int, ...], dtype: np.dtype | str) -> np.ndarray | None:
    """Decodes an image in our codec. Returns None unless it is valid and has that shape."""
    pixels = np.empty(shape, dtype)
    with _decoded(data, shape, pixels.itemsize) as address:
        if address is None:
            return None
        ctypes.memmove(pixels.ctypes.data, address, pixels.nbytes)
    return pixels


def decodes_to(data: bytes, expected: np.ndarray) -> bool:
    expected, size = np.ascontiguousarray(expected), ctypes.c_size_t(expected.nbytes)
    with _decoded(data, expected.shape, expected.itemsize) as address:
        return address is not None and functions.memcmp(address, expected.ctypes, size) == 0


def decode_source(data: bytes, shape: tuple[int, ...], dtype: np.dtype | str) -> np.ndarray | None:
    """The same for a JPEG or a PNG. `shape` is that before any EXIF rotation."""
    pixels, size = np.empty(shape, dtype), ctypes.c_size_t(len(data))
    failed = functions.liquid_decode_source(data, size, Shape.of(pixels), pixels.ctypes)
    return None if failed else pixels


# Settings cross to the engine as the named fields that custom_ops/base/fields.h reads.
Fields = Mapping[str, Any]


def _value(value: Any) -> bytes:
    if isinstance(value, Integral | np.bool_):
        return struct.pack("<q", int(value))
    if isinstance(value, float):
        return struct.pack("<d", value)
    if isinstance(value, np.ndarray):
        return value.tobytes()
    return pack(value) if isinstance(value, Mapping) else os.fsencode(value)


def pack(fields: Fields) -> bytes:
    """A value is a number, text, an array, more fields or a list of those. None is left out."""
    pieces: list[bytes] = []
    for name, value in fields.items():
        for each in value if isinstance(value, list) else [value]:
            if each is not None:
                data = _value(each)
                pieces += (name.encode(), b"\0", struct.pack("<Q", len(data)), data)
    return b"".join(pieces)
