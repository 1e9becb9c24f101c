"""`python -m liquid_tf.tfdata.proof DEVICE`: runs the whole pipeline there, against the CPU's."""

import io
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from liquid_tf.loading.options import Targets
from liquid_tf.tfdata import selftest
from liquid_tf.tfdata.dataset import dataset
from liquid_tf.writing.writer import Writer

_RECIPES: list[dict[str, Any]] = [
    {"image_size": (128, 192), "crop": "random", "features": ("image", "label")},
    {"image_size": (50, 70), "crop": "random_resized", "flip": True, "remainder": "pad"},
    {
        "image_size": (33, 45),
        "crop": "letterbox",
        "antialias": True,
        "targets": Targets(class_map={1: 2}, class_weight={2: 3.0}),
    },
]


def _write(folder: Path, channels: int, dtype: str) -> None:
    random = np.random.RandomState(0)
    with Writer(folder, mix="source:0.1,dense:0.4,packed:0.4,raw:0.1") as writer:
        for label in range(22):
            height, width = random.randint(70, 260, size=2)
            steps = random.randint(-label, label + 1, (height, width, channels))
            image: Any = steps.cumsum(axis=label % 2).astype(dtype)
            if dtype == "uint8":
                file = io.BytesIO()
                Image.fromarray(image).save(file, "PNG")
                image = file.getvalue()
            mask = (np.indices((height, width)).sum(axis=0) // 40).astype(np.uint8)
            writer.write(image, label=label, mask=mask)


def _compare(folder: Path, device: str, recipe: dict[str, Any]) -> None:
    expected, actual = (
        dataset(folder, batch_size=8, seed=1, device=on, **recipe) for on in ("cpu", device)
    )
    for wanted, got in zip(expected, actual, strict=True):
        if device.upper() not in got[0].backing_device:
            sys.exit(f"The batch is on {got[0].backing_device}, not on {device}.")
        for a, b in zip(wanted, got, strict=True):
            if not np.array_equal(a, b):
                sys.exit(f"The batches of {device} differ from the CPU's, with {recipe}.")
    if actual.opened.engine.totals().images_on_gpu == 0:
        sys.exit(f"{device} decoded nothing.")


def main(device: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        for channels, dtype in ((3, "uint8"), (5, "uint16")):
            _write(Path(scratch, dtype), channels, dtype)
            for recipe in _RECIPES:
                _compare(Path(scratch, dtype), device, recipe)
    if device.lower() in ("gpu", "gpu:0"):  # The one that `auto` takes.
        selftest.remember(None)
    print(selftest.PASSED)


if __name__ == "__main__":
    main(sys.argv[1])
