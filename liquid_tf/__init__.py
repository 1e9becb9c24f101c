"""A tf.data image loader that mixes storage formats and decodes at memory speed."""

from liquid_tf.codec import decode, encode
from liquid_tf.loading.callback import Callback
from liquid_tf.loading.crops import CenterCrop, Letterbox, RandomCrop, RandomResizedCrop
from liquid_tf.loading.dataset import dataset
from liquid_tf.loading.distribute import distribute
from liquid_tf.loading.geometry import preprocess
from liquid_tf.loading.interleave import interleave
from liquid_tf.loading.options import Options
from liquid_tf.loading.targets import Targets
from liquid_tf.planning.profile import profile
from liquid_tf.storage.info import info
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
