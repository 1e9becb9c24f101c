"""Gives each example its split, its shard and its place there. None of them depends on the mix."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from liquid_tf.storage.schema import Example

# RandomState, because NumPy promises that its streams never change.
_SEED = 0


def with_validation_split(examples: Sequence[Example], fraction: float) -> list[Example]:
    by_class = defaultdict(list)
    for i in np.random.RandomState(_SEED).permutation(len(examples)):
        if examples[i].split == "train":
            by_class[examples[i].label].append(i)
    chosen: set[int] = set()
    seen = 0
    for members in by_class.values():
        # Rounding carries from class to class, and every class keeps an example to train on.
        seen += len(members)
        wanted = min(round(seen * fraction) - len(chosen), int(np.ceil(len(members) * fraction)))
        chosen.update(members[: max(0, min(wanted, len(members) - 1))])
    return [replace(e, split="val") if i in chosen else e for i, e in enumerate(examples)]


def deal_shards(
    examples: Sequence[Example], pixels: np.ndarray, shard_pixels: float
) -> Iterator[tuple[str, np.ndarray]]:
    """Shuffles, so that every shard has all classes. Yields each shard's split and examples.

    An example is a row of three: its place in `examples`, its number in its split, and its
    position in the split's storage order.
    """
    by_split = defaultdict(list)
    for i, example in enumerate(examples):
        by_split[example.split].append(i)
    for split, members in sorted(by_split.items()):
        numbers = np.random.RandomState(_SEED).permutation(len(members))
        rows = np.column_stack([np.array(members)[numbers], numbers, np.arange(len(members))])
        totals, first = np.cumsum([0, *pixels[rows[:, 0]]]), 0
        while first < len(rows):
            end = int(np.searchsorted(totals, totals[first] + int(np.ceil(shard_pixels))))
            yield split, rows[first:end]
            first = end
