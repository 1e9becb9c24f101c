"""`Callback`: keeps a dataset in step with Keras's `fit`, through a restart too."""

from typing import Any

import keras
import tensorflow as tf

from liquid_tf.errors import InputError
from liquid_tf.loading.pipeline import Batches


def _find_batches(dataset: Any) -> list[Batches]:
    if isinstance(dataset, Batches):
        return [dataset]
    inputs = dataset._inputs() if isinstance(dataset, tf.data.Dataset) else []
    return [b for each in getattr(dataset, "_liquid_shards", inputs) for b in _find_batches(each)]


class Callback(keras.callbacks.Callback):
    """Gives each epoch of `fit` its own order, and resumes in the middle of one.

    Beside `keras.callbacks.BackupAndRestore`, a `fit` that was killed goes on with the first batch
    that the restored weights have not seen. It finds that batch from the optimizer's step count,
    which must therefore run from epoch 0 of this `fit`.

    Args:
        dataset: What `fit` is given: from `dataset` or `distribute`, with a `seed`.
    """

    def __init__(self, dataset: Any) -> None:
        super().__init__()
        self._datasets = _find_batches(dataset)
        if not self._datasets or not all(each._source.resumable for each in self._datasets):
            raise InputError(
                "Callback needs the result of liquid_tf.dataset or liquid_tf.distribute, with "
                "seed= so that a restarted process has the same order."
            )
        length = self._datasets[0].cardinality()
        if isinstance(dataset, tf.data.Dataset) and dataset.cardinality() != length:
            raise InputError(
                "Callback cannot follow a dataset whose length was changed, as by repeat or take. "
                "Pass epochs= to liquid_tf.dataset instead."
            )
        self._restored: int | None = None  # The steps that were trained before this fit.
        self._epoch_start: int | None = None  # In an endless dataset.

    def on_train_begin(self, logs: Any = None) -> None:
        self._restored = self._epoch_start = None
        count, steps = int(self._datasets[0].cardinality()), self.params["steps"]
        if steps is None or count not in (steps, tf.data.INFINITE_CARDINALITY):
            raise InputError(
                "Callback needs each epoch of fit to be one pass over the dataset, or else "
                "dataset(epochs=None) with fit(steps_per_epoch=)."
            )

    def _restored_steps(self) -> int:
        if getattr(self.model, "_initial_epoch", None) is None:  # Only a restore sets it.
            return 0
        optimizer = getattr(self.model.optimizer, "inner_optimizer", self.model.optimizer)
        # With gradient accumulation, `iterations` counts updates and not batches.
        return int(getattr(optimizer, "_iterations", optimizer.iterations).numpy())

    def _move(self, passes: int, skip: int) -> None:
        for dataset in self._datasets:
            dataset._source.cursor.move(passes, skip)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        # Not in on_train_begin, where BackupAndRestore may come after us.
        if self._restored is None:
            self._restored = self._restored_steps()
        steps = self.params["steps"]
        done = max(self._restored - epoch * steps, 0)
        if self._datasets[0].cardinality() != tf.data.INFINITE_CARDINALITY:
            # All can be done: a backup made soon after a restore says that it is of epoch 0.
            self._move(epoch, min(done, steps))
        elif self._epoch_start is None:
            self._epoch_start = epoch * steps + done
            self._move(0, self._epoch_start)
        else:
            self._epoch_start += steps

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        # If one epoch of an endless dataset ends early, Keras shortens all later ones to match.
        # So a resumed run keeps whole epochs, and its last one is cut short instead.
        last = self.params["epochs"] * self.params["steps"]
        if self._epoch_start is not None and self._epoch_start + batch >= last:
            self.model.stop_training = True
            raise StopIteration
