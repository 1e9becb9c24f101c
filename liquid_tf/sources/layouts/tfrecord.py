"""TFRecords of `tf.train.Example`, with the keys of TFDS, ImageNet or the detection API."""

import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import google_crc32c
import numpy as np
from google.protobuf.message import DecodeError

from liquid_tf.base.errors import InputError
from liquid_tf.base.paths import Location, read_range
from liquid_tf.images.files import is_image, probe
from liquid_tf.sources import fields, names, targets
from liquid_tf.sources.archives import uncompressed
from liquid_tf.sources.examples import LabelNames
from liquid_tf.sources.files import MOST_FILE_BYTES, File, Span
from liquid_tf.sources.layouts.layout import Input, Layout
from liquid_tf.sources.listing import Boxes, Entry
from liquid_tf.sources.text import read_text
from liquid_tf.storage.manifest import MANIFEST, Manifest, read_manifest
from liquid_tf.storage.records import BOX_COLUMNS, TfExample, masked_checksum

_HEAD = struct.Struct("<Q4s")
# The image's own header says these.
_REDUNDANT = frozenset(
    {f"image/{key}" for key in ("channels", "colorspace", "format")}
    | {"image/segmentation/class/format"}
)
_NAMED_LABELS = {
    "image/class/label": ("image/class/synset", "image/class/text"),
    "image/object/class/label": ("image/object/class/text",),
}
_OBJECT_KEYS = ("objects/", "image/object/")
_NAME_FILES = ("label.labels.txt", "objects-label.labels.txt")
_TFDS_SHARD = re.compile(r"[^-]+-(\w+)\.tfrecord-\d+-of-\d+")


def is_tfrecord(block: bytes) -> bool:
    return len(block) >= _HEAD.size and _HEAD.unpack_from(block)[1] == masked_checksum(block[:8])


def _records(path: Location) -> Iterator[tuple[int, bytes | None]]:
    """Each record's offset, and its bytes unless they are damaged. Raises if a length is."""
    offset, end = 0, path.stat().st_size
    with path.open("rb") as file:
        while head := file.read(_HEAD.size):
            size = _HEAD.unpack(head)[0] if is_tfrecord(head) else end
            if offset + _HEAD.size + size + 4 > end:
                raise InputError(f"is damaged or cut off at byte {offset}")
            if size > MOST_FILE_BYTES:
                raise InputError(f"has a record of {size} bytes, past the limit of 2 GiB")
            data, checksum = file.read(size), file.read(4)
            yield offset + _HEAD.size, data if checksum == masked_checksum(data) else None
            offset += _HEAD.size + size + 4


def _records_of(input: Input, name: str, path: Location) -> Iterator[tuple[Span, bytes | None]]:
    """The records before the first damaged length, at which the file is rejected."""
    listing, bad_before = input.listing, len(input.listing.bad_files)
    plain = uncompressed(path, input.spool, listing)
    is_reported = len(listing.bad_files) > bad_before
    try:
        for number, (offset, data) in enumerate(_records(plain)):
            yield Span(plain, offset, 0, f"{path}, record ", str(number)), data
    except InputError as error:
        if not is_reported:
            listing.reject(name, f"{path} {error}.")


def _fields(data: bytes | None, where: str) -> dict[str, Any]:
    if data is None:
        raise InputError(f"{where} fails its checksum.")
    try:
        features = TfExample.FromString(data).features.feature
    except DecodeError:
        raise InputError(f"{where} is not a tf.train.Example.") from None
    found = {}
    for key in sorted(features.keys() - _REDUNDANT):
        kind = features[key].WhichOneof("kind")
        values = list(getattr(features[key], kind).value) if kind else []
        value: Any = np.array(values, np.float32) if kind == "float_list" else values
        of_objects = key.startswith(_OBJECT_KEYS)
        found[key] = value[0] if len(values) == 1 and not of_objects else value
    return found


def _keep(record: Span, data: bytes, value: Any, is_mask: bool) -> File:
    if not isinstance(value, bytes):
        raise InputError(f"{record} holds numbers where an image file's bytes belong.")
    name = f"{record.name} (its mask)" if is_mask else record.name
    offset, stamp = record.offset + data.find(value), google_crc32c.value(value)
    return Span(record.file, offset, len(value), record.holder, name, stamp)


def _take_names(found: dict[str, Any]) -> list[tuple[int, str]]:
    """The labels of a record that gives their names too, each with its name."""
    pairs = []
    for key, name_keys in _NAMED_LABELS.items():
        if key in found and (name_key := next(filter(found.__contains__, name_keys), None)):
            labels, texts = (np.ravel(np.array(v, object)) for v in (found[key], found[name_key]))
            if len(labels) == len(texts) and all(isinstance(label, int) for label in labels):
                pairs += [
                    (a, targets.as_text(b))
                    for a, b in zip(labels, texts, strict=True)
                    if b and a >= 0
                ]
                del found[name_key]
    return pairs


def _fill_backgrounds(entries: list[Entry]) -> None:
    """A detection record for an image with no objects may lack all the keys of objects."""
    model = next((entry for entry in entries if entry.boxes is not None), None)
    keys = [key for key in (model and model.features) or () if key.startswith(_OBJECT_KEYS)]
    for entry in entries if model else ():
        own = entry.features or {}
        described = any(np.size(v) for key, v in own.items() if key.startswith(_OBJECT_KEYS))
        if entry.boxes is None and not described:
            entry.boxes = Boxes([], [], str)
            others = {key: v for key, v in own.items() if not key.startswith(_OBJECT_KEYS)}
            entry.features = others | {key: [] for key in keys} or None


def _restore_lists(extras: list[dict[str, Any]]) -> None:
    """A single value becomes a list of one where other records have a list under its key."""
    lists = {key for own in extras for key, v in own.items() if isinstance(v, list | np.ndarray)}
    for own in extras:
        own |= {key: [own[key]] for key in lists & own.keys() if np.isscalar(own[key])}


def _split(name: str) -> str | None:
    shard = _TFDS_SHARD.fullmatch(names.base(name))
    return shard[1].lower() if shard else names.split_of_file(name)


def _own_manifest(folder: Location, files: dict[str, Location]) -> Manifest | None:
    """The manifest of the liquid_tf dataset that these files are shards of, if any."""
    if not (folder / MANIFEST).is_file() or b'"format_version"' not in read_range(
        folder / MANIFEST, 0, 64
    ):
        return None
    manifest = read_manifest(folder)
    shards = {shard.name for split in manifest.splits.values() for shard in split.shards}
    return manifest if all(path.name in shards for path in files.values()) else None


def _from_own_shard(found: dict[str, Any], where: str) -> dict[str, Any]:
    """The fields of a record that we wrote, under the keys that other records have."""
    has_parts = "features/label" in found or any(
        key.startswith(("mask/", "pixels/", "points/")) for key in found
    )
    if not is_image(found.get("image/encoded", b"")[:32]) or has_parts:
        raise InputError(
            f"{where} is in one of liquid_tf's own formats. Convert "
            "liquid_tf.Examples(path), or use remix."
        )
    own = {
        key.removeprefix("features/"): value
        for key, value in found.items()
        if key not in ("number", "image/orientation", "boxes")
    }
    if "boxes" in found:
        boxes = np.frombuffer(found["boxes"], "<f4").reshape(-1, BOX_COLUMNS)
        own |= {"boxes": boxes[:, :4], "labels": boxes[:, 4]}
    return own


def _entry(
    record: Span, data: bytes | None, name: str, is_own: bool
) -> tuple[Entry, list[tuple[int, str]]]:
    found = _fields(data, where := str(record))
    size = [found.pop(key, None) for key in ("image/height", "image/width")]
    found = _from_own_shard(found, where) if is_own else found
    weight, pairs = found.pop("weight", 1) if is_own else 1, _take_names(found)
    entry = fields.entry_of(found, where, name, partial(_keep, record, data or b""))
    entry.weight, entry.ignores_exif = (
        float(weight),
        not is_own and (entry.ignores_exif or bool(entry.mask)),
    )
    if entry.ignores_exif and all(isinstance(side, int) for side in size):
        # Only a tool that applied the rotation would have recorded the turned size.
        with suppress(InputError):
            header = probe(entry.image, where)
            is_turned = header.size(False) != header.size(True) == tuple(size)
            entry.ignores_exif = not is_turned
    return entry, pairs


def read(input: Input) -> list[Entry]:
    tree, paths, listing = input.tree, input.records, input.listing
    if not paths:
        raise InputError(f"{tree} has no TFRecord file.")
    lists = [name for name in tree.files if names.base(name) in _NAME_FILES]
    if manifest := _own_manifest(next(iter(paths.values())).parent, paths):
        listing.class_names, listing.category_ids = (
            list(manifest.class_names),
            manifest.category_ids,
        )
    elif len(texts := {read_text(tree.use(name), input.options.encoding) for name in lists}) == 1:
        listing.class_names = texts.pop().splitlines()
    own = (
        {shard.name: name for name, split in manifest.splits.items() for shard in split.shards}
        if manifest
        else {}
    )
    splits = input.splits_of_files(paths, lambda name: own.get(names.base(name)) or _split(name))
    entries, label_names = [], LabelNames("label")
    for name, path in paths.items():
        for record, data in _records_of(input, name, path):
            try:
                entry, pairs = _entry(record, data, f"{name}/{record.name}", bool(manifest))
            except InputError as error:
                listing.reject(f"{name}/{record.name}", error)
                continue
            entry.split = splits[name]
            entries.append(entry)
            for label, text in pairs:
                label_names.add(label, text, str(record), entry.split)
    label_names.check_splits()
    listing.label_names = label_names.by_label
    _fill_backgrounds(entries)
    _restore_lists([entry.features for entry in entries if entry.features])
    return entries


LAYOUT = Layout(
    "tfrecord",
    "TFRecords",
    lambda input: list(input.records),
    read,
    has_uneven_features=True,
    sharded=True,
    rank=3,
)
