"""Turns a listing into the tasks that write its shards."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from liquid_tf.storage.manifest import Manifest
from liquid_tf.storage.records import annotation_parts
from liquid_tf.storage.schema import Example, Schema
from liquid_tf.writing.encoding import Encoded, encode_example
from liquid_tf.writing.mix import Chooser
from liquid_tf.writing.placing import deal_shards
from liquid_tf.writing.shards import shard_pixels
from liquid_tf.writing.tasks import Task


class _Item(NamedTuple):
    example: Example
    number: int
    position: int

    def __str__(self) -> str:
        return self.example.name


def _encode(chooser: Chooser, schema: Schema, exif: bool, item: _Item) -> Encoded:
    return encode_example(item.example, item.number, partial(chooser, item.position), schema, exif)


class Job:
    def __init__(self, examples: Sequence[Example], sizes: np.ndarray, base: Manifest) -> None:
        self._examples, self._base = examples, base
        pixels = sizes[:, 0] * sizes[:, 1]
        self._shards = list(deal_shards(examples, pixels, shard_pixels(base.schema)))

    @property
    def is_small(self) -> bool:
        """Whether each split fits one shard."""
        return len(self._shards) == len({split for split, _ in self._shards})

    def fingerprint(self, stamp: int) -> str:
        """Of all in the input that the shards depend on. `stamp` stands for the files' bytes."""
        digest = hashlib.sha256(self._base.to_json().encode())
        digest.update(repr([stamp, *(len(rows) for _, rows in self._shards)]).encode())
        schema = self._base.schema
        for each in self._examples:
            parts = (
                annotation_parts(each, schema) if schema.boxes or schema.extra_features else None
            )
            digest.update(ascii((each.name, each.split, each.label, each.weight, parts)).encode())
        return digest.hexdigest()

    def tasks(
        self, chooser: Chooser, exif: bool, first_numbers: Mapping[str, int]
    ) -> Iterator[Task]:
        encode = partial(_encode, chooser, self._base.schema, exif)
        for split, rows in self._shards:
            first = first_numbers.get(split, 0)
            items = [_Item(self._examples[i], first + n, at) for i, n, at in rows.tolist()]
            yield Task(split, items, encode)
