"""NumPy's .npy files and Portable Float Maps, in which depth and disparity are often kept."""

import io
import math
import re
from typing import Any, BinaryIO

import numpy as np
from PIL import Image, PpmImagePlugin

from liquid_tf.base.errors import InputError
from liquid_tf.base.native import MAX_CHANNELS
from liquid_tf.images.pixels import ImageHeader, as_samples, sample_type

_NPY = b"\x93NUMPY"
_PFM = re.compile(rb"P[Ff]\s+[\d#]")
_MOST_PFM_HEADER = 4096


def is_array(head: bytes) -> bool:
    return head.startswith(_NPY) or bool(_PFM.match(head))


def _npy_header(file: BinaryIO, name: str) -> tuple[tuple[int, ...], np.dtype]:
    is_first = np.lib.format.read_magic(file) == (1, 0)
    read = np.lib.format.read_array_header_1_0 if is_first else np.lib.format.read_array_header_2_0
    shape, _, dtype = read(file)
    if len(shape) not in (2, 3) or min((*shape, 1)[2], shape[0]) > MAX_CHANNELS:
        raise InputError(
            f"{name} must be [height, width] or have 1 to {MAX_CHANNELS} channels, but has the "
            f"shape {shape}."
        )
    return shape, dtype


def _has_channels_first(shape: tuple[int, ...]) -> bool:
    """As PyTorch lays an image out."""
    return len(shape) == 3 and shape[2] > MAX_CHANNELS


def _pfm_header(start: bytes) -> tuple[Any, int]:
    """Pillow's view of the header, and the channels. It knows only the kind with one channel."""
    image = PpmImagePlugin.PpmImageFile(io.BytesIO(b"Pf" + start[2:_MOST_PFM_HEADER]))
    return image, 3 if start.startswith(b"PF") else 1


def read_header(file: BinaryIO, name: str) -> ImageHeader:
    file.seek(0)
    if not (start := file.read(_MOST_PFM_HEADER)).startswith(_NPY):
        image, channels = _pfm_header(start)
        return ImageHeader(channels, "float32", image.height, image.width)
    file.seek(0)
    shape, dtype = _npy_header(file, name)
    height, width, channels = (
        (*shape[1:], shape[0]) if _has_channels_first(shape) else (*shape, 1)[:3]
    )
    return ImageHeader(channels, sample_type(dtype, name), height, width)


def has_wide_small_integers(file: BinaryIO) -> bool:
    """Whether it is a .npy file whose type, such as int64, is no sign of values above 255."""
    if file.read(len(_NPY)) != _NPY:
        return False
    file.seek(0)
    values = np.lib.format.read_array(io.BytesIO(file.read()), allow_pickle=False)
    return bool(values.dtype.name != "uint16" and values.max() <= 255)


def _decode_pfm(data: bytes, name: str) -> np.ndarray:
    image, channels = _pfm_header(data)
    _, _, offset, layout = image.tile[0]
    shape = (image.height, image.width, channels)
    # A header that was written as text on Windows has one more byte, which would shift all samples.
    offset += data[offset - 1 : offset + 1] == b"\r\n" and len(data) == offset + 1 + 4 * math.prod(
        shape
    )
    if len(data) - offset != 4 * math.prod(shape):
        raise InputError(f"{name} is damaged or cut off: its size does not fit its header.")
    size = (image.width * channels, image.height)
    return np.asarray(Image.frombytes("F", size, data[offset:], "raw", *layout)).reshape(shape)


def decode(data: bytes, header: ImageHeader, name: str) -> np.ndarray:
    if not data.startswith(_NPY):
        return _decode_pfm(data, name)
    samples = np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)
    samples = np.moveaxis(samples, 0, 2) if _has_channels_first(samples.shape) else samples
    return as_samples(np.atleast_3d(samples), header.dtype, name)
