"""Joins the stages into a `tf.data.Dataset`. `dataset` and `interleave` both end here."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import tensorflow as tf
from tensorflow.python.data.ops.map_op import _MapDataset

from liquid_tf.loading.assemble import assemble
from liquid_tf.loading.balancer import Balancer
from liquid_tf.loading.cursor import Cursor
from liquid_tf.loading.decode import Work, decode_on_host
from liquid_tf.loading.devices import Destination
from liquid_tf.loading.fetched import Fetched
from liquid_tf.loading.iterator import FlatIterator, is_flat
from liquid_tf.loading.options import Options, cores, tf_options
from liquid_tf.loading.reader import Reader
from liquid_tf.loading.recipe import Recipe
from liquid_tf.loading.transfer import copy_to, map_on

# Our functions hold no control flow for AutoGraph to rewrite, and it would be slow to try.
as_traced = tf.autograph.experimental.do_not_convert

# A device's memory is scarce, and tf.data does not tune buffers there.
_DEVICE_PREFETCH = 2


@dataclass(frozen=True)
class Source:
    """The stages before decoding."""

    plans: tf.data.Dataset
    fetch: Callable[..., Fetched]  # Turns each element of `plans` into a batch's bytes.
    cursor: Cursor
    full: bool  # Whether every batch has `batch_size` examples.
    resumable: bool = False  # Whether another process can go on from any step.
    skipped: tf.Variable | int = 0
    reader: Reader | None = None
    arguments: dict[str, Any] | None = None  # Those of `dataset`.


def map_aside(elements: tf.data.Dataset, step: Callable[..., Any]) -> tf.data.Dataset:
    """As `map`, but on the thread that pulls, so that a step can wait and hold up no decoding."""

    def inline(*element: Any) -> Any:
        # Keeps loops in the only form that this executor runs.
        with tf.experimental.function_executor_type("SINGLE_THREADED_EXECUTOR"):
            return step(*element)

    return _MapDataset(elements, as_traced(inline), use_inter_op_parallelism=False)


class Batches(tf.data.Dataset):
    """A pipeline that keeps its length on any device, and knows where its next iterator starts."""

    def __init__(self, inner: tf.data.Dataset, source: Source, balancer: Balancer | None) -> None:
        self._inner, self._source, self._balancer = inner, source, balancer
        with tf.device("/CPU:0"):
            self._count = int(source.plans.cardinality())
        super().__init__(tf.data.experimental.to_variant(inner))
        self._track_trackable(source.cursor.variable, "cursor")

    def _inputs(self) -> list[tf.data.Dataset]:
        return [self._inner]

    @property
    def element_spec(self) -> Any:
        return self._inner.element_spec

    @property
    def skipped(self) -> int:
        """How many damaged records `on_error="skip"` has passed over."""
        return int(self._source.skipped)

    def cardinality(self) -> tf.Tensor:
        """The batches in a whole pass. Keras takes it for the length of every epoch."""
        return tf.constant(self._count, tf.int64)

    def __len__(self) -> int:
        """The batches in the next pass, which `start_step` shortens."""
        return super().__len__() - self._source.cursor.skip

    def __iter__(self) -> tf.data.Iterator:
        flat = tf.executing_eagerly() and is_flat(self.element_spec)
        iterator = FlatIterator(self) if flat else super().__iter__()
        # So that after a restored iterator ends, the next one has the next epoch.
        iterator._track_trackable(self._source.cursor.variable, "cursor")
        return iterator


def build(source: Source, recipe: Recipe, destination: Destination, options: Options) -> Batches:
    balancer = Balancer(cores(options) / destination.pipelines) if destination.decodes else None

    def on_host(*plan: Any) -> Any:
        if balancer is None:
            return assemble(
                recipe, decode_on_host(recipe, source.fetch(*plan), source.reader), source.full
            )
        started = tf.timestamp()
        with tf.control_dependencies([started]):
            work = decode_on_host(recipe, source.fetch(*plan), source.reader)
        return balancer.take_host_share(recipe, work, started)

    def on_device(work: Work) -> Any:
        assert balancer is not None
        return assemble(recipe, work, source.full, balancer.device.number)

    with tf.device("/CPU:0"):
        calls = options.threads or tf.data.AUTOTUNE
        batches = source.plans.map(as_traced(on_host), num_parallel_calls=calls, deterministic=True)
        batches = batches.prefetch(tf.data.AUTOTUNE).with_options(tf_options(options))
    if destination.device is None:
        return Batches(batches, source, balancer)

    batches = copy_to(destination.device, batches)
    with tf.device(destination.device):
        if balancer is not None:
            # The first buffer lets the next copy overlap this batch's decode.
            batches = map_on(destination.device, batches.prefetch(1), as_traced(on_device))
        return Batches(batches.prefetch(_DEVICE_PREFETCH), source, balancer)
