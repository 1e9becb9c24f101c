"""Writes one shard, and keeps what the index and the manifest need to know of it."""

import base64
import json
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import BinaryIO

import numpy as np

from liquid_tf.base.paths import Location
from liquid_tf.storage.index import row_type
from liquid_tf.storage.manifest import Shard
from liquid_tf.storage.records import serialize
from liquid_tf.storage.schema import Schema
from liquid_tf.writing.encoding import Encoded
from liquid_tf.writing.files import drafting, start_sync

# A shard ends by its pixels, not its stored bytes, so that no example's place depends on the mix.
# Packed photos make shards of about half this size.
SHARD_PIXEL_BYTES = 512 << 20
_SENT_AT_ONCE = 16 << 20


def shard_pixels(schema: Schema) -> float:
    """A shard ends with the example that brings it to this many pixels."""
    return SHARD_PIXEL_BYTES / schema.pixel_bytes


@dataclass
class ShardResult:
    split: str
    shard: Shard
    rows: bytearray = field(default_factory=bytearray)  # For the index, in the shard's order.
    numbers: list[int] = field(default_factory=list)
    examples: dict[str, int] = field(default_factory=Counter)
    stored_bytes: dict[str, int] = field(default_factory=Counter)
    input_bytes: dict[str, int] = field(default_factory=Counter)
    # Of each item that is left out: its place among the items, its name, and the cause.
    bad_files: list[tuple[int, str, str]] = field(default_factory=list)

    def to_json(self) -> bytes:
        own = {"shard": vars(self.shard), "rows": base64.b64encode(self.rows).decode()}
        return json.dumps(vars(self) | own).encode()

    @classmethod
    def from_json(cls, text: bytes) -> "ShardResult":
        content = json.loads(text)
        own = {"shard": Shard(**content["shard"]), "rows": base64.b64decode(content["rows"])}
        return cls(**content | own)


class ShardWriter:
    """Frames its own records, as TFRecordWriter would copy each payload twice more."""

    def __init__(self, file: BinaryIO, receipt: ShardResult, schema: Schema) -> None:
        self._file, self.receipt, self._row_type = file, receipt, row_type(schema)
        self.size = self.pixels = self._sent = 0

    def add(self, encoded: Encoded) -> None:
        stored, receipt = encoded.stored, self.receipt
        pieces, spans = serialize(stored)
        self._file.writelines(pieces)
        place = (0, len(receipt.numbers), self.size)
        facts = (stored.height, stored.width, stored.label, stored.weight)
        row = (*place, *facts, stored.format.number, stored.orientation, *spans, 0)
        receipt.rows += np.array(row, self._row_type).tobytes()
        receipt.numbers.append(stored.number)

        receipt.examples[stored.format.name] += 1
        receipt.stored_bytes[stored.format.name] += len(stored.parts["image"])
        if "mask" in stored.parts:
            receipt.stored_bytes["mask"] += len(stored.parts["mask"])
        for name, size in encoded.input_bytes.items():
            receipt.input_bytes[name] += size
        self.size += sum(map(len, pieces))
        self.pixels += stored.height * stored.width
        if self.size - self._sent > _SENT_AT_ONCE:
            start_sync(self._file)
            self._sent = self.size


@contextmanager
def writing_shard(target: Location, split: str, schema: Schema) -> Iterator[ShardWriter]:
    """The shard appears, and the writer's receipt is complete, when the block ends well."""
    with drafting(target) as draft, draft.open("wb", buffering=1 << 16) as file:
        writer = ShardWriter(file, ShardResult(split, Shard(target.name, 0, 0)), schema)
        yield writer
    writer.receipt.shard = Shard(target.name, writer.size, len(writer.receipt.numbers))
