"""The plan: which examples each step takes. It is a pure function of seed, epoch and position."""

from dataclasses import dataclass
from typing import NamedTuple

import tensorflow as tf

from liquid_tf.loading.blocks import Blocks
from liquid_tf.native import ops


class Step(NamedTuple):
    seed: tf.Tensor
    epoch: tf.Tensor
    positions: tf.Tensor  # In the epoch's order, which all workers share.
    real: tf.Tensor  # False in the padding.


@dataclass(frozen=True)
class Order:
    """Positions give tickets, by a shuffle, and tickets give examples, by the sampling weights."""

    length: int
    batch_size: int
    remainder: str
    shuffle: bool
    worker: int
    workers: int
    cumulative_weights: tf.Tensor | None = None
    blocks: Blocks | None = None  # With shuffle="blocks".

    @property
    def steps_per_epoch(self) -> int:
        together = self.batch_size * self.workers
        return self.length // together if self.remainder == "drop" else -(-self.length // together)

    @property
    def batches_are_full(self) -> bool:
        return self.remainder != "keep" or self.length % (self.batch_size * self.workers) == 0

    def step(self, seed: tf.Tensor, number: tf.Tensor) -> Step:
        """`number` counts on from one epoch to the next."""
        epoch, step = number // self.steps_per_epoch, number % self.steps_per_epoch
        together = self.batch_size * self.workers
        first = step * together
        # A short last batch is shared out evenly, so that a worker gets none only if it must.
        size = together if self.batches_are_full else tf.minimum(self.length - first, together)
        begin, end = (first - -size * i // self.workers for i in (self.worker, self.worker + 1))
        positions = tf.range(begin, end)
        return Step(seed, epoch, positions % self.length, positions < self.length)

    def tickets(self, step: Step) -> tuple[tf.Tensor, tf.Tensor | None]:
        """The tickets and, if examples are read in blocks, those."""
        if self.blocks is not None:
            return self.blocks.at(step.seed, step.epoch, step.positions)
        if not self.shuffle:
            return step.positions, None
        return ops.liquid_shuffle(step.seed, step.epoch, step.positions, self.length), None

    def spare_tickets(self, step: Step, attempt: tf.Tensor) -> tf.Tensor:
        """Stand-ins for damaged examples: a shuffle for each attempt, at an epoch below 0."""
        seed = tf.bitwise.bitwise_xor(step.seed, tf.bitwise.left_shift(attempt, 48))
        return ops.liquid_shuffle(seed, -1 - step.epoch, step.positions, self.length)

    def examples(self, step: Step, tickets: tf.Tensor) -> tf.Tensor:
        if self.cumulative_weights is None:
            return tickets
        # Evenly spaced points with one random offset: an example whose weight earns it n draws an
        # epoch gets the integer just below or above n.
        offset = ops.liquid_shuffle(step.seed, step.epoch, [0], 2**20)
        points = tf.cast(tickets * 2**20 + offset, tf.float64) / (self.length * 2**20)
        return tf.searchsorted(self.cumulative_weights, points, side="right", out_type=tf.int64)
