"""Weights for drawing some examples more often than others."""

from pathlib import Path

import numpy as np
import tensorflow as tf

from liquid_tf.errors import InputError, check_choice, data_loss
from liquid_tf.loading.recipe import Recipe
from liquid_tf.loading.targets import id_table
from liquid_tf.storage.index import scan_index
from liquid_tf.storage.manifest import Split


def _column(folder: Path, recipe: Recipe, split: Split, name: str) -> np.ndarray:
    chunks = []
    for rows, sound in scan_index(folder, recipe.schema, split):
        if not sound.all():
            raise data_loss(f"{folder / split.index} is damaged. Run `liquid-tf verify {folder}`.")
        chunks.append(rows[name].copy())
    return np.concatenate(chunks)


def cumulative_weights(
    sampling: str | None, folder: Path, recipe: Recipe, split: Split
) -> tf.Tensor | None:
    """The running sum of the examples' shares, which ends at 1."""
    check_choice("sampling", sampling, (None, "weighted", "balanced"))
    if sampling is None:
        return None
    if sampling == "weighted":
        weights = _column(folder, recipe, split, "weight")
    elif recipe.schema.labels:
        ids = id_table(recipe.targets, len(recipe.manifest.class_names))
        labels = ids[_column(folder, recipe, split, "label")]
        weights = 1 / np.bincount(labels)[labels]
    else:
        raise InputError(f'sampling="balanced" needs labels, and {folder} has none.')
    sums = np.cumsum(weights, dtype=np.float64)
    if sums[-1] == 0:
        raise InputError(f"Every example of {folder} has the weight 0, so none can be drawn.")
    sums /= sums[-1]
    with tf.device("/CPU:0"):
        return tf.constant(sums)
