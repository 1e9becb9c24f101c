"""Chooses where a dataset's batches are decoded, among TensorFlow's devices."""

import keras
import tensorflow as tf

from liquid_tf.base.errors import InputError
from liquid_tf.loading import selftest
from liquid_tf.loading.gpus import load_kernels, say_once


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


def _load_kernels() -> str | None:
    """For all visible GPUs. Returns why they cannot decode, if they cannot."""
    details = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
    found = {each.get("compute_capability", (0, 0)) for each in details}
    return next(filter(None, (load_kernels(10 * major + minor) for major, minor in found)), None)


def proof() -> selftest.Proof:
    gpus = map(tf.config.experimental.get_device_details, tf.config.list_physical_devices("GPU"))
    return selftest.Proof(("liquid_tf.tfdata.proof", "gpu"), f"{tf.__version__} {list(gpus)}")


def choose_gpu(device: str) -> int | None:
    """The number of the GPU to decode on, or None for the CPU alone."""
    device = str(device).lower()
    if device == "auto":
        if keras.backend.backend() != "tensorflow" or not tf.config.list_logical_devices("GPU"):
            return None
        if problem := _load_kernels() or selftest.failure(proof()):
            say_once(f"liquid_tf decodes on the CPU. {problem}")
            return None
        return 0
    number = gpu_number(device)
    if number is not None and (problem := _load_kernels()):
        raise InputError(f"liquid_tf cannot decode on /device:GPU:{number}. {problem}")
    return number
