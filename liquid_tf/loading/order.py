"""Which examples each step takes: the settings of custom_ops/order/order.h."""

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from liquid_tf.base import native
from liquid_tf.base.errors import InputError, check_integer
from liquid_tf.base.native import Fields, pack
from liquid_tf.loading.origins import Blocks
from liquid_tf.loading.recipe import REMAINDERS, Recipe
from liquid_tf.loading.selection import Selection

SHUFFLES = (False, True, "blocks")


@dataclass(frozen=True)
class Order:
    length: int
    batch_size: int
    remainder: str = "keep"
    shuffle: bool | str = False
    workers: int = 1
    cumulative_weights: np.ndarray | None = None  # With sampling.
    blocks: Blocks | None = None
    mixture: Fields | None = None  # The settings of custom_ops/order/mixture.h.

    @property
    def steps_per_epoch(self) -> int:
        together = self.batch_size * self.workers
        return self.length // together if self.remainder == "drop" else -(-self.length // together)

    @property
    def batches_are_full(self) -> bool:
        return self.remainder != "keep" or self.length % (self.batch_size * self.workers) == 0

    def fields(self) -> Fields:
        blocks = self.blocks
        return {
            "length": self.length,
            "batch_size": self.batch_size,
            "workers": self.workers,
            "remainder": REMAINDERS.index(self.remainder),
            "shuffle": SHUFFLES.index(self.shuffle),
            "cumulative_weights": self.cumulative_weights,
            "mixture": self.mixture,
            "block_size": blocks and blocks.size,
            "shard_edges": blocks and blocks.edges,
            "example_at": blocks and blocks.example_at,
        }

    def draw_epoch(self, seed: int, epoch: int) -> np.ndarray:
        """For each position: its example, and the first and the end place of its block."""
        assert self.remainder == "keep"
        fields, draws = pack(self.fields()), np.empty((self.length, 3), np.int64)
        numbers = ctypes.c_size_t(len(fields)), ctypes.c_int64(seed), ctypes.c_int64(epoch)
        native.check(native.functions.liquid_draw_epoch(fields, *numbers, draws.ctypes))
        return draws


def worker_of(shard: Sequence[int] | None) -> tuple[int, int]:
    """The index and the count."""
    if shard is None:
        return 0, 1
    if not isinstance(shard, Sequence) or len(shard) != 2:
        raise InputError(f"shard must be (index, count), but is {shard!r}.")
    check_integer("The count of shard", shard[1], 1, 2**20)
    check_integer("The index of shard", shard[0], 0, shard[1] - 1)
    return int(shard[0]), int(shard[1])


def cumulative_weights(sampling: str, selection: Selection, recipe: Recipe) -> np.ndarray:
    """The running sum of the examples' shares, which ends at 1."""
    if sampling == "weighted":
        weights = selection.column("weight")
    elif recipe.schema.target:
        raise InputError(
            f'sampling="balanced" needs one class for each example, which {selection} lacks. Store '
            'a weight with each, and pass sampling="weighted".'
        )
    elif recipe.schema.labels:
        labels = selection.column("label")
        if labels.min() < 0:
            raise InputError(
                f'sampling="balanced" needs labels, and this split of {selection} has none.'
            )
        labels = recipe.class_ids[labels]
        weights = 1 / np.bincount(labels)[labels]
    else:
        raise InputError(f'sampling="balanced" needs labels, and {selection} has none.')
    sums = np.cumsum(weights, dtype=np.float64)
    if sums[-1] == 0:
        raise InputError(f"Every example of {selection} has the weight 0, so none can be drawn.")
    sums /= sums[-1]
    return sums
