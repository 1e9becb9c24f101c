"""What the fetch stage hands on."""

from typing import NamedTuple

import tensorflow as tf

PIXELS = ("image", "mask")  # The parts that are assembled, and not taken whole.


class Payloads(NamedTuple):
    """The outputs of custom_ops/reading/gather.h."""

    excerpts: tf.Tensor
    slots: tf.Tensor  # [count, 4]: kind, offset, size, example.
    whole: tf.Tensor


class Fetched(NamedTuple):
    """A batch as any fetcher gives it."""

    pixels: dict[str, Payloads]  # Of PIXELS, those that are wanted.
    values: dict[str, tf.Tensor]  # "label", and the other wanted parts, as stored.
    image_sizes: tf.Tensor
    orientations: tf.Tensor
    placements: tf.Tensor
    size: tf.Tensor
    real: tf.Tensor  # False for padding and for stand-ins.
    repack: tf.Tensor | None = None  # The `source` images that the cache wants as `packed`.
