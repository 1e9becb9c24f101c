"""`liquid_tf.dataset` on the workloads of peers.py."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import tensorflow as tf
from job import BATCH_SIZES, CROP, RESIZED, Job, Loading, size_of
from PIL import Image, ImageOps

import liquid_tf
from liquid_tf.writing import shards

_GEOMETRY: dict[str, dict[str, Any]] = {
    "frames": {},
    "crops": {"image_size": CROP, "crop": "random"},
    "imagenet": {"image_size": RESIZED, "crop": "random_resized", "flip": True},
}
WORKLOADS = {name: {"batch_size": BATCH_SIZES[name], **own} for name, own in _GEOMETRY.items()}
_CLASS_WEIGHTS = {number: 1 + number / 4 for number in range(12)}


def _check_stored(data: Path, images: Path) -> None:
    examples = liquid_tf.dataset(data, batch_size=None, features=("image", "name"), device="cpu")
    for pixels, name in examples.take(100).as_numpy_iterator():
        with Image.open(images / name.decode()) as image:
            np.testing.assert_array_equal(pixels, ImageOps.exif_transpose(image).convert("RGB"))


def _check_weights(batches: Iterator[Any]) -> None:
    _, masks, weights = map(np.asarray, next(batches))
    for number in _CLASS_WEIGHTS.keys() & set(np.unique(masks).tolist()):
        np.testing.assert_array_equal(weights[masks[..., 0] == number], _CLASS_WEIGHTS[number])


def _convert(job: Job, data: Path, shard_count: int, **arguments: Any) -> None:
    # No public argument sets the number of shards.
    numbers = np.array_split(np.random.default_rng(0).permutation(len(job)), shard_count)
    with mock.patch.object(shards, "shuffled_into_shards", return_value=numbers):
        liquid_tf.convert(
            job.image_folder, data, masks=job.mask_folder, channels=3, verbose=False, **arguments
        )
    assert len(list(data.glob("*.tfrecord"))) == shard_count


def load(
    job: Job,
    folder: Path,
    mix: str,
    *,
    antialias: bool = False,
    weighted: bool = False,
    shard_count: int = 1,
    max_read_rate: float | None = None,
    limit: dict[str, Any] | None = None,
    shrunken: Path | None = None,
) -> Loading:
    """`limit` has `convert`'s `max_size` and `quality`, and `shrunken` the images to expect."""
    data = folder / "data"
    _convert(job, data, shard_count, mix=mix, **(limit or {}))
    for file in data.iterdir():
        file.read_bytes()  # Into the page cache.
    if job.workload == "imagenet":  # Its batches cannot be traced to the files.
        _check_stored(data, shrunken or job.image_folder)
    dataset = liquid_tf.dataset(
        data,
        epochs=None,
        remainder="drop",
        device="cpu",
        seed=0,
        antialias=antialias,
        targets=liquid_tf.Targets(class_weight=_CLASS_WEIGHTS if weighted else None),
        options=liquid_tf.Options(max_read_rate=max_read_rate),
        **{"flip": job.flips, **WORKLOADS[job.workload]},
    )
    batches = (batch if isinstance(batch, tuple) else (batch,) for batch in dataset)
    if weighted:
        _check_weights(batches)
    return Loading(batches, size_of(list(data.iterdir())), f"TensorFlow {tf.__version__}")
