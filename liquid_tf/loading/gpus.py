"""Asks the driver for its GPUs, and gives the engine their kernels. Numbers are CUDA's."""

import atexit
import ctypes
import functools
import logging
from contextlib import suppress

from liquid_tf.base import native
from liquid_tf.loading import kernels

_COMPUTE_MAJOR, _COMPUTE_MINOR = 75, 76  # From cuda.h.


@functools.cache
def say_once(message: str) -> None:
    logging.getLogger("liquid_tf").warning(message)


def count() -> int:
    """It is 0 without NVIDIA's driver."""
    found = ctypes.c_int()
    with suppress(OSError):
        if (cuda := ctypes.CDLL("libcuda.so.1")).cuInit(0) == 0:
            cuda.cuDeviceGetCount(ctypes.byref(found))
    return found.value


def describe(number: int) -> tuple[str, int]:
    """A GPU's name and its architecture, such as 90. That is 0 if it is not NVIDIA's."""
    device, major, minor = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    name = ctypes.create_string_buffer(256)
    if number < count():
        cuda = ctypes.CDLL("libcuda.so.1")
        cuda.cuDeviceGet(ctypes.byref(device), number)
        cuda.cuDeviceGetName(name, len(name), device)
        cuda.cuDeviceGetAttribute(ctypes.byref(major), _COMPUTE_MAJOR, device)
        cuda.cuDeviceGetAttribute(ctypes.byref(minor), _COMPUTE_MINOR, device)
    return name.value.decode(errors="replace"), 10 * major.value + minor.value


@functools.cache
def load_kernels(architecture: int) -> str | None:
    """Returns why GPUs of this architecture cannot decode, if they cannot."""
    try:
        image = kernels.compiled(architecture)
    except kernels.CompileError as error:
        return str(error)
    native.functions.liquid_add_kernels(architecture, image, ctypes.c_size_t(len(image)))
    atexit.register(native.functions.liquid_begin_exit)
    return None
