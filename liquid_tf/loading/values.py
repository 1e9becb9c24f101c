"""A batch's features other than pixels, in the form that `Targets` asks for."""

import math
from typing import Any

import numpy as np
import tensorflow as tf

from liquid_tf.loading import boxes
from liquid_tf.loading.fetched import Fetched
from liquid_tf.loading.recipe import Recipe
from liquid_tf.loading.targets import id_table, weight_table
from liquid_tf.storage import record
from liquid_tf.storage.manifest import Feature


def _boxes(recipe: Recipe, fetched: Fetched, ids: np.ndarray) -> dict[str, tf.Tensor]:
    stored, columns = fetched.values["boxes"], {}
    if not isinstance(stored, tf.RaggedTensor):
        stored = record.from_bytes(stored, tf.float32)
    if "iscrowd" in recipe.features:
        flags = record.parse_list(fetched.values["iscrowd"], "iscrowd", tf.int64)
        columns["iscrowd"] = tf.cast(flags.values, tf.int32)
    return boxes.place_boxes(
        stored, columns, fetched.placements, fetched.size, recipe.targets.box_format, ids
    )


def _further(feature: Feature, records: tf.Tensor) -> tf.Tensor | tf.RaggedTensor:
    flat = record.parse_list(records, feature.part, tf.as_dtype(feature.dtype))
    if not feature.is_ragged:
        return tf.reshape(flat.values, [tf.size(records), *feature.shape])
    row = [side for side in feature.shape if side is not None]
    return tf.RaggedTensor.from_row_splits(
        tf.reshape(flat.values, [-1, *row]), flat.row_splits // math.prod(row), validate=False
    )


def finish_values(recipe: Recipe, fetched: Fetched) -> dict[str, Any]:
    targets = recipe.targets
    ids = id_table(targets, len(recipe.manifest.class_names))
    classes = int(ids.max(initial=-1)) + 1
    values: dict[str, Any] = {}
    if recipe.remainder == "pad":
        values["weight"] = tf.cast(fetched.real, tf.float32)
    if "label" in recipe.features:
        labels = tf.gather(ids, fetched.values["label"])
        values["label"] = labels if targets.label_mode == "int" else tf.one_hot(labels, classes)
        if targets.class_weight and not recipe.weighs_pixels:
            values["weight"] = values.get("weight", 1.0) * tf.gather(
                weight_table(targets, classes), labels
            )
    if "boxes" in recipe.parts:
        placed = _boxes(recipe, fetched, ids)
        values["boxes"] = {key: placed.pop(key) for key in ("boxes", "labels")}
        values.update(placed)
    for feature in recipe.further:
        values[feature.name] = _further(feature, fetched.values[feature.part])
    if "name" in recipe.features:
        values["name"] = fetched.values["name"]
    return values
