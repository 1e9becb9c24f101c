"""How a dataset is put together: tickets, then the engine's batches, then the user's own steps.

`take`, `skip` and `repeat` apply to the tickets, and `map` and `prefetch` to the batches, in
whatever order they were called: the result is the same. So a GPU's iterator can run the same maps
on batches that are delivered there.
"""

import functools
import math
import secrets
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from liquid_tf.base import tf_compat
from liquid_tf.base.errors import InputError
from liquid_tf.tfdata.engine_ops import EngineOps

Dataset: TypeAlias = tf.data.Dataset
# Our functions hold no control flow for AutoGraph to rewrite, and it would be slow to try.
_as_written = tf.autograph.experimental.do_not_convert

_SELECTING = ("take", "skip", "repeat")
_ONE_FOR_ONE = ("map", "prefetch", "with_options")
_RECORDS_AHEAD = 2  # Batches of records that the engine works on before they are taken.


@dataclass(frozen=True, eq=False)
class Call:
    """One of `Dataset`'s methods, which can be applied to many datasets."""

    name: str
    arguments: dict[str, Any]

    def __call__(self, dataset: Dataset) -> Dataset:
        return getattr(Dataset, self.name)(dataset, **self.arguments)

    @property
    def count(self) -> int | None:
        """Of `take`, `skip` or `repeat`, where -1 is all. None if it is known only in a graph."""
        if self.name not in _SELECTING:
            return None
        count = self.arguments.get("count")
        known = -1 if count is None else tf.get_static_value(tf.convert_to_tensor(count, tf.int64))
        return None if known is None else int(known)

    def run(self, element: Any) -> Any:
        """What `map` makes of an element. The other calls that go one for one leave it be."""
        if self.name != "map":
            return element
        function = self.arguments["map_func"]
        result = function(*element) if type(element) is tuple else function(element)
        return tf_compat.normalize_element(tuple(result) if isinstance(result, list) else result)

    def beside_ticket(self) -> "Call":
        """The same, for elements that are (ticket, batch)."""
        if self.name != "map":
            return self
        carry = _as_written(lambda ticket, batch: (ticket, self.run(batch)))
        return Call(self.name, {**self.arguments, "map_func": carry})


class Holdouts:
    """Refuses `take(n)` beside `skip(n)`, which holds nothing out of a dataset that reshuffles."""

    def __init__(self) -> None:
        self._cuts: dict[tuple[str, ...], set[tuple[float, float]]] = defaultdict(set)

    def note(self, calls: Iterable[tuple[str, int | None]]) -> None:
        """`calls` lead from the dataset to a new cut: each one's name, and its count if any."""
        units: list[str] = []  # Cuts are compared only if they count the same elements.
        begin, end = 0.0, math.inf
        for name, count in calls:
            if name == "take" and count is not None and count >= 0:
                end = min(end, begin + count)
            elif name == "skip" and count is not None and count >= 0:
                begin += count
            elif name not in ("map", "prefetch", "with_options", "cache"):
                units.append(f"{name} of {begin} to {end}")
                begin, end = 0, math.inf
        cuts = self._cuts[tuple(units)]
        for cut in cuts:
            (first_begin, first_end), (second_begin, _) = sorted([cut, (begin, end)])
            is_a_peek = first_end - first_begin == 1 and second_begin > first_end
            if first_begin < first_end <= second_begin and not is_a_peek:
                raise InputError(
                    "take and skip cannot split this dataset: each pass has a new order, so both "
                    "parts would get the same examples. Choose each part with "
                    "liquid_tf.Examples(path).select(indices), or store a split with "
                    "convert(val_fraction=), or fix the order first, as in `fixed = "
                    "dataset.epoch(0)`, `fixed.take(n)` and `fixed.skip(n)`."
                )
        cuts.add((begin, end))


def _endless_nothing(like: Dataset) -> Dataset:
    """tf.data counts an endless dataset as endless even with all of it skipped."""
    element = tf.nest.map_structure(
        lambda spec: tf.zeros([side or 0 for side in spec.shape], spec.dtype), like.element_spec
    )
    return Dataset.from_tensors(element).repeat().skip(-1)


def _int64(value: int | list[int]) -> tf.Tensor:
    """With TensorFlow's NumPy behaviour on, a Python integer would pass through int32."""
    return tf.constant(np.array(value, np.int64))


def _numbers(first: Any, count: int | None) -> Dataset:
    return Dataset.range(first, _int64(tf.int64.max if count is None else count))


@dataclass(frozen=True, eq=False)
class Pipeline:
    """The engine's ops, and the calls on it.

    Attributes:
        epochs: In one pass, before `selection`. None never ends.
        shared: Other processes go through the same epochs, and each takes its share.
        gpu: The number of the GPU that iterators deliver to.
        fixed_epoch: The one that every pass gets, if any.
        calls: All so far, in their order.
        base: If not None, the dataset that the calls before `later` made. It is reused as it is.
    """

    ops: EngineOps
    epochs: int | None
    shared: bool
    gpu: int | None
    fixed_epoch: int | None = None
    calls: tuple[Call, ...] = ()
    selection: tuple[Call, ...] = ()
    stages: tuple[Call, ...] = ()
    base: Dataset | None = None
    later: tuple[Call, ...] = ()
    holdouts: Holdouts = field(default_factory=Holdouts)  # All that are made from it share this.

    @property
    def is_plain(self) -> bool:
        """Whether each element is still one batch of the engine, so that a GPU can deliver it."""
        return self.base is None and not self.later

    def then(self, call: Call) -> "Pipeline":
        pipeline = replace(self, calls=(*self.calls, call))
        if self.is_plain and call.count is not None:
            return replace(pipeline, selection=(*self.selection, call))
        if self.is_plain and call.name in _ONE_FOR_ONE:
            return replace(pipeline, stages=(*self.stages, call))
        return replace(pipeline, later=(*self.later, call))

    def frozen(self, base: Dataset, call: Call) -> "Pipeline":
        """`base` is the result of `call` on this one."""
        return replace(self, calls=(*self.calls, call), base=base, later=())

    # Tickets.

    @property
    def _counts_epochs(self) -> bool:
        """Whether a pass takes all its epochs at once. If not, each repeat begins one anew."""
        return self.ops.records is None and self.fixed_epoch is None

    def _epochs_of(self, selection: tuple[Call, ...]) -> int | None:
        epochs = self.epochs
        for call in selection:
            if call.name == "repeat" and self._counts_epochs:
                count = call.count or 0
                epochs = None if epochs is None or count < 0 else epochs * count
        return epochs

    def count_of(self, selection: tuple[Call, ...]) -> int:
        """The cardinality of a whole pass."""
        with tf.init_scope(), tf.device("/CPU:0"):
            steps = self.ops.records
            if steps is None:
                steps = Dataset.range(self.ops.steps_per_epoch).repeat(self.epochs)
            for call in selection:
                steps = getattr(Dataset, call.name)(steps, call.count)
            return int(steps.cardinality())

    def _ticket_maker(self, start: tf.Tensor, gpu: int | None) -> Callable[..., Any]:
        shared = self.shared and self._counts_epochs
        endless_repeat = self.epochs is not None and self._epochs_of(self.selection) is None

        def ticket(number: tf.Tensor, records: tf.Tensor | None = None) -> tuple[Any, Any]:
            records = tf.constant([], tf.string) if records is None else records
            made = self.ops.ticket(
                start, number, records, gpu=gpu, follows=endless_repeat, shared=shared
            )
            return made, records

        return ticket

    def _tickets_from(
        self, start: tf.Tensor, selection: tuple[Call, ...], gpu: int | None
    ) -> Dataset:
        """(ticket, records) for each batch of a pass."""
        if self.ops.records is not None:
            numbered = self.ops.records.enumerate()
            return tf_compat.map_inline(numbered, self._ticket_maker(start, gpu)).prefetch(
                _RECORDS_AHEAD
            )
        seed, epoch, skip, retry = tf.unstack(start, 4)
        if all(call.name == "repeat" for call in selection):
            epochs = self._epochs_of(selection)
            numbers = _numbers(skip, None if epochs is None else epochs * self.ops.steps_per_epoch)
            return tf_compat.map_inline(numbers, self._ticket_maker(start, gpu))
        before, last = selection[:-1], selection[-1]
        if last.name != "repeat" or self.count_of(before) == 0:
            return last(self._tickets_from(start, before, gpu))

        def repetition(number: tf.Tensor) -> Dataset:
            stride = tf.constant(self._epochs_of(before) or 1, tf.int64)
            own_skip = tf.where(tf.equal(number, tf.zeros_like(number)), skip, tf.zeros_like(skip))
            own = tf.stack([seed, tf.add(epoch, tf.multiply(number, stride)), own_skip, retry])
            return self._tickets_from(own, before, gpu)

        return _numbers(0, None if last.count == -1 else last.count).flat_map(
            _as_written(repetition)
        )

    def starts(self, branch: int) -> Dataset:
        """One element: where the pass starts. It is decided when that is pulled, since Keras makes
        iterators that it never uses. `branch` is as in custom_ops/order/cursor.h.
        """
        if self.fixed_epoch is not None:
            start = [self.ops.cursor.next.seed, self.fixed_epoch, 0, 0]
            return Dataset.from_tensors(_int64(start))
        epochs = self._epochs_of(self.selection)
        begin = functools.partial(
            self.ops.begin,
            epochs=(self.epochs or 1) if epochs is None else epochs,
            shared=self.shared and self._counts_epochs,
        )
        return tf_compat.map_inline(Dataset.from_tensors(_int64(branch)), begin)

    def tickets(self, start: Dataset | tf.Tensor, gpu: int | None = None) -> Dataset:
        """From `starts`, or from one start that is known."""
        inner = self.selection if self._counts_epochs else ()
        if not isinstance(start, tf.Tensor):
            tickets = start.flat_map(_as_written(lambda own: self._tickets_from(own, inner, gpu)))
            # The cardinality must be known to whatever the user maps over us, though a resumed pass
            # is shorter. tf.data knows the length of the first `count` of an endless dataset.
            if (count := self.count_of(inner)) != tf.data.UNKNOWN_CARDINALITY:
                tickets = tickets.concatenate(_endless_nothing(tickets))
                tickets = tickets if count < 0 else tickets.take(count)
        else:
            tickets = self._tickets_from(start, inner, gpu)
        for call in self.selection[len(inner) :]:
            tickets = call(tickets)
        return tickets

    # Batches.

    def _options(self) -> tf.data.Options:
        options = tf.data.Options()
        # A warm start would pull a batch, and so use up an epoch, when an iterator is merely made.
        options.experimental_warm_start = False
        # An iterator's own state holds its epoch and seed, so a checkpoint of it is complete.
        options.experimental_external_state_policy = tf.data.experimental.ExternalStatePolicy.IGNORE
        policies, has_share = (
            tf.data.experimental.AutoShardPolicy,
            self.ops.opened.order.workers > 1,
        )
        options.experimental_distribute.auto_shard_policy = (
            policies.OFF if has_share else policies.DATA
        )
        if self.shared:  # Or prefetching could end a short pass when only one batch was asked for.
            options.experimental_optimization.inject_prefetch = False
        return options

    def _on_host(self, tickets: Dataset) -> Dataset:
        ops = self.ops

        def load(ticket: tf.Tensor, records: tf.Tensor) -> Any:
            if ops.opened.may_stall:
                ops.await_read(ticket)
            return ticket, ops.load(ticket, records)

        def finish(ticket: tf.Tensor, batch: Any) -> Any:
            ops.finish(ticket)
            return batch

        if self.shared and self.stages:  # These may work ahead of the user.
            batches = tf_compat.map_inline(tickets, load)
            for stage in self.stages:
                batches = stage.beside_ticket()(batches)
            return tf_compat.map_inline(batches, finish)
        batches = tf_compat.map_inline(tickets, lambda *ticket: finish(*load(*ticket)))
        for stage in self.stages:
            batches = stage(batches)
        return batches

    def on_host(self, start: Dataset | tf.Tensor) -> Dataset:
        """The whole pipeline, on the CPU."""
        with tf.device("/CPU:0"):
            batches = self.base
            if batches is None:
                batches = self._on_host(self.tickets(start).with_options(self._options()))
        for call in self.later:
            batches = call(batches)
        return batches

    def as_branch(self) -> Dataset:
        """For other ops to pull."""
        with tf.device("/CPU:0"):
            starts = self.starts(1 + secrets.randbits(62))
        return self.on_host(starts)

    def for_iterators(self, gpu: int | None) -> Dataset:
        """For `iter`: the batches or, for a GPU, their tickets."""
        with tf.device("/CPU:0"):
            starts = self.starts(0)
            if gpu is None and (self.stages or not self.is_plain):
                return self.on_host(starts)
            elements = self.on_host(starts) if gpu is None else self.tickets(starts, gpu)
            # The engine works ahead by itself, and tf.data would take long to find nothing to tune.
            options = self._options()
            options.autotune.enabled = False
            options.experimental_optimization.apply_default_optimizations = False
            return elements.with_options(options)

    def deliverer(self) -> Callable[[tf.Tensor, tf.Tensor], Any]:
        """Gives the batch of a GPU's ticket. An op that has no kernel there runs on the CPU."""

        @tf.function(autograph=False)
        def traced(ticket: tf.Tensor, records: tf.Tensor) -> Any:
            batch = self.ops.deliver(ticket, records)
            for stage in self.stages:
                batch = stage.run(batch)
            return batch

        def deliver(ticket: tf.Tensor, records: tf.Tensor) -> Any:
            with tf.device(f"/GPU:{self.gpu}"):  # Outside, or the results would move to GPU:0.
                return traced(ticket, records)

        return deliver
