"""Follows the callback's advice, and compares the job's speed with before, and with the prediction.

It trains on small and large images: on a local disk, under a cap, and on an S3 server on loopback,
which needs `weed`.
"""

import argparse
import gc
import logging
import os
import shlex
import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any

import keras
import loopback
from engine import steady_rate, tiny_images
from figures import Ratio, at_least, verdict
from PIL import Image
from timing import machine

import liquid_tf
from liquid_tf.cli.main import make_parser

_JOBS: dict[str, dict[str, Any]] = {
    "small": {"batch_size": 64},
    "large": {"batch_size": 16, "image_size": 224, "crop": "random_resized"},
}
_CAPS = {"small": 3e6, "large": 40e6}
_SMALL_EXAMPLES = 5000


def load(path: str, job: dict[str, Any]) -> Any:
    return liquid_tf.dataset(path, epochs=None, remainder="drop", seed=0, device="cpu", **job)


class Timeout(keras.callbacks.Callback):
    def __init__(self, seconds: float) -> None:
        self._end = time.monotonic() + seconds

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self.model.stop_training = time.monotonic() > self._end


def advised_commands(path: str, job: dict[str, Any]) -> list[list[str]]:
    """What the callback logs in a few seconds of training a model that takes next to no time."""
    said: list[str] = []
    listener = logging.Handler()
    listener.emit = lambda record: said.extend(record.getMessage().splitlines())  # type: ignore[method-assign]
    logging.getLogger("liquid_tf").handlers = [listener]
    corner = keras.layers.Lambda(lambda images: keras.ops.cast(images[:, 0, 0], "float32"))
    model = keras.Sequential(
        [keras.Input((None, None, 3), dtype="uint8"), corner, keras.layers.Dense(1)]
    )
    model.compile("sgd", "mae")
    train = load(path, job)
    callbacks = [liquid_tf.Callback(train), Timeout(4)]
    model.fit(train, steps_per_epoch=10**6, verbose=0, callbacks=callbacks)
    return [shlex.split(line)[1:] for line in said if line.strip().startswith("liquid-tf ")]


@contextmanager
def quiet() -> Iterator[None]:
    with Path(os.devnull).open("w") as nothing, redirect_stdout(nothing), redirect_stderr(nothing):
        yield


def rate(path: str, job: dict[str, Any], seconds: float) -> float:
    measured = steady_rate(iter(load(path, job)), seconds)
    gc.collect()  # Until the dataset is freed, it reads ahead for its next pass.
    time.sleep(0.3)  # For its last reads to end.
    return measured


def follow(name: str, path: str, job: dict[str, Any], flags: argparse.Namespace) -> None:
    commands = advised_commands(path, job)
    if not commands:
        print(f"{name}: training does not wait, so there is no advice")
        return
    commands[0].append(f"--seconds={flags.profile_seconds}")
    with quiet():
        for command in commands:
            arguments = vars(make_parser().parse_args(command))
            arguments.pop("run")(**arguments)
    paths = (path, f"{path}-remixed")
    rounds = [[rate(each, job, flags.seconds) for each in paths] for _ in range(flags.rounds)]
    before, after = map(list, zip(*rounds, strict=True))
    mix = ", ".join(f"{k} {share:.0%}" for k, share in liquid_tf.info(paths[1]).mix.items())
    print(f"{name}: {mix}")
    print(at_least(0.95, "speed after the advice", Ratio.of(after, before)))
    profile = liquid_tf.profile(path, profile="profile.json", seconds=2)
    for mix, rates in (("source", before), ("auto", after)):
        predicted, measured = profile.predict(mix).rate, statistics.median(rates)
        text = f"{mix}: predicted {predicted:.0f} a second, measured {measured:.0f}, target 25%"
        print(verdict(abs(predicted / measured - 1) <= 0.25, text), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("imagenet", type=Path, help="class folders of photos")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=1.5)
    parser.add_argument("--profile_seconds", type=float, default=15)
    parser.add_argument(
        "--only", default="", help='the cases with this in their name, such as "S3"'
    )
    flags = parser.parse_args()
    inputs = {"small": Path("small"), "large": flags.imagenet.resolve()}
    print(machine())
    with tempfile.TemporaryDirectory() as scratch, loopback.seaweed(Path(scratch)) as port:
        os.environ.update(loopback.environment(port))
        os.chdir(scratch)
        Path("small/class").mkdir(parents=True)
        for number, image in enumerate(tiny_images(inputs["large"])[:_SMALL_EXAMPLES]):
            Image.fromarray(image).save(f"small/class/{number}.jpg", quality=90)
        for size, job in _JOBS.items():
            cases = {
                "local": (f"{size}-local", job),
                "capped": (
                    f"{size}-cap",
                    {**job, "options": liquid_tf.Options(max_read_rate=_CAPS[size])},
                ),
                "S3": (f"s3://{loopback.BUCKET}/{size}", job),
            }
            for storage, (path, own) in cases.items():
                if flags.only in (name := f"{size}, {storage}"):
                    liquid_tf.convert(inputs[size], path, mix="source", channels=3, verbose=False)
                    follow(name, path, own, flags)


if __name__ == "__main__":
    main()
