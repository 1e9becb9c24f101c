"""Loads the engine's library, and repeats the few numbers and types that Python shares with it."""

import ctypes
from pathlib import Path

from liquid_tf.errors import InputError, data_loss

LIBRARY = Path(__file__).with_name("_engine.so")
if not LIBRARY.exists():
    raise ImportError(
        f"{LIBRARY} has not been built. Run `pip install .` and import liquid_tf from outside its "
        "source folder, or run `pip install -e .` to build it in place."
    )
# The functions of custom_ops/engine/engine.h.
functions = ctypes.CDLL(str(LIBRARY))
functions.liquid_error.restype = ctypes.c_char_p

# Each name's position is its number in custom_ops/codec/format.h or geometry/placement.h.
FORMATS = ("source", "dense", "packed", "raw")
BILINEAR, ANTIALIAS, NEAREST = range(3)

MAX_CHANNELS = 16
MAX_SIDE = 2**20
MAX_PIXELS = 2**28
MAX_IMAGE_BYTES = 2**30

_INVALID_ARGUMENT, _DATA_LOSS = 3, 15

# LiquidShape: the height, the width, the channels and the bytes of a sample.
Shape = ctypes.c_int64 * 4


class Loan(ctypes.Structure):
    """LiquidLoan: the engine's memory, which is ours until `take` has copied it."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("owner", ctypes.c_void_p),
        ("release", ctypes.PYFUNCTYPE(None, ctypes.c_void_p)),
    )

    def take(self, size: int) -> bytes:
        try:
            return ctypes.string_at(self.data, size)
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
