"""Files on a disk or a server. One that is written here appears whole or not at all."""

import ctypes
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from liquid_tf.base.paths import Location

_libc = ctypes.CDLL(None)
_SYNC_FILE_RANGE_WRITE = 2


def start_sync(file: BinaryIO) -> None:
    """Has the disk work while we encode. The `sync` at the end reports any failure."""
    whole = ctypes.c_int64(0)
    _libc.sync_file_range(file.fileno(), whole, whole, _SYNC_FILE_RANGE_WRITE)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def drafting(target: Location) -> Iterator[Path]:
    """A local file that becomes `target` if the block succeeds. Several may race for one target."""
    folder = target.parent if isinstance(target, Path) else Path(tempfile.gettempdir())
    draft = folder / f"{target.name}.{secrets.token_hex(8)}.draft"
    try:
        yield draft
        if isinstance(target, Path):
            sync(draft)
            draft.replace(target)
            sync(folder)
        else:
            target.upload(draft)
    finally:
        draft.unlink(missing_ok=True)


def put(target: Location, data: bytes) -> None:
    with drafting(target) as draft:
        draft.write_bytes(data)


def read_if_there(file: Location) -> bytes:
    try:
        return file.read_bytes()
    except FileNotFoundError:
        return b""


def names_in(folder: Location) -> list[str]:
    if not folder.is_dir():
        return []
    if isinstance(folder, Path):
        return [path.name for path in folder.iterdir()]
    return list({name.partition("/")[0] for name in folder.files(depth=2)})


def remove(folder: Location) -> None:
    if isinstance(folder, Path):
        shutil.rmtree(folder, ignore_errors=True)
    elif folder.is_dir():
        for name in folder.files():
            (folder / name).unlink(missing_ok=True)
