"""Opens the examples to load: checks the arguments and the shards, and starts an engine."""

import random
import weakref
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

from liquid_tf.base import interrupts
from liquid_tf.base.errors import InputError, check_choice, check_integer
from liquid_tf.base.native import Fields
from liquid_tf.base.paths import locate
from liquid_tf.base.remote import CONNECTIONS
from liquid_tf.base.threads import cores
from liquid_tf.loading import cache
from liquid_tf.loading.augmentation import Augmentation, AugmentLike
from liquid_tf.loading.choosing import Choice, ExamplesLike, HasSelection, choose
from liquid_tf.loading.converter import convert_for
from liquid_tf.loading.engine import Engine, start_remote_reads
from liquid_tf.loading.geometry import CropLike, FlipLike, Geometry, SizeLike
from liquid_tf.loading.options import Options, Targets, check_options
from liquid_tf.loading.order import SHUFFLES, Order, cumulative_weights
from liquid_tf.loading.recipe import FeaturesLike, Recipe
from liquid_tf.loading.request import request_fields
from liquid_tf.loading.selection import Selection
from liquid_tf.loading.views import ViewsLike, geometries_of
from liquid_tf.storage.manifest import Manifest, Split, read_manifest
from liquid_tf.storage.splits import is_held_out


@dataclass(frozen=True, kw_only=True)
class Arguments:
    """Those of `dataset` that say what is loaded. Its docstring explains them."""

    path: ExamplesLike
    split: str | None = None
    batch_size: int | None = 32
    remainder: str = "keep"
    features: FeaturesLike = None
    image_size: SizeLike = None
    crop: CropLike = None
    flip: FlipLike = False
    antialias: bool = True
    interpolation: str = "bilinear"
    augment: AugmentLike = None
    views: ViewsLike = None
    dtype: Any = None
    targets: Targets = Targets()
    shuffle: bool | str | None = None
    sampling: str | None = None
    seed: int | None = None
    epochs: int | None = 1
    start_step: int = 0
    options: Options = Options()

    def of_first_view(self) -> "Arguments":
        """The same without `views`, but with the size, the crop and the flip of the first."""
        if not self.views:
            return self
        view = self.views[0]
        return replace(self, views=None, image_size=view.image_size, crop=view.crop, flip=view.flip)


@dataclass(frozen=True)
class Opened:
    """An engine, and what it was opened with."""

    engine: Engine
    recipe: Recipe
    order: Order  # Of length 0 if the caller hands over the records.
    arguments: Arguments
    selection: Selection | None = None  # None if the caller hands over the records.
    seeds_map_fn: bool = False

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
        draws = any(geometry.is_random for geometry in self.recipe.geometries)
        return self.arguments.seed is None and (self.reshuffles or draws or self.seeds_map_fn)

    @property
    def may_stall(self) -> bool:
        return self.selection is not None and (
            self.selection.is_remote or bool(self.arguments.options.max_read_rate)
        )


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
    geometry = replace(geometry, augmentation=augmentation)
    recipe = Recipe(
        manifest,
        tuple(splits),
        arguments.batch_size,
        arguments.remainder,
        arguments.features,
        geometry,
        arguments.targets,
        geometries_of(arguments.views, geometry, arguments.dtype),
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
    if isinstance(arguments.path, HasSelection | Mapping):
        raise InputError(
            "interleave takes the path of the dataset that your records come from. For Examples "
            "or a mix, use liquid_tf.dataset."
        )
    manifest = read_manifest(locate(arguments.path))
    recipe = _recipe(arguments, manifest, list(manifest.splits.values()))
    order = Order(0, int(recipe.batch_size or 1), recipe.remainder)
    return Opened(Engine(_common_fields(arguments, recipe, order)), recipe, order, arguments)


def _order(arguments: Arguments, choice: Choice, recipe: Recipe, workers: int) -> Order:
    """It lacks the tables that come from the index."""
    selection, shuffle, sampling = choice.selection, arguments.shuffle, arguments.sampling
    check_choice("shuffle", shuffle, (None, *SHUFFLES))
    check_choice("sampling", sampling, (None, "weighted", "balanced"))
    if choice.mixture and (shuffle == "blocks" or sampling is not None):
        raise InputError(
            "A mix draws its examples by its own weights, so it takes no sampling and no "
            'shuffle="blocks". For those, join the Examples with +.'
        )
    if shuffle == "blocks" and sampling is not None:
        raise InputError(
            'sampling draws examples from anywhere, so it needs shuffle=True, not "blocks".'
        )
    if shuffle is None:
        shuffle = not is_held_out(selection.split_name)
    batch_size = int(recipe.batch_size or 1)
    order = Order(
        selection.length, batch_size, recipe.remainder, shuffle, workers, mixture=choice.mixture
    )
    _check_steps(order, recipe, arguments.epochs, arguments.start_step)
    return order


def _check_original_sizes(selection: Selection, recipe: Recipe) -> None:
    """Joining drops "original_size" unless all have it, and a shrunken size must not replace it."""
    wanted = [name for name in ("original_size", "transform") if name in recipe.features]
    if not any(map(recipe.is_made, wanted)) or not recipe.is_made("original_size"):
        return
    for origin in selection.origins:
        if "original_size" in origin.schema.features:
            raise InputError(
                f'"{wanted[0]}" needs the original size of every image, but {origin} stores one '
                "and is joined with a dataset that does not. Load them apart, or convert all with "
                "max_size."
            )


def _storage_fields(selection: Selection, options: Options) -> Fields:
    shards = [
        {"path": str(origin.location / shard.name), "size": shard.size, "remote": origin.is_remote}
        for origin in selection.origins
        for shard in origin.split.shards
    ]
    return {"shards": shards, "max_rate": float(options.max_read_rate or 0)}


def open_split(
    arguments: Arguments, workers: int = 1, local_workers: int = 1, int32_on_host: bool = True
) -> Opened:
    """`workers` share each epoch. The engine serves `local_workers` of them."""
    choice, options = choose(arguments.path, arguments.split), arguments.options
    selection = choice.selection
    splits = selection.splits
    if selection.unconverted and (arguments.batch_size or 1) == 1:
        # A folder's size comes from a sample, so it is relied on only where batches need one.
        splits = tuple(replace(split, image_size=None) for split in splits)
    recipe = _recipe(arguments, selection.manifest, splits)
    _check_original_sizes(selection, recipe)
    order = _order(arguments, choice, recipe, workers)
    for origin in selection.origins:
        origin.check_complete(options.on_error)

    with ExitStack() as held:
        origins = tuple(cache.in_own_folder(options, each, held) for each in selection.origins)
        selection = replace(selection, origins=origins)
        tables = order  # The engine copies these arrays, so they are not kept.
        if arguments.sampling is not None:
            weights = cumulative_weights(arguments.sampling, selection, recipe)
            tables = replace(order, cumulative_weights=weights)
        if order.shuffle == "blocks":
            tables = replace(order, blocks=selection.blocks())
        fields = {
            **_common_fields(arguments, recipe, tables, int32_on_host),
            "catalog": selection.fields(recipe),
            "storage": _storage_fields(selection, options),
            "cache": cache.cache_fields(selection, options, workers / local_workers),
            "record_starts": tables.blocks and tables.blocks.record_starts,
            "record_ends": tables.blocks and tables.blocks.record_ends,
            "skips_damage": options.on_error == "skip",
            "local_workers": local_workers,
        }
        engine = Engine(fields)
        weakref.finalize(engine, held.pop_all().close)
    if selection.unconverted:
        convert_for(engine, selection, recipe)
    if selection.is_remote:
        start_remote_reads()
    opened = Opened(engine, recipe, order, arguments, selection)
    if opened.may_stall:
        interrupts.watch()
    return opened
