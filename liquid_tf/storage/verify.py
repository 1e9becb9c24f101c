"""Finds all the damage in a dataset."""

from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack
from threading import Event

import numpy as np

from liquid_tf.base.errors import DamageError, printable
from liquid_tf.base.paths import Location, file_sizes, read_range
from liquid_tf.storage.index import row_type, scan_index
from liquid_tf.storage.manifest import Manifest, Shard, Split
from liquid_tf.storage.records import (
    RECORD_HEAD,
    RECORD_TAIL,
    checked_part,
    record_damage,
    stated_size,
)
from liquid_tf.storage.schema import Schema

# Large reads, from several shards at once, hide a server's delay.
_BLOCK = 16 << 20
_SHARDS_AT_ONCE = 8


class _Reader:
    """Serves ranges that come in rising order from a few large reads."""

    def __init__(self, path: Location, size: int, stop: Event) -> None:
        self._path, self._size, self._stop = path, size, stop
        self._start, self._block = 0, b""

    def read(self, offset: int, size: int) -> bytes:
        end = min(offset + size, self._size)
        if end <= offset:
            return b""
        if offset < self._start or end > self._start + len(self._block):
            if self._stop.is_set():
                raise CancelledError
            kept = self._block[offset - self._start :] if offset >= self._start else b""
            first = offset + len(kept)
            more = min(max(end - first, _BLOCK), self._size - first)
            self._start, self._block = offset, kept + read_range(self._path, first, more)
        return self._block[offset - self._start : end - self._start]


def _record_damage(
    reader: _Reader, records: int, rows: np.ndarray, parts: tuple[str, ...]
) -> Iterator[str]:
    """A record is found by its row, or else by the length before it, so no damage hides more."""
    places = dict(zip(rows["record"].tolist(), range(len(rows)), strict=True))
    last = max(places, default=-1)
    offset: int | None = 0
    for number in range(records):
        row = rows[places[number]] if number in places else None
        if row is not None:
            start, size, _ = row[parts[-1]].tolist()
            offset, size = int(row["offset"]), start + size + RECORD_TAIL
        elif offset is not None:
            size = stated_size(reader.read(offset, RECORD_HEAD))
        if offset is None:
            which = f"{number} to {records - 1}" if last < number < records - 1 else number
            yield f"record {which} cannot be found, with its row and the length before it lost."
            if number > last:
                return
            continue
        record = reader.read(offset, size or RECORD_HEAD)
        if damage := record_damage(record, size or RECORD_HEAD, row, parts):
            name = None if row is None else checked_part(record, row, "name")
            shown = "its name is lost" if name is None else name.decode(errors="backslashreplace")
            yield f"record {number} ({shown}) {damage}."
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


def _valid_rows(folder: Location, schema: Schema, split: Split) -> tuple[np.ndarray, list[str]]:
    """The rows that pass their checksums, and a message for each damage to the index."""
    index, none = folder / split.index, np.empty(0, row_type(schema))
    try:
        rows, valid = map(np.concatenate, zip(*scan_index(folder, schema, split), strict=True))
    except FileNotFoundError:
        return none, [f"{index} is missing."]
    except DamageError as error:
        return none, [error.message]
    if not valid.any():
        return none, [f"{index} has no valid row. It may be another dataset's."]
    return rows[valid], [f"{index}: row {number} is damaged." for number in np.flatnonzero(~valid)]


def find_damage(
    folder: Location, manifest: Manifest, progress: Callable[[int], object] = lambda size: None
) -> Iterator[str]:
    """Reads every byte of the dataset, and yields a message for each damaged place."""
    sizes, schema, stop = file_sizes(folder), manifest.schema, Event()

    def check(shard: Shard, rows: np.ndarray) -> list[str]:
        path, size = folder / shard.name, sizes.get(shard.name)
        return list(_shard_damage(path, size, shard, rows, schema, stop))

    with ThreadPoolExecutor(_SHARDS_AT_ONCE) as pool, ExitStack() as leaving:
        leaving.callback(stop.set)  # Or Ctrl-C would wait for the shards that are begun.
        for split in manifest.splits.values():
            rows, messages = _valid_rows(folder, schema, split)
            yield from map(printable, messages)
            rows = rows[np.argsort(rows["shard"])]
            groups = np.split(rows, np.searchsorted(rows["shard"], range(1, len(split.shards))))
            for number, messages in enumerate(pool.map(check, split.shards, groups)):
                yield from map(printable, messages)
                progress(split.shards[number].size)
