"""The copy to a device, which the profiler's trace shows as a stage of its own."""

import itertools
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow.python.data.experimental.ops.prefetching_ops import map_on_gpu

from liquid_tf.native import ops

_pipelines = itertools.count()


def map_on(device: str, batches: tf.data.Dataset, step: Callable[..., Any]) -> tf.data.Dataset:
    """`batches.map(step)`, for batches that are on `device` and must stay there."""
    with tf.device(device):
        # On a GPU, only this private `map` has a kernel.
        return batches.apply(map_on_gpu(step)) if "GPU" in device else batches.map(step)


def copy_to(device: str, batches: tf.data.Dataset) -> tf.data.Dataset:
    pipeline, spec = next(_pipelines), batches.element_spec

    def mark(arrived: bool) -> Callable[..., Any]:
        @tf.autograph.experimental.do_not_convert
        def step(*batch: Any) -> Any:
            ops.liquid_mark_copy(pipeline=pipeline, arrived=arrived)
            return batch if type(spec) is tuple else batch[0]

        return step

    options = tf.data.Options()
    # A buffer between the two marks would count as copying.
    options.experimental_optimization.inject_prefetch = False
    with tf.device("/CPU:0"):
        batches = batches.map(mark(False)).with_options(options)
    return map_on(device, batches.apply(tf.data.experimental.copy_to_device(device)), mark(True))
