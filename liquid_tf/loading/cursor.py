"""Where a dataset's next iterator starts, and the steps that it then takes."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import tensorflow as tf
from tensorflow.python.ops.resource_variable_ops import ResourceVariable

from liquid_tf.errors import check_integer


def host_variable(value: Any) -> tf.Variable:
    """An int64 variable on the CPU. Unlike `tf.Variable`, a strategy's scope does not mirror it."""
    with tf.init_scope(), tf.device("/CPU:0"):
        return ResourceVariable(value, dtype=tf.int64, trainable=False)


@contextmanager
def _without_leak() -> Iterator[None]:
    """`scan` and `counter` add their functions to the global graph, which keeps them for ever."""
    graph = tf.compat.v1.get_default_graph()
    known = set(graph._functions)
    yield
    if tf.executing_eagerly():
        for name in graph._functions.keys() - known:
            graph._remove_function(name)


class Cursor:
    """The seed, the first epoch and the steps to skip, for the next iterator.

    An iterator takes them when its first batch is pulled, not when it is made: Keras makes
    iterators that it never uses.
    """

    def __init__(self, seed: int | None, epochs: int | None, skip: int = 0) -> None:
        if seed is not None:
            check_integer("seed", seed, 0)
        # From `random`, so that keras.utils.set_random_seed governs it.
        self._seed = random.getrandbits(62) if seed is None else int(seed)
        self._stride = int(epochs or 1)
        self.variable = host_variable([self._seed, 0, int(skip)])

    @property
    def skip(self) -> int:
        return int(self.variable[2])

    def move(self, passes: int, skip: int) -> None:
        """Puts the next iterator `skip` steps into the pass that follows `passes` whole ones."""
        self.variable.assign([self._seed, passes * self._stride, skip])

    def _claim(self) -> tf.Tensor:
        claimed = self.variable.read_value()
        self.variable.assign(tf.stack([claimed[0], claimed[1] + self._stride, 0]))
        return claimed

    @_without_leak()
    def attach(self, elements: tf.data.Dataset) -> tf.data.Dataset:
        """Makes each element (the iterator's claim, the element)."""

        def carry(claim: tf.Tensor, element: Any) -> tuple[tf.Tensor, Any]:
            claim = tf.cond(claim[1] < 0, self._claim, lambda: claim)
            return claim, (claim, element)

        return elements.scan(tf.constant([0, -1, 0], tf.int64), carry)

    @_without_leak()
    def steps(self, count: int | None) -> tf.data.Dataset:
        """(claim, number) for each step of a pass of `count`, less those that the claim skips."""
        if count is None:
            return self.attach(tf.data.Dataset.counter())
        steps = self.attach(tf.data.Dataset.range(count))
        steps = steps.take_while(lambda claim, number: claim[2] + number < count)
        # The cardinality must stay `count` for whatever the user maps over us, though a resumed
        # pass is shorter. tf.data counts an endless dataset as endless even with all of it skipped,
        # and knows the length of the first `count` of an endless one.
        nothing = tf.data.Dataset.counter().map(lambda n: (tf.fill([3], n), n)).skip(-1)
        return steps.concatenate(nothing).take(count)
