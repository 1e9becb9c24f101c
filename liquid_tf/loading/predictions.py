"""Maps predicted boxes and points back from a batch to the images that it was made of."""

from typing import Any

import numpy as np

from liquid_tf.base.errors import InputError, check_choice
from liquid_tf.base.tf_compat import untensored
from liquid_tf.loading.options import BOX_FORMATS, box_format_fields

_PIXEL_FORMATS = tuple(name for name in BOX_FORMATS if not box_format_fields(name)["relative"])


def _array(value: Any) -> np.ndarray:
    if hasattr(value, "detach"):  # PyTorch's, which may be on a GPU or have a gradient.
        value = value.detach().cpu().double()
    return np.array(untensored(value), np.float64)


def _moved(points: np.ndarray, maps: np.ndarray) -> np.ndarray:
    """`points` is [..., 2], and starts with the dimensions that `maps` has before its last two."""
    maps = maps.reshape(*maps.shape[:-2], *[1] * (points.ndim - maps.ndim + 1), 3, 3)
    return (maps[..., :2, :2] * points[..., None, :]).sum(axis=-1) + maps[..., :2, 2]


def _moved_boxes(boxes: np.ndarray, maps: np.ndarray, box_format: str) -> np.ndarray:
    form = box_format_fields(box_format)
    order = [1, 0, 3, 2] if form["y_first"] else [0, 1, 2, 3]
    first, second = np.split(boxes[..., order], 2, axis=-1)
    low = first - second / 2 if form["centred"] else first
    high = low + second if form["sized"] else second
    ends = np.concatenate([low, high], axis=-1)
    corners = _moved(ends[..., [[0, 1], [2, 1], [0, 3], [2, 3]]], maps)
    low, high = corners.min(axis=-2), corners.max(axis=-2)
    first, second = (low + high) / 2 if form["centred"] else low, high - low * form["sized"]
    return np.concatenate([first, second], axis=-1)[..., order]


def to_original(predictions: Any, transform: Any, *, box_format: str = "xyxy") -> np.ndarray:
    """Maps boxes or points from a batch's pixels back to those of the original images.

    Padding stays as it is: boxes of -1, and points of three zeros. Points keep their order, so
    after a flip, swap the left and the right ones yourself.

    Example:
        features = ("image", "transform")
        for images, transform in liquid_tf.Loader("data", features=features, image_size=640):
            boxes = liquid_tf.to_original(model(images), transform)

    Args:
        predictions: Boxes as [batch, ..., 4], or points as [batch, ..., 2] or, with a score or a
            visibility, as [batch, ..., 3]. Any framework's array will do.
        transform: The batch's feature "transform". Without its batch dimension, `predictions` has
            none either.
        box_format: The format of the boxes, and of the result. It must be one in pixels.

    Returns:
        A float32 NumPy array of the same shape.
    """
    check_choice("box_format", box_format, _PIXEL_FORMATS)
    given, maps = _array(predictions), _array(transform)
    if maps.shape[-2:] != (3, 3):
        raise InputError(f"transform must be [batch, 3, 3], but has the shape {maps.shape}.")
    batch = maps.shape[:-2]
    if given.shape[:-1][: len(batch)] != batch or given.shape[-1:] not in ((2,), (3,), (4,)):
        raise InputError(
            f"predictions must be boxes of 4 numbers or points of 2 or 3, in a batch of the shape "
            f"{batch}, but have the shape {given.shape}. Leave scores and labels out of boxes."
        )
    maps, columns = np.linalg.inv(maps), given.shape[-1]
    if columns == 4:
        moved, padding = _moved_boxes(given, maps, box_format), -1.0
    else:
        moved = np.concatenate([_moved(given[..., :2], maps), given[..., 2:]], axis=-1)
        padding = 0.0 if columns == 3 else np.nan
    is_padding = (given == padding).all(axis=-1, keepdims=True)
    return np.where(is_padding, given, moved).astype(np.float32)
