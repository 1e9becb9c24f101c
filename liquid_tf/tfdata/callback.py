"""`Callback`: joins exact resume and the figures about input to Keras's `fit`."""

import logging
from typing import Any

import keras
import tensorflow as tf

from liquid_tf.errors import InputError
from liquid_tf.locations import PathLike
from liquid_tf.monitoring.board import Board
from liquid_tf.monitoring.monitor import Monitor
from liquid_tf.tfdata import resume
from liquid_tf.tfdata.batches import Batches
from liquid_tf.tfdata.distribute import Distributed


def _find_batches(dataset: Any) -> list[Batches]:
    if isinstance(dataset, Batches):
        return [dataset]
    if isinstance(dataset, Distributed):
        return dataset.shards
    inputs = dataset._inputs() if isinstance(dataset, tf.data.Dataset) else []
    return [found for each in inputs for found in _find_batches(each)]


class Callback(keras.callbacks.Callback):
    """Shows how well input keeps up with `fit`, and resumes in the middle of an epoch.

    When training waits on input, it logs once what binds and what would help. docs/tuning.md
    explains that, and the figures.

    Beside `keras.callbacks.BackupAndRestore`, a `fit` that was killed goes on with the first batch
    that the restored weights have not seen. The backup holds that position, beside the weights.

    Args:
        dataset: What `fit` is given: from `dataset`, `distribute` or `interleave`.
        log_dir: Where TensorBoard looks. The figures go into its folder "input". Without it, a
            dataset that cannot resume, such as one with no `seed`, is refused.
    """

    def __init__(self, dataset: Any, log_dir: PathLike | None = None) -> None:
        super().__init__()
        self._parts = _find_batches(dataset)
        if not self._parts:
            raise InputError(
                "Callback needs the dataset that fit is given, from liquid_tf.dataset, distribute "
                f"or interleave, as in Callback(train, log_dir). It got a {type(dataset).__name__}."
            )
        self._board = None if log_dir is None else Board(log_dir)
        self._dataset_obstacle = resume.dataset_obstacle(dataset, self._parts)
        self._require(self._dataset_obstacle)
        self._obstacle: str | None = None
        self._position = resume.Position()
        self._follower: resume.Follower | None = None
        self._monitor: Monitor | None = None

    def _require(self, obstacle: str | None) -> None:
        if obstacle and self._board is None:
            raise InputError(f"{obstacle} For the figures alone, pass log_dir=.")

    def set_model(self, model: keras.Model) -> None:
        super().set_model(model)
        if not self._dataset_obstacle:  # Before any backup is restored.
            self._position.attach(model)

    def on_train_begin(self, logs: Any = None) -> None:
        epochs, steps = self.params["epochs"], self.params["steps"]
        self._obstacle = self._dataset_obstacle or resume.fit_obstacle(self._parts, steps)
        self._require(self._obstacle)
        self._follower = self._monitor = None
        if not self._obstacle:
            self._follower = resume.Follower(self._parts, self.model, self._position, epochs, steps)
            resume.after_all_have_begun(self._follower.begin_fit)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        if self._monitor is None:  # Only now is a backup sure to have been restored.
            if self._obstacle and resume.restored_epoch(self.model) is not None:
                logging.getLogger("liquid_tf").warning(
                    f"liquid_tf starts this epoch from its first batch. {self._obstacle}"
                )
            step = resume.trained_steps(self.model)
            self._monitor = Monitor(self._parts, self.model, self._board, step)
        if self._follower:
            self._follower.begin_epoch(epoch)
        self._monitor.begin_epoch(self.params["steps"])

    # There is no on_train_batch_end, because Keras would then wait for the device at every step.
    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        if self._follower:
            self._follower.begin_batch(batch)
        if self._monitor:
            self._monitor.begin_batch(batch)

    def on_test_begin(self, logs: Any = None) -> None:
        if self._monitor:
            self._monitor.report()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if self._monitor:
            self._monitor.report()

    def on_train_end(self, logs: Any = None) -> None:
        if self._monitor:
            self._monitor.end()
        self._monitor = None
        self._position.detach(self.model)
        resume.forget_restore(self.model)
