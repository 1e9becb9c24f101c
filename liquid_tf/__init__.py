"""An image loader for TensorFlow, PyTorch and JAX that mixes storage formats to decode fast.

Each name is imported at its first use, so only those that need TensorFlow import it.
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING
from typing import Any as _Any

from liquid_tf.base import tf_compat as _tf_compat

_HOMES = {
    "Callback": "tfdata.callback",
    "CenterCrop": "loading.geometry",
    "DamageError": "base.errors",
    "Examples": "loading.examples",
    "Image": "storage.parts",
    "Letterbox": "loading.geometry",
    "Loader": "loading.loader",
    "Map": "storage.parts",
    "Options": "loading.options",
    "Points": "storage.parts",
    "RandomCrop": "loading.geometry",
    "RandomResizedCrop": "loading.geometry",
    "Targets": "loading.options",
    "View": "loading.views",
    "Writer": "writing.writer",
    "convert": "jobs.convert",
    "dataset": "tfdata.dataset",
    "decode": "tfdata.codec",
    "distribute": "tfdata.dataset",
    "encode": "tfdata.codec",
    "info": "storage.info",
    "interleave": "tfdata.dataset",
    "preprocess": "tfdata.codec",
    "profile": "jobs.profile",
    "to_original": "loading.predictions",
}

if _TYPE_CHECKING:
    from liquid_tf import augment as augment
    from liquid_tf.base.errors import DamageError as DamageError
    from liquid_tf.jobs.convert import convert as convert
    from liquid_tf.jobs.profile import profile as profile
    from liquid_tf.loading.examples import Examples as Examples
    from liquid_tf.loading.geometry import CenterCrop as CenterCrop
    from liquid_tf.loading.geometry import Letterbox as Letterbox
    from liquid_tf.loading.geometry import RandomCrop as RandomCrop
    from liquid_tf.loading.geometry import RandomResizedCrop as RandomResizedCrop
    from liquid_tf.loading.loader import Loader as Loader
    from liquid_tf.loading.options import Options as Options
    from liquid_tf.loading.options import Targets as Targets
    from liquid_tf.loading.predictions import to_original as to_original
    from liquid_tf.loading.views import View as View
    from liquid_tf.storage.info import info as info
    from liquid_tf.storage.parts import Image as Image
    from liquid_tf.storage.parts import Map as Map
    from liquid_tf.storage.parts import Points as Points
    from liquid_tf.tfdata.callback import Callback as Callback
    from liquid_tf.tfdata.codec import decode as decode
    from liquid_tf.tfdata.codec import encode as encode
    from liquid_tf.tfdata.codec import preprocess as preprocess
    from liquid_tf.tfdata.dataset import dataset as dataset
    from liquid_tf.tfdata.dataset import distribute as distribute
    from liquid_tf.tfdata.dataset import interleave as interleave
    from liquid_tf.writing.writer import Writer as Writer
else:
    __all__ = list(_HOMES)

    def __getattr__(name: str) -> _Any:
        if name == "augment":
            return _import_module("liquid_tf.augment")
        if name not in _HOMES:
            raise AttributeError(f"module 'liquid_tf' has no attribute {name!r}")
        try:
            globals()[name] = getattr(_import_module(f"liquid_tf.{_HOMES[name]}"), name)
        except ModuleNotFoundError as error:
            return _tf_compat.placeholder(name, error)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *_HOMES, "augment"})


# A worker of the tf.data service, or a program that loads a SavedModel, only imports us.
_tf_compat.load_ops_with_tensorflow()
