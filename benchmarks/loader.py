"""Examples a second through `liquid_tf.dataset`, beside a tuned plain tf.data pipeline.

frames: whole images of one size, batch 4. crops: a random 512x512 window, batch 4.
imagenet: a random resized crop to 224 and a flip, batch 64.
"""

import argparse
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from baseline import CROP, RESIZED, examples_in, plain_tf_data
from PIL import Image, ImageOps
from timing import machine, report

import liquid_tf

WORKLOADS: dict[str, dict[str, Any]] = {
    "frames": {"batch_size": 4},
    "crops": {"batch_size": 4, "image_size": CROP, "crop": "random"},
    "imagenet": {"batch_size": 64, "image_size": RESIZED, "crop": "random_resized", "flip": True},
}


def check_pixels(data: Path, images: Path) -> None:
    examples = liquid_tf.dataset(data, batch_size=None, features=("image", "name"), device="cpu")
    for pixels, name in examples.take(400).as_numpy_iterator():
        with Image.open(images / name.decode()) as image:
            np.testing.assert_array_equal(pixels, ImageOps.exif_transpose(image).convert("RGB"))


def rate(dataset: tf.data.Dataset, batch_size: int, seconds: float) -> float:
    """With an iterator of its own, so that nothing is prefetched during a rival's turn."""
    batches = iter(dataset)

    def drain(duration: float) -> float:
        start, count = time.perf_counter(), 0
        while time.perf_counter() - start < duration:
            next(batches)
            count += batch_size
        return count / (time.perf_counter() - start)

    drain(seconds / 3)  # For threads to start and the autotuner to settle.
    return drain(seconds)


def main(
    workload: str,
    images: Path,
    masks: Path | None,
    mix: list[str] | None,
    rounds: int,
    seconds: float,
) -> None:
    arguments: dict[str, Any] = {
        **WORKLOADS[workload],
        "epochs": None,
        "remainder": "drop",
        "device": "cpu",
        "seed": 0,
    }
    examples = examples_in(images, masks)
    rivals = {"tf.data, source files": plain_tf_data(examples, workload, arguments["batch_size"])}
    with tempfile.TemporaryDirectory() as scratch:
        first = None
        for number, each in enumerate(mix or ["packed", "dense", "source"]):
            data = Path(scratch, str(number))
            liquid_tf.convert(images, data, masks=masks, mix=each, channels=3, verbose=False)
            check_pixels(data, images)
            batch = next(iter(liquid_tf.dataset(data, **arguments)))
            first = batch if first is None else first
            tf.nest.map_structure(np.testing.assert_array_equal, batch, first)
            rivals[f"liquid_tf, {each}"] = liquid_tf.dataset(data, **arguments)

        rates: dict[str, list[float]] = {name: [] for name in rivals}
        for _ in range(rounds):
            for name, dataset in rivals.items():
                rates[name].append(rate(dataset, arguments["batch_size"], seconds))
    print(f"{machine()}\n{workload}: {len(examples)} images, pixels checked")
    report(rates, "a second")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("images", type=Path, help="any folder of images")
    parser.add_argument("--masks", type=Path)
    parser.add_argument("--mix", action="append", help="may be given several times")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=3, help="of each turn")
    main(**vars(parser.parse_args()))
