"""TFRecords of `tf.train.Example`, with the keys of TFDS, ImageNet or the detection API."""

import re
import struct
from collections.abc import Iterator
from functools import partial
from typing import Any

import google_crc32c
import numpy as np
from google.protobuf.message import DecodeError

from liquid_tf.base.errors import InputError
from liquid_tf.base.paths import Location
from liquid_tf.sources import fields, names
from liquid_tf.sources.archives import uncompressed
from liquid_tf.sources.files import File, Span
from liquid_tf.sources.layouts.layout import Input, Layout
from liquid_tf.sources.listing import Entry
from liquid_tf.sources.text import read_text
from liquid_tf.storage.records import TfExample, masked_checksum

_HEAD = struct.Struct("<Q4s")
# The image's own header says these.
_REDUNDANT = frozenset(
    {f"image/{key}" for key in ("height", "width", "channels", "colorspace", "format")}
    | {"image/segmentation/class/format"}
)
_NAMED_LABELS = {
    "image/class/label": ("image/class/synset", "image/class/text"),
    "image/object/class/label": ("image/object/class/text",),
}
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
            data, checksum = file.read(size), file.read(4)
            yield offset + _HEAD.size, data if checksum == masked_checksum(data) else None
            offset += _HEAD.size + size + 4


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
        of_objects = key.startswith(("objects/", "image/object/"))
        found[key] = value[0] if len(values) == 1 and not of_objects else value
    return found


def _keep(record: Span, data: bytes, value: Any, is_mask: bool) -> File:
    if not isinstance(value, bytes):
        raise InputError(f"{record} holds numbers where an image file's bytes belong.")
    name = f"{record.name} (its mask)" if is_mask else record.name
    offset, stamp = record.offset + data.find(value), google_crc32c.value(value)
    return Span(record.file, offset, len(value), record.holder, name, stamp)


def _learn_names(found: dict[str, Any], known: dict[int, str]) -> None:
    for key, name_keys in _NAMED_LABELS.items():
        if key in found and (name_key := next(filter(found.__contains__, name_keys), None)):
            labels, texts = (np.ravel(np.array(v, object)) for v in (found[key], found[name_key]))
            if len(labels) == len(texts) and all(isinstance(label, int) for label in labels):
                known |= {a: fields.as_text(b) for a, b in zip(labels, texts, strict=True) if b}
                del found[name_key]


def _restore_lists(extras: list[dict[str, Any]]) -> None:
    """A single value becomes a list of one where other records have a list under its key."""
    lists = {key for own in extras for key, v in own.items() if isinstance(v, list | np.ndarray)}
    for own in extras:
        own |= {key: [own[key]] for key in lists & own.keys() if np.isscalar(own[key])}


def _split(name: str) -> str | None:
    shard = _TFDS_SHARD.fullmatch(names.base(name))
    return shard[1].lower() if shard else names.split_of_file(name)


def read(input: Input) -> Iterator[Entry]:
    tree, paths, spool, listing = input.tree, input.records, input.spool, input.listing
    if not paths:
        raise InputError(f"{tree} has no TFRecord file.")
    splits = names.settled_splits({name: _split(name) for name in paths}, str(tree))
    lists = [name for name in tree.files if names.base(name) in _NAME_FILES]
    if len(lists) == 1:
        listing.class_names = read_text(tree.use(lists[0])).splitlines()
    extras: list[dict[str, Any]] = []
    for name, path in paths.items():
        bad_before = len(listing.bad_files)
        plain, holder = uncompressed(path, spool, listing), f"{path}, record "
        try:
            for number, (offset, data) in enumerate(_records(plain)):
                record = Span(plain, offset, 0, holder, str(number))
                try:
                    found = _fields(data, str(record))
                    _learn_names(found, listing.label_names)
                    keep = partial(_keep, record, data or b"")
                    entry = fields.entry_of(found, str(record), f"{name}/{number}", keep)
                except InputError as error:
                    listing.reject(f"{name}/{number}", error)
                    continue
                entry.split = splits[name]
                extras += [entry.features] if entry.features else []
                yield entry
        except InputError as error:
            if plain == path or len(listing.bad_files) == bad_before:
                listing.reject(name, f"{path} {error}.")
    _restore_lists(extras)


LAYOUT = Layout("tfrecord", "TFRecords", lambda i: list(i.records), read, sharded=True, rank=3)
