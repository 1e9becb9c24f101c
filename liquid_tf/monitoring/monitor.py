"""Follows one `fit`: cuts it into stretches, and hands each one's figures on."""

import logging
import time

import keras

from liquid_tf.monitoring.advice import advise, has_cache
from liquid_tf.monitoring.board import Board
from liquid_tf.monitoring.figures import Figures, read_figures
from liquid_tf.monitoring.samples import sample_sheet
from liquid_tf.monitoring.steps import StepClock
from liquid_tf.tfdata.batches import Batches

# In seconds of training: for a point on the board, for advice, and for advice at the end of a fit.
_POINT, _VERDICT, _LAST_VERDICT = 5.0, 15.0, 1.0


class Monitor:
    def __init__(
        self, parts: list[Batches], model: keras.Model, board: Board | None, first_step: int
    ) -> None:
        self._parts, self._model, self._board, self._first_step = parts, model, board, first_step
        source = parts[0]._source
        given = {**vars(source.opened.arguments), "map_fn": source.map_fn}
        self._arguments = given if source.records is None else None
        sizes = [part._source.opened.recipe.batch_size or 0 for part in parts]
        self._clock = StepClock(model, sum(sizes))
        self._epoch_steps: int | None = None
        self._since: Figures | None = None  # The reading that began this stretch.
        self._unjudged: Figures | None = Figures()  # None once advice has been given.
        if board:
            board.open()
            if self._arguments and (sheet := sample_sheet(self._arguments)) is not None:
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
        opened = self._parts[0]._source.opened
        return has_cache(opened.arguments.options) and total.examples < opened.order.length

    def _judge(self, least_seconds: float) -> None:
        if self._unjudged is None or self._unjudged.seconds < least_seconds:
            return
        advice = advise(self._unjudged, self._arguments)
        self._unjudged = None if advice else Figures()
        if advice:
            logging.getLogger("liquid_tf").warning(advice)
            if self._board:
                self._board.write_text("advice", advice, self._step)
