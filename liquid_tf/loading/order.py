"""Which examples each step takes: the settings of custom_ops/order/order.h."""

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from liquid_tf.base import native
from liquid_tf.base.errors import InputError, check_integer, data_loss
from liquid_tf.base.native import Fields, pack
from liquid_tf.base.paths import Location
from liquid_tf.loading.recipe import REMAINDERS, Recipe
from liquid_tf.storage.index import check_index_size, damaged_index, read_column, read_index
from liquid_tf.storage.manifest import Split
from liquid_tf.storage.schema import Schema

SHUFFLES = (False, True, "blocks")
# A block is measured in pixels, so that the order does not depend on the mix. This makes requests
# of about 1.5 MB of JPEGs or 4 MB of packed photos. Users' seeds depend on it.
BLOCK_PIXEL_BYTES = 8 << 20


@dataclass(frozen=True)
class Blocks:
    """For shuffle="blocks". A place is a record's number, counting through all of the shards."""

    size: int  # The most examples in one.
    shard_edges: np.ndarray  # The place where each shard starts, and the last one ends.
    example_at: np.ndarray
    record_starts: np.ndarray  # For each place and the end, counting the bytes of all shards.


@dataclass(frozen=True)
class Order:
    length: int
    batch_size: int
    remainder: str = "keep"
    shuffle: bool | str = False
    workers: int = 1
    cumulative_weights: np.ndarray | None = None  # With sampling.
    blocks: Blocks | None = None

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
            "block_size": blocks and blocks.size,
            "shard_edges": blocks and blocks.shard_edges,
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


def read_blocks(folder: Location, schema: Schema, split: Split) -> Blocks:
    """`folder` holds the index."""
    edges = np.cumsum([0, *(shard.records for shard in split.shards)])
    shard_starts = np.cumsum([0, *(shard.size for shard in split.shards)])
    check_index_size(folder, schema, split)
    examples, starts = np.full(split.length, -1), np.empty(split.length + 1, np.int64)
    starts[-1], pixels = shard_starts[-1], 0
    for first, rows in read_index(folder, schema, split):
        shards = rows["shard"]
        places = edges[shards] + rows["record"]
        examples[places] = first + np.arange(len(rows))
        starts[places] = shard_starts[shards] + rows["offset"].astype(np.int64)
        pixels += int(rows["height"].astype(np.int64) @ rows["width"])
    if examples.min() < 0:  # Two rows name one record.
        raise damaged_index(folder, split)
    size = max(1, BLOCK_PIXEL_BYTES * split.length // (pixels * schema.pixel_bytes))
    return Blocks(size, edges, examples, starts)


def read_cumulative_weights(
    sampling: str, folder: Location, recipe: Recipe, split: Split
) -> np.ndarray:
    """The running sum of the examples' shares, which ends at 1. `folder` holds the index."""
    if sampling == "weighted":
        weights = read_column(folder, recipe.schema, split, "weight")
    elif recipe.schema.labels:
        labels = read_column(folder, recipe.schema, split, "label")
        if labels.max() >= len(recipe.class_ids):
            raise data_loss(f"{folder} has the label {labels.max()}, but no such class.")
        if labels.min() < 0:
            raise InputError(
                f'sampling="balanced" needs labels, and this split of {folder} has none.'
            )
        labels = recipe.class_ids[labels]
        weights = 1 / np.bincount(labels)[labels]
    else:
        raise InputError(f'sampling="balanced" needs labels, and {folder} has none.')
    sums = np.cumsum(weights, dtype=np.float64)
    if sums[-1] == 0:
        raise InputError(f"Every example of {folder} has the weight 0, so none can be drawn.")
    return sums / sums[-1]
