"""A file or folder, here or on a server."""

import os
from pathlib import Path

from liquid_tf.base.remote import RemotePath

PathLike = str | os.PathLike[str]
Location = Path | RemotePath


def locate(path: PathLike | Location) -> Location:
    scheme, remote, rest = str(path).partition("://")
    if not remote:
        return Path(scheme).expanduser().absolute()
    if scheme.lower() == "file":
        return Path(rest).absolute()
    return RemotePath(f"{scheme.lower()}://{rest.rstrip('/')}")


def read_range(file: Location, offset: int, size: int) -> bytes:
    """Fewer bytes if the file ends first."""
    if isinstance(file, RemotePath):
        return file.read_range(offset, size)
    with file.open("rb") as opened:
        opened.seek(offset)
        return opened.read(size)


def file_sizes(folder: Location) -> dict[str, int]:
    """Of the files directly in it, by name. A server is asked once, however many there are."""
    if isinstance(folder, RemotePath):
        return folder.files(depth=1)
    return {path.name: path.stat().st_size for path in folder.iterdir() if path.is_file()}
