"""The manifest: the one file that makes a folder a dataset. It is written last."""

import json
import math
import os
import re
from dataclasses import asdict, dataclass, field, replace
from typing import Annotated, Any

import google_crc32c
import msgspec
import numpy as np
from msgspec import Meta

from liquid_tf.base import native
from liquid_tf.base.errors import InputError, data_loss
from liquid_tf.base.paths import Location
from liquid_tf.images.formats import FORMATS, MASK_FORMAT
from liquid_tf.images.pixels import SAMPLE_TYPES, check_channels, is_float
from liquid_tf.storage.parts import IMAGE, MAP, MOST_SCALE, POINTS, Part, are_pairs
from liquid_tf.storage.schema import EXTRA_FEATURES_KEY, Schema, is_feature_name

FORMAT_VERSION = 2
# All that this release can read. docs/storage.md says what each means.
_FORMAT_CAPABILITIES = {name for format in FORMATS.values() for name in format.capabilities}
CAPABILITIES = frozenset({*_FORMAT_CAPABILITIES, "parts"})
MANIFEST = "manifest.json"
_MOST_BYTES = 256 << 20  # Enough for ten million class names.
_Colour = Annotated[str, Meta(pattern=r"\A[0-9a-f]{6}\Z")]
_Counts = dict[str, Annotated[int, Meta(gt=0, le=2**63 - 1)]]


@dataclass(frozen=True)
class Shard:
    name: str
    size: Annotated[int, Meta(gt=0, lt=2**48)]
    records: Annotated[int, Meta(gt=0, lt=2**32)]


@dataclass(frozen=True)
class Split:
    index: str
    salt: Annotated[int, Meta(ge=0, lt=2**32)]  # Makes another dataset's index fail its checksums.
    shards: Annotated[list[Shard], Meta(min_length=1)]
    image_size: list[int] | None  # If all images share it.
    examples: _Counts  # By format.
    stored_bytes: _Counts  # By format for the first image, and by column for other pixels.
    input_bytes: _Counts  # The size of the files or arrays that those were made from.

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
    splits: Annotated[dict[str, Split], Meta(min_length=1)]
    category_ids: list[int] | None = None  # COCO's id of each label.
    # The masks have only 0 and their type's largest value, which is the object and not ignored.
    binary_masks: bool = False
    # Files of ours that no reader needs: the list of skipped files, and indexes from before the
    # last append. They are named so that a later conversion may delete them.
    other_files: list[str] = field(default_factory=list)
    capabilities: list[str] = field(default_factory=list)  # What a reader needs.
    # The options that `convert` shrank the images with, which an append must repeat.
    max_size: Annotated[int, Meta(gt=0)] | None = None
    quality: Annotated[int, Meta(gt=0)] | None = None
    # After a remix, whose input is not the user's files: their bytes for an average example.
    remixed_file_bytes: Annotated[int, Meta(gt=0)] | None = None
    # The id of each colour in the masks' palettes or colour map, which later masks must agree with.
    mask_colours: dict[_Colour, int] = field(default_factory=dict)

    @property
    def mean_file_bytes(self) -> int:
        """The mean size of the image files, or the arrays, that the dataset was first made from."""
        splits = self.splits.values()
        total = sum(split.input_bytes.get(name, 0) for split in splits for name in FORMATS)
        return self.remixed_file_bytes or math.ceil(total / sum(s.length for s in splits))

    @property
    def category_labels(self) -> dict[int, int] | None:
        """The label of each of COCO's ids."""
        ids = self.category_ids
        return None if ids is None else {id: label for label, id in enumerate(ids)}

    @property
    def files(self) -> set[str]:
        """The name of every file that belongs to the dataset, except the manifest itself."""
        shards = {shard.name for split in self.splits.values() for shard in split.shards}
        return shards | {split.index for split in self.splits.values()} | set(self.other_files)

    def to_json(self) -> str:
        content = {"format_version": FORMAT_VERSION, **asdict(self)}
        content["schema"] = self.schema.to_json()
        for optional in (
            "binary_masks",
            "other_files",
            "max_size",
            "quality",
            "remixed_file_bytes",
            "mask_colours",
        ):
            if not content[optional]:
                del content[optional]
        if labels := self.category_labels:
            content["category_labels"] = {str(id): label for id, label in labels.items()}
        return json.dumps({**content, "checksum": _checksum(content)}, indent=1) + "\n"

    def with_capabilities(self) -> "Manifest":
        """Lists what a reader needs for these splits, if this release wrote some of the records."""
        formats = [FORMATS[name] for split in self.splits.values() for name in split.examples]
        if self.schema.mask_dtype:
            formats.append(MASK_FORMAT)
        needed = {name for format in formats for name in format.capabilities}
        if self.schema.extra_parts or self.schema.target or is_float(self.schema.dtype):
            needed |= {"parts", *_FORMAT_CAPABILITIES}  # Such a part may have any tiled format.
        return replace(self, capabilities=sorted(needed))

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
    return parse_manifest(manifest_text(path), path)


def manifest_text(path: Location) -> bytes:
    if (size := path.stat().st_size) > _MOST_BYTES:
        raise data_loss(f"{path} has {size} bytes, past a manifest's limit of 256 MiB.")
    return path.read_bytes()


def parse_manifest(text: bytes, path: Location) -> Manifest:
    try:
        content = json.loads(text, object_hook=lambda own: dict(sorted(own.items())))
        intact = content.pop("checksum") == _checksum(content)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        intact = False
    if not intact:
        raise data_loss(f"{path} is damaged, was edited, or is not liquid_tf's.")
    version = content.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, and this liquid_tf reads up to "
            f"{FORMAT_VERSION}. Upgrade liquid_tf."
        )
    needed = content.get("capabilities")
    if isinstance(needed, list) and (lacking := {*map(str, needed)} - CAPABILITIES):
        names = ", ".join(f"{name!r:.40}" for name in sorted(lacking)[:10])
        raise InputError(
            f"{path} needs capabilities that this liquid_tf lacks: {names}. Upgrade liquid_tf."
        )
    try:
        _require(type(version) is int and version >= 1, "format_version", version)
        if isinstance(schema := content.get("schema"), dict):
            schema["extra_features"] = schema.pop(EXTRA_FEATURES_KEY, [])
        manifest = msgspec.convert(content, Manifest)
        _check_values(manifest)
    except (ValueError, msgspec.ValidationError) as error:
        raise data_loss(f"{path} is malformed, though its checksum holds: {error}.") from None
    return manifest


_SAMPLES = ("uint8", "uint16")
_VALUES = {"string", *(np.dtype(code).name for code in "?bBhHiIqQefd")}


def _require(condition: object, key: str, value: object) -> None:
    if not condition:
        raise ValueError(f"{key} holds {value!r:.40}")


def _is_file_name(name: str) -> bool:
    """A path would let a dataset from elsewhere read, or have us write, outside its folder."""
    return bool(re.fullmatch(rb"[^/\0]{1,255}", os.fsencode(name))) and name not in (".", "..")


def _check_part(part: Part, schema: Schema) -> None:
    _require(is_feature_name(part.name), "name", part.name)
    _require(part.kind in (IMAGE, MAP, POINTS), "kind", part.kind)
    if part.kind == POINTS:
        _require(part.count is None or 0 <= part.count < 2**24, "count", part.count)
        _require(not part.per_box or (schema.boxes and part.count), "per_box", part.per_box)
        _require(are_pairs(part.pairs or (), part.count), "pairs", part.pairs)
        return
    _require(part.dtype in SAMPLE_TYPES, "dtype", part.dtype)
    _require(part.channels >= 1, "channels", part.channels)
    check_channels(part.name, part.channels, part.dtype)
    _require(1 <= part.scale <= MOST_SCALE, "scale", part.scale)
    fill = float(part.fill)
    _require(is_float(part.dtype) or 0 <= fill <= np.iinfo(part.dtype).max, "fill", fill)


def _check_schema(schema: Schema) -> None:
    _require(1 <= schema.channels <= native.MAX_CHANNELS, "channels", schema.channels)
    _require(schema.dtype in SAMPLE_TYPES, "dtype", schema.dtype)
    check_channels("image", schema.channels, schema.dtype)
    _require(schema.mask_dtype in (None, *_SAMPLES), "mask_dtype", schema.mask_dtype)
    _require(schema.boxes or not schema.iscrowd, "iscrowd", schema.iscrowd)
    _require(len(set(schema.features)) == len(schema.features), "further", schema.features)
    names = [each.name for each in schema.extra_parts]
    _require(len(set(names)) == len(names), "extra_parts", names)
    for part in schema.extra_parts:
        _check_part(part, schema)
    if target := schema.target:
        is_real = target.dtype == "float32" and not target.is_ragged
        is_known = is_real or (target.dtype, target.shape) == ("int64", (None,))
        _require(is_known and target.name == "label" and not schema.labels, "target", target)
    for feature in schema.listed_features:
        _require(feature is target or is_feature_name(feature.name), "name", feature.name)
        _require(feature.dtype in _VALUES, "dtype", feature.dtype)
        first, *row = feature.shape or (1,)
        sides = [first or 1, *(side or 0 for side in row)]
        fits = len(sides) <= 64 and min(sides) > 0 and math.prod(sides) < 2**31
        _require(fits, "shape", feature.shape)


def _check_split(split: Split, schema: Schema) -> None:
    _require(_is_file_name(split.index), "index", split.index)
    for shard in split.shards:
        _require(_is_file_name(shard.name), "name", shard.name)
    if (size := split.image_size) is not None:
        fits = len(size) == 2 and all(0 < side <= native.MAX_SIDE for side in size)
        _require(fits and math.prod(size) <= native.MAX_PIXELS, "image_size", size)
    formats = split.examples.keys()
    _require(formats and formats <= FORMATS.keys(), "examples", split.examples)
    others = {"mask", *(part.column for part in schema.extra_parts)}
    _require(split.stored_bytes.keys() - others == formats, "stored_bytes", split.stored_bytes)
    _require(split.input_bytes.keys() == split.stored_bytes.keys(), "input_bytes", split)


def _check_values(manifest: Manifest) -> None:
    """Raises a ValueError that names the invalid key. A checksum can be forged."""
    _check_schema(manifest.schema)
    ids = manifest.category_ids
    _require(ids is None or len(ids) == len(manifest.class_names), "category_ids", ids)
    _require(all(map(_is_file_name, manifest.other_files)), "other_files", manifest.other_files)
    for split in manifest.splits.values():
        _check_split(split, manifest.schema)
