"""The host's part of decoding: `source` images, labels and boxes. Our own formats pass through."""

from typing import Any, NamedTuple

import tensorflow as tf

from liquid_tf import native, source_format
from liquid_tf.codec import encode
from liquid_tf.loading.fetched import Fetched
from liquid_tf.loading.reader import Reader
from liquid_tf.loading.recipe import Recipe
from liquid_tf.loading.values import finish_values


class Pending(NamedTuple):
    """Images or masks that have yet to be assembled."""

    excerpts: tf.Tensor
    ready: tf.Tensor
    slots: tf.Tensor


class Work(NamedTuple):
    """All that goes to the device which assembles the batch."""

    pixels: dict[str, Pending]
    values: dict[str, Any]  # The other features, finished, and "weight" if batches have one.
    placements: tf.Tensor
    size: tf.Tensor


def with_ready(pending: Pending, which: tf.Tensor, pixels: tf.Tensor) -> Pending:
    """Gives the slots at the indices `which` their finished `pixels`, which are flat."""
    ready = tf.reshape(tf.bitcast(pixels, tf.uint8), [-1])
    count = tf.size(which, tf.int64)
    size = tf.size(ready, tf.int64) // tf.maximum(count, 1)
    offsets = tf.size(pending.ready, tf.int64) + size * tf.range(count)
    ones = tf.ones_like(offsets)
    rows = [native.READY * ones, offsets, size * ones, tf.gather(pending.slots[:, 3], which)]
    slots = tf.tensor_scatter_nd_update(pending.slots, which[:, None], tf.stack(rows, axis=1))
    if pending.ready.shape != [0]:
        ready = tf.concat([pending.ready, ready], axis=0)
    return Pending(pending.excerpts, ready, slots)


def _decode_sources(
    recipe: Recipe, fetched: Fetched, which: tf.Tensor, reader: Reader | None
) -> tf.Tensor:
    """The finished pixels of the `source` images at the indices `which`, flat."""
    images, dtype = fetched.pixels["image"], tf.as_dtype(recipe.schema.dtype)
    placements, orientations = fetched.placements, fetched.orientations
    to_repack = fetched.repack if reader is not None and reader.repacks else None
    jpeg = source_format.is_jpeg(images.whole)
    cropped = jpeg & (orientations == 1)
    if to_repack is not None:
        cropped &= ~to_repack
    sizes = tf.where(orientations[:, None] >= 5, fetched.image_sizes[:, ::-1], fetched.image_sizes)
    windows = tf.where(
        cropped[:, None],
        source_format.covering_windows(placements[:, :4], sizes),
        tf.pad(sizes, [[0, 0], [2, 0]]),
    )
    placements -= tf.pad(windows[:, :2], [[0, 0], [0, 7]])

    def repack(i: tf.Tensor, whole: tf.Tensor) -> tf.Tensor:
        assert reader is not None
        size = fetched.image_sizes[i]
        unmoved = tf.concat([[0, 0], size, [0, 0], size, [0]], axis=0)
        upright = native.ops.liquid_place(whole, orientations[i], unmoved, size, filter=0)
        return reader.keep(images.slots[i, 3], encode(upright, "packed"))

    def decode_one(n: tf.Tensor, done: tf.TensorArray) -> tuple[tf.Tensor, tf.TensorArray]:
        i = which[n]
        with tf.name_scope("liquid_decode_source"):
            part = source_format.decode_part(
                images.whole[i], jpeg[i], windows[i], recipe.schema.channels, dtype
            )
        placed = native.ops.liquid_place(
            part, orientations[i], placements[i], fetched.size, filter=recipe.geometry.filter
        )
        one = 1
        if to_repack is not None:  # The count depends on it, or TensorFlow would prune it.
            one = tf.cast(tf.cond(to_repack[i], lambda: repack(i, part), lambda: True), tf.int32)
        return n + one, done.write(n, tf.reshape(placed, [-1]))

    count = tf.size(which)
    start = (0, tf.TensorArray(dtype, count, element_shape=[None], infer_shape=False))
    return tf.while_loop(lambda n, _: n < count, decode_one, start)[1].concat()


def decode_on_host(recipe: Recipe, fetched: Fetched, reader: Reader | None) -> Work:
    pixels = {
        part: Pending(payloads.excerpts, tf.zeros([0], tf.uint8), payloads.slots)
        for part, payloads in fetched.pixels.items()
    }
    if recipe.has_sources and "image" in pixels:
        which = tf.where(pixels["image"].slots[:, 0] == native.SOURCE)[:, 0]
        pixels["image"] = with_ready(
            pixels["image"], which, _decode_sources(recipe, fetched, which, reader)
        )
    return Work(pixels, finish_values(recipe, fetched), fetched.placements, fetched.size)
