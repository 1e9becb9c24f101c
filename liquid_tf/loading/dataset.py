"""`dataset`: a stored dataset as batches."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import tensorflow as tf

from liquid_tf.errors import InputError, check_choice, check_integer
from liquid_tf.loading import pipeline
from liquid_tf.loading.blocks import Blocks
from liquid_tf.loading.crops import CropLike
from liquid_tf.loading.cursor import Cursor
from liquid_tf.loading.devices import choose_destination
from liquid_tf.loading.fetch import Fetcher
from liquid_tf.loading.geometry import Geometry, SizeLike
from liquid_tf.loading.options import Options, check_options
from liquid_tf.loading.order import Order
from liquid_tf.loading.reader import open_reader
from liquid_tf.loading.recipe import FeaturesLike, Recipe
from liquid_tf.loading.sampling import cumulative_weights
from liquid_tf.loading.targets import Targets
from liquid_tf.locations import PathLike, locate
from liquid_tf.storage.manifest import read_manifest

_HELD_OUT = ("val", "test", "eval", "dev")


def _worker(shard: Sequence[int] | None) -> tuple[int, int]:
    if shard is None:
        return 0, 1
    if not isinstance(shard, Sequence) or len(shard) != 2:
        raise InputError(f"shard must be (index, count), but is {shard!r}.")
    check_integer("The count of shard", shard[1], 1, 2**20)
    check_integer("The index of shard", shard[0], 0, shard[1] - 1)
    return int(shard[0]), int(shard[1])


def _steps(order: Order, recipe: Recipe, epochs: int | None, start_step: int) -> int | None:
    """The steps of a whole pass."""
    if order.steps_per_epoch == 0:
        raise InputError(
            f'remainder="drop" leaves nothing of {order.length} examples in batches of '
            f"{order.batch_size * order.workers}. Pass a smaller batch_size."
        )
    if recipe.batch_size is None and not order.batches_are_full:
        raise InputError(
            f"{order.workers} workers cannot have equal shares of {order.length} single examples. "
            'Pass remainder="drop" or "pad".'
        )
    check_integer("start_step", start_step, 0)
    if epochs is None:
        return None
    check_integer("epochs", epochs, 1, 2**31)
    steps = int(epochs) * order.steps_per_epoch
    if start_step > steps:
        raise InputError(
            f"start_step={start_step} is past the {steps} steps of epochs={epochs}. Pass the "
            "epochs of the whole run, or epochs=None."
        )
    return steps


def dataset(
    path: PathLike,
    *,
    split: str | None = None,
    batch_size: int | None = 32,
    remainder: str = "keep",
    features: FeaturesLike = None,
    image_size: SizeLike = None,
    crop: CropLike = None,
    flip: bool = False,
    antialias: bool = False,
    targets: Targets = Targets(),
    shuffle: bool | str | None = None,
    sampling: str | None = None,
    seed: int | None = None,
    epochs: int | None = 1,
    start_step: int = 0,
    shard: Sequence[int] | None = None,
    map_fn: Callable[..., Any] | None = None,
    device: str = "auto",
    options: Options = Options(),
) -> tf.data.Dataset:
    """Loads a dataset. Each new pass over the result has the next epoch's order and crops.

    docs/loading.md has the details.

    Args:
        path: The dataset's folder, which may be remote, such as gs://bucket/data.
        split: By default the only one, or "train".
        batch_size: For each worker. None gives single examples.
        remainder: For an epoch's last examples: "keep" a short batch, "drop" it, or "pad" it.
            With "pad", batches end with a sample weight, which is 0 in the padding.
        features: Of "image", "label", "mask", "boxes", "iscrowd", "name" and the dataset's further
            features. By default the image and its target.
        image_size: (height, width). None keeps the stored size.
        crop: None resizes the whole image. Otherwise "center", "random", "random_resized",
            "letterbox", or one of their objects.
        flip: Mirrors half of the examples, left to right.
        antialias: Reduces as Pillow does, and not as `tf.image.resize` does by default.
        targets: The form of labels, masks and boxes.
        shuffle: By default on, except in validation and test splits. "blocks" reads long runs of
            records, for storage that punishes small reads.
        sampling: "weighted" draws examples by their stored weight, "balanced" all classes equally.
        seed: Fixes the order and the crops.
        epochs: How many one pass has. None never ends.
        start_step: Leaves out that many batches at the start of the first pass, at no cost.
        shard: (index, count) of this worker.
        map_fn: Runs on each batch, as in `Dataset.map`, on the device that decoded it.
        device: Where to decode: "auto", "cpu", "gpu", or one such as "gpu:1".
        options: Threads, a cache, a cap on reading, and what to do about damage.

    Returns:
        Batches with images as uint8 or uint16 [batch, height, width, channels].
    """
    arguments = dict(locals())
    check_options(options)
    folder = locate(path)
    manifest = read_manifest(folder)
    name = manifest.choose_split(split)
    stored = manifest.splits[name]
    geometry = Geometry.of(image_size, crop, flip, antialias)
    has_sources = "source" in stored.examples
    recipe = Recipe(
        manifest,
        batch_size,
        remainder,
        features,
        geometry,
        targets,
        map_fn,
        stored.image_size,
        has_sources,
    )
    check_choice("shuffle", shuffle, (None, False, True, "blocks"))
    shuffle = not name.startswith(_HELD_OUT) if shuffle is None else shuffle
    if shuffle == "blocks" and sampling is not None:
        raise InputError(
            'sampling draws examples from anywhere, so it needs shuffle=True, not "blocks".'
        )
    order = Order(stored.length, int(batch_size or 1), remainder, bool(shuffle), *_worker(shard))
    steps = _steps(order, recipe, epochs, start_step)
    lacks_seed = seed is None and (shuffle or geometry.is_random or sampling is not None)
    if lacks_seed and (start_step or order.workers > 1):
        raise InputError(
            "Pass seed= with shard= or start_step=, so that every process has the same order."
        )

    reader = open_reader(folder, name, recipe, options, order.workers)
    order = replace(order, cumulative_weights=cumulative_weights(sampling, reader, recipe))
    if shuffle == "blocks":
        order = replace(order, blocks=Blocks(reader, order.batch_size * order.workers))
    cursor, destination = Cursor(seed, epochs, start_step), choose_destination(device, recipe)
    fetcher = Fetcher(reader, recipe, order, on_host=not destination.decodes)
    with tf.device("/CPU:0"):
        plans = pipeline.map_aside(cursor.steps(steps), fetcher.wait)
    source = pipeline.Source(
        plans,
        fetcher.fetch,
        cursor,
        full=order.batches_are_full,
        resumable=not lacks_seed,
        skipped=fetcher.skipped,
        reader=reader,
        arguments=arguments,
    )
    return pipeline.build(source, recipe, destination, options)
