"""`interleave`: the loader's decode stage, for a user's own stream of our records."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tensorflow as tf

from liquid_tf.errors import InputError
from liquid_tf.loading.crops import CropLike
from liquid_tf.loading.geometry import SizeLike
from liquid_tf.loading.opening import Arguments, open_records
from liquid_tf.loading.options import Options
from liquid_tf.loading.recipe import FeaturesLike
from liquid_tf.loading.targets import Targets
from liquid_tf.locations import PathLike
from liquid_tf.storage.manifest import Manifest
from liquid_tf.tfdata.batches import batches_of, check_eager
from liquid_tf.tfdata.devices import choose_gpu
from liquid_tf.tfdata.source import Source, hold_request

_KEEP_THE_COUNT = ("_ShuffleDataset", "_PrefetchDataset", "_OptionsDataset", "CacheDataset")


def _with_known_length(records: tf.data.Dataset, manifest: Manifest) -> tf.data.Dataset:
    """tf.data cannot count a TFRecordDataset, but the manifest can, if nothing has filtered it."""
    source = records
    while type(source).__name__ in _KEEP_THE_COUNT:
        (source,) = source._inputs()
    files = getattr(source, "_filenames", None)
    if not isinstance(source, tf.data.TFRecordDataset) or files is None or files.cardinality() < 0:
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
    flip: bool = False,
    antialias: bool = False,
    targets: Targets = Targets(),
    seed: int | None = None,
    map_fn: Callable[..., Any] | None = None,
    device: str = "auto",
    options: Options = Options(),
) -> Callable[[tf.data.Dataset], tf.data.Dataset]:
    """A transformation from serialized records to batches, decoded on the CPU and the GPU at once.

        records = tf.data.TFRecordDataset(tf.io.gfile.glob("data/train-*.tfrecord"))
        batches = records.apply(liquid_tf.interleave("data", batch_size=64))

    The batches keep the order of the records. `path` is the dataset that those come from, and the
    other arguments are those of `dataset`. Of `options`, only `threads` applies.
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
        source = Source(opened, hold_request(opened), records=batched, map_fn=map_fn)
        return batches_of(source, shared=False, gpu=gpu)

    return apply
