"""A sheet of examples, cropped and flipped as training gets them."""

from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf

from liquid_tf.drawing import class_name, contact_sheet, draw
from liquid_tf.loading.options import Options
from liquid_tf.loading.recipe import map_names
from liquid_tf.locations import locate
from liquid_tf.storage.manifest import read_manifest
from liquid_tf.tfdata.dataset import dataset

_COUNT, _SIDE = 16, 160


def _scaled(pixels: tf.Tensor, is_mask: bool) -> np.ndarray:
    """A batch of one, whose longer side is `_SIDE`."""
    longer = max(pixels.shape[:2])
    size = [max(side * _SIDE // longer, 1) for side in pixels.shape[:2]]
    method = "nearest" if is_mask or longer < _SIDE else "area"
    scaled = tf.image.resize(tf.cast(pixels[None], tf.int32), size, method)
    return scaled.numpy().astype(pixels.dtype.as_numpy_dtype)


def sample_sheet(arguments: dict[str, Any]) -> np.ndarray | None:
    """From a dataset of its own, so that training's order, reads and cache stay as they are.

    `arguments` are those of `dataset`. Its `map_fn` is left out, since that may give anything.
    """
    manifest, asked = read_manifest(locate(arguments["path"])), arguments["features"]
    loaded = (
        manifest.schema.features[:2] if asked is None else tf.nest.flatten(map_names(str, asked))
    )
    features = [name for name in ("image", "mask", "boxes", "label") if name in loaded]
    if "image" not in features:
        return None
    targets, options = arguments["targets"], arguments["options"]
    kept = ("path", "split", "image_size", "crop", "flip", "antialias", "sampling")
    examples = dataset(
        **{name: arguments[name] for name in kept},
        batch_size=None,
        features=features,
        targets=replace(targets, label_mode="int", box_format="rel_xyxy", class_weight=None),
        shuffle=True,
        seed=0,
        device="cpu",
        options=Options(on_error=options.on_error, max_read_rate=options.max_read_rate),
    )
    names = () if targets.class_map else manifest.class_names
    pictures, captions = [], []
    with tf.device("/CPU:0"):
        for values in examples.take(_COUNT):
            example = dict(zip(features, values, strict=True))
            mask, boxes = example.get("mask"), example.get("boxes")
            picture = draw(
                _scaled(example["image"], is_mask=False),
                None if mask is None else _scaled(mask, is_mask=True),
                None if boxes is None else {key: each[None] for key, each in boxes.items()},
                "rel_xyxy",
                names,
                targets.ignore_value,
            )
            pictures.append(picture[0])
            captions.append(class_name(names, int(example["label"])) if "label" in example else "")
    cells = np.full((len(pictures), *np.max([each.shape for each in pictures], 0)), 255, np.uint8)
    for cell, picture in zip(cells, pictures, strict=True):
        cell[: picture.shape[0], : picture.shape[1]] = picture
    return contact_sheet(cells, captions)
