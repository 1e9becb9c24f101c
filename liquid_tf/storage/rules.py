"""What a manifest's values must satisfy, beyond their types. Anyone can make a checksum hold."""

import math
import os
import re
from typing import TYPE_CHECKING

import numpy as np

from liquid_tf import native

if TYPE_CHECKING:
    from liquid_tf.storage.manifest import Manifest, Schema, Split

# What a batch has of its own.
RESERVED_NAMES = ("image", "mask", "boxes", "iscrowd", "label", "name", "weight")

_SAMPLES = ("uint8", "uint16")
_VALUES = {"string", *(np.dtype(code).name for code in "?bBhHiIqQefd")}


def require(condition: object, key: str, value: object) -> None:
    if not condition:
        raise ValueError(f"{key} holds {value!r:.40}")


def is_feature_name(name: object) -> bool:
    return isinstance(name, str) and name.isprintable() and name not in ("", *RESERVED_NAMES)


def _is_file_name(name: str) -> bool:
    """A path would let a dataset from elsewhere read, or have us write, outside its folder."""
    return bool(re.fullmatch(rb"[^/\0]{1,255}", os.fsencode(name))) and name not in (".", "..")


def _check_schema(schema: "Schema") -> None:
    require(1 <= schema.channels <= native.MAX_CHANNELS, "channels", schema.channels)
    require(schema.dtype in _SAMPLES, "dtype", schema.dtype)
    require(schema.mask_dtype in (None, *_SAMPLES), "mask_dtype", schema.mask_dtype)
    require(schema.boxes or not schema.iscrowd, "iscrowd", schema.iscrowd)
    require(len(set(schema.features)) == len(schema.features), "further", schema.features)
    for feature in schema.further:
        require(is_feature_name(feature.name), "name", feature.name)
        require(feature.dtype in _VALUES, "dtype", feature.dtype)
        first, *row = feature.shape or (1,)
        sides = [first or 1, *(side or 0 for side in row)]
        fits = len(sides) <= 64 and min(sides) > 0 and math.prod(sides) < 2**31
        require(fits, "shape", feature.shape)


def _check_split(split: "Split") -> None:
    require(_is_file_name(split.index), "index", split.index)
    require(0 <= split.salt < 2**32, "salt", split.salt)
    require(split.shards, "shards", split.shards)
    for shard in split.shards:
        require(_is_file_name(shard.name), "name", shard.name)
        require(0 < shard.size < 2**48, "size", shard.size)
        require(0 < shard.records < 2**32, "records", shard.records)
    if (size := split.image_size) is not None:
        fits = len(size) == 2 and all(0 < side <= native.MAX_SIDE for side in size)
        require(fits and math.prod(size) <= native.MAX_PIXELS, "image_size", size)
    formats = split.examples.keys()
    require(formats and formats <= set(native.FORMATS), "examples", split.examples)
    for key in ("examples", "stored_bytes", "input_bytes"):
        counts = getattr(split, key)
        fits = all(0 < count < 2**63 for count in counts.values())
        require(fits and counts.keys() - {"mask"} == formats, key, counts)
    require(split.stored_bytes.keys() == split.input_bytes.keys(), "input_bytes", split.input_bytes)


def check(manifest: "Manifest") -> None:
    """Raises ValueError, which names the key."""
    _check_schema(manifest.schema)
    ids = manifest.category_ids
    require(ids is None or len(ids) == len(manifest.class_names), "category_ids", ids)
    require(manifest.splits, "splits", manifest.splits)
    for split in manifest.splits.values():
        _check_split(split)
