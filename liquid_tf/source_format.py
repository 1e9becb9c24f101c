"""The `source` format, a user's own JPEG or PNG, as the engine decodes it."""

import ctypes

import numpy as np

from liquid_tf import native

_JPEG, _PNG = b"\xff\xd8\xff", b"\x89PNG"


def is_source(data: bytes, channels: int, dtype: np.dtype | str) -> bool:
    if data.startswith(_JPEG):
        return dtype == "uint8" and channels in (1, 3)
    return data.startswith(_PNG) and channels in (1, 3, 4)


def decode_source(data: bytes, shape: tuple[int, ...], dtype: np.dtype | str) -> np.ndarray | None:
    """None unless the file is sound. `shape` is (height, width, channels), before any EXIF turn."""
    pixels = np.empty(shape, dtype)
    failed = native.functions.liquid_decode_source(
        data, ctypes.c_size_t(len(data)), native.Shape(*shape, pixels.itemsize), pixels.ctypes
    )
    return None if failed else pixels
