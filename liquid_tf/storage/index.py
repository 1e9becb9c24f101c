"""The index: one fixed-size row for each example, in the order of the input."""

from collections.abc import Iterator
from pathlib import Path

import google_crc32c
import numpy as np

from liquid_tf.errors import data_loss
from liquid_tf.locations import Location, read_range
from liquid_tf.storage.manifest import Schema, Split

# custom_ops/reading/row.h reads the same layout.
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


def word(field: str) -> int:
    """The column that holds a field of the row's head, when rows are viewed as int32."""
    fields = np.dtype(_HEAD).fields
    assert fields is not None
    return fields[field][1] // 4


def _checksums(rows: np.ndarray, first: int, salt: int) -> np.ndarray:
    data, size = rows.tobytes(), rows.itemsize
    each = (google_crc32c.value(data[at : at + size - 4]) for at in range(0, len(data), size))
    numbers = np.arange(first, first + len(rows), dtype=np.uint32)
    return np.fromiter(each, np.uint32, len(rows)) ^ numbers ^ np.uint32(salt)


def _extend_salt(salt: int, rows: np.ndarray) -> int:
    """The salt is the checksum of all rows with their own checksums at 0, which this sets."""
    rows["checksum"] = 0
    return google_crc32c.extend(salt, rows.tobytes())


def write_index(rows: np.ndarray, path: Path) -> int:
    """Fills in the rows' checksums and writes them. Returns the salt."""
    starts = range(0, len(rows), _CHUNK_ROWS)
    salt = 0
    for first in starts:
        salt = _extend_salt(salt, rows[first : first + _CHUNK_ROWS])
    for first in starts:
        chunk = rows[first : first + _CHUNK_ROWS]
        chunk["checksum"] = _checksums(chunk, first, salt)
    rows.tofile(path)
    return salt


def _chunks(folder: Location, schema: Schema, split: Split) -> Iterator[tuple[int, np.ndarray]]:
    path, dtype = folder / split.index, row_type(schema)
    size, expected = path.stat().st_size, split.length * dtype.itemsize
    if size != expected:
        raise data_loss(f"{path} has {size} bytes, where the manifest says {expected}.")
    for first in range(0, split.length, _CHUNK_ROWS):
        count = min(_CHUNK_ROWS, split.length - first)
        data = read_range(path, first * dtype.itemsize, count * dtype.itemsize)
        yield first, np.frombuffer(data, dtype, count).copy()


def scan_index(
    folder: Location, schema: Schema, split: Split
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields all rows, a chunk at a time, with whether each passes its checksum."""
    for first, rows in _chunks(folder, schema, split):
        yield rows, rows["checksum"] == _checksums(rows, first, split.salt)


def read_index(folder: Location, schema: Schema, split: Split) -> Iterator[tuple[int, np.ndarray]]:
    """Yields all rows, a chunk at a time after its first row's number. Damage raises at the end.

    The salt checks them all, far faster than their own checksums.
    """
    salt = 0
    for first, rows in _chunks(folder, schema, split):
        yield first, rows
        salt = _extend_salt(salt, rows)
    if salt != split.salt:
        raise data_loss(f"{folder / split.index} is damaged. Run `liquid-tf verify {folder}`.")


def read_column(folder: Location, schema: Schema, split: Split, name: str) -> np.ndarray:
    """One field of every row."""
    column = np.empty(split.length, row_type(schema)[name])
    for first, rows in read_index(folder, schema, split):
        column[first : first + len(rows)] = rows[name]
    return column
