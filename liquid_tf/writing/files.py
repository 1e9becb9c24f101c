"""File operations for local and remote folders. A new file appears complete or not at all."""

import ctypes
import os
import secrets
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from liquid_tf.base.paths import Location

_libc = ctypes.CDLL(None)
_SYNC_FILE_RANGE_WRITE = 2
_WRITEBACK_BYTES = 16 << 20


def sync_folder(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class Draft:
    """A local file that becomes `target` on `commit`. Several drafts may race for one target."""

    def __init__(self, target: Location) -> None:
        folder = target.parent if isinstance(target, Path) else Path(tempfile.gettempdir())
        self._target, self._path = target, folder / f"{target.name}.{secrets.token_hex(8)}.draft"
        self._file = self._path.open("xb", buffering=1 << 16)
        self.size = self._written_back = 0

    def write(self, pieces: Sequence[bytes | memoryview]) -> None:
        self._file.writelines(pieces)
        self.size += sum(map(len, pieces))
        if self.size - self._written_back > _WRITEBACK_BYTES:
            # The disk then works while we encode. The fsync in `commit` reports any failure.
            whole_file = ctypes.c_int64(0), ctypes.c_int64(0)
            _libc.sync_file_range(self._file.fileno(), *whole_file, _SYNC_FILE_RANGE_WRITE)
            self._written_back = self.size

    def commit(self) -> None:
        self._file.flush()
        if isinstance(self._target, Path):
            os.fsync(self._file.fileno())
            self._path.replace(self._target)
            sync_folder(self._target.parent)
        else:
            self._target.upload(self._path)
        self.discard()

    def discard(self) -> None:
        with suppress(OSError):  # Closing flushes, which fails again on a full disk.
            self._file.close()
        self._path.unlink(missing_ok=True)


def write_file(target: Location, data: bytes | memoryview) -> None:
    draft = Draft(target)
    try:
        draft.write([data])
        draft.commit()
    finally:
        draft.discard()


def read_or_empty(file: Location) -> bytes:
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


def remove_folder(folder: Location) -> None:
    if isinstance(folder, Path):
        shutil.rmtree(folder, ignore_errors=True)
    elif folder.is_dir():
        for name in folder.files():
            (folder / name).unlink(missing_ok=True)
