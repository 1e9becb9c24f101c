"""Makes and drops datasets and iterators for a long time. Fails if anything keeps growing."""

import argparse
import gc
import random
import sys
import tempfile
import time
from collections import Counter
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil
from timing import machine

import liquid_tf
from liquid_tf import Options
from liquid_tf.base.paths import locate

EXAMPLES, BATCH = 96, 8
ROUND_SECONDS = 60
# Idle I/O threads and pooled buffers go after 3 seconds, and the pool looks once a second.
SETTLE_SECONDS = 5
# From the second quarter of the run to the last. The first is for warming up.
MOST_GROWTH = {"megabytes": 25, "threads": 0, "files": 0}


class Use(NamedTuple):
    megabytes: float
    threads: int
    files: int


def write_dataset(folder: Path) -> None:
    chance = np.random.default_rng(0)
    with liquid_tf.Writer(folder, mix="source:0.25,dense:0.25,packed:0.25,raw:0.25") as writer:
        for number in range(EXAMPLES):
            image = chance.integers(0, 32, (160, 200, 3), np.uint8) + np.uint8(number)
            writer.write(image, label=number, mask=image[..., 0] // 16)


def kinds(scratch: Path) -> dict[str, dict[str, Any]]:
    """The arguments of each kind of dataset."""
    write_dataset(folder := scratch / "data")
    for file in folder.iterdir():
        (locate("memory://soak") / file.name).write_bytes(file.read_bytes())
    size = liquid_tf.info(folder).bytes
    own: dict[str, dict[str, Any]] = {
        "plain": {},
        "blocks": {"shuffle": "blocks"},
        "cache": {"options": Options(cache_bytes=size)},
        "cache folder": {"options": Options(cache_bytes=size / 2, cache_folder=scratch / "cache")},
        "cap": {"options": Options(max_read_rate=size, threads=2)},
        "capped blocks": {"shuffle": "blocks", "options": Options(max_read_rate=4 * size)},
        "remote": {"path": "memory://soak", "options": Options(on_error="skip")},
    }
    shared = {"path": folder, "batch_size": BATCH, "image_size": 128, "crop": "random_resized"}
    return {name: shared | arguments for name, arguments in own.items()}


def iterate(dataset: Any, chance: random.Random, counts: Counter[str]) -> None:
    """Two iterators at once, of which most are dropped before their epoch ends."""
    iterators = [iter(dataset), iter(dataset)]
    for iterator in iterators:
        counts["batches"] += len(list(islice(iterator, chance.randint(0, EXAMPLES // BATCH + 2))))
    counts["iterators"] += len(iterators)


def at_rest() -> Use:
    gc.collect()
    time.sleep(SETTLE_SECONDS)
    process = psutil.Process()
    memory = process.memory_info()  # Pages of files come and go, and would hide a leak.
    return Use((memory.rss - memory.shared) / 1e6, process.num_threads(), process.num_fds())


def soak(scratch: Path, rounds: int, pause: float) -> list[Use]:
    chance, counts, uses = random.Random(0), Counter[str](), []
    every = list(kinds(scratch).values())
    lasting = [liquid_tf.dataset(**arguments) for arguments in every]
    for minute in range(1, rounds + 1):
        seconds = float(SETTLE_SECONDS)
        while seconds < ROUND_SECONDS:
            start = time.monotonic()
            iterate(liquid_tf.dataset(**chance.choice(every)), chance, counts)
            counts["datasets"] += 1
            for dataset in chance.choices(lasting, k=2):
                iterate(dataset, chance, counts)
            time.sleep(pause)
            seconds += min(time.monotonic() - start, pause + 5)  # More means it was suspended.
        uses.append(use := at_rest())
        done = ", ".join(f"{count} {what}" for what, count in counts.items())
        print(
            f"{minute:>4} min: {use.megabytes:.0f} MB, {use.threads} threads, {use.files} files,",
            f"after {done}",
            flush=True,
        )
    return uses


def growth(uses: list[Use]) -> dict[str, float]:
    quarter = len(uses) // 4
    early, late = (
        np.median(part, axis=0) for part in (uses[quarter : 2 * quarter], uses[-quarter:])
    )
    return dict(zip(Use._fields, (late - early).tolist(), strict=True))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=int, default=20, help="at least 4")
    parser.add_argument("--pause", type=float, default=0, help="seconds after each dataset")
    flags = parser.parse_args()
    if flags.minutes < 4:
        parser.error("--minutes must be at least 4")
    print(machine())
    with tempfile.TemporaryDirectory() as scratch:
        grown = growth(soak(Path(scratch), flags.minutes, flags.pause))
    print("Growth:", ", ".join(f"{amount:+.0f} {what}" for what, amount in grown.items()))
    if faults := [what for what, amount in grown.items() if amount > MOST_GROWTH[what]]:
        sys.exit(f"Not flat: {', '.join(faults)}.")
