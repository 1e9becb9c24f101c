"""Weights for drawing some examples more often than others."""

import numpy as np
import tensorflow as tf

from liquid_tf.errors import InputError, check_choice, data_loss
from liquid_tf.loading.reader import Reader
from liquid_tf.loading.recipe import Recipe
from liquid_tf.loading.targets import id_table
from liquid_tf.storage.index import read_column


def cumulative_weights(sampling: str | None, reader: Reader, recipe: Recipe) -> tf.Tensor | None:
    """The running sum of the examples' shares, which ends at 1."""
    check_choice("sampling", sampling, (None, "weighted", "balanced"))
    if sampling is None:
        return None
    if sampling == "weighted":
        weights = read_column(reader.index_folder, recipe.schema, reader.split, "weight")
    elif recipe.schema.labels:
        ids = id_table(recipe.targets, len(recipe.manifest.class_names))
        labels = read_column(reader.index_folder, recipe.schema, reader.split, "label")
        if labels.max() >= len(ids):
            raise data_loss(f"{reader.folder} has the label {labels.max()}, but no such class.")
        labels = ids[labels]
        weights = 1 / np.bincount(labels)[labels]
    else:
        raise InputError(f'sampling="balanced" needs labels, and {reader.folder} has none.')
    sums = np.cumsum(weights, dtype=np.float64)
    if sums[-1] == 0:
        raise InputError(
            f"Every example of {reader.folder} has the weight 0, so none can be drawn."
        )
    sums /= sums[-1]
    with tf.device("/CPU:0"):
        return tf.constant(sums)
