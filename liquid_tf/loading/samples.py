"""Draws some examples as training gets them, for `augment.grid` and for TensorBoard."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from liquid_tf.base.errors import InputError, check_integer
from liquid_tf.images.drawing import class_name, contact_sheet, draw, draw_points
from liquid_tf.images.pixels import is_float
from liquid_tf.loading.augmentation import AugmentLike
from liquid_tf.loading.geometry import Geometry
from liquid_tf.loading.loader import Loader
from liquid_tf.loading.opening import Opened
from liquid_tf.loading.options import Options, Targets
from liquid_tf.loading.recipe import Recipe
from liquid_tf.loading.transforms import Normalize
from liquid_tf.storage.parts import POINTS
from liquid_tf.storage.schema import Schema

_MIXED_BATCH = 4  # A batch draws its mixing once, so small ones show more of the draws.
_PIXELS = ("image", "mask", "boxes")


def _to_float32(augment: AugmentLike) -> AugmentLike:
    """NumPy has no bfloat16 of its own."""
    steps = augment or ()
    return [replace(s, dtype="float32") if isinstance(s, Normalize) else s for s in steps]


def _batches(opened: Opened, features: Sequence[str]) -> Loader:
    """A second loader, so that training's order, reads and cache stay as they are."""
    arguments, targets, options = opened.arguments, opened.recipe.targets, opened.arguments.options
    views = [replace(view, augment=_to_float32(view.augment)) for view in arguments.views or ()]
    own = replace(
        arguments,
        batch_size=_MIXED_BATCH if opened.recipe.mixes else 1,
        remainder="keep",
        features={name: name for name in features},
        augment=_to_float32(arguments.augment),
        views=views or None,
        targets=Targets(
            box_format="rel_xyxy",
            class_map=targets.class_map,
            ignore_value=targets.ignore_value,
            min_visibility=targets.min_visibility if "boxes" in features else 0,
        ),
        shuffle=True,
        seed=arguments.seed or 0,
        epochs=None,
        start_step=0,
        options=Options(on_error=options.on_error, max_read_rate=options.max_read_rate),
    )
    return Loader(**vars(own), shard=(0, 1), device="cpu")


def _as_samples(images: np.ndarray, geometry: Geometry, dtype: str) -> np.ndarray:
    """Undoes the conversion to floats."""
    scale, bias = geometry.augmentation.scale_and_bias(dtype)
    samples = (images - bias) / scale
    if is_float(dtype):
        return np.nan_to_num(samples, posinf=0, neginf=0).astype(np.float32)
    return np.rint(samples).clip(0, np.iinfo(dtype).max).astype(dtype)


def _scaled(pixels: np.ndarray, zoom: float, is_mask: bool) -> np.ndarray:
    """Takes one example, and gives a batch of one."""
    height, width = (max(round(side * zoom), 1) for side in pixels.shape[:2])
    filter = Image.Resampling.NEAREST if is_mask or zoom > 1 else Image.Resampling.BOX
    planes = [Image.fromarray(np.float32(plane)) for plane in pixels.transpose(2, 0, 1)[:3]]
    scaled = np.dstack([np.asarray(plane.resize((width, height), filter)) for plane in planes])
    return (scaled if is_float(pixels.dtype) else np.rint(scaled).astype(pixels.dtype))[None]


def _caption(label: np.ndarray, names: Sequence[str], schema: Schema) -> str:
    if schema.target and not schema.has_several_labels:
        return " ".join(f"{value:.3g}" for value in np.ravel(label)[:4]) + " ..." * (label.size > 4)
    if label.ndim == 0:
        return class_name(names, int(label))
    ids = np.argsort(-label)[: np.count_nonzero(label)]
    return "\n".join(f"{class_name(names, id)}: {label[id]:.0%}" for id in ids)


def _drawings(batch: Any, recipe: Recipe, side: int) -> Iterator[list[tuple[np.ndarray, str]]]:
    """For each example, each view's drawing and caption."""
    targets, manifest = recipe.targets, recipe.manifest
    names = () if targets.class_map else manifest.class_names
    moved = filter(recipe.follows_geometry, batch)
    views = {name: batch[name] if recipe.views else [batch[name]] for name in moved}
    zoom = side / max(max(images.shape[1:3]) for images in views["image"])

    def drawing(view: int, i: int) -> np.ndarray:
        image = _as_samples(views["image"][view][i], recipe.geometries[view], recipe.schema.dtype)
        mask = _scaled(views["mask"][view][i], zoom, is_mask=True) if "mask" in views else None
        boxes = views["boxes"][view] if "boxes" in views else None
        drawn = draw(
            _scaled(image, zoom, is_mask=False),
            mask,
            boxes and {key: each[i : i + 1] for key, each in boxes.items()},
            "rel_xyxy",
            names,
            targets.ignore_value,
            binary_masks=manifest.binary_masks,
        )
        for part in recipe.typed_parts:
            if part.kind == POINTS:
                draw_points(drawn, views[part.name][view][i : i + 1] * (zoom, zoom, 1))
        return drawn[0]

    for i in range(len(views["image"][0])):
        caption = _caption(batch["label"][i], names, recipe.schema) if "label" in batch else ""
        yield [(drawing(view, i), caption) for view in range(len(recipe.geometries))]


def sample_sheet(opened: Opened, count: int = 16, side: int = 160) -> np.ndarray | None:
    """Returns None if no images are loaded. With views, each example has a row."""
    recipe = opened.recipe
    points = (part.name for part in recipe.typed_parts if part.kind == POINTS)
    features = [name for name in (*_PIXELS, *points, "label") if name in recipe.features]
    if "image" not in features:
        return None
    examples = (
        row for batch in _batches(opened, features) for row in _drawings(batch, recipe, side)
    )
    drawings, captions = zip(*itertools.chain(*itertools.islice(examples, count)), strict=True)
    cells = np.full((len(drawings), *np.max([each.shape for each in drawings], 0)), 255, np.uint8)
    for cell, drawing in zip(cells, drawings, strict=True):
        cell[: drawing.shape[0], : drawing.shape[1]] = drawing
    return contact_sheet(cells, captions, len(recipe.views) if len(recipe.views) > 1 else None)


def grid(batches: Any, *, count: int = 16, side: int = 224) -> Image.Image:
    """Draws examples as a loader crops and augments them, with their annotations.

    `Normalize` is undone, and `map_fn` is left out. It uses up none of the loader's epochs.

    Example:
        train = liquid_tf.Loader("data", image_size=224, augment=[RandAugment(), CutMix()])
        liquid_tf.augment.grid(train).save("recipe.png")

    Args:
        batches: A `Loader`, or the result of `liquid_tf.dataset`.
        count: The number of examples. With `views`, each has a row of its own.
        side: The length of the longest side of a drawing, in pixels.

    Returns:
        A Pillow image, which a notebook shows.
    """
    check_integer("count", count, 1, 1024)
    check_integer("side", side, 16, 2048)
    opened = getattr(batches, "opened", None)
    if not isinstance(opened, Opened) or not opened.reads:
        raise InputError(
            "grid takes a Loader or the result of liquid_tf.dataset, before any steps of your own, "
            f"but got a {type(batches).__name__}."
        )
    if (sheet := sample_sheet(opened, count, side)) is None:
        raise InputError('grid draws images, but "image" is not among the features.')
    return Image.fromarray(sheet)
