"""Where examples come from: one split of a stored dataset, or of a folder of images."""

import os
import shutil
import tempfile
import weakref
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from liquid_tf.base.errors import DamageError, data_loss
from liquid_tf.base.native import Fields
from liquid_tf.base.paths import Location, file_sizes
from liquid_tf.loading.recipe import Recipe
from liquid_tf.sources.tree import mapped
from liquid_tf.storage.index import (
    check_index_size,
    damaged_index,
    read_column,
    read_index,
    read_row,
    scan_index,
)
from liquid_tf.storage.manifest import Manifest, Split
from liquid_tf.storage.records import RECORD_TAIL, Record, read_local_parts, read_part, read_record
from liquid_tf.storage.schema import Schema

# A block is measured in pixels, so that the order does not depend on the mix. This makes requests
# of about 1.5 MB of JPEGs or 4 MB of packed photos. Users' seeds depend on it.
BLOCK_PIXEL_BYTES = 8 << 20


@dataclass(frozen=True)
class Blocks:
    """For shuffle="blocks". A place is a record's number, counting through all of the shards."""

    size: int  # The most examples in one.
    edges: np.ndarray  # The places that no read may cross, such as the start of each shard.
    example_at: np.ndarray
    record_starts: np.ndarray  # For each place, counting the bytes of all shards.
    record_ends: np.ndarray | None = None  # Without it, `record_starts` also has the last end.


def block_size(length: int, pixels: int, schema: Schema) -> int:
    return max(1, BLOCK_PIXEL_BYTES * length // (pixels * schema.example_pixel_bytes))


class Origin(ABC):
    """One split. Its examples are numbered in the order of the input."""

    def __init__(self, location: Location, manifest: Manifest, name: str) -> None:
        self.location, self.manifest, self.name = location, manifest, name
        self.schema, self.split = manifest.schema, manifest.splits[name]
        self.length = self.split.length

    def __str__(self) -> str:
        return str(self.location)

    @property
    def is_remote(self) -> bool:
        return not isinstance(self.location, Path)

    def is_same(self, other: "Origin") -> bool:
        """Whether both have the same examples under the same numbers."""
        own = str(self.location), self.manifest, self.name
        return own == (str(other.location), other.manifest, other.name)

    @abstractmethod
    def check_complete(self, on_error: str) -> None:
        """Reports what is known to be missing, before any example is loaded."""

    @abstractmethod
    def column(self, field: str) -> np.ndarray:
        """Each example's "label", "weight", "height" or "width"."""

    @abstractmethod
    def record_sizes(self) -> np.ndarray:
        """The bytes that each example takes in its shard."""

    @abstractmethod
    def record(self, number: int) -> Record:
        """One example in its stored form, verified. Many threads may call it at once."""

    @abstractmethod
    def payloads(self, part: str, numbers: np.ndarray) -> list[bytes]:
        """A part other than pixels, of the examples with these ascending numbers."""

    @abstractmethod
    def blocks(self) -> Blocks:
        """How the records lie in the shards."""

    @abstractmethod
    def fields(self, recipe: Recipe) -> Fields:
        """What custom_ops/io/catalog.h needs to look up an example."""


def check_shards(folder: Location, schema: Schema, split: Split) -> None:
    """Finds a missing or short shard now, and not an hour into training."""
    sizes = file_sizes(folder)
    for number, shard in enumerate(split.shards):
        path, size = folder / shard.name, sizes.get(shard.name)
        if size is not None and size >= shard.size:
            continue
        whole = 0
        for rows, _ in scan_index(folder, schema, split):
            last = rows[schema.parts[-1]]
            ends = rows["offset"] + last["offset"] + last["size"] + RECORD_TAIL
            whole += int(((rows["shard"] == number) & (ends <= (size or 0))).sum())
        cause = "is missing" if size is None else f"has {size} of its {shard.size} bytes"
        raise data_loss(
            f"{path} {cause}: record {whole} and those after it are lost.\n"
            f"Copy it again, or run `liquid-tf verify {folder}` to list all damage."
        )


def _copy_index(folder: Location, schema: Schema, split: Split, target: Path) -> None:
    """Puts the index into the folder `target`, unless a sound copy is there."""
    with suppress(FileNotFoundError, DamageError):
        for _ in read_index(target, schema, split):
            pass
        return
    try:
        # Under another name first, since other processes may share the folder.
        with tempfile.TemporaryDirectory(dir=target) as scratch:
            draft = Path(scratch, split.index)
            draft.touch(0o600)
            with draft.open("wb") as file:
                for _, rows in read_index(folder, schema, split):
                    file.write(rows.tobytes())
            draft.replace(target / split.index)
    except OSError as error:
        if error.errno is None:  # The server's, which names its file.
            raise
        raise OSError(
            f"The index of {folder} cannot be copied to {target}: {error.strerror}. Make room "
            "there, or pass another folder as Options(cache_folder=)."
        ) from None


def _remove_own_folder(folder: Path, owner: int) -> None:
    if os.getpid() == owner:  # A forked child leaves it to its parent.
        shutil.rmtree(folder, ignore_errors=True)


class TemporaryFolder:
    """A private folder that lasts as long as this object, in the process that made it.

    With a `path`, it is left to the caller to make the folder, if it is needed.
    """

    def __init__(self, path: Path | None = None) -> None:
        self.path = path or Path(tempfile.mkdtemp(prefix="liquid_tf-"))
        self.remove = weakref.finalize(self, _remove_own_folder, self.path, os.getpid())


class StoredSplit(Origin):
    """A split of a dataset. A remote index is copied to `cache_folder`, or a temporary folder."""

    def __init__(
        self, location: Location, manifest: Manifest, name: str, cache_folder: Path | None = None
    ) -> None:
        super().__init__(location, manifest, name)
        self.cache_folder = cache_folder

    def __reduce__(self) -> tuple[Any, ...]:
        return StoredSplit, (self.location, self.manifest, self.name)

    @cached_property
    def _index_folder(self) -> Path:
        if isinstance(self.location, Path):
            return self.location
        if self.cache_folder is not None:
            _copy_index(self.location, self.schema, self.split, self.cache_folder)
            return self.cache_folder
        temporary = TemporaryFolder()
        try:
            _copy_index(self.location, self.schema, self.split, temporary.path)
        except BaseException:
            temporary.remove()
            raise
        # Two threads may get here at once. The first one's copy stays.
        return vars(self).setdefault("_temporary", temporary).path

    def check_complete(self, on_error: str) -> None:
        if on_error == "fail":
            check_shards(self.location, self.schema, self.split)

    def column(self, field: str) -> np.ndarray:
        column = read_column(self._index_folder, self.schema, self.split, field)
        if field == "label" and column.max() >= len(self.manifest.class_names):
            raise data_loss(f"{self} has the label {column.max()}, but no such class.")
        return column

    def record_sizes(self) -> np.ndarray:
        last = self.column(self.schema.parts[-1])
        return last["offset"].astype(np.int64) + last["size"] + RECORD_TAIL

    def record(self, number: int) -> Record:
        row = read_row(self._index_folder, self.schema, self.split, number)
        return read_record(self.location / self.split.shards[row["shard"]].name, row, self.schema)

    def payloads(self, part: str, numbers: np.ndarray) -> list[bytes]:
        chunks = []
        for first, rows in read_index(self._index_folder, self.schema, self.split):
            start, stop = np.searchsorted(numbers, [first, first + len(rows)])
            chunks.append(rows[numbers[start:stop] - first])
        rows, payloads = np.concatenate(chunks), np.empty(len(numbers), object)
        order = np.lexsort((rows["offset"], rows["shard"]))
        shards, starts = np.unique(rows["shard"][order], return_index=True)
        for shard, places in zip(shards, np.split(order, starts[1:]), strict=False):
            path = self.location / self.split.shards[shard].name
            if isinstance(path, Path):
                payloads[places] = read_local_parts(path, rows[places], part)
            else:
                read = partial(read_part, path, part=part)
                payloads[places] = list(mapped(read, rows[places], remote=True))
        return payloads.tolist()

    def blocks(self) -> Blocks:
        folder, schema, split = self._index_folder, self.schema, self.split
        edges = np.cumsum([0, *(shard.records for shard in split.shards)])
        shard_starts = np.cumsum([0, *(shard.size for shard in split.shards)])
        check_index_size(folder, schema, split)
        examples, starts = np.full(split.length, -1), np.empty(split.length + 1, np.int64)
        starts[-1], pixels = shard_starts[-1], 0
        for first, rows in read_index(folder, schema, split):
            shards = rows["shard"]
            places = edges[shards] + rows["record"]
            examples[places] = first + np.arange(len(rows))
            starts[places] = shard_starts[shards] + rows["offset"].astype(np.int64)
            pixels += int(rows["height"].astype(np.int64) @ rows["width"])
        if examples.min() < 0:  # Two rows name one record.
            raise damaged_index(folder, split)
        return Blocks(block_size(split.length, pixels, schema), edges, examples, starts)

    def fields(self, recipe: Recipe) -> Fields:
        index = self._index_folder / self.split.index
        with index.open("rb") as file:  # Or each first use of a page would wait.
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_WILLNEED)
        return {
            "path": index,
            "columns": len(self.schema.parts),
            "salt": self.split.salt,
            "temporary": self.is_remote,
            "shards": len(self.split.shards),
        }
