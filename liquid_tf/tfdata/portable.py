"""`preprocess` in TensorFlow's standard ops, for models that are served without liquid_tf.

It repeats the integer arithmetic of custom_ops/geometry, for images of any size.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from liquid_tf.loading import transforms as t
from liquid_tf.loading.geometry import CenterCrop, Geometry, Letterbox

_BLUR_BITS = 16


class _Axis(NamedTuple):
    """`inputs` samples from `start` become `outputs`, of which `count` from `first` are kept."""

    start: Any
    inputs: Any
    outputs: Any
    first: Any
    count: Any


class _Taps(NamedTuple):
    """For each output sample, a row of input positions and a row of their integer weights."""

    positions: tf.Tensor
    weights: tf.Tensor


def _real(value: Any) -> tf.Tensor:
    return tf.cast(value, tf.float64)


def _integer(value: Any) -> tf.Tensor:
    return tf.cast(value, tf.int64)


def _fitted(shape: tf.Tensor, room: tf.Tensor, fraction: float = 1) -> tf.Tensor:
    """The largest size with the proportions of `shape` that fits `room`, times `fraction`."""
    scale = tf.constant(fraction, tf.float64) * tf.reduce_min(_real(room) / _real(shape))
    return tf.clip_by_value(_integer(scale * _real(shape) + 0.5), 1, room)


def _axes(geometry: Geometry, image: tf.Tensor, slot: tf.Tensor) -> list[_Axis]:
    """Down and across, for an image and a slot of these sizes, as in geometry/crop.cc."""
    crop, zeros = geometry.crop, tf.zeros_like(image)
    both = _Axis(zeros, image, slot, zeros, slot)
    if isinstance(crop, Letterbox):
        both = both._replace(outputs=_fitted(image, slot), count=_fitted(image, slot))
    elif isinstance(crop, CenterCrop) and crop.resize is None:
        window = _fitted(slot, image, crop.fraction)
        both = both._replace(start=(image - window) // 2, inputs=window)
    elif isinstance(crop, CenterCrop):
        resized = tf.constant(crop.resize, tf.int64)
        if isinstance(crop.resize, int):
            resized = tf.minimum(image * resized // tf.reduce_min(image), tf.int32.max)
        count = tf.minimum(resized, slot)
        first = _integer(tf.round(_real(resized - count) / 2))
        both = both._replace(outputs=resized, first=first, count=count)
    return [_Axis(*(pair[i] for pair in both)) for i in range(2)]


def _kept(axis: _Axis) -> tf.Tensor:
    """A column of the output samples that are kept."""
    return (axis.first + tf.range(axis.count))[:, tf.newaxis]


def _bilinear(axis: _Axis, antialias: bool, bits: int) -> _Taps:
    step = 2 * axis.outputs
    centre = (2 * _kept(axis) + 1) * axis.inputs - axis.outputs
    reach = tf.maximum(2 * axis.inputs, step) if antialias else step
    positions = (centre - reach) // step + 1 + tf.range((2 * reach + step - 1) // step)
    heights = tf.maximum(reach - tf.abs(positions * step - centre), 0)
    sums = tf.cumsum(heights * _integer((positions >= 0) & (positions < axis.inputs)), axis=1)
    given = (sums * 2**bits + sums[:, -1:] // 2) // sums[:, -1:]
    return _Taps(positions, given - tf.pad(given[:, :-1], [(0, 0), (1, 0)]))


def _bicubic(axis: _Axis, antialias: bool, bits: int) -> _Taps:
    scale = _real(axis.inputs) / _real(axis.outputs)
    stretch = tf.maximum(scale, 1) if antialias else tf.ones_like(scale)
    centre = (_real(_kept(axis)) + 0.5) * scale
    first = tf.maximum(_integer(centre - 2 * stretch + 0.5), 0)
    positions = first + tf.range(_integer(4 * stretch) + 2)
    x = tf.abs((_real(positions) - centre + 0.5) * (1 / stretch))
    heights = tf.where(x < 1, (1.5 * x - 2.5) * x * x + 1, (((x - 5) * x + 8) * x - 4) * -0.5)
    heights *= _real((x < 2) & (positions < axis.inputs))
    weights = heights / tf.cumsum(heights, axis=1)[:, -1:] * 2**bits
    return _Taps(positions, _integer(weights + 0.5 * tf.sign(weights)))


def _blend(values: tf.Tensor, taps: _Taps, axis: int, bits: int) -> tf.Tensor:
    """Filters along `axis`, and rounds `bits` away. It takes a tap at a time, to save memory."""
    shape = (-1, 1, 1) if axis == 0 else (1, -1, 1)

    def products(tap: Any) -> tf.Tensor:
        picked = tf.gather(values, taps.positions[:, tap], axis=axis)
        return _integer(picked) * tf.reshape(taps.weights[:, tap], shape)

    _, sums = tf.while_loop(
        lambda tap, _: tap < tf.shape(taps.weights)[1],
        lambda tap, sums: (tap + 1, sums + products(tap)),
        (tf.constant(1), products(0) + 2 ** (bits - 1)),
        shape_invariants=(tf.TensorShape([]), tf.TensorShape([None] * 3)),
        parallel_iterations=1,
    )
    return tf.bitwise.right_shift(sums, bits)


def _resize(image: tf.Tensor, geometry: Geometry, axes: Sequence[_Axis]) -> tf.Tensor:
    if geometry.interpolation == "nearest":
        for number, axis in enumerate(axes):
            under = (2 * _kept(axis)[:, 0] + 1) * axis.inputs // (2 * axis.outputs)
            image = tf.gather(image, axis.start + under, axis=number)
        return image

    bicubic, deep = geometry.interpolation == "bicubic", image.dtype == tf.uint16
    bits = (22 if bicubic else 14) + 8 * deep

    def one_pass(values: tf.Tensor, number: int, dropped_bits: int) -> tf.Tensor:
        axis = axes[number]
        taps = (_bicubic if bicubic else _bilinear)(axis, geometry.antialias, bits)
        positions = axis.start + tf.clip_by_value(taps.positions, 0, axis.inputs - 1)
        values = _blend(values, _Taps(positions, taps.weights), number, dropped_bits)
        return tf.clip_by_value(values, 0, image.dtype.max) if bicubic else values

    if not bicubic:  # Seven bits below the point survive the first pass.
        return tf.cast(one_pass(one_pass(image, 0, bits - 7), 1, bits + 7), image.dtype)
    fewer_rows, fewer_columns = (axis.inputs - axis.outputs for axis in axes)
    resized = tf.cond(
        (fewer_rows > 0) & (fewer_rows > 2 * fewer_columns),
        lambda: one_pass(one_pass(image, 0, bits), 1, bits),
        lambda: one_pass(one_pass(image, 1, bits), 0, bits),
    )
    return tf.cast(resized, image.dtype)


def place(image: tf.Tensor, geometry: Geometry) -> tf.Tensor:
    """Crops, resizes and pads a [height, width, channels] image."""
    if geometry.size is None:
        return image
    slot = tf.constant(geometry.size, tf.int64)
    axes = _axes(geometry, tf.shape(image, tf.int64)[:2], slot)
    spare = slot - tf.stack([axis.count for axis in axes])
    margins = tf.pad(tf.stack([spare // 2, spare - spare // 2], axis=1), [(0, 1), (0, 0)])
    return tf.pad(_resize(image, geometry, axes), margins)


def _blur(image: tf.Tensor, blur: Any) -> tf.Tensor:
    values = image
    for axis, size in enumerate(reversed(blur.kernel_size)):
        offsets = np.arange(size) - size // 2
        shares = np.exp(-0.5 * (offsets / blur.sigma[0]) ** 2)
        weights = np.round(shares / shares.sum() * 2**_BLUR_BITS).astype(np.int64)
        last = tf.shape(image, tf.int64)[axis] - 1
        # The image is mirrored at its edges, which are not repeated.
        positions = (tf.range(last + 1)[:, tf.newaxis] + offsets) % tf.maximum(2 * last, 1)
        taps = _Taps(last - tf.abs(last - positions), tf.constant(weights[np.newaxis]))
        values = _blend(values, taps, axis, 1 if axis == 0 else 2 * _BLUR_BITS - 1)
    return tf.saturate_cast(values, image.dtype)


def _transform(image: tf.Tensor, transform: t.Transform) -> tf.Tensor:
    if getattr(transform, "p", 1) == 0:
        return image
    match transform:
        case t.RandomApply():
            for each in transform.transforms:
                image = _transform(image, each)
            return image
        case t.RandomVerticalFlip():
            return tf.reverse(image, [0])
        case t.RandomGrayscale() if image.shape[2] == 3:
            shares = tf.cast(image, tf.int32) * [19589, 38470, 7471] // 256
            grey = tf.reduce_sum(shares, axis=2, keepdims=True) // 256
            return tf.cast(tf.tile(grey, [1, 1, 3]), image.dtype)
        case t.RandomSolarize():
            inverted = tf.cast(image, tf.float32) >= transform.threshold
            return tf.where(inverted, tf.bitwise.invert(image), image)
        case t.GaussianBlur():
            return _blur(image, transform)
        case t.RandomGrayscale() | t.Normalize():
            return image
    raise NotImplementedError(f"{type(transform).__name__} has no portable form.")


def augment(image: tf.Tensor, geometry: Geometry) -> tf.Tensor:
    """Applies the geometry's augmentation, none of which is random."""
    augmentation, shape = geometry.augmentation, image.shape
    for transform in augmentation.transforms:
        image = tf.ensure_shape(_transform(image, transform), shape)
    if augmentation.dtype is None:
        return image
    scale, bias = (
        each.astype(np.float32) for each in augmentation.scale_and_bias(image.dtype.name)
    )
    return tf.cast(tf.cast(image, tf.float32) * scale + bias, augmentation.dtype)
