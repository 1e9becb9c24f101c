"""Zip and tar files. Members are read where they lie, and never written out by their names."""

import os
import posixpath
import re
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

from liquid_tf.base.errors import InputError
from liquid_tf.base.paths import Location, read_range
from liquid_tf.sources import names, tar
from liquid_tf.sources.files import MOST_FILE_BYTES, ZIP_MAGIC, File, Span, Spool, ZipMember
from liquid_tf.sources.listing import Listing
from liquid_tf.sources.tree import Tree, check_name
from liquid_tf.sources.unpacking import (
    DECOMPRESSORS,
    STEP_BYTES,
    Allowance,
    DamagedStreamError,
    Unpacker,
)
from liquid_tf.storage.records import masked_checksum

# Every member of a compressed tar is unpacked, also one that is not an image.
MOST_MEMBER_BYTES = 16 << 30
# What follows the last member is unpacked only to reach the checksum. tar pads to 10 kB.
MOST_TRAILING_BYTES = 16 << 20

_SUFFIX = re.compile(r"(?i)\.(zip|tgz|tbz2?|txz|tar(\.(gz|bz2|xz))?)$")
_README = re.compile("(?i)readme|licen[cs]e")
_UTF8_FLAG = 0x800
_ZIP_HEADER_BYTES = 30

# A name, and its file. A folder has None.
_Member = tuple[str, File | None]


def _decompressor(path: Location) -> Callable[[], Any] | None:
    return DECOMPRESSORS.get(read_range(path, 0, 3))


def first_block(path: Location) -> bytes:
    """The start of the file's content, which may be compressed."""
    if decompressor := _decompressor(path):
        with path.open("rb") as file, suppress(DamagedStreamError):
            return Unpacker(file, decompressor, str(path)).read(tar.BLOCK)
    return read_range(path, 0, tar.BLOCK)


def is_archive(block: bytes) -> bool:
    return block.startswith((ZIP_MAGIC, b"PK\5\6")) or block[257:262] == b"ustar"


def has_archive_name(name: str) -> bool:
    return bool(_SUFFIX.search(name))


def stem(name: str) -> str:
    return _SUFFIX.sub("", name)


class _Plain:
    """A file that is read where it lies."""

    def __init__(self, path: Location, file: BinaryIO, allowance: Allowance) -> None:
        self.location, self.read, self.tell = path, file.read, file.tell
        self._file, self._size = file, path.stat().st_size
        allowance.stored_bytes += self._size

    def skip(self, size: int) -> None:
        self._file.seek(min(self.tell() + size, self._size))


class _Unpacking:
    """A compressed file. What is read or skipped is also written to `location`, in the spool."""

    def __init__(
        self, path: Location, unpacker: Unpacker, copy: BinaryIO, allowance: Allowance
    ) -> None:
        self.location, self.tell = Path(copy.name), copy.tell
        self._path, self._size = path, path.stat().st_size
        self._unpacker, self._copy, self._allowance = unpacker, copy, allowance

    def read(self, size: int) -> bytes:
        before = self._unpacker.stored_bytes
        data = self._unpacker.read(size)
        self._allowance.stored_bytes += self._unpacker.stored_bytes - before
        self._allowance.add_bytes(len(data), self._path)
        if size == STEP_BYTES and data == bytes(size):
            self._copy.seek(size, os.SEEK_CUR)  # A hole takes no room on the disk.
        else:
            self._copy.write(data)
        return data

    def skip(self, size: int) -> None:
        unread = self._size - self._unpacker.stored_bytes
        self._allowance.check_bytes(size, self._path, unread)
        while size > 0 and (data := self.read(min(size, STEP_BYTES))):
            size -= len(data)

    def verify(self) -> None:
        """Reads on to the checksum."""
        if len(self._unpacker.read(MOST_TRAILING_BYTES + 1)) > MOST_TRAILING_BYTES:
            raise DamagedStreamError(
                f"what follows its last valid entry is past the limit of "
                f"{MOST_TRAILING_BYTES >> 20} MiB"
            )
        self._copy.truncate()


@contextmanager
def _unpacking(
    path: Location, decompressor: Callable[[], Any], spool: Spool
) -> Iterator[_Unpacking]:
    """Raises DamagedStreamError, at the latest on leaving, unless every checksum matches."""
    with path.open("rb") as file, spool.new_file().open("wb") as copy:
        stream = _Unpacking(path, Unpacker(file, decompressor, str(path)), copy, spool.allowance)
        yield stream
        stream.verify()


def _reject_whole(path: Location, error: DamagedStreamError, listing: Listing) -> None:
    """The checksum does not say where the damage is, so any image may have wrong pixels."""
    listing.reject(path.name, f"{path} is damaged or cut off, so none of it is used: {error}.")


def uncompressed(path: Location, spool: Spool, listing: Listing) -> Location:
    """A TFRecord file itself, or a plain copy in the spool. A damaged file's copy is empty."""
    # The first record's length may happen to look like the start of a compressed file.
    decompressor = None if _is_record_header(read_range(path, 0, 12)) else _decompressor(path)
    if decompressor is None:
        return path
    try:
        with _unpacking(path, decompressor, spool) as stream:
            while _is_record_header(header := stream.read(12)):
                size = int.from_bytes(header[:8], "little")
                if size > MOST_FILE_BYTES:
                    raise InputError(
                        f"{path} has a record of {size:,} bytes, past the limit of 2 GiB."
                    )
                spool.allowance.add_entry(0, path)
                stream.skip(size + 4)
    except DamagedStreamError as error:
        _reject_whole(path, error, listing)
        return spool.new_file()
    return stream.location


def _is_record_header(header: bytes) -> bool:
    """A TFRecord starts with its length, and the checksum of that."""
    return header[8:] == masked_checksum(header[:8])


def _member_name(stored_name: str, path: Location) -> str:
    name = "/".join(names.parts(stored_name))
    check_name(name, path)
    return name


def _zip_name(info: zipfile.ZipInfo) -> str:
    with suppress(UnicodeError):  # macOS and Linux write UTF-8 without the flag that says so.
        if not info.flag_bits & _UTF8_FLAG:
            return info.filename.encode("cp437").decode()
    return info.filename


def _zip_members(path: Location, allowance: Allowance) -> Iterator[_Member]:
    try:
        with path.open("rb") as file, zipfile.ZipFile(file) as archive:
            infos, directory = archive.infolist(), archive.start_dir
        if not all(0 <= info.header_offset < directory for info in infos):
            raise zipfile.BadZipFile
    except (zipfile.BadZipFile, NotImplementedError, UnicodeError) as error:
        if isinstance(error.__context__, ConnectionError):  # zipfile hides a server's failure.
            raise error.__context__ from None
        raise InputError(f"{path} is a zip file that is damaged or cut off.") from None
    allowance.stored_bytes += path.stat().st_size
    holder = f"{path}/"
    archive.NameToInfo.clear()  # So that each entry is freed as we replace it by a smaller one.
    infos.sort(key=lambda info: -info.header_offset)
    while infos:
        info = infos.pop()
        start, end = info.header_offset, infos[-1].header_offset if infos else directory
        name = _member_name(_zip_name(info), path)
        if start + _ZIP_HEADER_BYTES + info.compress_size > end:
            raise InputError(f"{path} is a damaged zip file: {name} overlaps what follows it.")
        allowance.add_entry(len(name), path)
        allowance.add_bytes(info.file_size, path)
        if info.filename.endswith(("/", "\\")):
            yield name, None
        else:
            stored = Span(path, start, end - start, holder, name, info.CRC)
            yield name, ZipMember(stored, info.compress_type, info.compress_size, info.file_size)


def _check_unpacked_size(name: str, size: int, path: Location) -> None:
    is_image = names.suffix(name) in names.IMAGE_SUFFIXES
    most = MOST_FILE_BYTES if is_image else MOST_MEMBER_BYTES
    if size > most:
        raise InputError(
            f"{path}/{name} has {size:,} bytes, past the limit of {round(most / 2**30)} GiB."
        )


def _read_tar(
    path: Location, stream: _Plain | _Unpacking, allowance: Allowance, listing: Listing
) -> list[_Member]:
    """The members before the end, or before the first damaged header."""
    members: list[_Member] = []
    links, holder = [], f"{path}/"
    try:
        for member in tar.members(stream, allowance, path):
            name = _member_name(member.name, path)
            allowance.add_entry(len(name), path)
            if isinstance(stream, _Unpacking):
                _check_unpacked_size(name, member.size, path)
            if member.isdir():
                members.append((name, None))
            elif member.isfile() and member.type != tarfile.GNUTYPE_SPARSE:
                offset, time = member.offset_data, int(member.mtime)
                members.append(
                    (name, Span(stream.location, offset, member.size, holder, name, time))
                )
            else:
                folder = names.folder_of(name) if member.issym() else ""
                links.append((name, posixpath.normpath(posixpath.join(folder, member.linkname))))
    except InputError:
        raise
    except (tarfile.HeaderError, ValueError):
        listing.reject(path.name, f"{path} is damaged or cut off near byte {stream.tell()}.")
    targets = dict(members) if links else {}
    for name, target in links:
        if isinstance(span := targets.get(target), Span):
            allowance.add_bytes(span.size, path)
            members.append((name, replace(span, name=name)))
        else:
            listing.passed_over.append(holder + name)
    return members


def _tar_members(path: Location, spool: Spool, listing: Listing) -> list[_Member]:
    decompressor, allowance = _decompressor(path), spool.allowance
    if decompressor is None:
        with path.open("rb") as file:
            return _read_tar(path, _Plain(path, file, allowance), allowance, listing)
    reported = len(listing.bad_files)
    try:
        with _unpacking(path, decompressor, spool) as stream:
            members = _read_tar(path, stream, allowance, listing)
    except DamagedStreamError as error:
        del listing.bad_files[reported:]  # A damaged header is the same damage.
        _reject_whole(path, error, listing)
        return []
    return members


def _archive_tree(path: Location, spool: Spool, listing: Listing) -> Tree:
    is_zip = read_range(path, 0, 4) in (ZIP_MAGIC, b"PK\5\6")
    members = _zip_members(path, spool.allowance) if is_zip else _tar_members(path, spool, listing)
    files: dict[str, File] = {}
    folders = set()
    for name, file in members:
        if not name or any(map(names.is_litter, name.split("/"))):
            continue
        folder = name if file is None else names.folder_of(name)
        while folder and folder not in folders:  # One name may imply many folders.
            spool.allowance.add_entry(len(folder), path)
            folders.add(folder)
            folder = names.folder_of(folder)
        if file is None:
            continue
        if name in files:  # The later one wins, as it would on unpacking.
            listing.passed_over.append(str(files[name]))
        files[name] = file
    return Tree(str(path), files, folders, remote=not isinstance(path, Path))


def _unwrapped(tree: Tree, listing: Listing, keep_split: bool) -> Tree:
    """An archive of a folder stands for that folder."""
    files_in: dict[str, list[str]] = {}
    for name in tree.files:
        files_in.setdefault(names.folder_of(name), []).append(name)
    top = ""
    while len(subfolders := tree.subfolders(top)) == 1:
        inner, loose = posixpath.join(top, subfolders[0]), files_in.get(top, [])
        is_class = top and not tree.subfolders(inner)
        is_split = keep_split and names.split_of_folder(subfolders[0])
        if is_class or is_split or not all(_README.match(names.base(name)) for name in loose):
            break
        listing.passed_over += [str(tree.files[name]) for name in loose]
        top = inner
    return tree.under(top) if top else tree


def joined_tree(root: str, paths: dict[str, Location], spool: Spool, listing: Listing) -> Tree:
    """One archive's files, or those of several, each as a folder of the archive's name."""
    files: dict[str, File] = {}
    folders: set[str] = set()
    for name, path in paths.items():
        tree = _unwrapped(_archive_tree(path, spool, listing), listing, len(paths) == 1)
        if len(paths) == 1:
            return tree
        top = stem(name)
        if top in folders:
            raise InputError(f"{root} has two archives called {top}. Keep one.")
        files |= {f"{top}/{member}": file for member, file in tree.files.items()}
        folders |= {top, *(f"{top}/{folder}" for folder in tree.folders)}
    return Tree(root, files, folders, tree.remote)
