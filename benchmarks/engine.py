"""The loader against another release, and on tiny images against plain tf.data.

release: frames, crops and imagenet, as `packed` and as `source`, beside a built checkout.
tiny: 32x32 images in batches of 256 from one shard and from 1,000, beside `from_tensor_slices`.
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from figures import Ratio, at_least
from loader import WORKLOADS
from PIL import Image
from timing import machine, report

import liquid_tf
from liquid_tf.writing import shards

_TINY_EXAMPLES, _TINY_BATCH, _MANY_SHARDS = 50_000, 256, 1000


def turn(batches: Iterator[Any], seconds: float) -> int:
    """Returns how many examples it took."""
    end, examples = time.perf_counter() + seconds, 0
    while time.perf_counter() < end:
        examples += next(batches)[0].shape[0]
    return examples


def steady_rate(batches: Iterator[Any], seconds: float) -> float:
    """What was prefetched while the others had their turns does not count."""
    turn(batches, seconds / 2)
    start = time.perf_counter()
    return turn(batches, seconds) / (time.perf_counter() - start)


def endless(data: Path, **arguments: Any) -> Iterator[Any]:
    return iter(
        liquid_tf.dataset(data, epochs=None, remainder="drop", device="cpu", seed=0, **arguments)
    )


def serve(data: Path, workload: str, seconds: float) -> None:
    """Gives a rate for each line of input, with whichever liquid_tf is on the path."""
    batches = endless(data, **WORKLOADS[workload])
    for _ in sys.stdin:
        print(steady_rate(batches, seconds), flush=True)


def server(checkout: Path, arguments: list[str], stack: ExitStack) -> Callable[[], float]:
    process = stack.enter_context(
        subprocess.Popen(
            [sys.executable, __file__, "serve", *arguments],
            env={**os.environ, "PYTHONPATH": str(checkout)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
    )

    stack.callback(process.kill)

    def rate() -> float:
        """It is frozen between its turns, or it would prefetch with its rival's cores."""
        assert process.stdin and process.stdout
        process.send_signal(signal.SIGCONT)
        print(file=process.stdin, flush=True)
        answer = process.stdout.readline()
        process.send_signal(signal.SIGSTOP)
        return float(answer)

    return rate


def against_release(flags: argparse.Namespace, scratch: Path) -> None:
    checkouts = {"release": flags.release, "this one": Path(__file__).resolve().parents[1]}
    frames = {"input": flags.frames / "images", "masks": flags.frames / "masks"}
    for workload in WORKLOADS:
        inputs = {"input": flags.imagenet} if workload == "imagenet" else frames
        for mix in ("packed", "source"):
            data = scratch / f"{inputs['input'].name}-{mix}"
            if not data.exists():
                liquid_tf.convert(output=data, mix=mix, channels=3, verbose=False, **inputs)
            arguments = [f"--data={data}", f"--workload={workload}", f"--seconds={flags.seconds}"]
            with ExitStack() as stack:
                rivals = [server(checkout, arguments, stack) for checkout in checkouts.values()]
                rounds = [[rate() for rate in rivals] for _ in range(1 + flags.rounds)][1:]
            theirs, ours = map(list, zip(*rounds, strict=True))
            title = f"{workload}, {mix}, {np.median(ours):.0f} a second"
            print(at_least(1, title, Ratio.of(ours, theirs)), flush=True)


def tiny_images(folder: Path) -> np.ndarray:
    """Windows of the photos at a quarter of their size, which are as busy as CIFAR's images."""
    photos = [np.asarray(Image.open(p).convert("RGB").reduce(4)) for p in folder.glob("*/*")]
    photos, random = [p for p in photos if min(p.shape[:2]) >= 32], np.random.default_rng(0)
    images = np.empty((_TINY_EXAMPLES, 32, 32, 3), np.uint8)
    for number, image in enumerate(images):
        photo = photos[number % len(photos)]
        top, left = random.integers(np.array(photo.shape[:2]) - 31)
        image[:] = photo[top : top + 32, left : left + 32]
    return images


def against_tensors(flags: argparse.Namespace, scratch: Path) -> None:
    images, labels = tiny_images(flags.imagenet), np.arange(_TINY_EXAMPLES, dtype=np.int32) % 10
    plain = tf.data.Dataset.from_tensor_slices((images, labels)).shuffle(len(images)).repeat()
    rivals = {"tf.data": iter(plain.batch(_TINY_BATCH).prefetch(tf.data.AUTOTUNE))}
    for mix in ("packed", "raw"):
        for count in (1, _MANY_SHARDS):
            shards.SHARD_PIXEL_BYTES = images.nbytes // count
            with liquid_tf.Writer(data := scratch / f"{mix}-{count}", mix=mix) as writer:
                for image, label in zip(images, labels, strict=True):
                    writer.write(image, label=int(label))
            name = f"{mix}, {len(list(data.glob('*.tfrecord')))} shards"
            rivals[name] = endless(data, batch_size=_TINY_BATCH)
    rates: dict[str, list[float]] = {name: [] for name in rivals}
    for _ in range(flags.rounds):
        for name, batches in rivals.items():
            rates[name].append(steady_rate(batches, flags.seconds))
    report(rates, "a second")
    for mix in ("packed", "raw"):
        one, many = (rates[f"{mix}, {count} shards"] for count in (1, _MANY_SHARDS))
        print(at_least(1.5, f"{mix}, against tf.data", Ratio.of(one, rates["tf.data"])))
        print(at_least(0.9, f"{mix}, {_MANY_SHARDS} shards against one", Ratio.of(many, one)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=("release", "tiny", "serve"))
    parser.add_argument("--imagenet", type=Path, help="class folders of photos")
    parser.add_argument("--frames", type=Path, help="with the folders images and masks")
    parser.add_argument("--release", type=Path, help="a checkout, built in place")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=1.5)
    parser.add_argument("--data", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--workload", help=argparse.SUPPRESS)
    flags = parser.parse_args()
    if flags.part == "serve":
        return serve(flags.data, flags.workload, flags.seconds)
    print(machine())
    with tempfile.TemporaryDirectory() as scratch:
        (against_release if flags.part == "release" else against_tensors)(flags, Path(scratch))


if __name__ == "__main__":
    main()
