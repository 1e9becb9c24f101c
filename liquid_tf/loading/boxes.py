"""Moves boxes with their image's placement, into Keras's padded form."""

import tensorflow as tf

from liquid_tf.storage.record import BOX_COLUMNS

_ABSOLUTE = ("xyxy", "yxyx", "xywh", "center_xywh", "center_yxhw")
BOX_FORMATS = (*_ABSOLUTE, "rel_xyxy", "rel_yxyx", "rel_xywh", "rel_center_xywh")


def _formatted(low: tf.Tensor, high: tf.Tensor, size: tf.Tensor, format: str) -> tf.Tensor:
    """`low` and `high` are the corners, and `size` the slot's, all as (y, x)."""
    if format.startswith("rel_"):
        low, high = low / size, high / size
    first = (low + high) / 2 if "center" in format else low
    second = high - low if format.endswith(("wh", "hw")) else high
    step = 1 if "yxyx" in format or "yxhw" in format else -1
    return tf.concat([first[:, ::step], second[:, ::step]], axis=1)


def place_boxes(
    stored: tf.RaggedTensor,
    columns: dict[str, tf.Tensor],
    placements: tf.Tensor,
    size: tf.Tensor,
    format: str,
    ids: tf.Tensor,
) -> dict[str, tf.Tensor]:
    """Clips the boxes, drops those with no area left, and pads each example's with -1.

    `columns` have a value for each stored box, and come back in step with the boxes.
    """
    boxes = tf.cast(tf.reshape(stored.values, [-1, BOX_COLUMNS]), tf.float64)
    owners = stored.value_rowids()[::BOX_COLUMNS]
    own = tf.cast(tf.gather(placements, owners), tf.float64)
    start, extent, corner, span = (own[:, i : i + 2] for i in range(0, 8, 2))
    mirrored = tf.stack([tf.zeros_like(owners, tf.bool), own[:, 8] > 0], axis=1)

    def moved(point: tf.Tensor) -> tf.Tensor:
        along = tf.minimum(tf.maximum(point - start, 0), extent) * span / extent
        return corner + tf.where(mirrored, span - along, along)

    a, b = (moved(tf.gather(boxes, pair, axis=1)) for pair in ([1, 0], [3, 2]))
    low, high = tf.minimum(a, b), tf.maximum(a, b)
    kept = tf.reduce_all(high > low, axis=1)

    def padded(values: tf.Tensor) -> tf.Tensor:
        rows = tf.RaggedTensor.from_value_rowids(
            values[kept], owners[kept], stored.nrows(), validate=False
        )
        return rows.to_tensor(default_value=-1)

    return {
        "boxes": padded(
            tf.cast(_formatted(low, high, tf.cast(size, tf.float64), format), tf.float32)
        ),
        "labels": padded(tf.gather(ids, tf.cast(boxes[:, 4], tf.int32))),
        **{name: padded(values) for name, values in columns.items()},
    }
