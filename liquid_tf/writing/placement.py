"""Gives each example its split, its shard and its position there. None depends on the mix."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from liquid_tf.storage.manifest import Manifest
from liquid_tf.storage.records import annotation_parts
from liquid_tf.storage.schema import Example, Schema
from liquid_tf.writing.encoding import Encoded, encode_example
from liquid_tf.writing.engine import Task
from liquid_tf.writing.mix import Chooser
from liquid_tf.writing.shards import shard_pixels

# For RandomState, because NumPy promises that its streams never change.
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


@dataclass(frozen=True, slots=True)
class Item:
    """An example with its place in its split."""

    example: Example
    number: int  # In the order of the input.
    position: int  # In storage order.

    def __str__(self) -> str:
        return self.example.name


def encode_item(chooser: Chooser, schema: Schema, exif: bool, item: Item) -> Encoded:
    return encode_example(item.example, item.number, partial(chooser, item.position), schema, exif)


class Placement:
    """Shuffles each split's examples over its shards, so that every shard has all classes."""

    def __init__(self, examples: Sequence[Example], sizes: np.ndarray, base: Manifest) -> None:
        self._examples, self._base = examples, base
        # Each shard's split, and a row for each example: its index, its number and its position.
        self._shards: list[tuple[str, np.ndarray]] = []
        pixels, limit = sizes[:, 0] * sizes[:, 1], int(np.ceil(shard_pixels(base.schema)))
        by_split = defaultdict(list)
        for index, example in enumerate(examples):
            by_split[example.split].append(index)
        for split, members in sorted(by_split.items()):
            numbers = np.random.RandomState(_SEED).permutation(len(members))
            rows = np.column_stack([np.array(members)[numbers], numbers, np.arange(len(members))])
            totals, first = np.cumsum([0, *pixels[rows[:, 0]]]), 0
            while first < len(rows):
                end = int(np.searchsorted(totals, totals[first] + limit))
                self._shards.append((split, rows[first:end]))
                first = end
        self.has_one_shard_a_split = len(self._shards) == len(by_split)

    def fingerprint(self, stamp: int) -> str:
        """A digest of all that the shards depend on. `stamp` stands for the files' bytes."""
        digest = hashlib.sha256(self._base.to_json().encode())
        digest.update(repr([stamp, *(len(rows) for _, rows in self._shards)]).encode())
        schema = self._base.schema
        is_annotated = schema.boxes or schema.extra_features
        for each in self._examples:
            parts = annotation_parts(each, schema) if is_annotated else None
            digest.update(ascii((each.name, each.split, each.label, each.weight, parts)).encode())
        return digest.hexdigest()

    def tasks(
        self, chooser: Chooser, exif: bool, first_numbers: Mapping[str, int]
    ) -> Iterator[Task]:
        encode = partial(encode_item, chooser, self._base.schema, exif)
        for split, rows in self._shards:
            first = first_numbers.get(split, 0)
            items = [
                Item(self._examples[index], first + number, position)
                for index, number, position in rows.tolist()
            ]
            yield Task(split, items, encode)
