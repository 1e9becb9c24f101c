"""Times the usual workloads in this checkout beside another one, which must be built in place.

python benchmarks/checkouts.py OTHER_CHECKOUT FRAMES MASKS IMAGENET [--keep=FOLDER]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from figures import Ratio

import liquid_tf
from liquid_tf import augment

_CROP: dict[str, Any] = {
    "batch_size": 64,
    "image_size": 224,
    "crop": "random_resized",
    "flip": True,
}
_RECIPE = [
    augment.RandAugment(2, 9),
    augment.Normalize(0.5, 0.25),
    augment.RandomErasing(p=0.25),
    augment.RandomChoice([augment.MixUp(alpha=0.8), augment.CutMix(alpha=1.0)]),
]
# Each one's dataset, its steps in a turn, and its arguments.
WORKLOADS: dict[str, tuple[str, int, dict[str, Any]]] = {
    "frames": ("frames", 200, {"batch_size": 4}),
    "crops": ("frames", 500, {"batch_size": 4, "image_size": 512, "crop": "random"}),
    "imagenet": ("imagenet", 60, _CROP),
    "recipe": ("imagenet", 40, {**_CROP, "augment": _RECIPE}),
}


def _work(folder: Path) -> None:
    """Prints each workload's batches a second."""
    for data, steps, arguments in WORKLOADS.values():
        batches = iter(liquid_tf.Loader(folder / data, epochs=None, seed=0, **arguments))
        sum(1 for _ in islice(batches, steps))  # Its buffers get their pages.
        start = time.perf_counter()
        print(sum(1 for _ in islice(batches, steps)) / (time.perf_counter() - start))


def _turn(checkout: Path, folder: Path) -> list[float]:
    paths = os.pathsep.join([str(checkout.absolute()), str(Path(__file__).parent.absolute())])
    program = "import checkouts, pathlib; checkouts._work(pathlib.Path())"
    environment = {**os.environ, "PYTHONPATH": paths}
    output = subprocess.check_output([sys.executable, "-c", program], cwd=folder, env=environment)
    return list(map(float, output.split()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("other", "frames", "masks", "imagenet"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--keep", type=Path, help="a folder that keeps the datasets between runs")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = given.keep or Path(scratch)
        for name, masks in (("frames", given.masks), ("imagenet", None)):
            if not (folder / name).exists():
                liquid_tf.convert(getattr(given, name), folder / name, masks=masks, verbose=False)
        checkouts = (Path(__file__).parents[1], given.other)
        orders = islice(cycle([1, -1]), given.rounds)  # Each side goes first in half of the rounds.
        rounds = [[_turn(each, folder) for each in checkouts[::way]][::way] for way in orders]
    for number, name in enumerate(WORKLOADS):
        own, other = ([each[side][number] for each in rounds] for side in (0, 1))
        print(f"  {name:<12}{Ratio.of(own, other)} the other checkout's speed")


if __name__ == "__main__":
    main()
