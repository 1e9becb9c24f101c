"""The fetch stage for local files: from a step's plan to verified bytes."""

import sys
from pathlib import Path

import tensorflow as tf

from liquid_tf.errors import data_loss
from liquid_tf.loading.cursor import host_variable
from liquid_tf.loading.fetched import Fetched, Payloads
from liquid_tf.loading.order import Order, Step
from liquid_tf.loading.recipe import Recipe
from liquid_tf.native import ops
from liquid_tf.storage.index import row_type, scan_index, word
from liquid_tf.storage.manifest import Schema, Split
from liquid_tf.storage.record import RECORD_TAIL

_MOST_ATTEMPTS = 64


def check_shards(folder: Path, schema: Schema, split: Split) -> None:
    """Finds a missing or short shard now, and not an hour into training."""
    for number, shard in enumerate(split.shards):
        path = folder / shard.name
        size = path.stat().st_size if path.is_file() else None
        if size is not None and size >= shard.size:
            continue
        whole = 0
        for rows, _ in scan_index(folder, schema, split):
            last = rows[schema.parts[-1]]
            ends = rows["offset"] + last["offset"] + last["size"] + RECORD_TAIL
            whole += int(((rows["shard"] == number) & (ends <= (size or 0))).sum())
        cause = "is missing" if size is None else f"has {size} of its {shard.size} bytes"
        raise data_loss(
            f"{path} {cause}: record {whole} and those after it are lost.\n"
            f"Copy it again, or run `liquid-tf verify {folder}` to list all damage."
        )


class Fetcher:
    def __init__(
        self, folder: Path, split: Split, recipe: Recipe, order: Order, skip_damage: bool
    ) -> None:
        self._index, self._salt = str(folder / split.index), split.salt
        self._shards = [str(folder / shard.name) for shard in split.shards]
        self._recipe, self._order, self._skip_damage = recipe, order, skip_damage
        self.skipped = host_variable(0)

    def __call__(self, claim: tf.Tensor, number: tf.Tensor) -> Fetched:
        step = self._order.step(claim, number)
        tickets = self._order.tickets(step)
        fetched, damage = self._fetch(step, tickets)
        return (
            self._replace_damaged(step, tickets, fetched, damage) if self._skip_damage else fetched
        )

    def _fetch(self, step: Step, tickets: tf.Tensor) -> tuple[Fetched, tf.Tensor]:
        """The batch, and for each example a message if it is damaged."""
        schema, examples = self._recipe.schema, self._order.examples(step, tickets)
        words = row_type(schema).itemsize // 4
        rows = ops.liquid_rows(self._index, examples, words=words, salt=self._salt)
        sizes = rows[:, word("height") : word("width") + 1]
        placements, size = self._recipe.place(step.seed, step.epoch, tickets, sizes)

        parts, damage = {}, tf.zeros_like(tickets, tf.string)
        for number, part in enumerate(schema.parts):
            if part in self._recipe.features:
                *payloads, faults = ops.liquid_fetch(
                    self._shards,
                    rows,
                    examples,
                    placements,
                    part=number,
                    pixels=part in ("image", "mask"),
                    tolerate=self._skip_damage,
                )
                parts[part] = Payloads(*payloads)
                damage = tf.where(damage == "", faults, damage)
        fetched = Fetched(
            pixels={part: parts[part] for part in ("image", "mask") if part in parts},
            values={
                "label": rows[:, word("label")],
                **{part: parts[part].whole for part in ("name", "boxes") if part in parts},
            },
            image_sizes=sizes,
            orientations=rows[:, word("orientation")],
            placements=placements,
            size=size,
            real=step.real,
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
            refetched, damage = self._fetch(step, tickets)
            return attempt + 1, tickets, refetched._replace(real=fetched.real & ~damaged), damage

        state = (tf.constant(1, tf.int64), tickets, fetched, damage)
        return tf.while_loop(lambda *state: tf.reduce_any(state[3] != ""), again, state)[2]
