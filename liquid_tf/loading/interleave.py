"""`interleave`: the loader's decode stage, for a user's own stream of our records."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tensorflow as tf

from liquid_tf.errors import InputError
from liquid_tf.loading import pipeline
from liquid_tf.loading.crops import CropLike
from liquid_tf.loading.cursor import Cursor
from liquid_tf.loading.devices import choose_destination
from liquid_tf.loading.fetched import PIXELS, Fetched, Payloads
from liquid_tf.loading.geometry import Geometry, SizeLike
from liquid_tf.loading.options import Options, check_options
from liquid_tf.loading.recipe import FeaturesLike, Recipe
from liquid_tf.loading.targets import Targets
from liquid_tf.locations import PathLike, locate
from liquid_tf.native import ops
from liquid_tf.storage import record
from liquid_tf.storage.manifest import Manifest, read_manifest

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


def _collect(recipe: Recipe, claim: tf.Tensor, step: tf.Tensor, records: tf.Tensor) -> Fetched:
    batch_size, count = int(recipe.batch_size or 1), tf.size(records, tf.int64)
    places = tf.range(batch_size if recipe.remainder == "pad" else count, dtype=tf.int64)
    if recipe.remainder == "pad":
        records = tf.cond(
            count < batch_size, lambda: tf.gather(records, places % count), lambda: records
        )
    parsed = record.parse(records, recipe.schema)
    sizes = tf.cast(tf.stack([parsed["image/height"], parsed["image/width"]], axis=1), tf.int32)
    # Keyed by the place in the stream, so that repeated records get new crops.
    placements, size = recipe.place(claim[0], claim[1], step * batch_size + places, sizes)

    def payloads(part: str) -> Payloads:
        encoded = (parsed["image/format"] != "source") | (part == "mask")
        facts = (encoded, sizes, parsed["number"], parsed["name"], placements)
        return Payloads(*ops.liquid_collect(parsed[part], *facts)[:3])

    return Fetched(
        pixels={part: payloads(part) for part in PIXELS if part in recipe.parts},
        values={part: parsed[part] for part in ("label", *recipe.parts) if part not in PIXELS},
        image_sizes=sizes,
        orientations=tf.cast(parsed["image/orientation"], tf.int32),
        placements=placements,
        size=size,
        real=places < count,
    )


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
    check_options(options)
    manifest = read_manifest(locate(path))
    splits = manifest.splits.values()
    sizes = [split.image_size for split in splits]
    recipe = Recipe(
        manifest,
        batch_size,
        remainder,
        features,
        Geometry.of(image_size, crop, flip, antialias),
        targets,
        map_fn,
        stored_size=sizes[0] if sizes.count(sizes[0]) == len(sizes) else None,
        has_sources=any("source" in split.examples for split in splits),
    )
    if options.on_error != "fail":
        raise InputError(
            "interleave cannot replace records. Call ignore_errors() on yours instead."
        )
    if options.max_read_rate or options.cache_bytes or options.cache_folder:
        raise InputError(
            "interleave reads nothing itself, so it has no cache and no cap on reading. "
            "Leave those out of options, or use liquid_tf.dataset."
        )
    destination = choose_destination(device, recipe)

    def apply(records: tf.data.Dataset) -> tf.data.Dataset:
        if not tf.TensorSpec([], tf.string).is_compatible_with(records.element_spec):
            raise InputError(
                f"interleave takes single serialized records, but got {records.element_spec}. "
                "Apply it before any parsing or batching."
            )
        cursor = Cursor(seed, epochs=1)
        with tf.device("/CPU:0"):
            records = _with_known_length(records, manifest)
            batched = records.batch(batch_size or 1, drop_remainder=remainder == "drop")
            plans = cursor.attach(batched.enumerate())
        source = pipeline.Source(
            plans,
            lambda claim, batch: _collect(recipe, claim, *batch),
            cursor,
            full=remainder != "keep",
        )
        return pipeline.build(source, recipe, destination, options)

    return apply
