"""`python -m liquid_tf.loading.proof FRAMEWORK DEVICE`: runs `Loader` there, against the CPU's."""

import copy
import io
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from liquid_tf.loading import selftest
from liquid_tf.loading import transforms as t
from liquid_tf.loading.frameworks import framework_of
from liquid_tf.loading.geometry import CenterCrop
from liquid_tf.loading.loader import Loader, choose_gpu
from liquid_tf.loading.options import Targets
from liquid_tf.loading.views import View
from liquid_tf.writing.writer import Writer

_MIX = "source:0.1,dct:0.3,dense:0.25,packed:0.25,raw:0.1"
_RECIPES: list[dict[str, Any]] = [
    {"image_size": (128, 192), "crop": "random", "features": ("image", "label")},
    {"image_size": (50, 70), "crop": "random_resized", "flip": True, "remainder": "pad"},
    {
        "image_size": (33, 45),
        "crop": "letterbox",
        "antialias": False,
        "targets": Targets(class_map={1: 2}, class_weight={2: 3.0}),
    },
    {"image_size": 40, "crop": CenterCrop(resize=(48, 90)), "interpolation": "bicubic"},
    {"features": "image", "views": [View(32, "random_resized", flip=True), View(20, "random")]},
    {
        "image_size": (40, 70),
        "augment": [t.RandomRotation(30, "bilinear"), t.Normalize(0.5, 0.25, dtype="float16")],
    },
]
_RECIPE_OF_COLOURS: dict[str, Any] = {
    "image_size": (40, 70),
    "features": ("image", "label"),
    "augment": [
        t.RandAugment(3, 15),
        t.ColorJitter(0.4, 0.4, 0.2, 0.1),
        t.GaussianBlur(5),
        t.Normalize(0.5, 0.25),
        t.RandomErasing(value="random"),
        t.RandomChoice([t.MixUp(), t.CutMix()]),
    ],
}


def _write(folder: Path, channels: int, dtype: str) -> None:
    random = np.random.RandomState(0)
    with Writer(folder, mix=_MIX) as writer:
        for label in range(22):
            height, width = random.randint(70, 260, size=2)
            steps = random.randint(-label, label + 1, (height, width, channels))
            image: Any = steps.cumsum(axis=label % 2).astype(dtype)
            if dtype == "uint8":
                file, exif = io.BytesIO(), Image.Exif()
                exif[ExifTags.Base.Orientation] = 1 + 2 * (label % 2)
                Image.fromarray(image).save(file, "JPEG", subsampling=label % 3, exif=exif)
                image = file.getvalue()
            mask = (np.indices((height, width)).sum(axis=0) // 40).astype(np.uint8)
            writer.write(image, label=label, mask=mask)


def cases() -> Iterator[dict[str, Any]]:
    """Arguments that reach every kernel, with datasets that last until the next is given."""
    with tempfile.TemporaryDirectory() as scratch:
        for channels, dtype in ((3, "uint8"), (5, "uint16")):
            _write(folder := Path(scratch, dtype), channels, dtype)
            for recipe in [*_RECIPES, _RECIPE_OF_COLOURS] if dtype == "uint8" else _RECIPES:
                yield {"path": folder, "batch_size": 8, "seed": 1, **recipe}


def compare(framework: str, device: str, case: dict[str, Any]) -> int:
    """Exits if the batches differ. Returns how many images the GPU has decoded."""
    shared = {**case, "shard": (0, 1), "epochs": 2}
    actual = Loader(framework=framework, device=device, **shared)
    # Each copy is only queued when its batch is dropped, as a training step would be.
    copies = [copy.deepcopy(batch) for batch in actual]
    for wanted, got in zip(Loader(device="cpu", **shared), copies, strict=True):
        for a, b in zip(wanted, got, strict=True):
            if framework == "torch":
                b = b.cpu().movedim(1, -1) if b.ndim == 4 else b.cpu()
            if not np.array_equal(a, b):
                sys.exit(f"The batches of {device} differ from the CPU's, with {case}.")
    return actual.opened.engine.totals().images_on_gpu


def main(framework: str, device: str) -> None:
    for case in cases():
        if compare(framework, device, case) == 0:
            sys.exit(f"{device} decoded nothing. It may be out of memory.")
    own = framework_of(framework)
    if (gpu := choose_gpu(own, device).decodes) is not None:
        selftest.remember(selftest.proof_for_loader(own, gpu), None)
    print(selftest.PASSED)


if __name__ == "__main__":
    main(*sys.argv[1:])
