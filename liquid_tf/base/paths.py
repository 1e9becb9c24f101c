"""A file or folder, here or on a server."""

import os
import stat
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from liquid_tf.base.errors import InputError
from liquid_tf.base.remote import RemotePath
from liquid_tf.base.urls import Url

PathLike = str | os.PathLike[str]
Location = Path | RemotePath


def locate(path: PathLike | Location) -> Location:
    if isinstance(path, RemotePath):
        return path
    if isinstance(path, list | tuple | set):
        raise InputError(f"Pass one path here, and not a {type(path).__name__} of them.")
    scheme, separator, rest = str(path).partition("://")
    if not separator:
        return Path(str(path)).expanduser().absolute()
    if scheme.lower() == "file":
        return Path(rest).absolute()
    url = Url.parse(f"{scheme.lower()}://{rest}")
    return RemotePath(url._replace(path=url.path.rstrip("/")).whole)


def _checked_size(path: PathLike) -> int:
    status = os.stat(path)  # noqa: PTH116 (making a Path takes longer than the call)
    if not stat.S_ISREG(status.st_mode) and not stat.S_ISDIR(status.st_mode):
        raise InputError(f"{path} is a pipe, a socket or a device. Copy its data to a file.")
    return status.st_size


def _refuse_special(path: PathLike) -> None:
    with suppress(OSError):  # Opening it gives the error.
        _checked_size(path)


def locate_input(path: PathLike | Location) -> Location:
    """`locate`, for a path that will be read. It refuses pipes and devices, which may never end."""
    location = locate(path)
    if isinstance(location, Path):
        _refuse_special(location)
    return location


def _open_without_waiting(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NONBLOCK)


def open_local(path: PathLike) -> BinaryIO:
    """Opens a file for reading. It refuses pipes and devices."""
    _refuse_special(path)
    return open(os.fspath(path), "rb", opener=_open_without_waiting)


def read_local(path: str) -> bytes:
    """Reads a whole file in half the system calls of `open`, each of which hands over the GIL."""
    size, data = _checked_size(path), b""  # Some files under /proc have a size of 0 and no end.
    descriptor = _open_without_waiting(path, os.O_RDONLY)
    try:
        while len(data) < size and (more := os.read(descriptor, size - len(data))):
            data += more
    finally:
        os.close(descriptor)
    return data


def read_range(file: Location, offset: int, size: int) -> bytes:
    """Fewer bytes if the file ends first."""
    if isinstance(file, RemotePath):
        return file.read_range(offset, size)
    with open_local(file) as opened:
        left = opened.seek(0, os.SEEK_END) - offset
        if left <= 0:
            return b""
        opened.seek(offset)
        return opened.read(min(size, left))  # `read` allocates all that it is asked for.


def file_sizes(folder: Location) -> dict[str, int]:
    """The sizes of the files directly in it. A server is asked once for all of them."""
    if isinstance(folder, RemotePath):
        return folder.files(depth=1)
    return {path.name: path.stat().st_size for path in folder.iterdir() if path.is_file()}
