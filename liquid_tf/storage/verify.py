"""Finds all the damage in a dataset."""

from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack
from threading import Event

import numpy as np
import tensorflow as tf

from liquid_tf.locations import Location, file_sizes, read_range
from liquid_tf.native import FORMATS
from liquid_tf.storage.index import row_type, scan_index
from liquid_tf.storage.manifest import Manifest, Schema, Shard, Split
from liquid_tf.storage.record import RECORD_HEAD, RECORD_TAIL, masked_checksum, span_checksum

# Large reads, from several shards at once, hide a server's delay.
_BLOCK = 16 << 20
_SHARDS_AT_ONCE = 8


class _Reader:
    """Serves ranges that come in rising order from few reads."""

    def __init__(self, path: Location, size: int, stop: Event) -> None:
        self._stop = stop
        self._path, self._size, self._start, self._block = path, size, 0, b""

    def read(self, offset: int, size: int) -> bytes:
        end, held = min(offset + size, self._size), self._start + len(self._block)
        if offset < end and not self._start <= offset < end <= held:
            if self._stop.is_set():
                raise CancelledError
            kept = self._block[offset - self._start :] if offset >= self._start else b""
            first = offset + len(kept)
            more = min(max(end - first, _BLOCK), self._size - first)
            self._start, self._block = offset, kept + read_range(self._path, first, more)
        return self._block[offset - self._start : end - self._start] if offset < end else b""


def _stated_size(head: bytes) -> int | None:
    """Of the whole record, if its length field is sound."""
    if head[8:RECORD_HEAD] != masked_checksum(head[:8]):
        return None
    return RECORD_HEAD + int.from_bytes(head[:8], "little") + RECORD_TAIL


def _part(record: bytes, row: np.void, part: str) -> bytes | None:
    """The part's bytes, if they are the ones that the index expects."""
    offset, size, checksum = row[part].tolist()
    payload = record[offset : offset + size]
    return payload if span_checksum(part, FORMATS[row["format"]], payload) == checksum else None


def record_fault(
    record: bytes, size: int, row: np.void | None, parts: tuple[str, ...]
) -> str | None:
    if len(record) < size:
        return "is cut off"
    data = record[RECORD_HEAD:-RECORD_TAIL]
    if _stated_size(record) != size or record[-RECORD_TAIL:] != masked_checksum(data):
        return "fails its checksum"
    if row is not None and any(_part(record, row, part) is None for part in parts):
        return "is not the record that the index describes"
    return None


def _record_damage(
    reader: _Reader, records: int, rows: np.ndarray, parts: tuple[str, ...]
) -> Iterator[str]:
    """A record is found by its row, or else by the length before it, so no fault hides another."""
    places = dict(zip(rows["record"].tolist(), range(len(rows)), strict=True))
    last = max(places, default=-1)
    offset: int | None = 0
    for number in range(records):
        row = rows[places[number]] if number in places else None
        if row is not None:
            start, size, _ = row[parts[-1]].tolist()
            offset, size = int(row["offset"]), start + size + RECORD_TAIL
        elif offset is not None:
            size = _stated_size(reader.read(offset, RECORD_HEAD))
        if offset is None:
            which = f"{number} to {records - 1}" if last < number < records - 1 else number
            yield f"record {which} cannot be found, with its row and the length before it lost."
            if number > last:
                return
            continue
        record = reader.read(offset, size or RECORD_HEAD)
        if fault := record_fault(record, size or RECORD_HEAD, row, parts):
            name = None if row is None else _part(record, row, "name")
            shown = "its name is lost" if name is None else name.decode(errors="backslashreplace")
            yield f"record {number} ({shown}) {fault}."
        offset = offset + size if size else None


def _shard_damage(
    path: Location, size: int | None, shard: Shard, rows: np.ndarray, schema: Schema, stop: Event
) -> Iterator[str]:
    if size is None:
        yield f"{path} is missing, with its {shard.records} records."
        return
    if size != shard.size:
        yield f"{path} has {size} bytes, where the manifest says {shard.size}."
    try:
        for message in _record_damage(_Reader(path, size, stop), shard.records, rows, schema.parts):
            yield f"{path}: {message}"
    except OSError as error:
        if error.errno is None:  # A server that does not answer says nothing of the file.
            raise
        yield f"{path} cannot be read: {error.strerror}."


def _sound_rows(folder: Location, schema: Schema, split: Split) -> tuple[np.ndarray, list[str]]:
    """The rows that pass their checksums, and a message for each fault of the index."""
    index, none = folder / split.index, np.empty(0, row_type(schema))
    try:
        rows, sound = map(np.concatenate, zip(*scan_index(folder, schema, split), strict=True))
    except FileNotFoundError:
        return none, [f"{index} is missing."]
    except tf.errors.DataLossError as error:
        return none, [error.message]
    if not sound.any():
        return none, [f"{index} has no sound row. It may be another dataset's."]
    return rows[sound], [f"{index}: row {number} is damaged." for number in np.flatnonzero(~sound)]


def find_damage(
    folder: Location, manifest: Manifest, progress: Callable[[int], object] = lambda size: None
) -> Iterator[str]:
    """Reads every byte of the dataset, and yields a message for each fault."""
    sizes, schema, stop = file_sizes(folder), manifest.schema, Event()

    def check(shard: Shard, rows: np.ndarray) -> list[str]:
        path, size = folder / shard.name, sizes.get(shard.name)
        return list(_shard_damage(path, size, shard, rows, schema, stop))

    with ThreadPoolExecutor(_SHARDS_AT_ONCE) as pool, ExitStack() as leaving:
        leaving.callback(stop.set)  # Or Ctrl-C would wait for the shards that are begun.
        for split in manifest.splits.values():
            rows, messages = _sound_rows(folder, schema, split)
            yield from messages
            rows = rows[np.argsort(rows["shard"])]
            groups = np.split(rows, np.searchsorted(rows["shard"], range(1, len(split.shards))))
            for number, messages in enumerate(pool.map(check, split.shards, groups)):
                yield from messages
                progress(split.shards[number].size)
