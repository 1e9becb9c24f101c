"""`Callback`: joins exact resume and the figures about input to Keras's `fit`."""

import logging
import time
from typing import Any

import keras

from liquid_tf.base import tf_compat
from liquid_tf.base.errors import InputError
from liquid_tf.base.paths import PathLike
from liquid_tf.loading.loader import Loader
from liquid_tf.loading.samples import sample_sheet
from liquid_tf.tfdata import resume
from liquid_tf.tfdata.figures import Figures, Job, StepClock, advise, has_cache, read_figures
from liquid_tf.tfdata.resume import Part

# In seconds of training: for a point on the board, for advice, and for advice at the end of a fit.
_POINT, _VERDICT, _LAST_VERDICT = 5.0, 15.0, 1.0


def _board_module() -> Any:
    """TensorFlow writes the board, so only `log_dir=` imports it."""
    try:
        from liquid_tf.tfdata import board
    except ModuleNotFoundError as error:
        raise InputError(f"log_dir= needs TensorFlow, which writes the figures: {error}.") from None
    return board


class Monitor:
    """Cuts one `fit` into stretches of time, whose figures go to the board and the advice."""

    def __init__(self, parts: list[Part], model: keras.Model, board: Any, first_step: int) -> None:
        self._parts, self._model, self._board, self._first_step = parts, model, board, first_step
        self._opened = parts[0].opened
        has_map_fn = not isinstance(parts[0], Loader) and parts[0].pipeline.ops.map_fn is not None
        opened = self._opened
        self._job = Job(opened.arguments, opened.reads, has_map_fn, opened.selection)
        sizes = [part.opened.recipe.batch_size or 0 for part in parts]
        self._clock = StepClock(model, sum(sizes))
        self._epoch_steps: int | None = None
        self._since: Figures | None = None  # The reading that began this stretch.
        self._unjudged: Figures | None = Figures()  # None once advice has been given.
        if board:
            board.open()
            if self._job.reads and (sheet := sample_sheet(opened)) is not None:
                board.write_image("samples", sheet, first_step)

    def begin_epoch(self, steps: int | None) -> None:
        self._epoch_steps = steps
        if self._clock.steps:
            self._since = read_figures(self._clock, self._parts)

    def begin_batch(self, batch: int) -> None:
        if self._since and batch == 0:  # Keras has been changing iterators.
            self._clock.waited += time.perf_counter() - self._since.seconds
        if self._since and time.perf_counter() - self._since.seconds >= _POINT:
            self.report()
        # The first step compiles the model, and says nothing about the others.
        if self._since is None and self._clock.steps:
            self._since = read_figures(self._clock, self._parts)
        steps = self._model.steps_per_execution
        self._clock.watch_next_call(min(steps, (self._epoch_steps or batch + steps) - batch))

    def report(self) -> None:
        """Ends the stretch. The next begins with a step or an epoch, so validation is left out."""
        since, self._since = self._since, None
        if since is None or since.steps == self._clock.steps:
            return
        now = read_figures(self._clock, self._parts)
        if self._board:
            self._board.write_figures(now - since, now, self._step)
        if self._unjudged and not self._fills_cache(since):
            self._unjudged += now - since
            self._judge(_VERDICT)

    def end(self) -> None:
        self.report()
        self._judge(_LAST_VERDICT)
        if self._board:
            self._board.close()

    @property
    def _step(self) -> int:
        return self._first_step + self._clock.steps

    def _fills_cache(self, total: Figures) -> bool:
        """Whether this is a cache's first pass, whose waits may never come again."""
        opened = self._opened
        converts = bool(opened.selection and opened.selection.unconverted)
        caches = converts or has_cache(opened.arguments.options)
        return caches and total.examples < opened.order.length

    def _judge(self, least_seconds: float) -> None:
        if self._unjudged is None or self._unjudged.seconds < least_seconds:
            return
        advice = advise(self._unjudged, self._job)
        self._unjudged = None if advice else Figures()
        if advice:
            logging.getLogger("liquid_tf").warning(advice)
            if self._board:
                self._board.write_text("advice", advice, self._step)


def _find_batches(dataset: Any) -> list[Part]:
    if isinstance(dataset, Loader):
        return [dataset]
    if (tf := tf_compat.imported_tensorflow()) is None:
        return []
    from liquid_tf.tfdata.batches import Batches
    from liquid_tf.tfdata.dataset import Distributed

    if isinstance(dataset, Batches):
        return [dataset]
    if isinstance(dataset, Distributed):
        return dataset.shards
    inputs = tf_compat.inputs_of(dataset) if isinstance(dataset, tf.data.Dataset) else []
    return [found for each in inputs for found in _find_batches(each)]


class Callback(keras.callbacks.Callback):
    """Shows how well input keeps up with `fit`, and resumes in the middle of an epoch.

    When training waits for input, it logs the bottleneck once, with what would help.
    docs/tuning.md explains that, and the figures.

    Beside `keras.callbacks.BackupAndRestore`, a `fit` that was killed goes on with the first batch
    that the restored weights have not seen. The backup holds that position, beside the weights.

    Example:
        train = liquid_tf.dataset("data", image_size=224, seed=0)
        backup = keras.callbacks.BackupAndRestore("backup", save_freq=500)
        model.fit(train, epochs=10, callbacks=[backup, liquid_tf.Callback(train, "logs")])

    Args:
        dataset: What `fit` is given: a `Loader`, or the result of `dataset`, `distribute` or
            `interleave`.
        log_dir: The folder that TensorBoard reads. The figures go into its folder "input".
            Without it, a dataset that cannot resume, as with no `seed`, is refused.
    """

    def __init__(self, dataset: Any, log_dir: PathLike | None = None) -> None:
        super().__init__()
        self._parts = _find_batches(dataset)
        if not self._parts:
            raise InputError(
                "Callback needs the dataset that fit is given, from liquid_tf.dataset, distribute, "
                "interleave or Loader, as in Callback(train, log_dir). It got a "
                f"{type(dataset).__name__}."
            )
        self._board = None if log_dir is None else _board_module().Board(log_dir)
        self._dataset_problem = resume.why_dataset_cannot_resume(dataset, self._parts)
        self._require(self._dataset_problem)
        self._problem: str | None = None
        self._position = resume.Position()
        self._tracker: resume.ResumeTracker | None = None
        self._monitor: Monitor | None = None

    def _require(self, problem: str | None) -> None:
        if problem and self._board is None:
            raise InputError(f"{problem} For the figures alone, pass log_dir=.")

    def set_model(self, model: keras.Model) -> None:
        super().set_model(model)
        if not self._dataset_problem:  # Before any backup is restored.
            self._position.attach(model)

    def on_train_begin(self, logs: Any = None) -> None:
        epochs, steps = self.params["epochs"], self.params["steps"]
        self._problem = self._dataset_problem or resume.why_fit_cannot_resume(self._parts, steps)
        self._require(self._problem)
        self._tracker = self._monitor = None
        if not self._problem:
            self._tracker = resume.ResumeTracker(
                self._parts, self.model, self._position, epochs, steps
            )
            resume.after_all_have_begun(self._tracker.begin_fit)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        if self._monitor is None:  # Only now is a backup sure to have been restored.
            if self._problem and tf_compat.restored_epoch(self.model) is not None:
                logging.getLogger("liquid_tf").warning(
                    f"liquid_tf starts this epoch from its first batch. {self._problem}"
                )
            step = tf_compat.trained_steps(self.model)
            self._monitor = Monitor(self._parts, self.model, self._board, step)
        if self._tracker:
            self._tracker.begin_epoch(epoch)
        if self._monitor:
            self._monitor.begin_epoch(self.params["steps"])

    # There is no on_train_batch_end, because Keras would then wait for the device at every step.
    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        if self._tracker:
            self._tracker.begin_batch(batch)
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
        # Otherwise Keras would start the model's next `fit` at the same epoch.
        tf_compat.set_restored_epoch(self.model, None)
