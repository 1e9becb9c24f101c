"""The fetch stage: from a step's number to verified bytes, with the next steps' reads started."""

import sys

import tensorflow as tf

from liquid_tf.loading.cursor import host_variable
from liquid_tf.loading.fetched import PIXELS, Fetched
from liquid_tf.loading.order import Order, Step
from liquid_tf.loading.reader import BatchPlan, Reader
from liquid_tf.loading.recipe import Recipe
from liquid_tf.storage.index import word

_MOST_ATTEMPTS = 64
# The reader also bounds their bytes.
_MOST_STEPS_AHEAD = 1024


class Fetcher:
    def __init__(self, reader: Reader, recipe: Recipe, order: Order, on_host: bool) -> None:
        """`on_host` says that the host assembles every batch."""
        self._reader, self._recipe, self._order, self._on_host = reader, recipe, order, on_host
        self.skipped = host_variable(0)

    def wait(self, claim: tf.Tensor, number: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Starts later steps' reads, and waits for this one's. Returns the arguments of `fetch`."""
        seed, first_epoch, skip = tf.unstack(claim)
        number += first_epoch * self._order.steps_per_epoch + skip
        if not self._recipe.parts:
            return seed, number
        key = tf.stack([self._order.worker, seed, number])
        numbers = self._reader.wanted(key, min(self._order.steps_per_epoch + 1, _MOST_STEPS_AHEAD))

        def start(i: tf.Tensor) -> list[tf.Tensor]:
            step = self._order.step(seed, numbers[i])
            self._reader.start(self._plan(numbers[i], step, *self._order.tickets(step))[0])
            return [i + 1]

        with tf.control_dependencies(tf.while_loop(lambda i: i < tf.size(numbers), start, [0])):
            self._reader.wait(key)
        return seed, number

    def fetch(self, seed: tf.Tensor, number: tf.Tensor) -> Fetched:
        step = self._order.step(seed, number)
        tickets, blocks = self._order.tickets(step)
        fetched, damage = self._fetch(number, step, tickets, blocks)
        if not self._reader.tolerates_damage:
            return fetched
        return self._replace_damaged(step, tickets, fetched, damage)

    def _plan(
        self, number: tf.Tensor | int, step: Step, tickets: tf.Tensor, blocks: tf.Tensor | None
    ) -> tuple[BatchPlan, tf.Tensor]:
        """Also returns the size of the batch's images."""
        examples = self._order.examples(step, tickets)
        rows = self._reader.rows(examples)
        placements, size = self._recipe.place(step.seed, step.epoch, tickets, _image_sizes(rows))
        key = tf.stack([self._order.worker, step.seed, number])
        blocks = tf.zeros([0, 3], tf.int64) if blocks is None else blocks
        return BatchPlan(key, rows, examples, placements, blocks), size

    def _fetch(
        self, number: tf.Tensor | int, step: Step, tickets: tf.Tensor, blocks: tf.Tensor | None
    ) -> tuple[Fetched, tf.Tensor]:
        """The batch, and for each example a message if it is damaged."""
        plan, size = self._plan(number, step, tickets, blocks)
        parts, damage, repack = self._reader.fetch(plan, defer=self._on_host)
        values = {part: payloads.whole for part, payloads in parts.items() if part not in PIXELS}
        fetched = Fetched(
            pixels={part: payloads for part, payloads in parts.items() if part in PIXELS},
            values={"label": plan.rows[:, word("label")], **values},
            image_sizes=_image_sizes(plan.rows),
            orientations=plan.rows[:, word("orientation")],
            placements=plan.placements,
            size=size,
            real=step.real,
            repack=repack,
        )
        return fetched, damage

    def _replace_damaged(
        self, step: Step, tickets: tf.Tensor, fetched: Fetched, damage: tf.Tensor
    ) -> Fetched:
        """Damage is rare, so the whole batch is simply fetched again with stand-ins."""

        def again(
            attempt: tf.Tensor, tickets: tf.Tensor, fetched: Fetched, damage: tf.Tensor
        ) -> tuple[tf.Tensor, tf.Tensor, Fetched, tf.Tensor]:
            damaged = damage != ""
            messages = tf.strings.regex_replace(damage[damaged], r"\nRun `liquid-tf verify.*$", "")
            listed = tf.strings.reduce_join(messages, separator="\n")
            tf.Assert(attempt <= _MOST_ATTEMPTS, ["Too many records are damaged to go on:", listed])
            total = self.skipped.assign_add(tf.size(messages, tf.int64))
            tf.print("liquid_tf skips", listed, "Skipped so far:", total, output_stream=sys.stderr)
            tickets = tf.where(damaged, self._order.spare_tickets(step, attempt), tickets)
            refetched, damage = self._fetch(-1, step, tickets, None)
            return attempt + 1, tickets, refetched._replace(real=fetched.real & ~damaged), damage

        state = (tf.constant(1, tf.int64), tickets, fetched, damage)
        return tf.while_loop(lambda *state: tf.reduce_any(state[3] != ""), again, state)[2]


def _image_sizes(rows: tf.Tensor) -> tf.Tensor:
    return rows[:, word("height") : word("width") + 1]
