"""`Batches`: the dataset that users get. Its own transformations give another of its kind.

To any other op it is a whole pipeline on the CPU. Only `iter` takes the GPU path.
"""

import functools
import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import tensorflow as tf

from liquid_tf.base import tf_compat
from liquid_tf.base.errors import InputError, check_integer
from liquid_tf.loading.gpus import say_once
from liquid_tf.tfdata.engine_ops import EngineOps
from liquid_tf.tfdata.iterator import Delivery, GpuIterator, HostIterator
from liquid_tf.tfdata.pipeline import Call, Pipeline

# These hold what they have been given, so all that is made from their result must share it.
_STORING = ("cache", "snapshot")
_TRANSFORMATIONS = (
    *("take", "skip", "repeat", "map", "prefetch", "with_options", *_STORING),
    *("batch", "padded_batch", "ragged_batch", "sparse_batch", "rebatch", "unbatch", "window"),
    *("bucket_by_sequence_length", "group_by_window", "rejection_resample", "concatenate"),
    *("enumerate", "filter", "flat_map", "ignore_errors", "interleave", "scan", "shard", "shuffle"),
    *("take_while", "unique"),
)


class Batches(tf.data.Dataset):
    """Those that are made from one another share their epochs: see "Order" in docs/loading.md."""

    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline, self.opened = pipeline, pipeline.ops.opened
        self.pipeline.ops.cursor.close()
        self._inner = pipeline.as_branch()
        self._iterated: dict[int | None, tf.data.Dataset] = {}
        self._delivery: Delivery | None = None
        super().__init__(tf.data.experimental.to_variant(self._inner))
        tf_compat.add_to_checkpoints(self, pipeline.ops.cursor, "cursor")

    @property
    def _variant_tensor(self) -> tf.Tensor:
        """Another op takes it to build on us, and its branches must then start together."""
        self.pipeline.ops.cursor.close()
        self._say_why_not_on_gpu()
        return self._variant_tensor_attr

    def _inputs(self) -> list[tf.data.Dataset]:
        return [self._inner]

    @property
    def element_spec(self) -> Any:
        return self._inner.element_spec

    @property
    def skipped(self) -> int:
        """How many damaged records `on_error="skip"` has passed over."""
        return self.opened.engine.totals().skipped

    def cardinality(self) -> tf.Tensor:
        """The batches in a whole pass. Keras takes it for the length of every epoch."""
        return self._inner.cardinality()

    def options(self) -> tf.data.Options:
        return self._inner.options()

    def __len__(self) -> int:
        """The batches in the next pass, which `start_step` shortens."""
        pipeline = self.pipeline
        resumes = pipeline.is_plain and not pipeline.selection and pipeline.fixed_epoch is None
        return len(self._inner) - (self.pipeline.ops.cursor.next.skip if resumes else 0)

    def epoch(self, number: int) -> "Batches":
        """Returns that one epoch, as a dataset that gives the same batches in every pass.

        Example:
            first = train.epoch(0)
        """
        check_integer("The number of an epoch", number, 0)
        if self.pipeline.base is not None:
            raise InputError("Call epoch before cache, snapshot or the tf.data service.")
        return Batches(replace(self.pipeline, epochs=1, fixed_epoch=int(number)))

    # Iterating.

    def _for_iterators(self, gpu: int | None) -> tf.data.Dataset:
        if gpu not in self._iterated:
            self._iterated[gpu] = self.pipeline.for_iterators(gpu)
        return self._iterated[gpu]

    def _say_why_not_on_gpu(self) -> None:
        if self.pipeline.gpu is not None:
            say_once(
                "liquid_tf decodes on the CPU. A dataset stays on the GPU path only through take, "
                "skip, repeat, prefetch and map, and if it is iterated outside of a tf.function. "
                "With a strategy, use liquid_tf.distribute."
            )

    def __iter__(self) -> tf.data.Iterator:
        pipeline = self.pipeline
        if not tf.executing_eagerly():
            self._say_why_not_on_gpu()
            return iter(pipeline.for_iterators(None))
        if pipeline.gpu is None or not pipeline.is_plain:
            self._say_why_not_on_gpu()
            iterator = HostIterator(self._for_iterators(None))
        else:
            tickets = self._for_iterators(pipeline.gpu)
            if self._delivery is None:
                self._delivery = Delivery(
                    pipeline.deliverer(), tickets.element_spec, self.element_spec
                )
            with tf.device("/CPU:0"):
                iterator = GpuIterator(self._delivery, HostIterator(tickets))
        # So that after a restored iterator ends, the next one has the next epoch.
        tf_compat.add_to_checkpoints(iterator, pipeline.ops.cursor, "cursor")
        return iterator

    def as_numpy_iterator(self) -> Any:
        """The batches are wanted on the host, so they are decoded there."""
        if self.pipeline.gpu is None:
            return super().as_numpy_iterator()
        return Batches(replace(self.pipeline, gpu=None)).as_numpy_iterator()

    # Transforming.

    def _then(self, call: Call) -> "Batches":
        pipeline, opened = self.pipeline, self.opened
        if call.name in ("take", "skip") and opened.reshuffles and pipeline.fixed_epoch is None:
            pipeline.holdouts.note((each.name, each.count) for each in (*pipeline.calls, call))
        if call.name == "shard" and tf.get_static_value(call.arguments["num_shards"]) != 1:
            if opened.reshuffles and opened.arguments.seed is None:
                raise InputError(
                    "Pass seed= to a sharded dataset, so that every process has the same order."
                )
            pipeline = replace(pipeline, shared=True)
        if call.name in _STORING:
            return Batches(pipeline.frozen(call(pipeline.as_branch()), call))
        return Batches(pipeline.then(call))

    def apply(self, transformation_func: Callable[[tf.data.Dataset], Any]) -> tf.data.Dataset:
        """As `Dataset.apply`. The tf.data service is given each pass as a dataset of its own."""
        pipeline, serve = self.pipeline, transformation_func
        if not getattr(serve, "__module__", "").endswith(".data_service_ops"):
            return super().apply(serve)
        # The consumers of a named job count their passes together, so they keep one dataset.
        named = inspect.getclosurevars(serve).nonlocals.get("job_name") is not None
        if pipeline.base is not None or (
            named and self.cardinality() != tf.data.INFINITE_CARDINALITY
        ):
            return super().apply(serve)
        passes = replace(pipeline, shared=False)
        plain = tf.autograph.experimental.do_not_convert
        served = passes.starts(0).flat_map(plain(lambda start: serve(passes.on_host(start))))
        served = served.with_options(self.options())
        return Batches(replace(pipeline, gpu=None).frozen(served, Call("apply", {})))


def traced_once(value: Any) -> Any:
    """Freezes a user's function now. Branches apply it later, when its closure may differ."""
    return tf.function(value) if callable(value) else value


def _transformation(name: str) -> Callable[..., Batches]:
    method = getattr(tf.data.Dataset, name)
    signature = inspect.signature(method)

    @functools.wraps(method)
    def transform(self: Batches, *arguments: Any, **keywords: Any) -> Batches:
        given = list(signature.bind(self, *arguments, **keywords).arguments.items())[1:]
        return self._then(Call(name, {key: traced_once(value) for key, value in given}))

    return transform


for _name in _TRANSFORMATIONS:
    setattr(Batches, _name, _transformation(_name))


def _passing_seed(map_fn: Callable[..., Any]) -> Callable[[Any, tf.Tensor], Any]:
    def call(batch: Any, seed: tf.Tensor) -> Any:
        parts = batch if type(batch) is tuple else (batch,)
        if "seed" in inspect.signature(map_fn).bind_partial(*parts).arguments:
            return map_fn(*parts)  # The batch has a part for it, such as a feature of that name.
        return map_fn(*parts, seed=seed)

    return call


def batches_of(ops: EngineOps, *, shared: bool, gpu: int | None) -> Batches:
    """With the user's `map_fn`, which runs on several batches at once."""
    arguments = ops.opened.arguments
    pipeline = Pipeline(ops, arguments.epochs and int(arguments.epochs), shared, gpu)
    if ops.map_fn is not None:
        calls = arguments.options.threads or tf.data.AUTOTUNE
        map_fn = _passing_seed(ops.map_fn) if ops.gives_seeds else ops.map_fn
        step = {"map_func": traced_once(map_fn), "num_parallel_calls": calls}
        pipeline = pipeline.then(Call("map", {**step, "deterministic": True}))
        pipeline = pipeline.then(Call("prefetch", {"buffer_size": tf.data.AUTOTUNE}))
    return Batches(pipeline)


def check_eager(name: str) -> None:
    if not tf.executing_eagerly():
        raise ValueError(  # AutoGraph would turn a subclass into a StagingError.
            f"liquid_tf.{name} opens files, so it cannot be called in a tf.function, or in a "
            "function given to map, flat_map or interleave. Call it outside, and use its result."
        )
