"""Recipes whose batches no release may change, and the digests that golden/digests.json pins."""

import hashlib
import json
from pathlib import Path

import numpy as np
import tensorflow as tf
from augmenting import CLASSIFYING, MOVING
from golden_inputs import GOLDEN, pixels

import liquid_tf
from liquid_tf import CenterCrop, RandomCrop, RandomResizedCrop, Targets
from liquid_tf.augment import RandomRot90

PINNED = Path(__file__).parents[1] / "golden/digests.json"

_EVERY_TARGET = ("image", "mask", "boxes", "iscrowd", "label")
_CROPS = {
    "whole": None,
    "center": CenterCrop(fraction=0.875),
    "random": "random",
    "random_scaled": RandomCrop(scale=(0.4, 2)),
    "random_resized": "random_resized",
    "random_resized_narrow": RandomResizedCrop(area=(0.5, 1), aspect=(2, 3)),
    "letterbox": "letterbox",
}
_ORDERS = {
    "shuffled": {},
    "in_order": {"shuffle": False},
    "blocks": {"shuffle": "blocks"},
    "weighted": {"sampling": "weighted"},
    "balanced": {"sampling": "balanced"},
    "balanced_in_order": {"sampling": "balanced", "shuffle": False},
}
_SHARES = {
    "alone": {},
    "resumed": {"start_step": 3, "remainder": "drop"},
    "worker_keep": {"shard": (2, 3)},
    "worker_pad": {"shard": (1, 2), "remainder": "pad"},
}
_WEIGHED = {"class_map": {0: 2, 2: 1}, "class_weight": {1: 0.3, 2: 7.0}}
_TARGETS = {
    "pixel_weights": {"features": ("image", "mask"), "targets": Targets(**_WEIGHED)},
    "padded_masks": {"features": ("image", "mask"), "targets": Targets(ignore_value=9)},
    "one_hot": {
        "features": ("image", "label"),
        "targets": Targets(label_mode="categorical", **_WEIGHED),
    },
    "extra_features": {
        "features": ("name", "flag", "id", "note", "points", "pose", "tags", "time")
    },
    **{
        format: {"features": "boxes", "targets": Targets(box_format=format, class_map={1: 5})}
        for format in ("yxyx", "xywh", "center_yxhw", "rel_xyxy", "rel_center_xywh")
    },
}

# By name: the golden dataset, or None for that of `write_many`, and the arguments.
RECIPES = {
    **{
        f"crop {name}{' antialias' * antialias}": (
            "whole",
            {"crop": crop, "antialias": antialias, "features": _EVERY_TARGET, "batch_size": 16},
        )
        for name, crop in _CROPS.items()
        for antialias in (False, True)
    },
    **{
        f"augment {name}": ("whole", {"augment": steps, "features": ("image", "label")})
        for name, steps in CLASSIFYING.items()
    },
    "augment moving": (
        "whole",
        {"augment": [RandomRot90(), *MOVING], "image_size": 50, "features": _EVERY_TARGET},
    ),
    **{f"samples {name}": (name, {"batch_size": 3}) for name in ("grey16", "rgba", "bands")},
    **{
        f"targets {name}": ("whole", {"crop": "letterbox", "remainder": "pad", **arguments})
        for name, arguments in _TARGETS.items()
    },
    **{
        f"order {order} {share}": (None, {"image_size": 3, **_ORDERS[order], **_SHARES[share]})
        for order in _ORDERS
        for share in _SHARES
    },
}
_DEFAULTS = {
    "image_size": (45, 60),
    "crop": "random_resized",
    "flip": True,
    "antialias": False,
    "seed": 11,
    "epochs": 2,
}


def write_many(folder):
    """Enough examples for blocks, with uneven classes and weights."""
    with liquid_tf.Writer(folder, mix="dense:0.3,packed:0.4,raw:0.3") as writer:
        for number in range(701):
            image = pixels(number % 7)[number % 50 :][: 4 + number % 5, number % 60 :][:, :6]
            writer.write(image, label=number % 11 // 4, weight=number % 5)
    return folder


def load(recipe, many, **more):
    name, arguments = RECIPES[recipe]
    return liquid_tf.dataset(GOLDEN / name if name else many, **_DEFAULTS | arguments | more)


def digest(batches):
    """Of the nesting, types, shapes and values."""
    total = hashlib.sha256()
    for batch in batches:
        total.update(repr(tf.nest.map_structure(lambda _: None, batch)).encode())
        for tensor in tf.nest.flatten(batch, expand_composites=True):
            array = np.asarray(tensor)
            total.update(f"{array.dtype}{array.shape}".encode())
            total.update(
                repr(array.tolist()).encode() if array.dtype == object else array.tobytes()
            )
    return total.hexdigest()[:20]


def pinned(recipe):
    return json.loads(PINNED.read_text())[recipe]
