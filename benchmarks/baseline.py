"""Plain tf.data on the source files, tuned as TensorFlow's guides advise.

The files' bytes are cached in memory, so the baseline pays for no reads, which liquid_tf does.
JPEGs use the fused crop and the fastest DCT. Images stay uint8, or go back to it after a resize.
"""

import tempfile
from pathlib import Path
from typing import Any

import tensorflow as tf

from liquid_tf.example import Example
from liquid_tf.sources.listing import Reading
from liquid_tf.sources.read import read_input
from liquid_tf.writing.encoding import content

CROP, RESIZED = 512, 224


def examples_in(images: Path, masks: Path | None) -> list[Example]:
    with tempfile.TemporaryDirectory() as scratch:
        return read_input(images, Reading(masks=masks), Path(scratch, "input")).examples


def _whole(file: tf.Tensor, channels: int = 3) -> tf.Tensor:
    return tf.io.decode_image(file, channels, expand_animations=False)


def _frames(image: tf.Tensor, *masks: tf.Tensor) -> Any:
    return _whole(image), *(_whole(mask, 1) for mask in masks)


def _crops(*files: tf.Tensor) -> Any:
    pictures = _frames(*files)
    room = tf.shape(pictures[0])[:2] - CROP + 1
    top, left = tf.unstack(tf.random.uniform([2], maxval=2**30, dtype=tf.int32) % room)
    return tuple(picture[top : top + CROP, left : left + CROP] for picture in pictures)


def _imagenet(file: tf.Tensor, *_: tf.Tensor) -> tf.Tensor:
    def window(shape: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return tf.image.sample_distorted_bounding_box(
            shape,
            tf.zeros([1, 0, 4]),
            min_object_covered=0,
            aspect_ratio_range=(3 / 4, 4 / 3),
            area_range=(0.08, 1),
            max_attempts=10,
            use_image_if_no_bounding_boxes=True,
        )[:2]

    def fused() -> tf.Tensor:
        start, size = window(tf.io.extract_jpeg_shape(file))
        part = tf.concat([start[:2], size[:2]], 0)
        return tf.io.decode_and_crop_jpeg(file, part, 3, dct_method="INTEGER_FAST")

    def decoded_first() -> tf.Tensor:
        image = _whole(file)
        return tf.slice(image, *window(tf.shape(image)))

    image = tf.image.resize(tf.cond(tf.io.is_jpeg(file), fused, decoded_first), (RESIZED, RESIZED))
    return tf.image.random_flip_left_right(tf.cast(image, tf.uint8))


def plain_tf_data(examples: list[Example], workload: str, batch_size: int) -> tf.data.Dataset:
    each = [[content(file) for file in (e.image, e.mask) if file is not None] for e in examples]
    files = tuple(map(list, zip(*each, strict=True)))
    step = {"frames": _frames, "crops": _crops, "imagenet": _imagenet}[workload]
    dataset = tf.data.Dataset.from_tensor_slices(files).cache().shuffle(len(examples)).repeat()
    dataset = dataset.map(step, num_parallel_calls=tf.data.AUTOTUNE, deterministic=False)
    return dataset.batch(batch_size, drop_remainder=True).prefetch(tf.data.AUTOTUNE)
