"""`liquid_tf.dataset` on the workloads of peers.py."""

from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from job import BATCH_SIZES, CROP, RESIZED, Job, Loading, size_of
from PIL import Image, ImageOps

import liquid_tf

_GEOMETRY: dict[str, dict[str, Any]] = {
    "frames": {},
    "crops": {"image_size": CROP, "crop": "random"},
    "imagenet": {"image_size": RESIZED, "crop": "random_resized", "flip": True},
}
WORKLOADS = {name: {"batch_size": BATCH_SIZES[name], **own} for name, own in _GEOMETRY.items()}


def _check_stored(data: Path, images: Path) -> None:
    examples = liquid_tf.dataset(data, batch_size=None, features=("image", "name"), device="cpu")
    for pixels, name in examples.take(400).as_numpy_iterator():
        with Image.open(images / name.decode()) as image:
            np.testing.assert_array_equal(pixels, ImageOps.exif_transpose(image).convert("RGB"))


def load(
    job: Job,
    folder: Path,
    mix: str,
    antialias: bool = False,
    max_read_rate: float | None = None,
    limit: dict[str, Any] | None = None,
    shrunken: Path | None = None,
) -> Loading:
    """`limit` has `convert`'s `max_size` and `quality`, and `shrunken` the images to expect."""
    data = folder / "data"
    reading: dict[str, Any] = {"masks": job.mask_folder, "channels": 3, **(limit or {})}
    liquid_tf.convert(job.image_folder, data, mix=mix, verbose=False, **reading)
    if job.workload == "imagenet":  # Its batches cannot be traced to the files.
        _check_stored(data, shrunken or job.image_folder)
    dataset = liquid_tf.dataset(
        data,
        epochs=None,
        remainder="drop",
        device="cpu",
        seed=0,
        antialias=antialias,
        options=liquid_tf.Options(max_read_rate=max_read_rate),
        **WORKLOADS[job.workload],
    )
    size = size_of(list(data.iterdir()))
    batches = (batch if isinstance(batch, tuple) else (batch,) for batch in dataset)
    return Loading(batches, size, f"TensorFlow {tf.__version__}")
