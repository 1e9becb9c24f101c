"""Chooses where batches are decoded."""

import atexit
import ctypes
import functools
import logging

import keras
import tensorflow as tf

from liquid_tf.base import native
from liquid_tf.base.errors import InputError
from liquid_tf.loading import kernels
from liquid_tf.tfdata import selftest


@functools.cache
def say_once(message: str) -> None:
    logging.getLogger("liquid_tf").warning(message)


def gpu_number(device: str) -> int | None:
    """Of "gpu", "GPU:1", "/device:GPU:1" and the like. None for the CPU."""
    try:
        wanted = tf.DeviceSpec.from_string(device if ":" in device else f"{device}:0")
    except ValueError:
        wanted = tf.DeviceSpec()
    if wanted.device_type not in ("CPU", "GPU"):
        raise InputError(f'device must be "auto", "cpu", "gpu" or such as "gpu:1", not {device!r}.')
    number = wanted.device_index or 0
    if wanted.device_type == "CPU":
        return None
    if number >= len(tf.config.list_logical_devices("GPU")):
        raise InputError(
            f"device={device!r}, but TensorFlow sees no /device:GPU:{number}. Check "
            'tf.config.list_physical_devices(), or pass device="auto".'
        )
    return number


@functools.cache
def _load_kernels() -> str | None:
    """For all visible GPUs. Returns why they cannot decode, if they cannot."""
    details = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
    try:
        for major, minor in {each.get("compute_capability", (0, 0)) for each in details}:
            image = kernels.compiled(architecture := 10 * major + minor)
            native.functions.liquid_add_kernels(architecture, image, ctypes.c_size_t(len(image)))
    except kernels.CompileError as error:
        return str(error)
    atexit.register(native.functions.liquid_begin_exit)
    return None


def choose_gpu(device: str) -> int | None:
    """The number of the GPU to decode on, or None for the CPU alone."""
    device = str(device).lower()
    if device == "auto":
        if keras.backend.backend() != "tensorflow" or not tf.config.list_logical_devices("GPU"):
            return None
        if problem := _load_kernels() or selftest.failure():
            say_once(f"liquid_tf decodes on the CPU. {problem}")
            return None
        return 0
    number = gpu_number(device)
    if number is not None and (problem := _load_kernels()):
        raise InputError(f"liquid_tf cannot decode on /device:GPU:{number}. {problem}")
    return number
