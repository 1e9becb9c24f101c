"""Keeps a dataset in step with the epochs of Keras's `fit`, through a restart too."""

from typing import Any

import keras
import tensorflow as tf

from liquid_tf.loading.pipeline import Batches


def was_restored(model: keras.Model) -> bool:
    return getattr(model, "_initial_epoch", None) is not None  # Only a restore sets it.


def trained_steps(model: keras.Model) -> int:
    optimizer = getattr(model.optimizer, "inner_optimizer", model.optimizer)
    # With gradient accumulation, `iterations` counts updates and not batches.
    return int(getattr(optimizer, "_iterations", optimizer.iterations).numpy())


def dataset_obstacle(dataset: Any, parts: list[Batches]) -> str | None:
    """Why no `fit` of `dataset`, which is made of `parts`, can resume."""
    if not all(each._source.resumable for each in parts):
        return (
            "To resume, Callback needs the result of liquid_tf.dataset or liquid_tf.distribute, "
            "with seed= so that a restarted process has the same order."
        )
    if isinstance(dataset, tf.data.Dataset) and dataset.cardinality() != parts[0].cardinality():
        return (
            "Callback cannot resume a dataset whose length was changed, as by repeat or take. "
            "Pass epochs= to liquid_tf.dataset instead."
        )
    return None


def fit_obstacle(parts: list[Batches], steps: int | None) -> str | None:
    if steps is None or int(parts[0].cardinality()) not in (steps, tf.data.INFINITE_CARDINALITY):
        return (
            "To resume, Callback needs each epoch of fit to be one pass over the dataset, or else "
            "dataset(epochs=None) with fit(steps_per_epoch=)."
        )
    return None


class Follower:
    """Moves the cursors of `parts` for one `fit`, of `epochs` with `steps` each."""

    def __init__(self, parts: list[Batches], model: keras.Model, epochs: int, steps: int) -> None:
        self._parts, self._model, self._epochs, self._steps = parts, model, epochs, steps
        self._restored: int | None = None  # The steps that were trained before this fit.
        self._epoch_start: int | None = None  # In an endless dataset.

    def _move(self, passes: int, skip: int) -> None:
        for part in self._parts:
            part._source.cursor.move(passes, skip)

    def begin_epoch(self, epoch: int) -> None:
        # No sooner, because BackupAndRestore may come after us in the list of callbacks.
        if self._restored is None:
            self._restored = trained_steps(self._model) if was_restored(self._model) else 0
        done = max(self._restored - epoch * self._steps, 0)
        if self._parts[0].cardinality() != tf.data.INFINITE_CARDINALITY:
            # All can be done: a backup made soon after a restore says that it is of epoch 0.
            self._move(epoch, min(done, self._steps))
        elif self._epoch_start is None:
            self._epoch_start = epoch * self._steps + done
            self._move(0, self._epoch_start)
        else:
            self._epoch_start += self._steps

    def begin_batch(self, batch: int) -> None:
        # If one epoch of an endless dataset ends early, Keras shortens all later ones to match.
        # So a resumed run keeps whole epochs, and its last one is cut short instead.
        last = self._epochs * self._steps
        if self._epoch_start is not None and self._epoch_start + batch >= last:
            self._model.stop_training = True
            raise StopIteration
