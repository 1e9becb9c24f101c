"""Reads a tar's headers in order, in time and memory that follow their size.

tarfile parses each block. Its own loop is not used, as that reads extended headers of any size and
nests them without limit, and in many releases of Python takes quadratic time to parse them.
"""

import tarfile
from collections.abc import Iterator
from typing import Protocol

from liquid_tf.base.errors import InputError
from liquid_tf.sources.unpacking import Allowance

BLOCK = tarfile.BLOCKSIZE
# Long names take a few kB at most, and extended attributes rarely more.
MOST_HEADER_BYTES = 1 << 20

_PAX_TYPES = (tarfile.XHDTYPE, tarfile.SOLARIS_XHDTYPE)
_GNU_KEYS = {tarfile.GNUTYPE_LONGNAME: "path", tarfile.GNUTYPE_LONGLINK: "linkpath"}
_EXTENDED_TYPES = (*_PAX_TYPES, *_GNU_KEYS, tarfile.XGLTYPE)
_TYPES_WITHOUT_DATA = (
    *(tarfile.DIRTYPE, tarfile.LNKTYPE, tarfile.SYMTYPE),
    *(tarfile.CHRTYPE, tarfile.BLKTYPE, tarfile.FIFOTYPE),
)
# Where GNU's header of a sparse file, and each block of its map, says that a block follows.
_MAP_FOLLOWS_HEADER, _MAP_FOLLOWS_MAP = 482, 504


class Stream(Protocol):
    def read(self, size: int, /) -> bytes: ...

    def tell(self) -> int: ...

    def skip(self, size: int, /) -> None: ...


def _padded(size: int) -> int:
    return size + -size % BLOCK


def _text(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


def _pax_records(data: bytes) -> Iterator[tuple[str, str]]:
    """Each is "LENGTH key=value" and a newline. The length counts the whole record."""
    start = 0
    while start < len(data) and data[start]:
        space = data.index(b" ", start, start + 20)
        end = start + int(data[start:space])
        if not space < end <= len(data):
            raise ValueError("A pax record has an impossible length.")
        key, _, value = data[space + 1 : end - 1].partition(b"=")
        yield _text(key), _text(value)
        start = end


def _apply(fields: dict[str, str], member: tarfile.TarInfo) -> None:
    member.name = fields.get("GNU.sparse.name") or fields.get("path", member.name)
    member.linkname = fields.get("linkpath", member.linkname)
    member.size = int(fields.get("size", member.size))
    if any(key.startswith("GNU.sparse.") for key in fields):
        member.type = tarfile.GNUTYPE_SPARSE


def members(stream: Stream, allowance: Allowance, where: object) -> Iterator[tarfile.TarInfo]:
    """Yields each member, with its `offset_data`, before its data is read.

    Raises:
        tarfile.HeaderError or ValueError: A header is damaged, or the archive is cut off.
        InputError: The headers are past a limit.
    """
    fields: dict[str, str] = {}
    header_bytes = 0
    while (block := stream.read(BLOCK)) != bytes(BLOCK):
        member = tarfile.TarInfo.frombuf(block, "utf-8", "surrogateescape")
        is_extended = member.type in _EXTENDED_TYPES
        if is_extended:
            header_bytes += BLOCK + member.size
            if header_bytes > MOST_HEADER_BYTES:
                raise InputError(
                    f"{where} has a member with {header_bytes:,} bytes of headers, past the limit "
                    f"of {MOST_HEADER_BYTES >> 20} MiB."
                )
        else:
            map_follows = member.type == tarfile.GNUTYPE_SPARSE and block[_MAP_FOLLOWS_HEADER]
            while map_follows:
                allowance.add_entry(0, where)
                map_follows = any(stream.read(BLOCK)[_MAP_FOLLOWS_MAP : _MAP_FOLLOWS_MAP + 1])
            _apply(fields, member)
        if member.size < 0:
            raise ValueError("A member has a negative size.")
        if is_extended:
            allowance.add_entry(member.size, where)
            data = stream.read(_padded(member.size))[: member.size]
            if member.type in _GNU_KEYS:
                fields[_GNU_KEYS[member.type]] = _text(data.partition(b"\0")[0])
            elif member.type in _PAX_TYPES:
                fields.update(_pax_records(data))
            continue
        member.offset_data = stream.tell()
        yield member
        if member.type not in _TYPES_WITHOUT_DATA:
            stream.skip(_padded(member.size))
        fields, header_bytes = {}, 0
