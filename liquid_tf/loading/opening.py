"""Opens a split: checks the arguments and shards, makes the index local, and starts an engine."""

import os
import random
import shutil
import tempfile
import weakref
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from liquid_tf.base import interrupts
from liquid_tf.base.errors import DamageError, InputError, check_choice, check_integer, data_loss
from liquid_tf.base.native import Fields
from liquid_tf.base.paths import Location, PathLike, file_sizes, locate
from liquid_tf.base.remote import CONNECTIONS, RemotePath
from liquid_tf.base.threads import cores
from liquid_tf.loading import cache
from liquid_tf.loading.augmentation import Augmentation, AugmentLike
from liquid_tf.loading.engine import Engine, start_remote_reads
from liquid_tf.loading.geometry import CropLike, Geometry, SizeLike
from liquid_tf.loading.options import Options, Targets, check_options
from liquid_tf.loading.order import SHUFFLES, Order, read_blocks, read_cumulative_weights
from liquid_tf.loading.recipe import FeaturesLike, Recipe
from liquid_tf.loading.request import request_fields
from liquid_tf.storage.index import read_index, scan_index
from liquid_tf.storage.manifest import Manifest, Split, read_manifest
from liquid_tf.storage.records import RECORD_TAIL
from liquid_tf.storage.schema import Schema
from liquid_tf.storage.splits import is_held_out


@dataclass(frozen=True, kw_only=True)
class Arguments:
    """Those of `dataset` that say what is loaded. Its docstring explains them."""

    path: PathLike
    split: str | None = None
    batch_size: int | None = 32
    remainder: str = "keep"
    features: FeaturesLike = None
    image_size: SizeLike = None
    crop: CropLike = None
    flip: bool = False
    antialias: bool = True
    interpolation: str = "bilinear"
    augment: AugmentLike = None
    dtype: Any = None
    targets: Targets = Targets()
    shuffle: bool | str | None = None
    sampling: str | None = None
    seed: int | None = None
    epochs: int | None = 1
    start_step: int = 0
    options: Options = Options()


@dataclass(frozen=True)
class Opened:
    """An engine, and what it was opened with."""

    engine: Engine
    recipe: Recipe
    order: Order  # Of length 0 if the caller hands over the records.
    arguments: Arguments

    @property
    def reads(self) -> bool:
        """It is false under `interleave`, where the user reads the records."""
        return self.order.length > 0

    @property
    def reshuffles(self) -> bool:
        """Whether each epoch has other examples at each step."""
        return bool(self.order.shuffle) or self.arguments.sampling is not None

    @property
    def lacks_seed(self) -> bool:
        """Whether another process would get other batches."""
        return self.arguments.seed is None and (self.reshuffles or self.recipe.geometry.is_random)

    @property
    def may_stall(self) -> bool:
        remote = isinstance(locate(self.arguments.path), RemotePath)
        return self.reads and (remote or bool(self.arguments.options.max_read_rate))


def check_shards(folder: Location, schema: Schema, split: Split) -> None:
    """Finds a missing or short shard now, and not an hour into training."""
    sizes = file_sizes(folder)
    for number, shard in enumerate(split.shards):
        path, size = folder / shard.name, sizes.get(shard.name)
        if size is not None and size >= shard.size:
            continue
        whole = 0
        for rows, _ in scan_index(folder, schema, split):
            last = rows[schema.parts[-1]]
            ends = rows["offset"] + last["offset"] + last["size"] + RECORD_TAIL
            whole += int(((rows["shard"] == number) & (ends <= (size or 0))).sum())
        cause = "is missing" if size is None else f"has {size} of its {shard.size} bytes"
        raise data_loss(
            f"{path} {cause}: record {whole} and those after it are lost.\n"
            f"Copy it again, or run `liquid-tf verify {folder}` to list all damage."
        )


def _copy_index(folder: Location, schema: Schema, split: Split, target: Path) -> None:
    """Puts the index into the folder `target`, unless a sound copy is there."""
    with suppress(FileNotFoundError, DamageError):
        for _ in read_index(target, schema, split):
            pass
        return
    try:
        # Under another name first, since other processes may share the folder.
        with tempfile.TemporaryDirectory(dir=target) as scratch:
            partial = Path(scratch, split.index)
            partial.touch(0o600)
            with partial.open("wb") as file:
                for _, rows in read_index(folder, schema, split):
                    file.write(rows.tobytes())
            partial.replace(target / split.index)
    except OSError as error:
        if error.errno is None:  # The server's, which names its file.
            raise
        raise OSError(
            f"The index of {folder} cannot be copied to {target}: {error.strerror}. Make room "
            "there, or pass another folder as Options(cache_folder=)."
        ) from None


def _remove_own_folder(folder: Path, owner: int) -> None:
    if os.getpid() == owner:  # A forked child leaves it to its parent.
        shutil.rmtree(folder, ignore_errors=True)


def _local_index(
    folder: Location, schema: Schema, split: Split, target: Path | None, held: ExitStack
) -> Path:
    """The folder that holds it. A remote one goes to `target`, or else to a temporary folder."""
    if isinstance(folder, Path):
        with (folder / split.index).open("rb") as file:  # Or each first use of a page would wait.
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_WILLNEED)
        return folder
    if target is None:
        target, owner = Path(tempfile.mkdtemp(prefix="liquid_tf-")), os.getpid()
        held.callback(_remove_own_folder, target, owner)
    _copy_index(folder, schema, split, target)
    return target


def _check_steps(order: Order, recipe: Recipe, epochs: int | None, start_step: int) -> None:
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
        return
    check_integer("epochs", epochs, 1, 2**31)
    if start_step > (steps := int(epochs) * order.steps_per_epoch):
        raise InputError(
            f"start_step={start_step} is past the {steps} steps of epochs={epochs}. Pass the "
            "epochs of the whole run, or epochs=None."
        )


def _recipe(arguments: Arguments, manifest: Manifest, splits: Sequence[Split]) -> Recipe:
    check_options(arguments.options)
    if arguments.seed is not None:
        check_integer("seed", arguments.seed, 0)
    geometry = Geometry.of(
        arguments.image_size,
        arguments.crop,
        arguments.flip,
        arguments.antialias,
        arguments.interpolation,
    )
    augmentation = Augmentation.of(arguments.augment, arguments.dtype)
    recipe = Recipe(
        manifest,
        tuple(splits),
        arguments.batch_size,
        arguments.remainder,
        arguments.features,
        replace(geometry, augmentation=augmentation),
        arguments.targets,
    )
    recipe.check_sizes()
    recipe.check_augmentation()
    return recipe


def _common_fields(
    arguments: Arguments, recipe: Recipe, order: Order, int32_on_host: bool = True
) -> Fields:
    return {
        **request_fields(recipe, order.length == 0, int32_on_host),
        "order": order.fields(),
        # From `random`, so that keras.utils.set_random_seed governs it.
        "seed": random.getrandbits(62) if arguments.seed is None else arguments.seed,
        "start_step": arguments.start_step,
        "threads": arguments.options.threads or cores(),
        "read_threads": CONNECTIONS,
    }


def open_records(arguments: Arguments) -> Opened:
    """For records of any split, which the caller reads."""
    manifest = read_manifest(locate(arguments.path))
    recipe = _recipe(arguments, manifest, list(manifest.splits.values()))
    order = Order(0, int(recipe.batch_size or 1), recipe.remainder)
    return Opened(Engine(_common_fields(arguments, recipe, order)), recipe, order, arguments)


def open_split(
    arguments: Arguments, workers: int = 1, local_workers: int = 1, int32_on_host: bool = True
) -> Opened:
    """`workers` share each epoch. The engine serves `local_workers` of them."""
    folder, options, sampling = locate(arguments.path), arguments.options, arguments.sampling
    manifest = read_manifest(folder)
    name = manifest.choose_split(arguments.split)
    split, schema = manifest.splits[name], manifest.schema
    recipe = _recipe(arguments, manifest, [split])
    check_choice("shuffle", arguments.shuffle, (None, *SHUFFLES))
    check_choice("sampling", sampling, (None, "weighted", "balanced"))
    shuffle = not is_held_out(name) if arguments.shuffle is None else arguments.shuffle
    if shuffle == "blocks" and sampling is not None:
        raise InputError(
            'sampling draws examples from anywhere, so it needs shuffle=True, not "blocks".'
        )
    order = Order(split.length, int(recipe.batch_size or 1), recipe.remainder, shuffle, workers)
    _check_steps(order, recipe, arguments.epochs, arguments.start_step)
    if options.on_error == "fail":
        check_shards(folder, schema, split)

    with ExitStack() as held:
        cache_folder = cache.own_folder(options, folder, name, split, held)
        index_folder = _local_index(folder, schema, split, cache_folder, held)
        if sampling is not None:
            weights = read_cumulative_weights(sampling, index_folder, recipe, split)
            order = replace(order, cumulative_weights=weights)
        if shuffle == "blocks":
            order = replace(order, blocks=read_blocks(index_folder, schema, split))
        remote = isinstance(folder, RemotePath)
        fields = {
            **_common_fields(arguments, recipe, order, int32_on_host),
            "index": {
                "path": index_folder / split.index,
                "rows": split.length,
                "columns": len(schema.parts),
                "salt": split.salt,
                "temporary": remote,
            },
            "storage": {
                "shards": [{"path": str(folder / s.name), "size": s.size} for s in split.shards],
                "remote": remote,
                "max_rate": float(options.max_read_rate or 0),
            },
            "cache": cache.cache_fields(split, options, cache_folder, workers / local_workers),
            "record_starts": order.blocks and order.blocks.record_starts,
            "skips_damage": options.on_error == "skip",
            "local_workers": local_workers,
        }
        engine = Engine(fields)
        weakref.finalize(engine, held.pop_all().close)
    if remote:
        start_remote_reads()
    # The engine has its own copy of the arrays.
    opened = Opened(engine, recipe, replace(order, cumulative_weights=None, blocks=None), arguments)
    if opened.may_stall:
        interrupts.watch()
    return opened
