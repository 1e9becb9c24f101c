"""The tuned tf.data of baseline.py, with Keras's layers on its batches. It has no antialiasing."""

from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from baseline import examples_in, plain_tf_data
from job import Loading, size_of

from recipe_loaders import MEAN, STD, RecipeJob


def load(job: RecipeJob, folder: Path) -> Loading:
    policy = keras.layers.RandAugment(num_ops=2, factor=9 / 30)
    erase = keras.layers.RandomErasing(0.25, fill_value=0)
    mix_up, cut_mix = keras.layers.MixUp(0.8), keras.layers.CutMix()
    labels = tf.one_hot(job.labels[: job.batch_size], job.classes)
    mean, std = 255 * np.array([MEAN, STD], np.float32)

    def augmented(images: tf.Tensor) -> tuple[Any, Any]:
        batch = {"images": erase(policy(tf.cast(images, tf.float32))), "labels": labels}
        batch = tf.cond(tf.random.uniform([]) < 0.5, lambda: mix_up(batch), lambda: cut_mix(batch))
        return (batch["images"] - mean) / std, batch["labels"]

    cropped = plain_tf_data(examples_in(job.image_folder, None), "imagenet", job.batch_size)
    dataset = cropped.map(augmented, tf.data.AUTOTUNE).prefetch(tf.data.AUTOTUNE)
    return Loading(iter(dataset), size_of(job.images), f"Keras {keras.__version__}")
