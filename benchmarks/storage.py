"""Loading from slow storage: a real S3 server behind a proxy that limits the link. Needs `weed`.

The images are stored once, and the dataset repeats their shard under other names. The part
"litdata" needs JPEGs, and the environment that `make peers` sets up.
"""

import argparse
import dataclasses
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import loopback
import numpy as np
from baseline import examples_in
from figures import Ratio
from job import size_of
from memory import resident_megabytes
from timing import machine
from worker import Rival, Worker

import liquid_tf
from liquid_tf.base.paths import locate
from liquid_tf.base.remote import RemotePath
from liquid_tf.loading.order import Order
from liquid_tf.loading.origins import Blocks
from liquid_tf.storage.index import row_type, seal_index
from liquid_tf.storage.manifest import MANIFEST, read_manifest

RECIPE: dict[str, Any] = {"batch_size": 64, "image_size": 224, "crop": "random_resized", "seed": 0}
DELAY = 0.02
PARTS = ("server", "litdata", "capped", "memory", "classes")


def repeated(data: Path, times: int, folder: Path) -> Path:
    manifest = read_manifest(data)
    split = manifest.splits["train"]
    rows = np.tile(np.fromfile(data / split.index, row_type(manifest.schema)), (times, 1))
    rows["shard"] += len(split.shards) * np.arange(times, dtype=np.uint32)[:, None]
    folder.mkdir()
    shards = []
    for number, shard in enumerate(split.shards * times):
        shards.append(dataclasses.replace(shard, name=f"train-{number:05}.tfrecord"))
        (folder / shards[-1].name).hardlink_to(data / shard.name)
    rows = rows.ravel()
    salt = seal_index(rows)
    rows.tofile(folder / split.index)
    splits = {"train": dataclasses.replace(split, salt=salt, shards=shards)}
    (folder / MANIFEST).write_text(dataclasses.replace(manifest, splits=splits).to_json())
    return folder


def epochs(path: str | Path, count: int, step: float = 0, **arguments: Any) -> list[float]:
    """The seconds of each epoch from a cold start, with an iterator each, as `fit` has."""
    dataset = liquid_tf.dataset(path, device="cpu", **RECIPE, **arguments)
    ends = [time.perf_counter()]
    for _ in range(count):
        for _ in dataset:
            time.sleep(step)
        ends.append(time.perf_counter())
    del dataset
    time.sleep(2)  # For its last reads to leave the link.
    return np.diff(ends).tolist()


def listed(values: Any, form: str) -> str:
    return ", ".join(format(value, form) for value in values)


def link_use(url: str, alone: float) -> None:
    """`alone` is the seconds that the link takes for the dataset's bytes."""
    for shuffle, count in (("blocks", 3), (True, 1)):
        seconds = np.array(epochs(url, count, shuffle=shuffle))
        print(
            f"  shuffle={shuffle}: {alone / seconds.mean():.1%} of the link's rate "
            f"(by epoch: {listed(alone / seconds, '.1%')})"
        )


def overlap_and_cache(
    path: str | Path, alone: float, shuffle: bool | str, cap: float | None
) -> None:
    info = liquid_tf.info(path)
    step = alone / -(-info.length // RECIPE["batch_size"])
    options = liquid_tf.Options(max_read_rate=cap)
    seconds = np.array(epochs(path, 3, step, shuffle=shuffle, options=options))
    print(f"  a consumer as slow as storage: epochs of {listed(seconds / alone, '.3f')}x either")
    options = liquid_tf.Options(max_read_rate=cap, cache_bytes=info.bytes / 2)
    first, *later = epochs(path, 3, shuffle=shuffle, options=options)
    print(f"  half cached: later epochs {listed(first / np.array(later), '.2f')}x the first")


def peak_memory(data: Path, shuffle: bool | str, cache_bytes: float) -> float:
    """Megabytes over an epoch, beyond those of a process that has loaded one batch of labels."""
    next(iter(liquid_tf.dataset(data, features="label")))
    before, peak = resident_megabytes(), 0.0
    # With a cap, however high, batches are read ahead even from the page cache.
    options = liquid_tf.Options(cache_bytes=cache_bytes, max_read_rate=1e12)
    # Tiny outputs, so that decoded batches take next to nothing.
    recipe = {**RECIPE, "image_size": 16}
    dataset = liquid_tf.dataset(data, shuffle=shuffle, options=options, device="cpu", **recipe)
    for number, _ in enumerate(dataset):
        time.sleep(0.03 if number % 300 < 50 else 0)  # Slowly at times, so that all buffers fill.
        peak = max(peak, resident_megabytes())
    return peak - before


def memory(small: Path, large: Path) -> None:
    for shuffle, cache_bytes in ((True, 500e6), ("blocks", 0)):
        with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as fresh:
            peaks = [fresh.apply(peak_memory, (d, shuffle, cache_bytes)) for d in (small, large)]
        print(
            f"  shuffle={shuffle}, cache of {cache_bytes / 1e6:.0f} MB: {peaks[0]:.0f} MB, "
            f"and {peaks[1]:.0f} MB at ten times the dataset"
        )


def classes() -> None:
    """In the shape of ImageNet, stored sorted by class: the worst case, which convert avoids."""
    length, count, block = 1_280_000, 1000, 15
    positions = np.arange(length)
    for batch in (32, 256, 1024):
        blocks = Blocks(block, np.array([0, length]), positions, np.arange(length + 1))
        means = []
        for order in (
            Order(length, batch, shuffle="blocks", blocks=blocks),
            Order(length, batch, shuffle=True),
        ):
            examples = order.draw_epoch(seed=0, epoch=0)[:, 0]
            labels = np.sort(examples.reshape(-1, batch) * count // length)
            means.append((np.diff(labels) != 0).sum(axis=1).mean() + 1)
        print(f"  classes in a batch of {batch}: {means[0]:.1f}, against {means[1]:.1f} if global")


@contextmanager
def server_behind_link(scratch: Path, rate: float) -> Iterator[None]:
    """Points this process's S3 clients at it, and those of the processes that it starts."""
    with loopback.seaweed(scratch) as port:
        command = [sys.executable, loopback.__file__, *map(str, (port, rate, DELAY))]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as proxy:
            try:
                assert proxy.stdout is not None
                os.environ.update(loopback.environment(int(proxy.stdout.readline())))
                yield
            finally:
                proxy.kill()


def upload(folder: Path) -> str:
    url = locate(f"s3://{loopback.BUCKET}/{folder.name}")
    assert isinstance(url, RemotePath)
    for path in folder.iterdir():
        (url / path.name).upload(path)
    return str(url)


def on_a_server(data: Path, alone: float) -> None:
    url = upload(data)
    batch = [next(iter(liquid_tf.dataset(at, **RECIPE)))[0] for at in (url, data)]
    np.testing.assert_array_equal(*batch)
    time.sleep(2)
    link_use(url, alone)
    overlap_and_cache(url, alone, "blocks", None)


def beside_litdata(given: argparse.Namespace, scratch: Path) -> None:
    """Both antialias and flip, and may cache the whole dataset. Each round starts cold."""
    files = [Path(str(example.image)) for example in examples_in(given.images, None)]
    times = -(-given.examples // len(files))
    liquid_tf.convert(given.images, scratch / "jpegs", mix="dct", channels=3, verbose=False)
    ours, theirs = repeated(scratch / "jpegs", times, scratch / "dct"), scratch / "litdata"
    info, rates = liquid_tf.info(ours), []
    options = liquid_tf.Options(cache_bytes=2 * info.bytes)
    os.environ["LITDATA_DISABLE_VERSION_CHECK"] = "1"
    with closing(Worker(Rival("with_litdata"), scratch / "worker", given.peers)) as worker:
        version = worker.call("write", files * times, theirs)
        our_url, their_url = upload(ours), upload(theirs)
        for _ in range(given.rounds):
            own = epochs(our_url, 2, shuffle="blocks", flip=True, antialias=True, options=options)
            other = worker.call("epochs", their_url, info.length, RECIPE["batch_size"], 2)
            rates.append(info.length / np.array([own, other]))
    size = size_of(list(theirs.iterdir()))
    print(f"  {info.length} examples, {info.bytes / 1e6:.0f} MB as dct")
    print(f"  LitData {version} stores them in {size / 1e6:.0f} MB")
    for epoch, title in enumerate(("a cold epoch", "the next, from the caches")):
        own, other = np.array(rates)[..., epoch].T.tolist()
        print(
            f"  {title}: {statistics.median(own):.0f} a second, and LitData "
            f"{statistics.median(other):.0f}: {Ratio.of(own, other)}"
        )


def main(given: argparse.Namespace) -> None:
    parts, rate = given.only or PARTS, given.rate
    with tempfile.TemporaryDirectory() as folder:
        scratch, once = Path(folder), Path(folder, "once")
        liquid_tf.convert(given.images, once, mix=given.mix, channels=3, verbose=False)
        times = max(1, round(given.size / liquid_tf.info(once).bytes))
        data = repeated(once, times, scratch / "data")
        info = liquid_tf.info(data)
        print(f"{machine()}\n{info.length} examples, {info.bytes / 1e6:.0f} MB, as {given.mix}")
        if {"server", "litdata"} & set(parts):
            print(f"A link of {rate / 1e6:.0f} MB/s and {DELAY * 1e3:.0f} ms a request, in blocks")
            with server_behind_link(scratch, rate):
                if "server" in parts:
                    on_a_server(data, info.bytes / rate)
                if "litdata" in parts:
                    beside_litdata(given, scratch)
        if "capped" in parts:
            print(f"Local files under max_read_rate={rate:.0f}, with a global shuffle")
            # Timed, since a crop reads only its own tiles.
            alone = epochs(data, 2, options=liquid_tf.Options(max_read_rate=rate))[1]
            overlap_and_cache(data, alone, True, rate)
        if "memory" in parts:
            memory(data, repeated(once, 10 * times, scratch / "large"))
    if "classes" in parts:
        classes()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path, help="class folders")
    parser.add_argument("--mix", default="packed")
    parser.add_argument("--size", type=float, default=2e9, help="of the dataset, in bytes")
    parser.add_argument("--rate", type=float, default=125e6, help="of the link, in bytes a second")
    parser.add_argument("--only", action="append", choices=PARTS, help="may be given several times")
    parser.add_argument("--examples", type=int, default=6000, help="at least, beside LitData")
    parser.add_argument("--rounds", type=int, default=5, help="beside LitData")
    parser.add_argument("--peers", type=Path, default=Path("build/peers"), help="its environment")
    main(parser.parse_args())
