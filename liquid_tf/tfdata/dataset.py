"""`dataset`: a stored dataset as batches."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from liquid_tf.errors import InputError
from liquid_tf.loading.crops import CropLike
from liquid_tf.loading.geometry import SizeLike
from liquid_tf.loading.opening import Arguments, Opened, open_split
from liquid_tf.loading.options import Options
from liquid_tf.loading.order import worker_of
from liquid_tf.loading.recipe import FeaturesLike
from liquid_tf.loading.targets import Targets
from liquid_tf.locations import PathLike
from liquid_tf.tfdata import compat
from liquid_tf.tfdata.batches import batches_of, check_eager
from liquid_tf.tfdata.devices import choose_gpu
from liquid_tf.tfdata.source import Source, hold_request


def check_seed(opened: Opened) -> None:
    if opened.lacks_seed and (opened.arguments.start_step or opened.order.workers > 1):
        raise InputError(
            "Pass seed= with shard= or start_step=, so that every process has the same order."
        )
    # A strategy may shard any dataset, and nothing tells us when it does.
    if opened.reshuffles and opened.arguments.seed is None and compat.is_one_of_several_workers():
        raise InputError(
            "This process is one of several workers. Pass seed=, so that all have the same order."
        )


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
            features. One name, or any nest of tuples and dicts of them. By
            default the image and its target.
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
    check_eager("dataset")
    arguments = Arguments(
        path=path,
        split=split,
        batch_size=batch_size,
        remainder=remainder,
        features=features,
        image_size=image_size,
        crop=crop,
        flip=flip,
        antialias=antialias,
        targets=targets,
        shuffle=shuffle,
        sampling=sampling,
        seed=seed,
        epochs=epochs,
        start_step=start_step,
        options=options,
    )
    worker, workers = worker_of(shard)
    opened = open_split(arguments, workers)
    check_seed(opened)
    source = Source(opened, hold_request(opened), worker, map_fn=map_fn)
    shared = workers > 1 or compat.is_one_of_several_workers()
    return batches_of(source, shared=shared, gpu=choose_gpu(device))
