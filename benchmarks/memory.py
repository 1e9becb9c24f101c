"""Resident memory while loading: over 50 epochs of a dataset, or on an index of 10 million."""

import argparse
import dataclasses
import os
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from timing import machine

import liquid_tf
from liquid_tf.storage.index import row_type, seal_index
from liquid_tf.storage.manifest import MANIFEST, Shard, read_manifest


def resident_megabytes() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def over_epochs(data: Path) -> None:
    resized: dict[str, Any] = {} if liquid_tf.info(data).image_shape[0] else {"image_size": 224}
    dataset = liquid_tf.dataset(data, batch_size=4, device="cpu", **resized)
    peaks = [max(resident_megabytes() for _ in dataset) for _ in range(50)]
    for first in range(0, 50, 10):
        peak = max(peaks[first : first + 10])
        print(f"  epochs {first + 1:>2} to {first + 10}: at most {peak:.0f} MB")


def make_large(folder: Path, length: int) -> None:
    """A real index of `length` rows. They point, over and over, at 1,000 real records."""
    with liquid_tf.Writer(folder) as writer:
        for label in range(1000):
            writer.write(np.full((32, 32, 3), label % 256, np.uint8), label=label)
    manifest = read_manifest(folder)
    split = manifest.splits["train"]
    rows = np.resize(np.fromfile(folder / split.index, row_type(manifest.schema)), length)
    shard = Shard(split.shards[0].name, split.shards[0].size, length)
    salt = seal_index(rows)
    rows.tofile(folder / split.index)
    manifest.splits["train"] = dataclasses.replace(split, salt=salt, shards=[shard])
    (folder / MANIFEST).write_text(manifest.to_json())
    with (folder / split.index).open("rb") as index:  # So that it is read from the disk.
        os.fsync(index.fileno())
        os.posix_fadvise(index.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def large_index(length: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        make_large(Path(scratch), length)
        for sampling in (None, "balanced"):
            before, start = resident_megabytes(), time.perf_counter()
            batches = iter(
                liquid_tf.dataset(scratch, batch_size=256, sampling=sampling, device="cpu")
            )
            next(batches)
            seconds = time.perf_counter() - start
            peak = max(resident_megabytes() for _ in zip(range(1000), batches, strict=False))
            print(
                f"  {length} examples, sampling={sampling}: first batch in {seconds:.2f} s, "
                f"{(peak - before) * 1e6 / length:.1f} bytes an example"
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", help="a dataset; without it, the large index")
    parser.add_argument("--length", type=int, default=10**7, help="of the large index")
    flags = parser.parse_args()
    print(machine())
    over_epochs(flags.data) if flags.data else large_index(flags.length)
