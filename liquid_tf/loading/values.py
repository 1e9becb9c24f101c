"""A batch's features other than pixels, in the form that `Targets` asks for."""

from typing import Any

import tensorflow as tf

from liquid_tf.loading import boxes
from liquid_tf.loading.fetched import Fetched
from liquid_tf.loading.recipe import Recipe
from liquid_tf.loading.targets import id_table, weight_table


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
    if "boxes" in recipe.features:
        stored = fetched.values["boxes"]
        stored = stored if isinstance(stored, tf.RaggedTensor) else boxes.from_bytes(stored)
        values["boxes"] = boxes.place_boxes(
            stored, fetched.placements, fetched.size, targets.box_format, ids
        )
    if "name" in recipe.features:
        values["name"] = fetched.values["name"]
    return values
