"""The manifest: the one file that makes a folder a dataset. It is written last."""

import json
from dataclasses import asdict, dataclass
from typing import Any

import google_crc32c
import numpy as np

from liquid_tf.errors import InputError, data_loss
from liquid_tf.locations import Location
from liquid_tf.storage import rules
from liquid_tf.storage.typed import typed

FORMAT_VERSION = 1
MANIFEST = "manifest.json"


@dataclass(frozen=True)
class Feature:
    """A further number, string or array that every example has."""

    name: str
    dtype: str  # NumPy's name for it, or "string".
    shape: tuple[int | None, ...]  # The first is None where the examples differ in it.

    @property
    def part(self) -> str:
        return f"features/{self.name}"

    @property
    def is_ragged(self) -> bool:
        return None in self.shape

    @property
    def kind(self) -> str:
        """Such as "int64" or "float32[any, 2]"."""
        sides = ", ".join("any" if side is None else str(side) for side in self.shape)
        return f"{self.dtype}[{sides}]" if self.shape else self.dtype


@dataclass(frozen=True)
class Schema:
    """What every example of a dataset has."""

    channels: int
    dtype: str
    mask_dtype: str | None = None
    labels: bool = False
    boxes: bool = False
    iscrowd: bool = False
    further: tuple[Feature, ...] = ()  # Sorted by name.

    @property
    def pixel_bytes(self) -> int:
        return self.channels * np.dtype(self.dtype).itemsize

    @property
    def _targets(self) -> list[str]:
        return ["mask"] * bool(self.mask_dtype) + ["boxes"] * self.boxes

    @property
    def parts(self) -> tuple[str, ...]:
        """The features that the index locates, in the order of a row."""
        further = (feature.part for feature in self.further)
        return ("name", "image", *self._targets, *["iscrowd"] * self.iscrowd, *further)

    @property
    def features(self) -> tuple[str, ...]:
        """What can be loaded. The richest target comes second."""
        own = ("image", *self._targets, *["label"] * self.labels, "name")
        return (*own, *["iscrowd"] * self.iscrowd, *(feature.name for feature in self.further))


@dataclass(frozen=True)
class Shard:
    name: str
    size: int
    records: int


@dataclass(frozen=True)
class Split:
    index: str
    salt: int  # In every row's checksum, so that another dataset's index does not pass.
    shards: list[Shard]
    image_size: list[int] | None  # If all images share it.
    examples: dict[str, int]  # By format.
    stored_bytes: dict[str, int]  # By format, and for "mask".
    input_bytes: dict[str, int]  # Of the files or arrays that those came from.

    @property
    def length(self) -> int:
        return sum(shard.records for shard in self.shards)

    @property
    def size(self) -> int:
        return sum(shard.size for shard in self.shards)

    @property
    def mix(self) -> dict[str, float]:
        """Each format's share of the examples."""
        return {name: count / self.length for name, count in self.examples.items()}


@dataclass(frozen=True)
class Manifest:
    schema: Schema
    class_names: list[str]
    splits: dict[str, Split]
    category_ids: list[int] | None = None  # COCO's id of each label.

    @property
    def category_labels(self) -> dict[int, int] | None:
        """The label of each of COCO's ids."""
        ids = self.category_ids
        return None if ids is None else {id: label for label, id in enumerate(ids)}

    def to_json(self) -> str:
        content = {"format_version": FORMAT_VERSION, **asdict(self)}
        if labels := self.category_labels:
            content["category_labels"] = {str(id): label for id, label in labels.items()}
        return json.dumps({**content, "checksum": _checksum(content)}, indent=1) + "\n"

    def choose_split(self, name: str | None) -> str:
        """The split that a user means: without a name, the only one, or else "train"."""
        if name is None and len(self.splits) == 1:
            return next(iter(self.splits))
        wanted = "train" if name is None else str(name).lower()
        if wanted not in self.splits:
            known = ", ".join(map(repr, self.splits))
            raise InputError(f"The dataset has no split {wanted!r}. Pass split= one of {known}.")
        return wanted


def _checksum(content: dict[str, Any]) -> int:
    return google_crc32c.value(json.dumps(content, sort_keys=True).encode())


def read_manifest(folder: Location) -> Manifest:
    path = folder / MANIFEST
    if not path.is_file():
        cause = f"has no {MANIFEST}" if folder.exists() else "does not exist"
        raise InputError(
            f"{folder} {cause}, so it is not a finished dataset. Make one with "
            "`liquid-tf convert --input=IMAGES --output=DATASET`, and pass its folder."
        )
    try:
        content = json.loads(path.read_bytes())
        sound = content.pop("checksum") == _checksum(content)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        sound = False
    if not sound:
        raise data_loss(f"{path} is damaged, was edited, or is not liquid_tf's.")
    version = content.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, and this liquid_tf reads up to "
            f"{FORMAT_VERSION}. Upgrade liquid_tf."
        )
    try:
        rules.require(version == FORMAT_VERSION, "format_version", version)
        manifest: Manifest = typed(Manifest, content, "it")
        rules.check(manifest)
    except ValueError as error:
        raise data_loss(f"{path} is malformed, though its checksum holds: {error}.") from None
    return manifest
