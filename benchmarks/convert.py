"""How fast `liquid_tf.convert` is, and how it grows with the number of files.

speed: on one core and on two, beside merely decoding the same files on two.
growth: time and peak memory for 20,000 and 200,000 small files.

Every run has a process of its own. Starting Python and TensorFlow is not timed; listing the input,
planning, and syncing the dataset to the disk are.
"""

import argparse
import io
import multiprocessing
import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import tensorflow as tf
from PIL import Image
from timing import machine, report

import liquid_tf
from liquid_tf.base.threads import cores

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["tensorflow", "liquid_tf"])


def _timed(work: Callable[[], object], count: int) -> tuple[float, int]:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:count])
    liquid_tf.encode(np.zeros((1, 1), np.uint8))  # Starts TensorFlow's runtime.
    start = time.perf_counter()
    work()
    seconds = time.perf_counter() - start
    return seconds, 1024 * int(
        re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    )


def apart(work: Callable[[], object], count: int) -> tuple[float, int]:
    """The seconds and the peak memory of `work`, in a new process on `count` cores."""
    os.sync()
    with ProcessPoolExecutor(1, CONTEXT) as pool:
        return pool.submit(_timed, work, count).result()


def with_pillow(files: list[str]) -> None:
    def decode(file: str) -> None:
        Image.open(io.BytesIO(Path(file).read_bytes())).load()

    with ThreadPoolExecutor(cores()) as pool:
        list(pool.map(decode, files))


def with_tf_data(files: list[str]) -> None:
    def decode(file: tf.Tensor) -> tf.Tensor:
        data = tf.io.read_file(file)
        if files[0].lower().endswith(".png"):
            return tf.size(tf.io.decode_png(data))
        return tf.size(tf.io.decode_jpeg(data, dct_method="INTEGER_ACCURATE"))

    sizes = tf.data.Dataset.from_tensor_slices(files).map(decode, cores(), deterministic=False)
    list(sizes.batch(len(files)))


def convert(folder: Path, mix: str, count: int, expected: int) -> tuple[float, int]:
    masks, data = folder / "masks", folder / "data"
    run = partial(
        liquid_tf.convert, mix=mix, masks=masks if masks.exists() else None, verbose=False
    )
    result = apart(partial(run, folder / "images", data), count)
    assert liquid_tf.info(data).length == expected
    shutil.rmtree(data)
    return result


def linked(original: Path, folder: Path, copies: int) -> list[str]:
    links = []
    for file in (path for path in original.resolve().rglob("*") if path.is_file()):
        for copy in range(copies):
            link = folder / str(copy) / file.relative_to(original.resolve())
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(file)
            links.append(str(link))
    return links


def speed(
    folder: Path, images: Path, masks: Path | None, mix: list[str] | None, copies: int, rounds: int
) -> None:
    files = linked(images, folder / "images", copies)
    count = len(files)
    files += linked(masks, folder / "masks", copies) if masks else []
    mixes = mix or ["auto", "source", "packed"]
    rivals = {
        "decoding, Pillow": partial(apart, partial(with_pillow, files), 2),
        "decoding, tf.data": partial(apart, partial(with_tf_data, files), 2),
        **{f"{m}, {n}": partial(convert, folder, m, n, count) for m in mixes for n in (1, 2)},
    }
    seconds = {name: np.zeros(rounds) for name in rivals}
    for turn in range(rounds):
        for name, run in rivals.items():
            seconds[name][turn] = run()[0]
    decoders = {name: own for name, own in seconds.items() if name.startswith("decoding")}
    fastest = min(decoders, key=lambda name: np.median(decoders[name]))
    print(f"{count} images. Time on two cores against the faster decoder's")
    print("The target is at most 1.5x, or 2.5x for dct.")
    times = {fastest: decoders[fastest], **decoders, **{m: seconds[f"{m}, 2"] for m in mixes}}
    report({name: list(own) for name, own in times.items()}, "s")
    for each in mixes:
        print(f"{each} (target: 1.7x at least)")
        rates = {f"on {n} of the cores": list(count / seconds[f"{each}, {n}"]) for n in (1, 2)}
        report(rates, "a second")


def growth(folder: Path, mix: str, counts: list[int]) -> None:
    random, drawn = np.random.RandomState(0), []
    for _ in range(100):
        file = io.BytesIO()
        Image.fromarray(random.randint(0, 256, (32, 32, 3), np.uint8)).save(file, "JPEG")
        drawn.append(file.getvalue())
        (folder / "images" / f"n{len(drawn) - 1:08}").mkdir(parents=True)
    results = []
    for first, count in zip([0, *counts], counts, strict=False):
        for n in range(first, count):
            (folder / "images" / f"n{n % 100:08}/image_{n:08}.jpg").write_bytes(drawn[n % 100])
        results.append(convert(folder, mix, 2, count))
        print(
            f"{count:>9} files{results[-1][0]:>8.1f} s{results[-1][1] / 1e6:>8.0f} MB at the peak"
        )
    (few, less), (many, more) = results[0], results[-1]
    print(
        f"{mix}: {counts[-1] / counts[0]:g}x the files take {many / few:.1f}x the time, and "
        f"{(more - less) / (counts[-1] - counts[0]):.0f} bytes a file (target: under 1000)"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    command = commands.add_parser("speed")
    command.set_defaults(run=speed)
    command.add_argument("images", type=Path, help="a folder of JPEGs, or of PNGs")
    command.add_argument("--masks", type=Path)
    command.add_argument("--mix", action="append", help="may be given several times")
    command.add_argument("--copies", type=int, default=1, help="of each file, for longer runs")
    command.add_argument("--rounds", type=int, default=3)
    command = commands.add_parser("growth")
    command.set_defaults(run=growth)
    command.add_argument("--mix", default="auto")
    command.add_argument("--counts", type=int, nargs=2, default=[20_000, 200_000])
    arguments = vars(parser.parse_args())
    print(machine())
    with tempfile.TemporaryDirectory() as scratch:
        arguments.pop("run")(Path(scratch), **arguments)
