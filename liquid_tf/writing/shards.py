"""Writes one split: its shards, and at the end its index."""

from array import array
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np
import tensorflow as tf

from liquid_tf.native import FORMATS
from liquid_tf.storage import record
from liquid_tf.storage.index import row_type, write_index
from liquid_tf.storage.manifest import Schema, Shard, Split
from liquid_tf.writing.encoding import Encoded

# A shard ends by its pixels, not its stored bytes, so that no example's place depends on the mix.
# Packed photos make shards of about half this size.
SHARD_PIXEL_BYTES = 512 << 20


class SplitWriter:
    def __init__(self, folder: Path, name: str, schema: Schema) -> None:
        self._folder, self._name, self._schema = folder, name, schema
        self._row_type = row_type(schema)
        self._rows, self._numbers = bytearray(), array("q")
        self._shards: list[Shard] = []
        self._file: tf.io.TFRecordWriter | None = None
        self._size = self._records = self._pixel_bytes = 0
        self._examples, self._stored, self._input = Counter[str](), Counter[str](), Counter[str]()

    def _shard_name(self) -> str:
        return f"{self._name}-{len(self._shards):05}.tfrecord"

    def add(self, encoded: Encoded) -> None:
        stored = encoded.stored
        data, spans = record.serialize(stored)
        self._file = self._file or tf.io.TFRecordWriter(str(self._folder / self._shard_name()))
        self._file.write(data)
        place = (len(self._shards), self._records, self._size)
        facts = (stored.height, stored.width, stored.label, stored.weight)
        row = (*place, *facts, FORMATS.index(stored.format), stored.orientation, *spans, 0)
        self._rows += np.array(row, self._row_type).tobytes()
        self._numbers.append(stored.number)

        self._examples[stored.format] += 1
        self._stored[stored.format] += len(stored.parts["image"])
        if "mask" in stored.parts:
            self._stored["mask"] += len(stored.parts["mask"])
        self._input.update(encoded.input_bytes)

        self._size += record.RECORD_HEAD + len(data) + record.RECORD_TAIL
        self._records += 1
        pixel = self._schema.channels * np.dtype(self._schema.dtype).itemsize
        self._pixel_bytes += stored.height * stored.width * pixel
        if self._pixel_bytes >= SHARD_PIXEL_BYTES:
            self._end_shard()

    def _end_shard(self) -> None:
        if self._file is not None:
            file, self._file = self._file, None
            file.close()
            self._shards.append(Shard(self._shard_name(), self._size, self._records))
            self._size = self._records = self._pixel_bytes = 0

    def abandon(self) -> None:
        with suppress(tf.errors.OpError):
            self._end_shard()

    def finish(self) -> Split:
        self._end_shard()
        rows = np.frombuffer(self._rows, self._row_type)[np.argsort(self._numbers)]
        sides = [np.unique(rows[side]) for side in ("height", "width")]
        size = [int(side[0]) for side in sides] if all(len(side) == 1 for side in sides) else None
        index = f"{self._name}.index"
        salt = write_index(rows, self._folder / index)
        counts = (dict(sorted(c.items())) for c in (self._examples, self._stored, self._input))
        return Split(index, salt, self._shards, size, *counts)
