"""Times the wait for each batch, where Keras takes it. The pipeline itself is left as it is."""

import itertools
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import keras
import tensorflow as tf

# Taking a batch that is ready costs a fraction of this, in seconds.
NOTICEABLE_WAIT = 1e-3
# Batches arrive in bursts, one for each decoding thread, so a wait speaks for many steps.
_WAITS_IN_STEP = 64


class _Taken(NamedTuple):
    """An iterator that a `tf.function` can take. In older Keras, the whole step is one."""

    batch: Any

    def __next__(self) -> Any:
        return self.batch


def _examples_in(batch: Any) -> int:
    first = tf.nest.flatten(batch)[0]
    replicas = first.values if isinstance(first, tf.distribute.DistributedValues) else [first]
    return sum(each.shape[0] if len(each.shape) else 1 for each in replicas)


class StepClock:
    """Counts the steps of a model, their examples, and the seconds that they wait for input.

    Attributes:
        waits: How many were timed. It stays 0 where Keras takes the batches out of our reach.
    """

    def __init__(self, model: keras.Model, nominal_batch: int) -> None:
        self.steps = self.waits = self.examples = 0
        self.waited = 0.0
        self._model, self._nominal_batch = model, nominal_batch
        self._on_tensorflow = keras.backend.backend() == "tensorflow"
        self._last_logs: Any = None
        self._in_step_until = 0

    def watch_next_call(self, steps: int) -> None:
        """Stands in for `train_function` once, so that a `fit` which fails leaves no trace."""
        attributes, train = vars(self._model), self._model.train_function

        def once(*arguments: Any) -> Any:
            attributes["train_function"] = train
            result, examples = self._call(train, *arguments[:-1], batches=arguments[-1])
            self._last_logs = result[0] if isinstance(result, tuple) else result
            self.steps += steps
            self.examples += examples or steps * self._nominal_batch
            return result

        attributes["train_function"] = once

    def _call(self, train: Callable[..., Any], *state: Any, batches: Any) -> tuple[Any, int | None]:
        """What `train` returns, and its examples if they can be counted."""
        single = self._model.steps_per_execution == 1
        # Taking several batches from Python would undo the point of `steps_per_execution`.
        if (self._on_tensorflow and not single) or not hasattr(batches, "__next__"):
            return train(*state, batches), None
        first = self._take(batches)
        if isinstance(train, tf.types.experimental.PolymorphicFunction):
            batches = _Taken(first)
        else:
            batches = itertools.chain([first], map(self._take, itertools.repeat(batches)))
        return train(*state, batches), _examples_in(first) if single else None

    def _take(self, batches: Iterator[Any]) -> Any:
        # A device works on after its step has returned, and is not waiting in that time. To let it
        # finish first costs nothing while input is late, so that is the only time we do.
        if self.waits < self._in_step_until:
            for value in tf.nest.flatten(self._last_logs)[:1]:
                keras.ops.convert_to_numpy(value)
        start = time.perf_counter()
        batch = next(batches)
        waited = time.perf_counter() - start
        self.waits += 1
        self.waited += waited
        if waited > NOTICEABLE_WAIT:
            self._in_step_until = self.waits + _WAITS_IN_STEP
        return batch
