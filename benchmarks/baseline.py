"""Plain tf.data on the source files, tuned as TensorFlow's guides advise.

The files' bytes are cached in memory, so the baseline pays for no reads, which liquid_tf does.
JPEGs use the fused crop and the fastest DCT. Images stay uint8, or go back to it after a resize.
"""

import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import tensorflow as tf
from job import CROP, RESIZED, Job, Loading, size_of

from liquid_tf.sources.listing import InputOptions
from liquid_tf.sources.read import read_input
from liquid_tf.storage.schema import Example, ImageLike
from liquid_tf.writing.encoding import read_content


def examples_in(images: Path, masks: Path | None) -> list[Example]:
    with tempfile.TemporaryDirectory() as scratch:
        return read_input(images, InputOptions(masks=masks), Path(scratch, "input")).examples


def _whole(file: tf.Tensor, channels: int = 3) -> tf.Tensor:
    return tf.io.decode_image(file, channels, expand_animations=False)


def _frames(image: tf.Tensor, *masks: tf.Tensor) -> Any:
    return _whole(image), *(_whole(mask, 1) for mask in masks)


def random_crop(*pictures: tf.Tensor) -> Any:
    room = tf.shape(pictures[0])[:2] - CROP + 1
    top, left = tf.unstack(tf.random.uniform([2], maxval=2**30, dtype=tf.int32) % room)
    return tuple(picture[top : top + CROP, left : left + CROP] for picture in pictures)


def random_flip(*pictures: tf.Tensor) -> Any:
    return tf.cond(
        tf.random.uniform([]) < 0.5,
        lambda: tuple(tf.reverse(picture, [1]) for picture in pictures),
        lambda: pictures,
    )


def _window(shape: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    return tf.image.sample_distorted_bounding_box(
        shape,
        tf.zeros([1, 0, 4]),
        min_object_covered=0,
        aspect_ratio_range=(3 / 4, 4 / 3),
        area_range=(0.08, 1),
        max_attempts=10,
        use_image_if_no_bounding_boxes=True,
    )[:2]


def _part(image: tf.Tensor) -> tf.Tensor:
    return tf.slice(image, *_window(tf.shape(image)))


def _resized(part: tf.Tensor) -> tuple[tf.Tensor]:
    image = tf.cast(tf.image.resize(part, (RESIZED, RESIZED)), tf.uint8)
    return (tf.image.random_flip_left_right(tf.ensure_shape(image, (RESIZED, RESIZED, 3))),)


def _imagenet(file: tf.Tensor, *_: tf.Tensor) -> tuple[tf.Tensor]:
    def fused() -> tf.Tensor:
        start, size = _window(tf.io.extract_jpeg_shape(file))
        part = tf.concat([start[:2], size[:2]], 0)
        return tf.io.decode_and_crop_jpeg(file, part, 3, dct_method="INTEGER_FAST")

    return _resized(tf.cond(tf.io.is_jpeg(file), fused, lambda: _part(_whole(file))))


def batched(examples: tf.data.Dataset, step: Callable[..., Any], size: int) -> tf.data.Dataset:
    dataset = examples.cache().shuffle(len(examples)).repeat()
    dataset = dataset.map(step, num_parallel_calls=tf.data.AUTOTUNE, deterministic=False)
    return dataset.batch(size, drop_remainder=True).prefetch(tf.data.AUTOTUNE)


def encoded_files(columns: Iterable[Iterable[ImageLike]]) -> tf.data.Dataset:
    return tf.data.Dataset.from_tensor_slices(tuple(list(map(read_content, c)) for c in columns))


_FROM_FILES: dict[str, Callable[..., Any]] = {
    "frames": _frames,
    "crops": lambda *files: random_crop(*_frames(*files)),
    "imagenet": _imagenet,
}
_FROM_PIXELS: dict[str, Callable[..., Any]] = {
    "frames": lambda *pictures: pictures,
    "crops": random_crop,
    "imagenet": lambda *pictures: _resized(_part(pictures[0])),
}


def plain_tf_data(examples: list[Example], workload: str, batch_size: int) -> tf.data.Dataset:
    each = [[file for file in (e.image, e.mask) if file is not None] for e in examples]
    return batched(encoded_files(zip(*each, strict=True)), _FROM_FILES[workload], batch_size)


def load(job: Job, folder: Path, raw: bool) -> Loading:
    """With `raw`, the cache holds decoded pixels."""
    examples, size = encoded_files(job.files), size_of(*job.files)
    if raw:
        examples = examples.map(_frames).cache()
        size = sum(int(tf.size(picture)) for example in examples for picture in example)
    plain = (_FROM_PIXELS if raw else _FROM_FILES)[job.workload]
    step = (lambda *parts: random_flip(*plain(*parts))) if job.flips else plain
    batches = batched(examples, step, job.batch_size)
    return Loading(iter(batches), size, f"TensorFlow {tf.__version__}")
