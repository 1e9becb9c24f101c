"""The index: one fixed-size row for each example, in the order of the input."""

from collections.abc import Iterator

import google_crc32c
import numpy as np

from liquid_tf.base.errors import data_loss
from liquid_tf.base.native import MAX_SIDE
from liquid_tf.base.paths import Location, read_range
from liquid_tf.images.formats import FORMAT_BY_NUMBER
from liquid_tf.storage.manifest import Split
from liquid_tf.storage.schema import Schema

# custom_ops/io/index.h reads the same layout.
_HEAD = [
    ("shard", "<u4"),
    ("record", "<u4"),
    ("offset", "<u8"),
    ("height", "<u4"),
    ("width", "<u4"),
    ("label", "<i4"),
    ("weight", "<f4"),
    ("format", "<u4"),
    ("orientation", "<u4"),
]
_SPAN = [("offset", "<u4"), ("size", "<u4"), ("checksum", "<u4")]
_CHUNK_ROWS = 1 << 16


def row_type(schema: Schema) -> np.dtype:
    return np.dtype([*_HEAD, *((part, _SPAN) for part in schema.parts), ("checksum", "<u4")])


def _checksums(rows: np.ndarray, first: int, salt: int) -> np.ndarray:
    data, size = rows.tobytes(), rows.itemsize
    each = (google_crc32c.value(data[at : at + size - 4]) for at in range(0, len(data), size))
    numbers = np.arange(first, first + len(rows), dtype=np.uint32)
    return np.fromiter(each, np.uint32, len(rows)) ^ numbers ^ np.uint32(salt)


def _extend_salt(salt: int, rows: np.ndarray) -> int:
    """The salt is the checksum of all rows with their own checksums at 0, which this sets."""
    rows["checksum"] = 0
    return google_crc32c.extend(salt, rows.tobytes())


def seal_index(rows: np.ndarray) -> int:
    """Fills in the rows' checksums, and returns the salt."""
    starts = range(0, len(rows), _CHUNK_ROWS)
    salt = 0
    for first in starts:
        salt = _extend_salt(salt, rows[first : first + _CHUNK_ROWS])
    for first in starts:
        chunk = rows[first : first + _CHUNK_ROWS]
        chunk["checksum"] = _checksums(chunk, first, salt)
    return salt


def check_index_size(folder: Location, schema: Schema, split: Split) -> None:
    """Call it before allocating by the split's length, which a forged manifest could inflate."""
    path = folder / split.index
    size, expected = path.stat().st_size, split.length * row_type(schema).itemsize
    if size != expected:
        raise data_loss(f"{path} has {size} bytes, where the manifest says {expected}.")


def _possible(rows: np.ndarray, schema: Schema, split: Split) -> np.ndarray:
    """Whether each row is one that we could have written. A checksum can be forged."""
    # Only the shards that these rows span, so that checking one row does not take longer with many.
    first = int(rows["shard"].min(initial=len(split.shards)))
    spanned = split.shards[first : int(rows["shard"].max(initial=0)) + 1]
    shards = np.array([*((shard.records, shard.size) for shard in spanned), (0, 0)])
    own = (rows["shard"] - first).clip(max=len(spanned))
    possible = (rows["record"] < shards[own, 0]) & (rows["offset"] < 2**48)
    possible &= np.isin(rows["format"], list(FORMAT_BY_NUMBER))
    ranges = {
        "height": (1, MAX_SIDE),
        "width": (1, MAX_SIDE),
        "label": (-1, 2**24 - 1) if schema.labels else (-1, -1),
        "weight": (0, np.finfo(np.float32).max),
        "orientation": (1, 8),
    }
    for field, (least, most) in ranges.items():
        possible &= (least <= rows[field]) & (rows[field] <= most)
    end = np.zeros(len(rows), np.int64)
    for part in schema.parts:
        possible &= end <= rows[part]["offset"]
        end = rows[part]["offset"].astype(np.int64) + rows[part]["size"]
    return possible & (rows["offset"].astype(np.int64) + end < shards[own, 1])


def _chunks(folder: Location, schema: Schema, split: Split) -> Iterator[tuple[int, np.ndarray]]:
    check_index_size(folder, schema, split)
    path, dtype = folder / split.index, row_type(schema)
    for first in range(0, split.length, _CHUNK_ROWS):
        count = min(_CHUNK_ROWS, split.length - first)
        data = read_range(path, first * dtype.itemsize, count * dtype.itemsize)
        yield first, np.frombuffer(data, dtype, count).copy()


def scan_index(
    folder: Location, schema: Schema, split: Split
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields all rows, a chunk at a time, with whether each is valid."""
    for first, rows in _chunks(folder, schema, split):
        intact = rows["checksum"] == _checksums(rows, first, split.salt)
        yield rows, intact & _possible(rows, schema, split)


def damaged_index(folder: Location, split: Split) -> Exception:
    return data_loss(f"{folder / split.index} is damaged. Run `liquid-tf verify {folder}`.")


def read_index(folder: Location, schema: Schema, split: Split) -> Iterator[tuple[int, np.ndarray]]:
    """Yields all rows, as chunks with the number of their first row.

    Damage raises at the latest after the last chunk. The salt checks all rows at once, which is far
    faster than their own checksums.
    """
    salt = 0
    for first, rows in _chunks(folder, schema, split):
        if not _possible(rows, schema, split).all():
            raise damaged_index(folder, split)
        yield first, rows
        salt = _extend_salt(salt, rows)
    if salt != split.salt:
        raise damaged_index(folder, split)


def read_column(folder: Location, schema: Schema, split: Split, name: str) -> np.ndarray:
    """One field of every row."""
    check_index_size(folder, schema, split)
    column = np.empty(split.length, row_type(schema)[name])
    for first, rows in read_index(folder, schema, split):
        column[first : first + len(rows)] = rows[name]
    return column


def read_row(folder: Location, schema: Schema, split: Split, number: int) -> np.void:
    dtype = row_type(schema)
    data = read_range(folder / split.index, number * dtype.itemsize, dtype.itemsize)
    rows = np.frombuffer(data, dtype, len(data) // dtype.itemsize)
    intact = rows["checksum"] == _checksums(rows, number, split.salt)
    if not (intact & _possible(rows, schema, split)).any():
        raise damaged_index(folder, split)
    return rows[0]


def stored_rows(folder: Location, schema: Schema, split: Split) -> np.ndarray:
    rows, valid = map(np.concatenate, zip(*scan_index(folder, schema, split), strict=True))
    if not valid.all():
        raise damaged_index(folder, split)
    return rows
