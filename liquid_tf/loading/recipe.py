"""What a batch should look like: the checked arguments that `dataset` and `interleave` share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from liquid_tf.errors import InputError, check_choice, check_integer
from liquid_tf.loading.geometry import Geometry
from liquid_tf.loading.targets import Targets
from liquid_tf.storage.features import RESERVED_NAMES
from liquid_tf.storage.manifest import Feature, Manifest, Schema

FeaturesLike = Sequence[str] | str | None


@dataclass(frozen=True)
class Recipe:
    manifest: Manifest
    batch_size: int | None
    remainder: str
    asked_features: FeaturesLike
    geometry: Geometry
    targets: Targets
    map_fn: Callable[..., Any] | None
    stored_size: Sequence[int] | None  # If all images that may come share it.
    has_sources: bool

    def __post_init__(self) -> None:
        if self.batch_size is not None:
            check_integer("batch_size", self.batch_size, 1, 2**24)
        check_choice("remainder", self.remainder, ("keep", "drop", "pad"))
        if not self.features:
            raise InputError('features is empty. Pass names, such as ("image", "name").')
        for name in self.features:
            check_choice("A feature of this dataset", name, self.schema.features)
        if not isinstance(self.targets, Targets):
            raise InputError(f"targets must be a liquid_tf.Targets, but is {self.targets!r}.")
        if self.targets.label_mode != "int" and "label" not in self.features:
            raise InputError('label_mode applies to the feature "label", which is not loaded.')
        if self.targets.class_weight and not {"label", "mask"} & set(self.features):
            raise InputError('class_weight needs the feature "label" or "mask".')
        if "mask" in self.features:
            highest = max([self.ignore_value, *(self.targets.class_map or {}).values()])
            if highest >= self.mask_ids:
                raise InputError(
                    f"The masks are {self.schema.mask_dtype}, which cannot hold {highest}."
                )

    @property
    def schema(self) -> Schema:
        return self.manifest.schema

    @property
    def features(self) -> tuple[str, ...]:
        if self.asked_features is None:  # The image and its richest target.
            return tuple(name for name in self.schema.features[:2] if name != "name")
        if isinstance(self.asked_features, str):
            return (self.asked_features,)
        return tuple(self.asked_features)

    @property
    def further(self) -> tuple[Feature, ...]:
        return tuple(each for each in self.schema.further if each.name in self.features)

    @property
    def parts(self) -> tuple[str, ...]:
        """Those of the schema's parts that must be fetched."""
        wanted = {name for name in self.features if name in RESERVED_NAMES}
        wanted.update(feature.part for feature in self.further)
        if "iscrowd" in wanted:  # The crop decides which boxes are left.
            wanted.add("boxes")
        return tuple(part for part in self.schema.parts if part in wanted)

    @property
    def host_reason(self) -> str | None:
        """Why batches cannot be assembled on another device, if they cannot."""
        loaded = [Feature("name", "string", ())] * ("name" in self.features) + list(self.further)
        for feature in loaded:
            if feature.dtype == "string" or feature.is_ragged:
                kind = "a string" if feature.dtype == "string" else "ragged"
                return f'The feature "{feature.name}" is {kind}, which only the host can hold.'
        return None

    @property
    def is_bare(self) -> bool:
        """Whether a batch is one tensor, and not a tuple of one."""
        asked = self.asked_features
        return len(self.features) == 1 and (asked is None or isinstance(asked, str))

    @property
    def size(self) -> Sequence[int | None]:
        return self.geometry.size or self.stored_size or (None, None)

    def place(self, seed: Any, epoch: Any, tickets: Any, image_sizes: Any) -> tuple[Any, Any]:
        """As Geometry.draw, except that sizes need not agree when nothing has a size."""
        geometry = self.geometry
        if not {"image", "mask", "boxes"} & set(self.parts):
            geometry = Geometry.of(1, None, False, False)
        return geometry.draw(seed, epoch, tickets, image_sizes)

    @property
    def mask_ids(self) -> int:
        return int(np.iinfo(self.schema.mask_dtype or "uint8").max) + 1

    @property
    def ignore_value(self) -> int:
        given = self.targets.ignore_value
        return self.mask_ids - 1 if given is None else int(given)

    @property
    def weighs_pixels(self) -> bool:
        """Whether sample weights go with the mask: it is the first target that is asked for."""
        return next((name for name in self.features if name in ("mask", "label")), None) == "mask"
