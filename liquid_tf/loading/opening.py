"""What is done once, when a split is opened: its shards are checked, and its index made local."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path

import tensorflow as tf

from liquid_tf.errors import data_loss
from liquid_tf.locations import Location, file_sizes
from liquid_tf.storage.index import read_index, scan_index
from liquid_tf.storage.manifest import Schema, Split
from liquid_tf.storage.record import RECORD_TAIL


def check_shards(folder: Location, schema: Schema, split: Split) -> None:
    """Finds a missing or short shard now, and not an hour into training."""
    sizes = file_sizes(folder)
    for number, shard in enumerate(split.shards):
        path, size = folder / shard.name, sizes.get(shard.name)
        if size is not None and size >= shard.size:
            continue
        whole = 0
        for rows, _ in scan_index(folder, schema, split):
            last = rows[schema.parts[-1]]
            ends = rows["offset"] + last["offset"] + last["size"] + RECORD_TAIL
            whole += int(((rows["shard"] == number) & (ends <= (size or 0))).sum())
        cause = "is missing" if size is None else f"has {size} of its {shard.size} bytes"
        raise data_loss(
            f"{path} {cause}: record {whole} and those after it are lost.\n"
            f"Copy it again, or run `liquid-tf verify {folder}` to list all damage."
        )


def copy_index(folder: Location, schema: Schema, split: Split, target: Path) -> None:
    """Puts the index into the folder `target`, unless a sound copy is there."""
    with suppress(FileNotFoundError, tf.errors.DataLossError):
        for _ in read_index(target, schema, split):
            pass
        return
    # Under another name first, since other processes may share the folder.
    with tempfile.TemporaryDirectory(dir=target) as scratch:
        partial = Path(scratch, split.index)
        with partial.open("wb") as file:
            for _, rows in read_index(folder, schema, split):
                rows.tofile(file)
        partial.replace(target / split.index)


def warm_index(index: Path) -> None:
    """Has the kernel read it in the background, or each first use of a page would wait on it."""
    with index.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_WILLNEED)
