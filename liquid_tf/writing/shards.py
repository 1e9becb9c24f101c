"""Writes one shard, and keeps what the index and the manifest need to know of it."""

import base64
import json
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import tensorflow as tf

from liquid_tf.locations import Location
from liquid_tf.native import FORMATS
from liquid_tf.storage import record
from liquid_tf.storage.index import damaged_index, row_type, scan_index
from liquid_tf.storage.manifest import Schema, Shard, Split
from liquid_tf.writing.encoding import Encoded
from liquid_tf.writing.files import drafting

# A shard ends by its pixels, not its stored bytes, so that no example's place depends on the mix.
# Packed photos make shards of about half this size.
SHARD_PIXEL_BYTES = 512 << 20


def shard_pixels(schema: Schema) -> float:
    """A shard ends with the example that brings it to this many pixels."""
    return SHARD_PIXEL_BYTES / schema.pixel_bytes


def stored_rows(folder: Location, schema: Schema, split: Split) -> np.ndarray:
    rows, sound = map(np.concatenate, zip(*scan_index(folder, schema, split), strict=True))
    if not sound.all():
        raise damaged_index(folder, split)
    return rows


@dataclass
class Receipt:
    split: str
    shard: Shard
    rows: bytearray = field(default_factory=bytearray)  # For the index, in the shard's order.
    numbers: list[int] = field(default_factory=list)
    examples: dict[str, int] = field(default_factory=Counter)
    stored_bytes: dict[str, int] = field(default_factory=Counter)
    input_bytes: dict[str, int] = field(default_factory=Counter)
    # Of each item that is left out: its place among the items, its name, and the cause.
    faults: list[tuple[int, str, str]] = field(default_factory=list)

    def to_json(self) -> bytes:
        own = {"shard": vars(self.shard), "rows": base64.b64encode(self.rows).decode()}
        return json.dumps(vars(self) | own).encode()

    @classmethod
    def from_json(cls, text: bytes) -> "Receipt":
        content = json.loads(text)
        own = {"shard": Shard(**content["shard"]), "rows": base64.b64decode(content["rows"])}
        return cls(**content | own)


class ShardWriter:
    def __init__(self, path: Path, receipt: Receipt, schema: Schema) -> None:
        self.receipt, self._row_type = receipt, row_type(schema)
        self._file = tf.io.TFRecordWriter(str(path))
        self.size = self.pixels = 0

    def add(self, encoded: Encoded) -> None:
        stored, receipt = encoded.stored, self.receipt
        data, spans = record.serialize(stored)
        self._file.write(data)
        place = (0, len(receipt.numbers), self.size)
        facts = (stored.height, stored.width, stored.label, stored.weight)
        row = (*place, *facts, FORMATS.index(stored.format), stored.orientation, *spans, 0)
        receipt.rows += np.array(row, self._row_type).tobytes()
        receipt.numbers.append(stored.number)

        receipt.examples[stored.format] += 1
        receipt.stored_bytes[stored.format] += len(stored.parts["image"])
        if "mask" in stored.parts:
            receipt.stored_bytes["mask"] += len(stored.parts["mask"])
        for name, size in encoded.input_bytes.items():
            receipt.input_bytes[name] += size
        self.size += record.RECORD_HEAD + len(data) + record.RECORD_TAIL
        self.pixels += stored.height * stored.width

    def close(self) -> None:
        self._file.close()
        self.receipt.shard = Shard(self.receipt.shard.name, self.size, len(self.receipt.numbers))


@contextmanager
def writing_shard(target: Location, split: str, schema: Schema) -> Iterator[ShardWriter]:
    """The shard appears, and the writer's receipt is complete, when the block ends well."""
    with drafting(target) as draft:
        writer = ShardWriter(draft, Receipt(split, Shard(target.name, 0, 0)), schema)
        try:
            yield writer
        except BaseException:
            with suppress(tf.errors.OpError):
                writer.close()
            raise
        writer.close()
