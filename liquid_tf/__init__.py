"""A tf.data image loader that mixes storage formats and decodes at memory speed."""

from liquid_tf.codec import decode, encode
from liquid_tf.loading.crops import CenterCrop, Letterbox, RandomCrop, RandomResizedCrop
from liquid_tf.loading.options import Options
from liquid_tf.loading.targets import Targets
from liquid_tf.planning.profile import profile
from liquid_tf.storage.info import info
from liquid_tf.tfdata.callback import Callback
from liquid_tf.tfdata.dataset import dataset
from liquid_tf.tfdata.distribute import distribute
from liquid_tf.tfdata.interleave import interleave
from liquid_tf.tfdata.preprocess import preprocess
from liquid_tf.writing.convert import convert
from liquid_tf.writing.writer import Writer

__all__ = [
    "Callback",
    "CenterCrop",
    "Letterbox",
    "Options",
    "RandomCrop",
    "RandomResizedCrop",
    "Targets",
    "Writer",
    "convert",
    "dataset",
    "decode",
    "distribute",
    "encode",
    "info",
    "interleave",
    "preprocess",
    "profile",
]
