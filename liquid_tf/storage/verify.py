"""Finds all the damage in a dataset."""

import struct
from collections.abc import Iterator
from pathlib import Path

import google_crc32c
import numpy as np
import tensorflow as tf

from liquid_tf.native import FORMATS
from liquid_tf.storage.index import scan_index
from liquid_tf.storage.manifest import Manifest, Schema, Shard, Split
from liquid_tf.storage.record import RECORD_HEAD, RECORD_TAIL, span_checksum


def _masked_checksum(data: bytes) -> bytes:
    checksum = google_crc32c.value(data)
    return struct.pack("<I", ((checksum >> 15 | checksum << 17) + 0xA282EAD8) % 2**32)


def _part(record: bytes, row: np.void, part: str) -> bytes | None:
    """The part's bytes, if they are the ones that the index expects."""
    offset, size, checksum = row[part].tolist()
    payload = record[offset : offset + size]
    return payload if span_checksum(part, FORMATS[row["format"]], payload) == checksum else None


def _fault(record: bytes, size: int, row: np.void, schema: Schema) -> str | None:
    if len(record) < size:
        return "is cut off"
    length, data = record[:8], record[RECORD_HEAD:-RECORD_TAIL]
    if record[8:RECORD_HEAD] + record[-RECORD_TAIL:] != _masked_checksum(length) + _masked_checksum(
        data
    ):
        return "fails its checksum"
    if any(_part(record, row, part) is None for part in schema.parts):
        return "is not the record that the index describes"
    return None


def _shard_damage(path: Path, shard: Shard, rows: np.ndarray, schema: Schema) -> Iterator[str]:
    if not path.is_file():
        yield f"{path} is missing, with its {shard.records} records."
        return
    if path.stat().st_size != shard.size:
        yield f"{path} has {path.stat().st_size} bytes, where the manifest says {shard.size}."
    # Records are found through the index, so damage to one length hides none of the later ones.
    with path.open("rb") as file:
        for row in rows:
            offset, size, _ = row[schema.parts[-1]].tolist()
            size += offset + RECORD_TAIL
            file.seek(int(row["offset"]))
            record = file.read(size)
            if fault := _fault(record, size, row, schema):
                name = (_part(record, row, "name") or b"its name is lost").decode()
                yield f"{path}: record {row['record']} ({name}) {fault}."


def _split_damage(folder: Path, schema: Schema, split: Split) -> Iterator[str]:
    try:
        rows, sound = map(np.concatenate, zip(*scan_index(folder, schema, split), strict=True))
    except FileNotFoundError:
        yield f"{folder / split.index} is missing."
        return
    except tf.errors.DataLossError as error:
        yield error.message
        return
    for number in np.flatnonzero(~sound):
        yield f"{folder / split.index}: row {number} is damaged."
    rows = rows[sound]
    rows = rows[np.lexsort((rows["record"], rows["shard"]))]
    groups = np.split(rows, np.searchsorted(rows["shard"], range(1, len(split.shards))))
    for shard, own in zip(split.shards, groups, strict=True):
        yield from _shard_damage(folder / shard.name, shard, own, schema)


def find_damage(folder: Path, manifest: Manifest) -> Iterator[str]:
    """Reads every byte of the dataset, and yields a message for each fault."""
    for split in manifest.splits.values():
        yield from _split_damage(folder, manifest.schema, split)
