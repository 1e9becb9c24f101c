"""References to a file, or to a part of one. There is one for each example, so they are small."""

import io
import os
import struct
import zipfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, Protocol

import google_crc32c

from liquid_tf.base.errors import InputError
from liquid_tf.base.paths import Location, read_range
from liquid_tf.images.files import naming

ZIP_MAGIC = b"PK\3\4"
# No file of an image within the limits is larger.
MOST_FILE_BYTES = 2**31 - 2**20
# A server takes as long to send this as to send one byte, and most headers fit.
_REMOTE_READ = 64 << 10


class File(Protocol):
    def __str__(self) -> str: ...

    def open(self, mode: str = "rb") -> BinaryIO: ...

    def read_bytes(self) -> bytes: ...

    def stat(self) -> tuple[int, int]:
        """Its size, and its time or checksum if that is at hand."""


@dataclass(frozen=True, slots=True)
class LocalFile:
    folder: str
    name: str

    def __str__(self) -> str:
        return f"{self.folder}/{self.name}"

    def open(self, mode: str = "rb") -> BinaryIO:
        return open(str(self), "rb")  # noqa: PTH123 (making a Path takes longer than the call)

    def read_bytes(self) -> bytes:
        with io.FileIO(str(self)) as file:
            return file.readall()

    def stat(self) -> tuple[int, int]:
        status = os.stat(str(self))  # noqa: PTH116
        return status.st_size, status.st_mtime_ns


@dataclass(frozen=True, slots=True)
class Span:
    """Some bytes of a file: a tar's member, a record's image, or all of a remote file."""

    file: Location
    offset: int
    size: int
    holder: str  # With `name`, what the user knows it as.
    name: str
    stamp: int = 0

    def __str__(self) -> str:
        return self.holder + self.name

    def open(self, mode: str = "rb") -> BinaryIO:
        local = isinstance(self.file, Path)
        return io.BufferedReader(_SpanReader(self), 4096 if local else _REMOTE_READ)

    def read_bytes(self) -> bytes:
        data = read_range(self.file, self.offset, self.size) if self.size else b""
        if len(data) < self.size:
            raise InputError(f"{self} is cut off.")
        return data

    def stat(self) -> tuple[int, int]:
        return self.size, self.stamp


class _SpanReader(io.RawIOBase):
    def __init__(self, span: Span) -> None:
        self._span, self._at = span, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = max(0, offset + (0, self._at, self._span.size)[whence])
        return self._at

    def _take(self, most: int) -> bytes:
        size = min(most, self._span.size - self._at)
        if size <= 0:
            return b""
        try:
            data = read_range(self._span.file, self._span.offset + self._at, size)
        except (FileNotFoundError, PermissionError):
            raise
        except OSError as error:  # Of a kind that no decoder raises, and so not the file's fault.
            raise ConnectionError(str(error)) from error
        self._at += len(data)
        return data

    def readall(self) -> bytes:
        return self._take(self._span.size)

    def readinto(self, buffer: Any) -> int:
        data = self._take(len(buffer))
        buffer[: len(data)] = data
        return len(data)


@dataclass(frozen=True, slots=True)
class ZipMember:
    """Read by its range: a `ZipFile` would have to be shared, or list the archive every time."""

    stored: Span  # From its own header on. The stamp is its checksum.
    method: int
    compressed_size: int
    size: int

    def __str__(self) -> str:
        return str(self.stored)

    def _unpacking(self, stored: BinaryIO) -> Any:
        magic, flags, name_size, extra_size = struct.unpack("<4s2xH18x2H", stored.read(30))
        if magic != ZIP_MAGIC or flags & 1:
            raise InputError(f"{self} is {'encrypted' if magic == ZIP_MAGIC else 'damaged'}.")
        stored.seek(name_size + extra_size, 1)
        info = zipfile.ZipInfo(self.stored.name)
        info.compress_type, info.CRC = self.method, self.stored.stamp
        info.compress_size, info.file_size = self.compressed_size, self.size
        return zipfile.ZipExtFile(stored, "r", info)

    def open(self, mode: str = "rb") -> BinaryIO:
        return self._unpacking(self.stored.open())

    def read_bytes(self) -> bytes:
        if self.size > MOST_FILE_BYTES:
            raise InputError(f"{self} has {self.size} bytes, past the limit of 2 GiB.")
        stored = io.BytesIO(self.stored.read_bytes())
        with naming(str(self)):
            return self._unpacking(stored).read(self.size)

    def stat(self) -> tuple[int, int]:
        return self.size, self.stored.stamp


def whole(path: Location) -> File:
    if isinstance(path, Path):
        return LocalFile(str(path.parent), path.name)
    return Span(path, 0, path.stat().st_size, "", str(path))


def head(file: File, size: int) -> bytes:
    """The first bytes. A file that cannot be read has none, and so is recognised as nothing."""
    with suppress(InputError), naming(""), file.open() as opened:
        return opened.read(size)
    return b""


class Spool:
    """Keeps what can be read only once, under names of our own, in a folder made on first use."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._count = folder, 0
        self._shared: Path | None = None

    def new_file(self) -> Path:
        self._folder.mkdir(parents=True, exist_ok=True)
        self._count += 1
        path = self._folder / f"spool-{self._count}"
        path.write_bytes(b"")
        return path

    def keep(self, data: bytes, holder: str, name: str) -> Span:
        self._shared = self._shared or self.new_file()
        with self._shared.open("ab") as file:
            offset = file.tell()
            file.write(data)
        return Span(self._shared, offset, len(data), holder, name, google_crc32c.value(data))
