"""One worker's batches of an open engine, as TensorFlow ops: custom_ops/ops/batch_ops.cc."""

import inspect
import json
import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from liquid_tf.base import tf_compat
from liquid_tf.loading.engine import PassStart
from liquid_tf.loading.opening import Opened
from liquid_tf.loading.request import Output, as_batch, outputs_of

_ops = tf_compat.load_ops()


class Cursor(tf.train.experimental.PythonState):
    """Where the next pass starts. A checkpoint holds it, so that it goes on with the next epoch."""

    def __init__(self, opened: Opened, worker: int) -> None:
        self._engine, self._worker = opened.engine, worker

    @property
    def next(self) -> PassStart:
        return self._engine.next_pass(self._worker)

    def move(self, epoch: int, skip: int) -> None:
        self._engine.move_cursor(self._worker, PassStart(self.next.seed, epoch, skip))

    def close(self) -> None:
        self._engine.close_pass(self._worker)

    def serialize(self) -> str:
        return json.dumps(self.next)

    def deserialize(self, string_value: str) -> None:
        self._engine.move_cursor(self._worker, PassStart(*json.loads(string_value)))


def hold_request(opened: Opened) -> tf.Tensor:
    """The request, as a tensor that keeps the engine open for as long as any graph has it."""
    with tf.device("/CPU:0"):
        return _ops.liquid_hold(np.frombuffer(opened.engine.release_request(), np.uint8))


def takes_seed(function: Callable[..., Any] | None) -> bool:
    """Whether it has a parameter named seed, without a value from a default or a `partial`."""
    if function is None:
        return False
    try:
        seed = inspect.signature(function).parameters.get("seed")
    except (TypeError, ValueError):  # It has no signature. tf.data says so if it is no function.
        return False
    return seed is not None and (seed.default is None or seed.default is seed.empty)


class EngineOps:
    """What a dataset and all that is made from it share.

    Attributes:
        records: For `interleave`: batches of serialized records.
        map_fn: The user's, if any.
        gives_seeds: Whether `load` and `deliver` give (batch, seed), because `map_fn` takes one.
    """

    def __init__(
        self,
        opened: Opened,
        request: tf.Tensor,
        worker: int = 0,
        records: tf.data.Dataset | None = None,
        map_fn: Callable[..., Any] | None = None,
    ) -> None:
        self.opened, self.worker, self.records, self.map_fn = opened, worker, records, map_fn
        self.cursor, self.gives_seeds = Cursor(opened, worker), takes_seed(map_fn)
        self._request, self._outputs = request, outputs_of(opened.recipe)
        order = opened.order
        full = order.batches_are_full if records is None else order.remainder != "keep"
        self._batch_size = order.batch_size if full else None

    @property
    def steps_per_epoch(self) -> int:
        """It is 0 for records."""
        return self.opened.order.steps_per_epoch

    # The rest add ops to a graph.

    def begin(self, branch: tf.Tensor, epochs: int, shared: bool) -> tf.Tensor:
        """Gives a `PassStart`."""
        return _ops.liquid_begin(
            self._request, branch, worker=self.worker, epochs=epochs, shared=shared
        )

    def ticket(
        self,
        start: tf.Tensor,
        number: tf.Tensor,
        records: tf.Tensor,
        *,
        gpu: int | None,
        follows: bool,
        shared: bool,
    ) -> tf.Tensor:
        return _ops.liquid_ticket(
            self._request,
            start,
            number,
            records,
            worker=self.worker,
            gpu=-1 if gpu is None else gpu,
            steps_per_epoch=self.steps_per_epoch,
            follows=follows,
            shared=shared,
        )

    def await_read(self, ticket: tf.Tensor) -> None:
        """Waits a moment at a time, so that tf.data can end an iterator that was dropped."""

        def a_moment(since: tf.Tensor) -> list[tf.Tensor]:
            return [_ops.liquid_await(self._request, ticket, since)]

        zero = tf.constant(0, tf.int64)
        tf.while_loop(lambda since: tf.not_equal(since, zero), a_moment, a_moment(zero))

    def load(self, ticket: tf.Tensor, records: tf.Tensor) -> Any:
        """The batch, on the host."""
        types = [tf.as_dtype(output.dtype) for output in self._outputs]
        tensors = _ops.liquid_load(self._request, ticket, records, types)
        return self._with_seed(self._batch(self._outputs, tensors), ticket)

    def finish(self, ticket: tf.Tensor) -> None:
        """Tells the cursor that the user has this batch."""
        _ops.liquid_finish(self._request, ticket)

    def deliver(self, ticket: tf.Tensor, records: tf.Tensor) -> Any:
        """`load` and `finish`, with the batch on the current GPU."""
        on_gpu = [output for output in self._outputs if not output.on_host]
        on_host = [output for output in self._outputs if output.on_host]
        with tf.device("/CPU:0"):
            engine = tf.constant(struct.pack("<q", self.opened.engine.id))
        types = ([tf.as_dtype(output.dtype) for output in each] for each in (on_gpu, on_host))
        there, here = _ops.liquid_deliver(engine, ticket, records, *types)
        return self._with_seed(self._batch(on_gpu + on_host, [*there, *here]), ticket)

    def _with_seed(self, batch: Any, ticket: tf.Tensor) -> Any:
        if not self.gives_seeds:
            return batch
        with tf.device("/CPU:0"):
            return batch, _ops.liquid_seed(ticket)

    def _batch(self, outputs: Sequence[Output], tensors: Sequence[tf.Tensor]) -> Any:
        recipe, found = self.opened.recipe, dict(zip(outputs, tensors, strict=True))
        for output, tensor in found.items():
            tensor.set_shape(output.batch_shape(recipe, self._batch_size))

        def ragged(values: tf.Tensor, row_splits: tf.Tensor) -> tf.RaggedTensor:
            return tf.RaggedTensor.from_row_splits(values, row_splits, validate=False)

        return as_batch(recipe, self._outputs, [found[each] for each in self._outputs], ragged)
