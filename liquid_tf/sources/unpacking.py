"""Decompresses gzip, bzip2, xz and zip data in bounded steps, and limits what an input unpacks to.

The standard library's file classes cannot limit xz's memory, and zipfile decompresses a whole block
of bzip2 or LZMA at once, which may be gigabytes.
"""

import bz2
import functools
import lzma
import zlib
from collections.abc import Callable
from typing import Any, BinaryIO

from liquid_tf.base.errors import InputError

# An input may unpack to the base, and to this many bytes for each of its own. Deflate cannot pass
# 1,032, so only bzip2 and xz of almost blank files reach the limit.
BASE_BYTES, BYTES_PER_BYTE = 400_000_000, 2000
# It may list the base, and one more entry for every so many of its bytes.
BASE_ENTRIES, BYTES_PER_ENTRY = 100_000, 20
# A name or a header counts as one more entry for every so many bytes, as it takes as much memory.
ENTRY_BYTES = 256
# `xz -9` uses a dictionary of 64 MiB, and 7-Zip's highest level one of 256 MiB.
MOST_DICTIONARY_BYTES = 256 << 20
STEP_BYTES = 1 << 20

_MEMORY_LIMIT = MOST_DICTIONARY_BYTES + (1 << 20)
_INPUT_STEP_BYTES = 16 << 10


class DamagedStreamError(Exception):
    """Compressed data is invalid, is cut off, or fails its checksum."""


class Allowance:
    """What the archives of one input may unpack to. It grows with the bytes that are read."""

    def __init__(self) -> None:
        self.stored_bytes = 0
        self._bytes = self._entries = 0

    def check_bytes(self, size: int, where: object, unread: int = 0) -> None:
        """Refuses `size` more bytes, if even `unread` more stored bytes would not allow them."""
        if self._bytes + size > BASE_BYTES + BYTES_PER_BYTE * (self.stored_bytes + unread):
            raise InputError(
                f"{where} unpacks to at least {self._bytes + size:,} bytes, past the limit of "
                f"{BASE_BYTES // 10**6} MB plus {BYTES_PER_BYTE:,} times the archive's size. If "
                "you trust it, unpack it and convert the result."
            )

    def add_bytes(self, size: int, where: object) -> None:
        self.check_bytes(size, where)
        self._bytes += size

    def add_entry(self, size: int, where: object) -> None:
        """Counts a file, a folder, a record or a header, whose name or text has `size` bytes."""
        self._entries += 1 + size // ENTRY_BYTES
        if self._entries > BASE_ENTRIES + self.stored_bytes // BYTES_PER_ENTRY:
            raise InputError(
                f"{where} has too many entries for its size, past the limit of {BASE_ENTRIES:,} "
                f"plus one for every {BYTES_PER_ENTRY} bytes. If you trust it, unpack it and "
                "convert the result."
            )


class Inflater:
    """zlib's decompressor, with the interface that those of bz2 and lzma share."""

    def __init__(self, window_bits: int) -> None:
        self._zlib = zlib.decompressobj(window_bits)
        self.needs_input, self.eof, self.unused_data = True, False, b""

    def decompress(self, data: bytes, max_length: int) -> bytes:
        output = self._zlib.decompress(self._zlib.unconsumed_tail + data, max_length)
        self.needs_input = len(output) < max_length
        self.eof, self.unused_data = self._zlib.eof, self._zlib.unused_data
        return output


lzma_decompressor = functools.partial(lzma.LZMADecompressor, memlimit=_MEMORY_LIMIT)
# By the first three bytes of a file.
DECOMPRESSORS: dict[bytes, Callable[[], Any]] = {
    b"\x1f\x8b\x08": functools.partial(Inflater, 16 + zlib.MAX_WBITS),
    b"BZh": bz2.BZ2Decompressor,
    b"\xfd7z": lzma_decompressor,
}


class Unpacker:
    """Reads compressed streams that follow each other. Each one's checksum comes at its end."""

    def __init__(
        self, stored: BinaryIO, new_decompressor: Callable[[], Any], name: str, start: bytes = b""
    ) -> None:
        """`start` is compressed data that comes before that of `stored`."""
        self._stored, self._new_decompressor, self._name = stored, new_decompressor, name
        self._decompressor, self._input = new_decompressor(), start
        self.stored_bytes = 0  # How many have been read.

    def _read_stored(self) -> bytes:
        data = self._stored.read(_INPUT_STEP_BYTES)
        self.stored_bytes += len(data)
        return data

    def _start_next_stream(self) -> bool:
        self._input = self._decompressor.unused_data.lstrip(b"\0")  # Zeros are padding.
        while not self._input:
            if not (data := self._read_stored()):
                return False
            self._input = data.lstrip(b"\0")
        self._decompressor = self._new_decompressor()
        return True

    def _decompress(self, most: int) -> bytes:
        data, self._input = self._input, b""
        if not data and self._decompressor.needs_input and not (data := self._read_stored()):
            raise DamagedStreamError("the compressed data ends too early")
        try:
            return bytes(self._decompressor.decompress(data, most))
        except (zlib.error, lzma.LZMAError, OSError) as error:  # bz2 raises OSError.
            if "Memory usage limit" in str(error):
                raise InputError(
                    f"{self._name} was compressed with a dictionary past the limit of "
                    f"{MOST_DICTIONARY_BYTES >> 20} MiB. If you trust it, unpack it first."
                ) from None
            raise DamagedStreamError(str(error)) from None

    def read(self, size: int) -> bytes:
        """Gives fewer bytes only at the end."""
        parts = []
        while size > 0 and (not self._decompressor.eof or self._start_next_stream()):
            if part := self._decompress(size):
                parts.append(part)
                size -= len(part)
        return b"".join(parts)
