"""Keeps a dataset or a `Loader` in step with the epochs of Keras's `fit`, through a restart too."""

import inspect
from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from liquid_tf.base import tf_compat
from liquid_tf.loading.loader import Loader

_ATTRIBUTE = "liquid_tf_position"
_ENDLESS = -1  # As in tf.data.

Part = Any  # A `Loader`, or a `Batches`, which cannot be imported without TensorFlow.


class Position(keras.layers.Layer):
    """How many batches this `fit` has trained on, counting from its epoch 0.

    Keras saves it with the weights, so the two always agree. The optimizer's own count would not
    do: it leaves out the steps that loss scaling skips, and includes those of an earlier `fit`. A
    model that lacks it loads such weights all the same.
    """

    def __init__(self) -> None:
        super().__init__(name=_ATTRIBUTE)
        self.batches: int | None = None

    def save_own_variables(self, store: Any) -> None:
        if self.batches is not None:
            store["batches"] = np.int64(self.batches)

    def load_own_variables(self, store: Any) -> None:
        self.batches = int(store["batches"][()]) if "batches" in store.keys() else None  # noqa: SIM118

    def attach(self, model: keras.Model) -> None:
        """It goes past Keras's tracking, so that it is no layer of the model."""
        self.batches = None
        vars(model)[_ATTRIBUTE] = self

    def detach(self, model: keras.Model) -> None:
        vars(model).pop(_ATTRIBUTE, None)


def after_all_have_begun(action: Callable[[], None]) -> None:
    """Call it in `on_train_begin`. `BackupAndRestore` may come later in the list of callbacks."""
    frame = inspect.currentframe()
    while frame and not isinstance(frame.f_locals.get("self"), keras.callbacks.CallbackList):
        frame = frame.f_back
    if frame is None:
        return action()
    callbacks = frame.f_locals["self"].callbacks

    def last(logs: Any) -> None:
        callbacks.pop()
        action()

    callbacks.append(keras.callbacks.LambdaCallback(on_train_begin=last))


def _whole_pass(part: Part) -> int:
    if isinstance(part, Loader):
        return len(part) if part.opened.arguments.epochs else _ENDLESS
    return part.pipeline.count_of(())


def _move(part: Part, passes: int, skip: int) -> None:
    epoch = passes * int(part.opened.arguments.epochs or 1)
    if isinstance(part, Loader):
        part.load_state_dict({**part.state_dict(), "epoch": epoch, "step": skip, "retry": 0})
    else:
        part.pipeline.ops.cursor.move(epoch, skip)


def why_dataset_cannot_resume(dataset: Any, parts: list[Part]) -> str | None:
    """Why no `fit` of `dataset`, which is made of `parts`, can resume."""
    if any(not each.opened.reads or each.opened.lacks_seed for each in parts):
        return (
            "To resume, Callback needs the result of liquid_tf.dataset, distribute or Loader, "
            "with seed= so that a restarted process has the same order."
        )
    if isinstance(dataset, Loader):
        return None
    if any(each.pipeline.fixed_epoch is not None for each in parts):
        return "Callback cannot resume the result of epoch(). Pass the dataset itself."
    is_plain = isinstance(dataset, tf_compat.imported_tensorflow().data.Dataset)
    if is_plain and int(dataset.cardinality()) != _whole_pass(parts[0]):
        return (
            "Callback cannot resume a dataset whose length was changed, as by repeat or take. "
            "Pass epochs= to liquid_tf.dataset instead."
        )
    return None


def why_fit_cannot_resume(parts: list[Part], steps: int | None) -> str | None:
    if steps is None or _whole_pass(parts[0]) not in (steps, _ENDLESS):
        return (
            "To resume, Callback needs each epoch of fit to be one pass over the dataset, or else "
            "dataset(epochs=None) with fit(steps_per_epoch=)."
        )
    return None


class ResumeTracker:
    """Moves the cursors of `parts` for one `fit`, of `epochs` with `steps` each."""

    def __init__(
        self, parts: list[Part], model: keras.Model, position: Position, epochs: int, steps: int
    ) -> None:
        self._parts, self._model, self._position = parts, model, position
        self._steps, self._last = steps, epochs * steps
        self._endless = _whole_pass(parts[0]) == _ENDLESS
        self._restored = 0  # The batches that were trained on before a restart.
        self._epoch_start: int | None = None  # The position of this epoch's first batch.
        self._epoch_end = 0

    def begin_fit(self) -> None:
        """Sets the epoch that Keras starts with. A backup's own may lag behind its weights."""
        epoch, batches = tf_compat.restored_epoch(self._model), self._position.batches
        if epoch is None or batches is None:
            return
        self._restored = batches
        # An epoch with no batch left still has its validation to do, but JAX fails on an empty one.
        can_be_empty = not self._endless and keras.backend.backend() != "jax"
        first = max(epoch, (batches - can_be_empty) // self._steps)
        tf_compat.set_restored_epoch(self._model, first)

    def _move(self, passes: int, skip: int) -> None:
        for part in self._parts:
            _move(part, passes, skip)

    def begin_epoch(self, epoch: int) -> None:
        if self._endless and self._epoch_start is not None:
            self._epoch_start += self._steps
        else:
            self._epoch_start = max(self._restored, epoch * self._steps)
            if self._endless:
                self._move(0, self._epoch_start)
            else:
                self._move(epoch, min(self._epoch_start - epoch * self._steps, self._steps))
        self._epoch_end = (
            self._epoch_start + self._steps if self._endless else (epoch + 1) * self._steps
        )
        self._position.batches = self._epoch_start

    def begin_batch(self, batch: int) -> None:
        """Backups are made after a batch, so the position counts the one that begins."""
        assert self._epoch_start is not None
        reached = self._epoch_start + batch + self._model.steps_per_execution
        self._position.batches = min(reached, self._epoch_end)
        # If one epoch of an endless dataset ends early, Keras shortens all later ones to match.
        # So a resumed run keeps whole epochs, and its last one is cut short instead.
        if self._endless and self._last <= reached < self._epoch_end:
            self._model.stop_training = True
