"""Reads Parquet and Arrow files into batches of plain columns, in a process with capped memory.

A few bytes of either format can stand for gigabytes, in many ways, and pyarrow has no limit of its
own. So `arrow_files.py` runs this file as a program. It imports nothing of ours, to start quickly.
"""

import json
import resource
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

# Reading a file may take the base, and this much for each of its bytes. A page of Parquet is
# decompressed whole, and pandas may put all the images of a file into one.
BASE_MEMORY, MEMORY_PER_BYTE = 256 << 20, 8
BASE_SECONDS, BYTES_PER_SECOND = 5, 10**6
OUT_OF_MEMORY = 3  # The exit status.
END_OF_FILE = b"\n"  # Follows the stream of a file that was read to its end.
BATCH_ROWS = 32

# How `datasets` stores an image, a sound or a video.
FILE_TYPE = pa.struct({"bytes": pa.large_binary(), "path": pa.large_string()})

_MOST_DEPTH = 32
_STRINGS = (pa.string(), pa.large_string(), pa.string_view())
_BYTES = (pa.binary(), pa.large_binary(), pa.binary_view())
_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)


def _columns(name: str, array: Any, depth: int) -> Iterator[tuple[str, Any]]:
    """Each column has files, or numbers, strings or bytes in lists of any depth, or else nulls."""
    kind = array.type
    if depth > _MOST_DEPTH:
        raise ValueError(f"its columns are nested past the limit of {_MOST_DEPTH} levels")
    if isinstance(kind, pa.BaseExtensionType):
        yield from _columns(name, array.storage, depth + 1)
    elif pa.types.is_dictionary(kind):
        yield from _columns(name, array.dictionary_decode(), depth + 1)
    elif pa.types.is_struct(kind):
        fields = dict(zip((field.name for field in kind), array.flatten(), strict=True))
        if "bytes" in fields and fields.keys() <= {"bytes", "path"}:
            parts = [fields.get(f.name, pa.nulls(len(array))).cast(f.type) for f in FILE_TYPE]
            yield name, pa.StructArray.from_arrays(parts, fields=list(FILE_TYPE))
            return
        for key, field in fields.items():
            yield from _columns(f"{name}/{key}", field, depth + 1)
    elif isinstance(kind, _LISTS):  # A list of structs becomes a list for each field.
        lengths = array.value_lengths().fill_null(0).to_numpy().cumsum()
        offsets, values = pa.array([0, *lengths], pa.int64()), array.flatten()
        values = values.cast(pa.int64()) if values.type == pa.null() else values
        for key, items in _columns(name, values, depth + 1):
            is_plain = items.type not in (pa.null(), FILE_TYPE)
            yield (
                key,
                pa.LargeListArray.from_arrays(offsets, items) if is_plain else pa.nulls(len(array)),
            )
    elif pa.types.is_integer(kind) or pa.types.is_floating(kind) or kind == pa.bool_():
        yield name, array
    elif kind in _BYTES or pa.types.is_fixed_size_binary(kind):
        yield name, array.cast(pa.large_binary())
    elif kind in _STRINGS or pa.types.is_temporal(kind) or pa.types.is_decimal(kind):
        is_readable = not pa.types.is_interval(kind)
        yield name, array.cast(pa.large_string()) if is_readable else pa.nulls(len(array))
    else:
        yield name, pa.nulls(len(array))


def flat_batches(batch: Any) -> Iterator[Any]:
    """Nested names are joined by slashes. The schema's metadata is kept."""
    for first in range(0, batch.num_rows, BATCH_ROWS):
        rows = batch.slice(first, BATCH_ROWS)
        named = zip(rows.schema.names, rows.columns, strict=True)
        flat = [each for name, column in named for each in _columns(name, column, 1)]
        names, columns = [name for name, _ in flat], [column for _, column in flat]
        if len(set(names)) < len(names) or not names:
            raise ValueError("it has two columns of one name, or no column")
        yield pa.record_batch(columns, names=names, metadata=batch.schema.metadata)


def _batches(path: str) -> Iterator[Any]:
    with pa.OSFile(path) as file:
        magic = file.read_at(6, 0)
        file.seek(0)
        if magic.startswith(b"PAR"):
            parquet = pq.ParquetFile(
                file, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
            )
            for group in range(parquet.num_row_groups):
                yield from parquet.iter_batches(BATCH_ROWS, [group], use_threads=False)
            return
        options = pa.ipc.IpcReadOptions(use_threads=False)
        if magic == b"ARROW1":
            reader = pa.ipc.open_file(file, options=options)
            yield from map(reader.get_batch, range(reader.num_record_batches))
        elif magic.startswith(b"\xff" * 4):
            yield from pa.ipc.open_stream(file, options=options)
        else:
            raise ValueError("it is neither Parquet nor Arrow")


def _limit(kind: int, value: int) -> None:
    hard = resource.getrlimit(kind)[1]
    resource.setrlimit(kind, (value if hard == resource.RLIM_INFINITY else min(value, hard), hard))


def _send(path: str, output: Any) -> None:
    writer = None
    for batch in _batches(path):
        batch.validate(full=True)  # An offset could otherwise point outside its buffer.
        for flat in flat_batches(batch):
            writer = writer or pa.ipc.new_stream(output, flat.schema)
            writer.write_batch(flat)
    (writer or pa.ipc.new_stream(output, pa.schema([]))).close()
    output.write(END_OF_FILE)
    output.flush()


def _serve() -> None:
    """For each path on standard input, writes an Arrow stream to standard output."""
    pa.array([0]).cast(pa.int8())  # It loads more libraries, which must not count against a file.
    _limit(resource.RLIMIT_CORE, 0)
    for line in sys.stdin:
        path = json.loads(line)
        size, pages = Path(path).stat().st_size, Path("/proc/self/statm").read_text().split()[0]
        memory = int(pages) * resource.getpagesize() + BASE_MEMORY + MEMORY_PER_BYTE * size
        _limit(resource.RLIMIT_AS, memory)
        seconds = int(time.process_time()) + 1 + BASE_SECONDS + size // BYTES_PER_SECOND
        _limit(resource.RLIMIT_CPU, seconds)
        try:
            _send(path, sys.stdout.buffer)
        except Exception as error:  # pyarrow raises many kinds of error on damaged files.
            is_too_large = isinstance(error, MemoryError) or "alloc" in str(error)
            sys.exit(OUT_OF_MEMORY if is_too_large else str(error))


if __name__ == "__main__":
    _serve()
