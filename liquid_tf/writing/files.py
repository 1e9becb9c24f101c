"""File operations for local and remote folders. A new file appears complete or not at all."""

import ctypes
import fcntl
import os
import secrets
import shutil
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from liquid_tf.base.errors import InputError
from liquid_tf.base.paths import Location

_libc = ctypes.CDLL(None)
_SYNC_FILE_RANGE_WRITE = 2
_WRITEBACK_BYTES = 16 << 20


# A forked child must neither keep our lock nor flush our buffers when it exits.
_private_descriptors: set[int] = set()


def _detach_descriptors() -> None:
    null = os.open(os.devnull, os.O_RDWR)
    while _private_descriptors:
        os.dup2(null, _private_descriptors.pop(), inheritable=False)
    os.close(null)


os.register_at_fork(after_in_child=_detach_descriptors)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Locks a folder for this process alone. Some network file systems have no locks."""
    descriptor = os.open(folder, os.O_RDONLY)
    _private_descriptors.add(descriptor)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"Another conversion is writing to {folder}.") from None
        except OSError:
            pass
        yield
    finally:
        with suppress(OSError):  # Closing is not enough while a new child still has a copy.
            fcntl.flock(descriptor, fcntl.LOCK_UN)
        _private_descriptors.discard(descriptor)
        os.close(descriptor)


def sync_folder(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _close_and_delete(file: BinaryIO, path: Path, owner: int) -> None:
    _private_descriptors.discard(file.fileno())
    with suppress(OSError):  # Closing flushes, which fails again on a full disk.
        file.close()
    if os.getpid() == owner:
        with suppress(OSError):
            path.unlink()


class Draft:
    """A local file that becomes `target` on `commit`. Several drafts may race for one target.

    `discard` deletes it, and so does dropping it.
    """

    def __init__(self, target: Location) -> None:
        folder = target.parent if isinstance(target, Path) else Path(tempfile.gettempdir())
        self._target, self._path = target, folder / f"{target.name}.{secrets.token_hex(8)}.draft"
        mode = 0o666 if isinstance(target, Path) else 0o600  # Others share the temporary folder.
        descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
        self._file = os.fdopen(descriptor, "wb", buffering=1 << 16)
        _private_descriptors.add(self._file.fileno())
        self.discard = weakref.finalize(
            self, _close_and_delete, self._file, self._path, os.getpid()
        )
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
