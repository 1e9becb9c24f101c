"""The entry points that give batches: `dataset`, `interleave` and `distribute`."""

import os
import random
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import tensorflow as tf

from liquid_tf.base import tf_compat
from liquid_tf.base.errors import InputError, check_choice
from liquid_tf.base.paths import PathLike
from liquid_tf.loading.augmentation import AugmentLike
from liquid_tf.loading.choosing import ExamplesLike
from liquid_tf.loading.geometry import CropLike, FlipLike, SizeLike
from liquid_tf.loading.opening import Arguments, Opened, open_records, open_split
from liquid_tf.loading.options import Options, Targets
from liquid_tf.loading.order import worker_of
from liquid_tf.loading.recipe import FeaturesLike
from liquid_tf.loading.views import ViewsLike
from liquid_tf.storage.manifest import Manifest
from liquid_tf.tfdata.batches import Batches, batches_of, check_eager
from liquid_tf.tfdata.devices import choose_gpu, gpu_number
from liquid_tf.tfdata.engine_ops import EngineOps, hold_request, takes_seed
from liquid_tf.tfdata.iterator import Delivery, GpuIterator, HostIterator


def check_seed(opened: Opened) -> None:
    if opened.lacks_seed and (opened.arguments.start_step or opened.order.workers > 1):
        raise InputError(
            "Pass seed= with shard= or start_step=, so that every process has the same order."
        )
    # A strategy may shard any dataset, and nothing tells us when it does.
    if (
        opened.reshuffles
        and opened.arguments.seed is None
        and tf_compat.is_one_of_several_workers()
    ):
        raise InputError(
            "This process is one of several workers. Pass seed=, so that all have the same order."
        )


def dataset(
    path: ExamplesLike,
    *,
    split: str | None = None,
    batch_size: int | None = 32,
    remainder: str = "keep",
    features: FeaturesLike = None,
    image_size: SizeLike = None,
    crop: CropLike = None,
    flip: FlipLike = False,
    antialias: bool = True,
    interpolation: str = "bilinear",
    augment: AugmentLike = None,
    views: ViewsLike = None,
    dtype: Any = None,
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

    Example:
        train = liquid_tf.dataset("data", image_size=224, crop="random_resized", flip=True)
        model.fit(train, epochs=10)

    Args:
        path: A dataset, which may be remote, such as gs://bucket/data. Or a folder of images,
            `Examples`, or a dict of any of those and their weights.
        split: The split to load. The default is the only one, or else "train".
        batch_size: The number of examples in each worker's batch. None gives single examples.
        remainder: What to do with an epoch's last examples: "keep" a short batch, "drop" it, or
            "pad" it. With "pad", batches end with a sample weight, which is 0 in the padding.
        features: The names to load: "image", "label", "mask", "boxes", "iscrowd", "name", "index",
            "original_size", "transform", or an extra feature or part. Give one, or any nest of
            them. The default is the image and its target.
        image_size: The (height, width) of the output. None keeps the stored size.
        crop: The window to take: "center", "random", "random_resized", "letterbox", or one of
            their objects. None resizes the whole image.
        flip: Whether to mirror half of the examples, left to right. "always" mirrors all.
        antialias: Whether shrinking blends all pixels, as in Pillow and torchvision. Without it,
            images are resized as by `tf.image.resize`, which skips pixels.
        interpolation: "bilinear", "bicubic" or "nearest". Masks always take the nearest pixel.
        augment: A list of objects from `liquid_tf.augment`. They apply in order, after the flip.
        views: A list of `View` objects, in place of `image_size`, `crop` and `flip`. "image" is
            then a tuple with a batch for each view, as is every other part.
        dtype: "float32" gives the images as unscaled floats, as Keras's folder loader does.
        targets: The form of labels, masks and boxes.
        shuffle: Whether to shuffle. It is on by default, except in validation and test splits.
            "blocks" reads long runs of records, for storage where small reads are slow.
        sampling: "weighted" draws examples by their stored weight. "balanced" draws all classes
            equally often.
        seed: An integer that fixes the order, the crops and the augmentation.
        epochs: The number of epochs in one pass. With None, a pass never ends.
        start_step: The number of batches that the first pass leaves out. They are not read.
        shard: This worker's (index, count).
        map_fn: A function to run on each batch, as in `Dataset.map`, where it was decoded.
            If it has a parameter named `seed`, that gets the batch's seed for stateless random ops.
        device: Where to decode: "auto", "cpu", "gpu", or a name such as "gpu:1".
        options: The threads, the cache, a cap on reading, and what to do about damage.

    Returns:
        Batches whose images are [batch, height, width, channels]. Those are uint8 or uint16, unless
        `Normalize` or `dtype` makes them floats.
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
        interpolation=interpolation,
        augment=augment,
        views=views,
        dtype=dtype,
        targets=targets,
        shuffle=shuffle,
        sampling=sampling,
        seed=seed,
        epochs=epochs,
        start_step=start_step,
        options=options,
    )
    worker, workers = worker_of(shard)
    opened = replace(open_split(arguments, workers), seeds_map_fn=takes_seed(map_fn))
    check_seed(opened)
    ops = EngineOps(opened, hold_request(opened), worker, map_fn=map_fn)
    shared = workers > 1 or tf_compat.is_one_of_several_workers()
    return batches_of(ops, shared=shared, gpu=choose_gpu(device))


def _with_known_length(records: tf.data.Dataset, manifest: Manifest) -> tf.data.Dataset:
    """tf.data cannot count a TFRecordDataset, but the manifest can, if nothing has filtered it."""
    files = tf_compat.tfrecord_files(records)
    if files is None or files.cardinality() < 0:
        return records
    counts = {s.name: s.records for split in manifest.splits.values() for s in split.shards}
    names = [Path(os.fsdecode(name)).name for name in files.as_numpy_iterator()]
    if not counts.keys() >= set(names):
        return records
    return records.apply(tf.data.experimental.assert_cardinality(sum(counts[n] for n in names)))


def interleave(
    path: PathLike,
    *,
    batch_size: int | None = 32,
    remainder: str = "keep",
    features: FeaturesLike = None,
    image_size: SizeLike = None,
    crop: CropLike = None,
    flip: FlipLike = False,
    antialias: bool = True,
    interpolation: str = "bilinear",
    augment: AugmentLike = None,
    views: ViewsLike = None,
    dtype: Any = None,
    targets: Targets = Targets(),
    seed: int | None = None,
    map_fn: Callable[..., Any] | None = None,
    device: str = "auto",
    options: Options = Options(),
) -> Callable[[tf.data.Dataset], tf.data.Dataset]:
    """Returns a transformation that decodes your own stream of a dataset's records into batches.

    The batches keep the order of the records. `path` is the dataset that those come from, and the
    other arguments are those of `dataset`. Of `options`, only `threads` applies.

    Example:
        records = tf.data.TFRecordDataset(tf.io.gfile.glob("data/train-*.tfrecord"))
        batches = records.apply(liquid_tf.interleave("data", batch_size=64))
    """
    check_eager("interleave")
    arguments = Arguments(
        path=path,
        batch_size=batch_size,
        remainder=remainder,
        features=features,
        image_size=image_size,
        crop=crop,
        flip=flip,
        antialias=antialias,
        interpolation=interpolation,
        augment=augment,
        views=views,
        dtype=dtype,
        targets=targets,
        seed=seed,
        options=options,
    )
    manifest = open_records(arguments).recipe.manifest
    if options.on_error != "fail":
        raise InputError(
            "interleave cannot replace records. Call ignore_errors() on yours instead."
        )
    if options.max_read_rate or options.cache_bytes or options.cache_folder:
        raise InputError(
            "interleave reads nothing itself, so it has no cache and no cap on reading. "
            "Leave those out of options, or use liquid_tf.dataset."
        )
    gpu = choose_gpu(device)

    def apply(records: tf.data.Dataset) -> tf.data.Dataset:
        if not tf.TensorSpec([], tf.string).is_compatible_with(records.element_spec):
            raise InputError(
                f"interleave takes single serialized records, but got {records.element_spec}. "
                "Apply it before any parsing or batching."
            )
        check_eager("interleave")
        opened = open_records(arguments)  # Each stream counts its own passes.
        with tf.device("/CPU:0"):
            records = _with_known_length(records, manifest)
            batched = records.batch(batch_size or 1, drop_remainder=remainder == "drop")
        ops = EngineOps(opened, hold_request(opened), records=batched, map_fn=map_fn)
        return batches_of(ops, shared=False, gpu=gpu)

    return apply


class Distributed(tf_compat.DistributedDatasetsFromFunction):
    """A distributed dataset that knows its shards. Only `iter` takes the GPU path."""

    shards: list[Batches]
    _tickets: tf.data.Dataset | None = None
    _delivery: Delivery

    def deliver_to_gpus(self, strategy: tf.distribute.Strategy) -> None:
        pipelines = [shard.pipeline for shard in self.shards]
        deliverers = [pipeline.deliverer() for pipeline in pipelines]

        def deliver(*tickets: Any) -> Any:
            batches = [each(*own) for each, own in zip(deliverers, tickets, strict=True)]
            return strategy.experimental_distribute_values_from_function(
                lambda context: batches[context.replica_id_in_sync_group]
            )

        with tf.device("/CPU:0"):
            self._tickets = tf.data.Dataset.zip(tuple(p.for_iterators(p.gpu) for p in pipelines))
        self._delivery = Delivery(deliver, self._tickets.element_spec, self.element_spec)

    def __iter__(self) -> Any:
        if self._tickets is None or not tf.executing_eagerly():
            return super().__iter__()
        with tf.device("/CPU:0"):
            return GpuIterator(self._delivery, HostIterator(self._tickets))


def _replica_gpus(strategy: tf.distribute.Strategy, device: str) -> list[int | None]:
    """Where each of this process's replicas decodes."""
    check_choice("device", device, ("auto", "cpu", "gpu"))
    homes = strategy.extended.worker_devices
    mirrored = isinstance(strategy, tf.distribute.MirroredStrategy)
    if device == "gpu" and not mirrored:
        raise InputError('device="gpu" needs MirroredStrategy. Others decode on the CPU.')
    gpus = [gpu_number(home) if mirrored else None for home in homes]
    if device == "gpu" and None in gpus:
        raise InputError(f'device="gpu", but a replica is on {homes[gpus.index(None)]}.')
    return [None] * len(homes) if None in gpus or choose_gpu(device) is None else gpus


def distribute(
    strategy: tf.distribute.Strategy, path: ExamplesLike, **arguments: Any
) -> tf.distribute.DistributedDataset:
    """Calls `dataset(path, **arguments)` for each replica, so `batch_size` is each replica's.

    Under `MirroredStrategy` each replica's GPU helps to decode its share. Under other strategies
    each worker decodes on its CPU, and a shuffle needs a `seed`. The replicas of one process share
    its threads, one cache, and one cap on reading.

    Example:
        train = liquid_tf.distribute(strategy, "data", image_size=224, remainder="drop")
    """
    check_eager("distribute")
    if "shard" in arguments:
        raise InputError("distribute gives each replica its shard. Leave out shard=.")
    gpus = _replica_gpus(strategy, str(arguments.pop("device", "auto")).lower())
    map_fn: Callable[..., Any] | None = arguments.pop("map_fn", None)
    given, replicas = Arguments(path=path, **arguments), strategy.num_replicas_in_sync
    in_one_process = len(gpus) == replicas
    if in_one_process and given.seed is None:
        given = replace(given, seed=random.getrandbits(62))
    opened = replace(open_split(given, replicas, len(gpus)), seeds_map_fn=takes_seed(map_fn))
    check_seed(opened)
    request, shards = hold_request(opened), []

    def for_worker(context: tf.distribute.InputContext) -> tf.data.Dataset:
        local = replicas // context.num_input_pipelines
        first = context.input_pipeline_id * local
        for i in range(local):
            ops = EngineOps(opened, request, first + i, map_fn=map_fn)
            shards.append(batches_of(ops, shared=not in_one_process, gpu=gpus[i % len(gpus)]))
        own = [shard.pipeline.as_branch() for shard in shards[-local:]]
        if local == 1:
            return own[0]
        return tf.data.Dataset.choose_from_datasets(own, tf.data.Dataset.range(local).repeat())

    # Fetching to the device pulls a batch, and so uses up an epoch, when an iterator is made.
    on_demand = tf.distribute.InputOptions(experimental_fetch_to_device=False)
    distributed = strategy.distribute_datasets_from_function(for_worker, on_demand)
    distributed.__class__ = Distributed
    distributed.shards = shards
    tf_compat.set_cardinality(distributed, int(shards[0].cardinality()))
    if None not in gpus:
        distributed.deliver_to_gpus(strategy)
    return distributed
