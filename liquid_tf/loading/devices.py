"""Chooses where batches are assembled."""

import functools
import logging
from dataclasses import dataclass

import keras
import tensorflow as tf

from liquid_tf.errors import InputError, check_choice
from liquid_tf.gpu import library, selftest
from liquid_tf.loading.recipe import Recipe


@dataclass(frozen=True)
class Destination:
    device: str | None = None  # Where batches end up. None is the host.
    decodes: bool = False  # Whether that device assembles them, or gets them finished.
    pipelines: int = 1  # How many such share the host's cores.


@dataclass(frozen=True)
class ReplicaDevice:
    """What `distribute` passes as `device`: batches must end up on `name`, whoever decodes them."""

    wish: str
    name: str
    replicas: int


@functools.cache
def _say_once(message: str) -> None:
    logging.getLogger("liquid_tf").warning(message)


def _device_name(device: str) -> str:
    """The full name of "gpu", "GPU:1", "/device:CPU:1" and the like."""
    try:
        wanted = tf.DeviceSpec.from_string(device if ":" in device else f"{device}:0")
    except ValueError:
        wanted = tf.DeviceSpec()
    if wanted.device_type not in ("CPU", "GPU"):
        raise InputError(f'device must be "auto", "cpu", "gpu" or such as "gpu:1", not {device!r}.')
    name = f"/device:{wanted.device_type}:{wanted.device_index or 0}"
    if not any(each.name.endswith(name) for each in tf.config.list_logical_devices()):
        raise InputError(
            f"device={device!r}, but TensorFlow sees no {name}. Check "
            'tf.config.list_physical_devices(), or pass device="auto".'
        )
    return name


def _obstacle(name: str, recipe: Recipe, prove: bool) -> str | None:
    if recipe.host_reason:
        return recipe.host_reason
    if "GPU" not in name:
        return None
    return library.load() or (selftest.failure() if prove else None)


def choose_destination(asked: str | ReplicaDevice, recipe: Recipe) -> Destination:
    home = asked if isinstance(asked, ReplicaDevice) else None
    device = str(home.wish if home else asked).lower()
    fallback = Destination()
    if home:
        check_choice("device", device, ("auto", "cpu", "gpu"))
        if device == "gpu" and "GPU" not in home.name:
            raise InputError(f'device="gpu", but a replica is on {home.name}.')
        fallback = Destination(
            None if home.name.endswith("CPU:0") else home.name, False, home.replicas
        )
    if device == "cpu":
        return fallback
    if home:
        name = home.name
    elif device != "auto":
        name = _device_name(device)
    elif tf.config.list_logical_devices("GPU") and keras.backend.backend() == "tensorflow":
        name = _device_name("gpu")
    else:
        return fallback
    if name.endswith("CPU:0"):
        return fallback
    obstacle = _obstacle(name, recipe, prove=device == "auto")
    if obstacle is None:
        return Destination(name, True, fallback.pipelines)
    if device != "auto":
        raise InputError(f"liquid_tf cannot decode on {name}. {obstacle}")
    _say_once(f"liquid_tf decodes on the CPU. {obstacle}")
    return fallback
