"""`keras.utils.image_dataset_from_directory` on the workloads of peers.py.

It knows no masks, so two datasets with one seed are zipped. It always resizes: "nearest" is the
cheapest way to keep the size, and keeps uint8. It has no random resized crop, so on imagenet it
stretches whole images, to float32.
"""

from itertools import cycle, islice
from pathlib import Path

import keras
import tensorflow as tf
from baseline import random_crop, random_flip
from job import RESIZED, Job, Loading, size_of

_BATCHES_AN_EPOCH = 200  # It is too slow to reach the end of many.


def _dataset(job: Job, files: list[Path], links: Path, color_mode: str) -> tf.data.Dataset:
    links.mkdir()
    for number, file in enumerate(islice(cycle(files), _BATCHES_AN_EPOCH * job.batch_size)):
        (links / f"{number:08}{file.suffix}").symlink_to(file.resolve())
    resizes = job.workload == "imagenet"
    return keras.utils.image_dataset_from_directory(
        links,
        labels=None,
        color_mode=color_mode,
        batch_size=None,
        image_size=(RESIZED, RESIZED) if resizes else job[0][0].shape[:2],
        interpolation="bilinear" if resizes else "nearest",
        seed=1,
    )


def load(job: Job, folder: Path) -> Loading:
    modes = zip(job.files, ("rgb", "grayscale"), strict=False)
    dataset = tf.data.Dataset.zip(tuple(_dataset(job, c, folder / mode, mode) for c, mode in modes))
    if job.workload == "crops":
        dataset = dataset.map(random_crop, tf.data.AUTOTUNE)
    if job.flips:
        dataset = dataset.map(random_flip, tf.data.AUTOTUNE)
    if job.workload == "imagenet":
        dataset = dataset.map(lambda x: (tf.image.random_flip_left_right(x),), tf.data.AUTOTUNE)
    dataset = dataset.repeat().batch(job.batch_size).prefetch(tf.data.AUTOTUNE)
    return Loading(iter(dataset), size_of(*job.files), f"Keras {keras.__version__}")
