"""A tf.data image loader that mixes storage formats and decodes at memory speed."""

from liquid_tf.jobs.convert import convert
from liquid_tf.jobs.profile import profile
from liquid_tf.loading.geometry import CenterCrop, Letterbox, RandomCrop, RandomResizedCrop
from liquid_tf.loading.options import Options, Targets
from liquid_tf.storage.info import info
from liquid_tf.tfdata.callback import Callback
from liquid_tf.tfdata.codec import decode, encode, preprocess
from liquid_tf.tfdata.dataset import dataset, distribute, interleave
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
