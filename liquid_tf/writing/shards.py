"""Writes one shard, and collects what the index and the manifest need to know about it."""

import json
from collections import Counter
from dataclasses import dataclass, field

import msgspec
import numpy as np

from liquid_tf.base.paths import Location
from liquid_tf.storage.index import row_type
from liquid_tf.storage.records import serialize
from liquid_tf.storage.schema import Schema
from liquid_tf.writing.encoding import Encoded
from liquid_tf.writing.files import Draft

# A shard ends by its pixels, not its stored bytes, so that no example's place depends on the mix.
# Packed photos make shards of about half this size.
SHARD_PIXEL_BYTES = 512 << 20


def shard_pixels(schema: Schema) -> float:
    """A shard ends with the example that brings it to this many pixels."""
    return SHARD_PIXEL_BYTES / schema.pixel_bytes


@dataclass
class ShardResult:
    """Describes a finished shard. It is saved as JSON, so that a later run can reuse the shard."""

    split: str
    name: str
    size: int = 0
    rows: bytearray = field(default_factory=bytearray)  # For the index, in the shard's order.
    numbers: list[int] = field(default_factory=list)  # Each record's number in its split.
    examples: dict[str, int] = field(default_factory=Counter)
    stored_bytes: dict[str, int] = field(default_factory=Counter)
    input_bytes: dict[str, int] = field(default_factory=Counter)
    # For each item that was left out: its position among the items, its name, and the error.
    bad_files: list[tuple[int, str, str]] = field(default_factory=list)

    def to_json(self) -> bytes:
        # msgspec's own JSON refuses the surrogates that stand for bytes in a file's name.
        return json.dumps(msgspec.to_builtins(self)).encode()

    @classmethod
    def from_json(cls, text: bytes) -> "ShardResult":
        return msgspec.convert(json.loads(text), cls)


class ShardWriter:
    """Frames its own records, because TFRecordWriter would copy each payload twice more."""

    def __init__(self, target: Location, split: str, schema: Schema) -> None:
        self.draft, self.result = Draft(target), ShardResult(split, target.name)
        self._row_type = row_type(schema)

    def add(self, encoded: Encoded) -> None:
        record, result = encoded.record, self.result
        pieces, spans = serialize(record)
        self.draft.write(pieces)
        location = (0, len(result.numbers), result.size)
        values = (record.height, record.width, record.label, record.weight)
        row = (*location, *values, record.format.number, record.orientation, *spans, 0)
        result.rows += np.array(row, self._row_type).tobytes()
        result.numbers.append(record.number)
        result.size = self.draft.size

        result.examples[record.format.name] += 1
        result.stored_bytes[record.format.name] += len(record.parts["image"])
        if "mask" in record.parts:
            result.stored_bytes["mask"] += len(record.parts["mask"])
        for name, size in encoded.input_bytes.items():
            result.input_bytes[name] += size

    def leave_out(self, name: str, message: str) -> None:
        position = len(self.result.numbers) + len(self.result.bad_files)
        self.result.bad_files.append((position, name, message))
