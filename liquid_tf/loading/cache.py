"""Sets up custom_ops/io/cache.h: which records it admits, and its folder."""

import fcntl
import hashlib
import os
import re
import stat
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np

from liquid_tf.base.errors import InputError
from liquid_tf.base.native import Fields
from liquid_tf.base.paths import locate
from liquid_tf.loading.options import Options
from liquid_tf.loading.origins import Origin, StoredSplit
from liquid_tf.loading.selection import Selection

# What memory takes for a part of an example, beside its bytes. The native cache counts the same.
_ENTRY_BYTES = 128
# For the images of a folder. It holds about 7,000 of ImageNet's.
DEFAULT_CONVERTED_BYTES = 10**9
# A version's folder is named for the split's salt, its number of shards and its index. So the name
# says which files we write there: one for each shard, named by its number, and the index.
_VERSION = re.compile(r"[0-9a-f]{8}-(?P<shards>\d+)-(?P<index>.+)", re.DOTALL)


def cache_fields(selection: Selection, options: Options, processes: float) -> Fields:
    """The engine's settings for the cache. `processes` is how many of them share an epoch."""
    origins = [origin for origin in selection.origins if isinstance(origin, StoredSplit)]
    folders = [
        {"path": origin.cache_folder, "shards": len(origin.split.shards)}
        for origin in origins
        if origin.cache_folder
    ]
    share = 1.0 if folders else 0.0
    if options.cache_bytes and origins:
        size, count = selection.stored_bytes()
        if folders:
            share = options.cache_bytes / max(size, 1)
        else:
            # A process sees only its part of an epoch. Admitting more lets it fill up in the first.
            share = options.cache_bytes * processes / (size + _ENTRY_BYTES * count)
    admitted = [int(shard.size * min(share, 1)) for each in origins for shard in each.split.shards]
    memory = 0 if folders else options.cache_bytes
    if selection.unconverted and not memory:
        memory = DEFAULT_CONVERTED_BYTES
    if options.cache_folder and not folders:
        raise InputError(
            f"cache_folder keeps copies of shards, but {selection} is not converted. Convert it "
            "into that folder, or leave cache_folder out."
        )
    return {
        "bytes": int(memory),
        "admitted": np.array(admitted, np.int64),
        "folders": folders,
    }


def _open_own(name: str, parent: int, held: ExitStack) -> int:
    """Opens a folder of this user's, and follows no link."""
    try:
        descriptor = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
    except NotADirectoryError:
        raise OSError(f"{name} in it is a link or a file. Remove that") from None
    held.callback(os.close, descriptor)
    if os.fstat(descriptor).st_uid != os.geteuid():
        raise OSError(f"{name} in it belongs to another user")
    return descriptor


def _make_private(name: str, parent: int, held: ExitStack) -> int:
    """Makes or opens a folder that only this user can enter."""
    with suppress(FileExistsError):
        os.mkdir(name, 0o700, dir_fd=parent)
    descriptor = _open_own(name, parent, held)
    os.fchmod(descriptor, 0o700)
    if os.fstat(descriptor).st_mode & 0o077:
        raise OSError("its file system cannot keep a folder private")
    return descriptor


def _our_names(version: str, folder: int) -> list[str]:
    """The entries of a version's folder that have the names of our files."""
    match = _VERSION.fullmatch(version)
    assert match
    shards, index = int(match["shards"]), match["index"]
    return [
        name
        for name in os.listdir(folder)
        if name == index or (re.fullmatch("0|[1-9][0-9]*", name) and int(name) < shards)
    ]


def _is_link(name: str, folder: int) -> bool:
    """Whether it is anything but a regular file that has only this name."""
    status = os.stat(name, dir_fd=folder, follow_symlinks=False)
    return not stat.S_ISREG(status.st_mode) or status.st_nlink > 1


def _remove_if_unused(version: str, versions: int) -> None:
    """Removes our own files, and then the folder if nothing else is in it."""
    with suppress(OSError), ExitStack() as held:
        folder = _open_own(version, versions, held)
        fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        for name in _our_names(version, folder):
            if not _is_link(name, folder):
                os.unlink(name, dir_fd=folder)
        os.rmdir(version, dir_fd=versions)


def in_own_folder(options: Options, origin: Origin, held: ExitStack) -> Origin:
    """The split with this user's private folder for it, which stays for as long as `held` is open.

    The copies of the split's other versions are removed, unless a job still uses them.
    """
    if options.cache_folder is None or not isinstance(origin, StoredSplit):
        return origin
    dataset, name, split = origin.location, origin.name, origin.split
    root = Path(str(locate(options.cache_folder)))
    digest = hashlib.sha256(f"{dataset}/{name}".encode(errors="backslashreplace")).hexdigest()
    own_name = f"liquid_tf-{os.geteuid()}-{digest[:16]}"
    # The salt covers every payload's checksum.
    version = f"{split.salt:08x}-{len(split.shards)}-{split.index}"
    try:
        root.mkdir(parents=True, exist_ok=True)
        with ExitStack() as opened:
            shared = os.open(root, os.O_PATH)
            opened.callback(os.close, shared)
            versions = _make_private(own_name, shared, opened)
            # This keeps other jobs from removing our folder before we have locked it.
            fcntl.flock(versions, fcntl.LOCK_EX)
            folder = _make_private(version, versions, held)
            fcntl.flock(folder, fcntl.LOCK_SH)
            for each in _our_names(version, folder):
                if _is_link(each, folder):
                    raise OSError(f"{own_name}/{version}/{each} in it is a link. Remove that")
            for other in os.listdir(versions):  # noqa: PTH208 (it is a descriptor)
                if other != version and _VERSION.fullmatch(other):
                    _remove_if_unused(other, versions)
    except OSError as error:
        raise InputError(
            f"cache_folder={root} cannot be used: {error.strerror or error}."
        ) from None
    path = root / own_name / version
    with suppress(FileNotFoundError):  # Only a remote split has a copy of its index.
        (path / split.index).chmod(0o600)
    return StoredSplit(dataset, origin.manifest, name, path)
