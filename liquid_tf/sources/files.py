"""References to a file, or to a part of one. There is one for each example, so they are small."""

import bz2
import functools
import io
import lzma
import os
import struct
import tempfile
import zipfile
import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Protocol

import google_crc32c

from liquid_tf.base.errors import InputError
from liquid_tf.base.paths import Location, open_local, read_local, read_range
from liquid_tf.base.remote import RangeReader
from liquid_tf.images.files import naming
from liquid_tf.sources.unpacking import (
    STEP_BYTES,
    Allowance,
    DamagedStreamError,
    Inflater,
    Unpacker,
    lzma_decompressor,
)

ZIP_MAGIC = b"PK\3\4"
# No file of an image within the limits is larger.
MOST_FILE_BYTES = 2**31 - 2**20
# A server takes as long to send this as to send one byte, and most headers fit.
_REMOTE_READ = 64 << 10
_LOCAL_READ = 4 << 10
# An opened zip member keeps what it has unpacked, and moves it to a temporary file past this size.
_MOST_KEPT_IN_MEMORY = 16 << 20


class File(Protocol):
    def __str__(self) -> str: ...

    def open(self, mode: str = "rb") -> BinaryIO: ...

    def read_bytes(self) -> bytes: ...

    def stat(self) -> tuple[int, int]:
        """Its size when unpacked, and its time or checksum if that is known."""


@dataclass(frozen=True, slots=True)
class LocalFile:
    folder: str
    name: str

    def __str__(self) -> str:
        return f"{self.folder}/{self.name}"

    def open(self, mode: str = "rb") -> BinaryIO:
        return open_local(str(self))

    def read_bytes(self) -> bytes:
        return read_local(str(self))

    def stat(self) -> tuple[int, int]:
        status = os.stat(str(self))  # noqa: PTH116 (making a Path takes longer than the call)
        return status.st_size, status.st_mtime_ns


@dataclass(frozen=True, slots=True)
class Span:
    """Some bytes of a file: a tar's member, a record's image, or all of a remote file."""

    file: Location
    offset: int
    size: int
    holder: str  # The user knows it as `holder + name`.
    name: str
    stamp: int = 0

    def __str__(self) -> str:
        return self.holder + self.name

    def open(self, mode: str = "rb") -> BinaryIO:
        step = _LOCAL_READ if isinstance(self.file, Path) else _REMOTE_READ
        return io.BufferedReader(RangeReader(self._read_range, self.size), step)

    def _read_range(self, offset: int, size: int) -> bytes:
        try:
            return read_range(self.file, self.offset + offset, size)
        except (FileNotFoundError, PermissionError):
            raise
        except OSError as error:  # No decoder raises this class, so the file is not blamed.
            raise ConnectionError(str(error)) from error

    def read_bytes(self) -> bytes:
        data = read_range(self.file, self.offset, self.size) if self.size else b""
        if len(data) < self.size:
            raise InputError(f"{self} is cut off.")
        return data

    def stat(self) -> tuple[int, int]:
        return self.size, self.stamp


@dataclass(frozen=True, slots=True)
class ZipMember:
    """Read by its range: a `ZipFile` would have to be shared, or list the archive every time."""

    stored: Span  # From its own header on. The stamp is its checksum.
    method: int
    compressed_size: int
    size: int

    def __str__(self) -> str:
        return str(self.stored)

    def data(self, stored: BinaryIO) -> BinaryIO | Unpacker:
        """Reads the header at the start of `stored`, and gives a stream of the unpacked bytes."""
        magic, flags, name_size, extra_size = struct.unpack("<4s2xH18x2H", stored.read(30))
        if magic != ZIP_MAGIC:
            raise InputError(f"{self} is damaged.")
        if flags & 1:
            raise InputError(f"{self} is encrypted.")
        stored.seek(name_size + extra_size, os.SEEK_CUR)
        if self.method == zipfile.ZIP_STORED:
            return stored
        if self.method == zipfile.ZIP_DEFLATED:
            return Unpacker(stored, functools.partial(Inflater, -zlib.MAX_WBITS), str(self))
        if self.method == zipfile.ZIP_BZIP2:
            return Unpacker(stored, bz2.BZ2Decompressor, str(self))
        if self.method == zipfile.ZIP_LZMA:
            # An .lzma file has the same 5 bytes of properties, and then a size, here "unknown".
            header = stored.read(9)[4:] + b"\xff" * 8
            new_decompressor = functools.partial(lzma_decompressor, lzma.FORMAT_ALONE)
            return Unpacker(stored, new_decompressor, str(self), header)
        raise InputError(f"{self} uses zip's compression method {self.method}. Unpack it first.")

    def check(self, size: int, checksum: int) -> None:
        """Takes the size and the CRC-32 of all that was unpacked."""
        if (size, checksum) != self.stat():
            raise DamagedStreamError("it fails its checksum")

    def _check_size(self) -> None:
        if self.size > MOST_FILE_BYTES:
            raise InputError(f"{self} has {self.size} bytes, past the limit of 2 GiB.")

    def open(self, mode: str = "rb") -> BinaryIO:
        self._check_size()
        return io.BufferedReader(_ZipReader(self), _LOCAL_READ)

    def read_bytes(self) -> bytes:
        self._check_size()
        stored = io.BytesIO(self.stored.read_bytes())
        with naming(str(self)):
            data = self.data(stored).read(self.size)
            self.check(len(data), zlib.crc32(data))
        return data

    def stat(self) -> tuple[int, int]:
        return self.size, self.stored.stamp


class _ZipReader(RangeReader):
    """Unpacks as far as is read, and keeps that, so that seeking back does not start over."""

    def __init__(self, member: ZipMember) -> None:
        super().__init__(self._unpacked_range, member.size)
        self._kept = tempfile.SpooledTemporaryFile(_MOST_KEPT_IN_MEMORY)  # noqa: SIM115
        self._member, self._checksum = member, 0
        self._data = member.data(member.stored.open())

    def _unpacked_range(self, offset: int, size: int) -> bytes:
        kept = self._kept.seek(0, os.SEEK_END)
        while kept < offset + size:
            data = self._data.read(min(offset + size - kept, STEP_BYTES))
            kept += self._kept.write(data)
            self._checksum = zlib.crc32(data, self._checksum)
            if not data or kept == self._member.size:
                self._member.check(kept, self._checksum)
        self._kept.seek(offset)
        return self._kept.read(size)

    def close(self) -> None:
        self._kept.close()
        super().close()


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
        self.allowance = Allowance()  # One for the whole input, however many archives it has.

    def new_file(self) -> Path:
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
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
