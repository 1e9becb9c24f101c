"""The images that a plan is for, whether they are yet to be converted or in a dataset."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from liquid_tf.example import Example
from liquid_tf.locations import Location
from liquid_tf.pictures import Decoded
from liquid_tf.planning.candidates import Candidates
from liquid_tf.planning.records import read_record, reopened
from liquid_tf.storage.manifest import Manifest, Schema
from liquid_tf.storage.record import Stored
from liquid_tf.writing.encoding import encode_example
from liquid_tf.writing.shards import stored_rows

# A profile or a plan looks at the headers or index rows of at most about this many examples.
MOST_LISTED = 10_000


@dataclass(frozen=True)
class Images:
    schema: Schema
    count: int  # Of all, while the rest may describe an even selection.
    sizes: np.ndarray  # For each: its height, its width, and the bytes of its file or payload.
    read: Callable[[int], tuple[Stored, Candidates]]
    files: Sequence[Location] = ()  # Some that they are in, to time their storage by.

    @property
    def pixels(self) -> np.ndarray:
        """The bytes of each one's pixels."""
        return self.sizes[:, 0] * self.sizes[:, 1] * self.schema.pixel_bytes

    @property
    def total_pixels(self) -> float:
        return float(self.pixels.mean() * self.count)


def of_examples(
    examples: Sequence[Example], sizes: np.ndarray, schema: Schema, exif: bool
) -> Images:
    def read(number: int) -> tuple[Stored, Candidates]:
        seen = []

        def keep(data: bytes | np.ndarray, decoded: Decoded) -> tuple[str, bytes]:
            seen.append(Candidates(data, decoded))
            return "raw", b""

        return encode_example(examples[number], number, keep, schema, exif).stored, seen[0]

    return Images(schema, len(examples), sizes, read)


def of_dataset(folder: Location, manifest: Manifest) -> Images:
    schema, count = manifest.schema, sum(split.length for split in manifest.splits.values())
    step = -(-count // MOST_LISTED)
    found = [
        (folder / split.shards[row["shard"]].name, row)
        for split in manifest.splits.values()
        for row in stored_rows(folder, schema, split)[::step].copy()
    ]

    def read(number: int) -> tuple[Stored, Candidates]:
        stored = read_record(*found[number], schema)
        return stored, reopened(stored, schema)

    sizes = [(row["height"], row["width"], row["image"]["size"]) for _, row in found]
    shards = list(dict.fromkeys(shard for shard, _ in found))
    return Images(schema, count, np.array(sizes, np.int64), read, shards)
