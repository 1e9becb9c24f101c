"""What a batch should look like: the checked arguments that `dataset` and `interleave` share."""

from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from liquid_tf.base.errors import InputError, check_choice, check_integer
from liquid_tf.loading.geometry import Geometry
from liquid_tf.loading.moving import check_geometry, needs_floats, output_type
from liquid_tf.loading.options import Targets, id_table
from liquid_tf.storage.manifest import Manifest, Split
from liquid_tf.storage.parts import IMAGE, Part
from liquid_tf.storage.schema import Feature, Schema

# A name, or tuples, lists and dicts of names, to any depth.
FeaturesLike = Sequence[Any] | Mapping[Any, Any] | str | None
REMAINDERS = ("keep", "drop", "pad")
# The features that the loader makes. A stored one of the same name takes its place.
MADE_FEATURES = ("index", "original_size", "transform")
# The fields of `Targets` that have no effect unless one of these features is loaded.
_NEEDED_FEATURES = {
    "label_mode": ("label",),
    "label_smoothing": ("label",),
    "max_boxes": ("boxes",),
    "min_visibility": ("boxes",),
}


def map_names(function: Callable[[Any], Any], nest: Any) -> Any:
    """The same nest, of each name's result. Lists become tuples, as tf.data needs."""
    if isinstance(nest, Mapping):
        return {key: map_names(function, each) for key, each in nest.items()}
    if isinstance(nest, Set):
        raise InputError(f"features needs an order, so pass a tuple and not the set {nest!r}.")
    if isinstance(nest, str | bytes) or not isinstance(nest, Iterable):
        return function(nest)
    results = [map_names(function, each) for each in nest]
    return type(nest)(*results) if hasattr(nest, "_fields") else tuple(results)


@dataclass(frozen=True)
class Recipe:
    manifest: Manifest
    splits: tuple[Split, ...]  # Those whose examples may come.
    batch_size: int | None
    remainder: str
    asked_features: FeaturesLike
    geometry: Geometry
    targets: Targets
    views: tuple[Geometry, ...] = ()  # If there are any, they take the place of `geometry`.

    def __post_init__(self) -> None:
        if self.batch_size is not None:
            check_integer("batch_size", self.batch_size, 1, 2**24)
        check_choice("remainder", self.remainder, REMAINDERS)
        if not self.features:
            raise InputError('features is empty. Pass names, such as ("image", "name").')
        if not isinstance(self.targets, Targets):
            raise InputError(f"targets must be a liquid_tf.Targets, but is {self.targets!r}.")
        for name, loaded in _NEEDED_FEATURES.items():
            is_set = getattr(self.targets, name) != getattr(Targets, name)
            if is_set and not set(loaded) & {*self.features, *self.parts}:
                raise InputError(
                    f'{name} applies to the feature "{loaded[0]}", which is not loaded.'
                )
        if self.targets.class_weight and not {"label", "mask"} & set(self.features):
            raise InputError('class_weight needs the feature "label" or "mask".')
        if self.views and self.targets.class_weight and self.weighs_pixels:
            raise InputError(
                "class_weight cannot weigh the pixels of masks with views, since a batch has one "
                "sample weight. Weigh them in the loss."
            )
        if self.schema.target and "label" in self.features:
            self._check_target()
        if "mask" in self.features:
            highest = max([self.ignore_value or 0, *(self.targets.class_map or {}).values()])
            if highest >= self.mask_ids:
                raise InputError(
                    f"The masks are {self.schema.mask_dtype}, which cannot hold {highest}."
                )

    def _check_target(self) -> None:
        targets, several = self.targets, self.schema.has_several_labels
        refused = {
            "class_weight": targets.class_weight and not self.weighs_pixels,
            "label_smoothing": targets.label_smoothing and not several,
            "label_mode": targets.label_mode != "int" and not several,
        }
        for name in filter(refused.get, refused):
            have = "several labels" if several else "real-valued labels"
            raise InputError(f"{name} needs one class for each example, but these have {have}.")

    def check_sizes(self) -> None:
        """Refuses batches that could not be stacked."""
        keeps_size = any(geometry.size is None for geometry in self.geometries)
        mixed = self.has_pixels and keeps_size and self.largest_size is None
        if mixed and (self.batch_size or 1) > 1:
            raise InputError(
                "The images differ in size. Pass image_size=(height, width) to give them one size, "
                "or batch_size=None to get them one at a time."
            )

    def check_augmentation(self) -> None:
        """Refuses transforms that make no sense for these images or these features."""
        for part in self.typed_parts:
            for geometry in self.geometries:
                check_geometry(part, geometry, self.size_of(geometry))
            types = {output_type(part, geometry) for geometry in self.geometries}
            if len(types) > 1 and needs_floats(part, self.geometries):
                raise InputError(
                    f"All views of the floats in {part.name!r} must have one type, but have "
                    f"{sorted(types)}. Put Normalize in the augment beside views."
                )
        first = self.schema.typed_parts[0]
        if first not in self.typed_parts:  # The draws for all other parts are those for it.
            for geometry in self.geometries:
                size = self.size_of(geometry)
                geometry.augmentation.check_images(size, first.channels, first.dtype, True)
        images = [part.name for part in self.typed_parts if part.kind == IMAGE]
        for mixer in self.geometry.augmentation.mixers:
            name = type(mixer).__name__
            if (self.batch_size or 1) == 1:
                raise InputError(f"{name} mixes within a batch, so batch_size must be at least 2.")
            for feature in self.features:
                is_target = self.follows_geometry(feature) or "label" not in self.features
                if is_target and feature not in (*images, "name"):
                    raise InputError(
                        f'{name} mixes images and their labels, but cannot mix "{feature}". '
                        "Leave one of them out."
                    )
            if mixer.num_classes not in (None, self.classes):
                raise InputError(
                    f"{name} has num_classes={mixer.num_classes}, but the dataset has "
                    f"{self.classes}. Leave num_classes out."
                )

    @property
    def geometries(self) -> tuple[Geometry, ...]:
        return self.views or (self.geometry,)

    @property
    def mixes(self) -> bool:
        return bool(self.geometry.augmentation.mixers)

    @property
    def schema(self) -> Schema:
        return self.manifest.schema

    @cached_property
    def nest(self) -> Any:
        """The names, nested as a batch is."""

        known = tuple(dict.fromkeys((*self.schema.features, *MADE_FEATURES)))

        def checked(name: str) -> str:
            check_choice("A feature of this dataset", name, known)
            return str(name)

        if self.asked_features is not None:
            return map_names(checked, self.asked_features)
        image, target = self.schema.features[:2]  # The richest.
        if self.schema.typed_part(target) not in self.schema.extra_parts:
            return image if target == "name" else (image, target)
        parts = self.schema.typed_parts
        inputs = [part.name for part in parts if part.kind == IMAGE and not part.target]
        targets = [part.name for part in parts if part.name not in inputs]
        groups = [names[0] if len(names) == 1 else tuple(names) for names in (inputs, targets)]
        return tuple(groups) if targets else groups[0]

    @cached_property
    def features(self) -> tuple[str, ...]:
        """Each name once, in the order of the nest."""
        names: dict[str, None] = {}
        map_names(names.setdefault, self.nest)
        return tuple(names)

    def is_made(self, feature: str) -> bool:
        return feature in MADE_FEATURES and feature not in self.schema.features

    def follows_geometry(self, feature: str) -> bool:
        """Whether each view has its own."""
        is_typed = self.schema.typed_part(feature) is not None
        return (
            is_typed or feature == "iscrowd" or (feature == "transform" and self.is_made(feature))
        )

    @property
    def original_size_column(self) -> str | None:
        """Where "transform" finds the size that it starts from, if `max_size` has stored one."""
        stored = Feature("original_size", "int64", (2,))
        is_loaded = "transform" in self.features and self.is_made("transform")
        return stored.part if is_loaded and stored in self.schema.extra_features else None

    @cached_property
    def typed_parts(self) -> tuple[Part, ...]:
        """Those that must be fetched. The boxes decide which rows are left of what each box has."""
        wanted, parts = set(self.features), self.schema.typed_parts
        if "iscrowd" in wanted or any(part.per_box and part.name in wanted for part in parts):
            wanted.add("boxes")
        return tuple(part for part in parts if part.name in wanted)

    @cached_property
    def parts(self) -> tuple[str, ...]:
        """The columns that must be fetched."""
        listed = {each.name: each.part for each in self.schema.listed_features}
        wanted = {listed.get(name, name) for name in self.features}
        wanted |= {part.column for part in self.typed_parts}
        return tuple(
            column for column in self.schema.parts if column in {*wanted, self.original_size_column}
        )

    @property
    def has_pixels(self) -> bool:
        """Whether anything is loaded that the geometry applies to."""
        return any(map(self.follows_geometry, self.features)) or self.mixes

    @property
    def largest_size(self) -> Sequence[int] | None:
        """Of the splits whose images share a size."""
        sizes = [split.image_size for split in self.splits if split.image_size]
        return max(sizes, key=lambda size: size[0] * size[1], default=None)

    @cached_property
    def promised_size(self) -> tuple[int, ...] | None:
        """The size that every image must have, because some batches take it as their own."""
        keeps_size = any(geometry.size is None for geometry in self.geometries)
        sizes = {tuple(split.image_size or ()) for split in self.splits}
        return (sizes.pop() or None) if keeps_size and len(sizes) == 1 else None

    def size_of(self, geometry: Geometry) -> tuple[int | None, ...]:
        """Of a batch's images, as far as it is known in advance."""
        stored = self.largest_size
        if stored is None or any(split.image_size != stored for split in self.splits):
            return geometry.size or (None, None)
        return geometry.size or tuple(stored)

    @cached_property
    def class_ids(self) -> np.ndarray:
        """The id that each stored label gets."""
        return id_table(self.targets, len(self.manifest.class_names))

    @property
    def classes(self) -> int:
        return int(self.class_ids.max(initial=-1)) + 1

    @property
    def has_soft_labels(self) -> bool:
        """Whether a label is a row with a share for each class."""
        targets = self.targets
        return targets.label_mode == "categorical" or targets.label_smoothing > 0 or self.mixes

    @property
    def mask_ids(self) -> int:
        return int(np.iinfo(self.schema.mask_dtype or "uint8").max) + 1

    @property
    def ignore_value(self) -> int | None:
        """The value that pads masks and weighs 0. Binary masks have none: their padding is 0."""
        if self.targets.ignore_value is not None:
            return int(self.targets.ignore_value)
        return None if self.manifest.binary_masks else self.mask_ids - 1

    @property
    def weighs_pixels(self) -> bool:
        """Whether sample weights go with the mask: it is the first target that is asked for."""
        return next((name for name in self.features if name in ("mask", "label")), None) == "mask"
