"""Sets up custom_ops/io/cache.h: which records it admits, and its folder."""

import fcntl
import hashlib
import os
import shutil
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np

from liquid_tf.base.errors import InputError
from liquid_tf.base.native import Fields
from liquid_tf.base.paths import Location, locate
from liquid_tf.loading.options import Options
from liquid_tf.storage.manifest import Split

# What memory takes for a part of an example, beside its bytes. The native cache counts the same.
_ENTRY_BYTES = 128


def cache_fields(split: Split, options: Options, folder: Path | None, processes: float) -> Fields:
    """`processes` share an epoch."""
    if folder is not None:
        share = options.cache_bytes / split.size if options.cache_bytes else 1
    else:
        # A process sees only its part of an epoch. Admitting more lets it fill up in the first.
        share = options.cache_bytes * processes / (split.size + _ENTRY_BYTES * split.length)
    admitted = [int(shard.size * min(share, 1)) for shard in split.shards]
    return {
        "bytes": int(options.cache_bytes),
        "admitted": np.array(admitted, np.int64),
        "folder": folder,
    }


def _lock(folder: Path, mode: int, held: ExitStack) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    held.callback(os.close, descriptor)
    fcntl.flock(descriptor, mode)


def own_folder(
    options: Options, dataset: Location, name: str, split: Split, held: ExitStack
) -> Path | None:
    """This split's place in the cache's folder, which stays for as long as `held` is open.

    What other versions of the split left there is removed, unless a job still uses it.
    """
    if options.cache_folder is None:
        return None
    digest = hashlib.sha256(f"{dataset}/{name}".encode(errors="backslashreplace")).hexdigest()
    versions = Path(str(locate(options.cache_folder)), f"liquid_tf-{digest[:16]}")
    folder = versions / f"{split.salt:08x}"  # The salt covers every payload's checksum.
    try:
        versions.mkdir(parents=True, exist_ok=True)
        with (
            ExitStack() as turn
        ):  # So that no job removes a folder between its making and its lock.
            _lock(versions, fcntl.LOCK_EX, turn)
            folder.mkdir(exist_ok=True)
            _lock(folder, fcntl.LOCK_SH, held)
            for other in set(versions.iterdir()) - {folder}:
                with suppress(OSError), ExitStack() as unused:
                    _lock(other, fcntl.LOCK_EX | fcntl.LOCK_NB, unused)
                    shutil.rmtree(other)
    except OSError as error:
        raise InputError(
            f"cache_folder={options.cache_folder} cannot be used: {error.strerror}."
        ) from None
    return folder
