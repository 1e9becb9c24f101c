"""The last stage, on either device: decodes our formats into the batch, and shapes the output."""

from typing import Any

import tensorflow as tf

from liquid_tf import native
from liquid_tf.loading.decode import Pending, Work
from liquid_tf.loading.recipe import Recipe
from liquid_tf.loading.targets import id_table, weight_table

autograph = tf.__internal__.autograph
# Our own stages turn AutoGraph off. This is its state outside them.
_AS_IN_DATASET_MAP = autograph.control_status_ctx()


def assemble_images(
    recipe: Recipe, images: Pending, placements: tf.Tensor, size: tf.Tensor, meter: int
) -> tf.Tensor:
    schema = recipe.schema
    batch = native.ops.liquid_assemble(
        *images,
        placements,
        size,
        tf.constant([], schema.dtype),
        channels=schema.channels,
        filter=recipe.geometry.filter,
        fill=0,
        meter=meter,
    )
    batch.set_shape([None, *recipe.size, schema.channels])
    return batch


def _assemble_masks(recipe: Recipe, work: Work) -> tf.Tensor:
    ids = id_table(recipe.targets, recipe.mask_ids if recipe.targets.class_map else 0)
    batch = native.ops.liquid_assemble(
        *work.pixels["mask"],
        work.placements,
        work.size,
        tf.constant(ids.astype(str(recipe.schema.mask_dtype))),
        channels=1,
        filter=native.NEAREST,
        fill=recipe.ignore_value,
        meter=0,
    )
    batch.set_shape([None, *recipe.size, 1])
    return batch


def _pixel_weights(recipe: Recipe, masks: tf.Tensor, weight: tf.Tensor | None) -> tf.Tensor | None:
    """Weights of the rank of a loss for each pixel, which Keras needs to broadcast them."""
    weight = None if weight is None else tf.reshape(weight, [-1, 1, 1])
    if not recipe.targets.class_weight:
        return weight
    table = weight_table(recipe.targets, recipe.mask_ids, recipe.ignore_value)
    by_class = tf.gather(table, tf.cast(tf.squeeze(masks, 3), tf.int64))
    return by_class if weight is None else by_class * weight


def assemble(recipe: Recipe, work: Work, full: bool, meter: int = 0) -> Any:
    """The finished batch. `full` says that every batch has `batch_size` examples."""
    values = dict(work.values)
    if "image" in work.pixels:
        values["image"] = assemble_images(
            recipe, work.pixels["image"], work.placements, work.size, meter
        )
    if "mask" in work.pixels:
        values["mask"] = _assemble_masks(recipe, work)
    weight = values.get("weight")
    if recipe.weighs_pixels:
        weight = _pixel_weights(recipe, values["mask"], weight)
    batch: Any = (*(values[name] for name in recipe.features), *[weight] * (weight is not None))

    if recipe.batch_size is None:
        batch = tf.nest.map_structure(lambda tensor: tf.squeeze(tensor, 0), batch)
    elif full:
        for tensor in tf.nest.flatten(batch):
            if isinstance(tensor, tf.Tensor):
                tensor.set_shape([recipe.batch_size, *tensor.shape[1:]])
    if recipe.map_fn is not None:
        return autograph.tf_convert(recipe.map_fn, _AS_IN_DATASET_MAP)(*batch)
    return batch[0] if recipe.is_bare and weight is None else batch
