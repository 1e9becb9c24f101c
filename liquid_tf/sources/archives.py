"""Zip and tar files. Members are read where they lie, and never written out by their names."""

import bz2
import gzip
import lzma
import posixpath
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from liquid_tf.base.errors import InputError
from liquid_tf.base.paths import Location, read_range
from liquid_tf.sources import names
from liquid_tf.sources.files import ZIP_MAGIC, File, Span, Spool, ZipMember
from liquid_tf.sources.listing import Listing
from liquid_tf.sources.tree import Tree

_COMPRESSIONS: dict[bytes, Any] = {b"\x1f\x8b\x08": gzip, b"BZh": bz2, b"\xfd7z": lzma}
_DAMAGE = (EOFError, gzip.BadGzipFile, zlib.error, lzma.LZMAError)
_SUFFIX = re.compile(r"(?i)\.(zip|tgz|tbz2?|txz|tar(\.(gz|bz2|xz))?)$")
_README = re.compile("(?i)readme|licen[cs]e")
_BLOCK = tarfile.BLOCKSIZE
_UTF8_FLAG = 0x800


def _compression(path: Location) -> Any:
    return _COMPRESSIONS.get(read_range(path, 0, 3))


def first_block(path: Location) -> bytes:
    """The start of the file's content, which may be compressed."""
    if compression := _compression(path):
        with path.open("rb") as file, suppress(*_DAMAGE, OSError):
            return bytes(compression.open(file).read(_BLOCK))
    return read_range(path, 0, _BLOCK)


def is_archive(block: bytes) -> bool:
    return block.startswith((ZIP_MAGIC, b"PK\5\6")) or block[257:262] == b"ustar"


def has_archive_name(name: str) -> bool:
    return bool(_SUFFIX.search(name))


def stem(name: str) -> str:
    return _SUFFIX.sub("", name)


def uncompressed(path: Location, spool: Spool, listing: Listing) -> Location:
    """The file itself, or a plain copy of it in the spool."""
    compression = _compression(path)
    if compression is None:
        return path
    copy = spool.new_file()
    with path.open("rb") as file, compression.open(file) as stream, copy.open("wb") as plain:
        try:
            while data := stream.read1(1 << 20):
                plain.write(data)
        except _DAMAGE as error:
            listing.reject(path.name, f"{path} is damaged or cut off: {error}")
    return copy


def _zip_name(info: zipfile.ZipInfo) -> str:
    with suppress(UnicodeError):  # macOS and Linux write UTF-8 without the flag that says so.
        if not info.flag_bits & _UTF8_FLAG:
            return info.filename.encode("cp437").decode()
    return info.filename


def _zip_members(path: Location) -> Iterator[tuple[str, File | None]]:
    try:
        with path.open("rb") as file, zipfile.ZipFile(file) as archive:
            infos, directory = archive.infolist(), archive.start_dir
        if not all(0 <= info.header_offset < directory for info in infos):
            raise zipfile.BadZipFile
    except (zipfile.BadZipFile, NotImplementedError, UnicodeError):
        raise InputError(f"{path} is a zip file that is damaged or cut off.") from None
    holder = f"{path}/"
    archive.NameToInfo.clear()  # So that each entry is freed as we replace it by a smaller one.
    infos.sort(key=lambda info: -info.header_offset)
    while infos:
        info = infos.pop()
        end = infos[-1].header_offset if infos else directory
        name, start = "/".join(names.parts(_zip_name(info))), info.header_offset
        stored = Span(path, start, end - start, holder, name, info.CRC)
        member = ZipMember(stored, info.compress_type, info.compress_size, info.file_size)
        yield name, None if info.filename.endswith(("/", "\\")) else member


def _tar_members(
    path: Location, spool: Spool, listing: Listing
) -> Iterator[tuple[str, File | None]]:
    known = len(listing.bad_files)
    plain, holder = uncompressed(path, spool, listing), f"{path}/"
    spans: dict[str, Span] = {}
    links, end, length = [], 0, plain.stat().st_size
    # tarfile trusts the sizes in headers, which can send it backwards or have it read anything.
    damage = (tarfile.TarError, ValueError, OverflowError, MemoryError)
    with plain.open("rb") as file, suppress(*damage):
        archive: Any = tarfile.open(fileobj=file, mode="r:")  # noqa: SIM115
        while end < length and (member := archive.next()) and member.size >= 0:
            archive.members.clear()  # It would keep a kilobyte for each.
            name, end = "/".join(names.parts(member.name)), min(archive.offset, length)
            if member.isdir():
                yield name, None
            elif member.isfile() and not member.issparse():
                size, time = member.size, int(member.mtime)
                spans[name] = Span(plain, member.offset_data, size, holder, name, time)
                yield name, spans[name]
            else:
                folder = names.folder_of(name) if member.issym() else ""
                links.append((name, posixpath.normpath(posixpath.join(folder, member.linkname))))
    for name, target in links:
        if target in spans:
            yield name, replace(spans[target], name=name)
        else:
            listing.passed_over.append(holder + name)
    # tarfile takes a header that is missing or damaged for the end.
    if read_range(plain, end, _BLOCK) != bytes(_BLOCK) and len(listing.bad_files) == known:
        listing.reject(path.name, f"{path} is damaged or cut off near byte {end}.")


def _archive_tree(path: Location, spool: Spool, listing: Listing) -> Tree:
    zipped = read_range(path, 0, 4) in (ZIP_MAGIC, b"PK\5\6")
    files: dict[str, File] = {}
    folders = []
    for name, file in _zip_members(path) if zipped else _tar_members(path, spool, listing):
        if not name or any(map(names.is_litter, name.split("/"))):
            continue
        if file is None:
            folders.append(name)
            continue
        if name in files:  # The later one wins, as it would on unpacking.
            listing.passed_over.append(str(files[name]))
        files[name] = file
    return Tree(str(path), files, folders, remote=not isinstance(path, Path))


def _unwrapped(tree: Tree, listing: Listing, keep_split: bool) -> Tree:
    """An archive of a folder stands for that folder."""
    outermost = True
    while len(tops := tree.subfolders("")) == 1:
        loose = [name for name in tree.files if "/" not in name]
        is_class = not outermost and not tree.subfolders(tops[0])
        is_split = keep_split and names.split_of_folder(tops[0])
        if is_class or is_split or not all(map(_README.match, loose)):
            break
        listing.passed_over += [str(tree.files[name]) for name in loose]
        tree, outermost = tree.under(tops[0]), False
    return tree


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
