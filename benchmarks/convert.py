"""How fast `liquid_tf.convert` is, and how it grows with the number of files.

speed: on one core and on two, beside merely decoding the same files. It also counts the CPU time
that more cores could not share.
growth: time and peak memory for 20,000 and 200,000 small files.

Every run has a process of its own. Starting Python and TensorFlow is not timed; listing the input,
planning, and syncing the dataset to the disk are.
"""

import argparse
import ctypes
import io
import multiprocessing
import os
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from figures import Ratio, at_least
from PIL import Image
from timing import machine, report

import liquid_tf
from liquid_tf.base.threads import cores
from liquid_tf.jobs.convert import Conversion
from liquid_tf.writing.processes import CORES_PER_PROCESS

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["tensorflow", "liquid_tf.jobs.convert"])


class Run(NamedTuple):
    """What one run took. All but the last are in seconds."""

    wall: float
    cpu: float
    with_gil: float  # The CPU time in which a thread held the GIL.
    writing: float  # The main thread's CPU time while it writes shards.
    serial: float  # Its other CPU time: listing, reading headers, the index and the manifest.
    peak_bytes: int


def _timed(work: Callable[[], object], own: slice, folder: Path) -> Run:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[own])
    liquid_tf.encode(np.zeros((1, 1), np.uint8))  # Starts TensorFlow's runtime.
    writing, write_shards = [], Conversion._write_shards

    def timed_write_shards(*arguments: Any) -> Any:
        start = time.thread_time()
        results = write_shards(*arguments)
        writing.append(time.thread_time() - start)
        return results

    Conversion._write_shards = timed_write_shards  # type: ignore[assignment,method-assign]
    sampler = ctypes.CDLL(str(folder / "gil_share.so"))
    sampler.stop_sampling.restype = ctypes.c_double
    sampler.start_sampling()
    clocks = time.perf_counter, time.process_time, time.thread_time
    starts = [clock() for clock in clocks]
    work()
    wall, cpu, main = (clock() - start for clock, start in zip(clocks, starts, strict=True))
    with_gil = cpu * sampler.stop_sampling()
    peak = 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
    return Run(wall, cpu, with_gil, sum(writing), main - sum(writing), peak)


def apart(work: Callable[[], object], count: int, folder: Path) -> Run:
    """Runs `work` in a new process on `count` cores."""
    os.sync()
    with ProcessPoolExecutor(1, CONTEXT) as pool:
        return pool.submit(_timed, work, slice(count), folder).result()


def twice_at_once(work: Callable[[], object], folder: Path) -> Run:
    """The mean of two processes that share nothing, and run `work` on a core each."""
    os.sync()
    with ProcessPoolExecutor(2, CONTEXT) as pool:
        runs = [pool.submit(_timed, work, slice(n, n + 1), folder) for n in (0, 1)]
        return Run(*np.mean([run.result() for run in runs], axis=0))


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


def convert(folder: Path, mix: str, count: int, expected: int) -> Run:
    masks, data = folder / "masks", folder / "data"
    run = partial(
        liquid_tf.convert, mix=mix, masks=masks if masks.exists() else None, verbose=False
    )
    result = apart(partial(run, folder / "images", data), count, folder)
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


def most_speedup(run: Run, count: int) -> float:
    """Amdahl's bound on `count` cores, for an input that is large enough to take processes."""
    shared, processes = run.cpu - run.serial, count // CORES_PER_PROCESS
    in_turn = max(run.with_gil, run.writing) / processes
    return run.cpu / (run.serial + max(shared / count, in_turn))


def print_costs(one: Run, two: Run, count: int) -> None:
    def each(seconds: float) -> str:
        return f"{1e3 * seconds / count:.3f} ms"

    for name, run in (("one core ", one), ("two cores", two)):
        print(
            f"  on {name} {count / run.wall:6.0f} a second, {run.wall:5.2f} s, "
            f"{run.cpu:5.2f} s of CPU, {run.cpu / run.wall:.2f} cores busy"
        )
    print(
        f"  an example on one core: {each(one.cpu)} of CPU, {each(one.with_gil)} with the GIL, "
        f"{each(one.writing)} on the writing thread, {each(one.serial)} serial\n"
        f"  that allows at most {one.cpu / max(one.with_gil, one.writing + one.serial):.1f}x in "
        f"one process, and in several {most_speedup(one, 16):.1f}x on 16 cores and "
        f"{most_speedup(one, 64):.1f}x on 64"
    )


def speed(
    folder: Path, images: Path, masks: Path | None, mix: list[str] | None, copies: int, rounds: int
) -> None:
    files = linked(images, folder / "images", copies)
    count = len(files)
    files += linked(masks, folder / "masks", copies) if masks else []
    mixes = mix or ["auto", "source", "packed", "dct"]
    control = partial(with_pillow, files[: count // 2])
    rivals = {
        ("Pillow", 2): partial(apart, partial(with_pillow, files), 2, folder),
        ("tf.data", 2): partial(apart, partial(with_tf_data, files), 2, folder),
        ("control", 1): partial(apart, control, 1, folder),
        ("control", 2): partial(twice_at_once, control, folder),
        **{(m, n): partial(convert, folder, m, n, count) for m in mixes for n in (1, 2)},
    }
    runs: dict[tuple[str, int], list[Run]] = {key: [] for key in rivals}
    for _ in range(rounds):
        for key, run in rivals.items():
            runs[key].append(run())
    seconds = {key: [run.wall for run in own] for key, own in runs.items()}
    decoders = sorted(["Pillow", "tf.data"], key=lambda name: np.median(seconds[name, 2]))
    print(f"{count} images. Time on two cores against merely decoding with the faster decoder")
    print("The target is at most 1.5x, or 2.5x for dct.")
    report({name: seconds[name, 2] for name in (*decoders, *mixes)}, "s")
    # Hyperthreads of one core, or a busy host, give far less than 2.
    machine_gain = Ratio.of([2 * wall for wall in seconds["control", 1]], seconds["control", 2])
    print(f"Two independent processes that decode, against one: {machine_gain}")
    for each in mixes:
        print(each)
        print(at_least(1.8, "two cores against one", Ratio.of(seconds[each, 1], seconds[each, 2])))
        one, two = (Run(*np.median(runs[each, n], axis=0)) for n in (1, 2))
        print_costs(one, two, count)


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
        run = convert(folder, mix, 2, count)
        results.append((run.wall, run.peak_bytes))
        print(
            f"{count:>9} files{run.wall:>8.1f} s{run.cpu:>8.1f} s of CPU"
            f"{run.peak_bytes / 1e6:>8.0f} MB at the peak"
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
        source, library = Path(__file__).with_name("gil_share.cc"), f"{scratch}/gil_share.so"
        subprocess.run(["c++", "-O2", "-shared", "-fPIC", source, "-o", library], check=True)
        arguments.pop("run")(Path(scratch), **arguments)
