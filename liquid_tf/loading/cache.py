"""Sets up custom_ops/reading/cache.h: which records it admits, and its folder."""

import hashlib
import shutil
from pathlib import Path

from liquid_tf.errors import InputError
from liquid_tf.loading.options import Options
from liquid_tf.locations import Location, locate
from liquid_tf.storage.manifest import Split

# What memory takes for a part of an example, beside its bytes. The native cache counts the same.
_ENTRY_BYTES = 128


def admitted_bytes(split: Split, options: Options, processes: float) -> list[int]:
    """For each shard, how many of its first bytes the cache takes. `processes` share an epoch."""
    if options.cache_folder is not None:
        share = options.cache_bytes / split.size if options.cache_bytes else 1
    else:
        # A process sees only its part of an epoch. Admitting more lets it fill up in the first.
        share = options.cache_bytes * processes / (split.size + _ENTRY_BYTES * split.length)
    return [int(shard.size * min(share, 1)) for shard in split.shards]


def own_folder(options: Options, dataset: Location, name: str, split: Split) -> Path | None:
    """This split's place in the cache's folder. What an earlier version of it left is removed."""
    if options.cache_folder is None:
        return None
    digest = hashlib.sha256(f"{dataset}/{name}".encode(errors="backslashreplace")).hexdigest()
    versions = Path(str(locate(options.cache_folder)), f"liquid_tf-{digest[:16]}")
    folder = versions / f"{split.salt:08x}"  # The salt covers every payload's checksum.
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"cache_folder={options.cache_folder} cannot be used: {error.strerror}."
        ) from None
    for other in set(versions.iterdir()) - {folder}:
        shutil.rmtree(other, ignore_errors=True)
    return folder
