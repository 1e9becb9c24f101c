"""WebDataset's tars: the files that share a name up to its first dot make one example."""

import io
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from liquid_tf.base.errors import InputError
from liquid_tf.sources import fields, matching, names
from liquid_tf.sources.archives import stem
from liquid_tf.sources.files import File
from liquid_tf.sources.layouts.layout import Input, Layout
from liquid_tf.sources.listing import Entry
from liquid_tf.sources.text import ENCODING_HINT, SMALL_FILE, parse_json, read_limited
from liquid_tf.sources.tree import Tree

_SHARD = re.compile(r"(?i)(?:^|[/_.-])\d+\.(?:tgz|tar(?:\.\w+)?)$")
_MASK = re.compile(r"(?i)\.(?:mask|seg|segmentation|label|labels)\.\w+$")
_FIELD = re.compile(r"\.[a-zA-Z_]+\.\w+")
_LABELS = ("cls", "class", "cls2")  # The first that a sample has is its label.
_INTEGERS = (".cls", ".class", ".cls2", ".index", ".inx", ".id")
_DECODED = (*_INTEGERS, ".txt", ".text", ".json", ".npy")
_MOST_ARRAY_BYTES = 256 << 20


class _Sample(NamedTuple):
    images: list[str]
    others: list[str]


def _key(name: str) -> str:
    folder, slash, base = name.rpartition("/")
    return folder + slash + base.partition(".")[0]


def _by_key(tree: Tree) -> dict[str, list[str]]:
    by_key = defaultdict(list)
    for name in tree.files:
        by_key[_key(name)].append(name)
    return by_key


def detect(input: Input) -> list[str]:
    """Numbered shards, or files that share a key. Those in class folders do not count."""
    tree, archives = input.tree, input.archives
    if not archives:
        return []
    stems = {names.without(name) for name in tree.images}
    flat = all(name.count("/") < len(archives[:2]) for name in stems)
    paired = flat and any(name.rpartition(".")[0] in stems for name in tree.ending(*_DECODED))
    numbered = len(archives) > 1 and all(map(_SHARD.search, archives))
    # As in k.left.png and k.right.png: all keys have the same fields, which are words.
    ends = (
        {tuple(name[len(key) :] for name in own) for key, own in _by_key(tree).items()}
        if flat
        else set()
    )
    shared = ends.pop() if len(ends) == 1 else ()
    has_fields = len(shared) > 1 and any(map(_FIELD.fullmatch, shared))
    return (
        list(tree.files)
        if numbered or paired or has_fields or tree.ending(".cls", ".class", ".cls2")
        else []
    )


def _samples(tree: Tree) -> Iterator[tuple[str, _Sample]]:
    images = {name for name in tree.images if not _MASK.search(name)}

    def sample(members: list[str]) -> _Sample:
        return _Sample([n for n in members if n in images], [n for n in members if n not in images])

    for key, members in _by_key(tree).items():
        groups = defaultdict(list)
        if len(sample(members).images) > 1:
            for name in members:
                groups[_MASK.sub(".", name).rpartition(".")[0]].append(name)
        # In cat.1.jpg, cat.1.cls, cat.2.jpg and cat.2.cls, the dots are part of the keys.
        parts = {own: sample(group) for own, group in groups.items()}
        if parts and all(
            len(each.images) == 1 and each.others and re.search(r"\d", own[len(key) :])
            for own, each in parts.items()
        ):
            yield from parts.items()
        else:
            yield key, sample(members)


def read_array(file: File) -> np.ndarray:
    data = read_limited(file, _MOST_ARRAY_BYTES)
    array = np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)
    if max(array.size, *array.shape, 0) > len(data):
        raise ValueError(f"its shape {array.shape} is larger than its data")
    return array


def _decode(file: File, suffix: str, encoding: str | None) -> Any:
    try:
        if suffix == ".npy":
            return read_array(file)
        text = read_limited(file, SMALL_FILE).decode(encoding or "utf-8").removeprefix("\ufeff")
        if suffix in _INTEGERS:
            return int(text) if re.fullmatch(r"-?\d{1,18}", text.strip()) else text.strip()
        return parse_json(text, file) if suffix == ".json" else text
    except InputError:
        raise
    except UnicodeError:
        raise InputError(f"{file} is not in {encoding or 'UTF-8'}. {ENCODING_HINT}") from None
    except (ValueError, EOFError, RecursionError, MemoryError, OverflowError) as error:
        raise InputError(f"{file} cannot be read: {error}") from None


def _entry(input: Input, key: str, sample: _Sample) -> Entry:
    tree, (images, others) = input.tree, sample
    files = [tree.use(name) for name in images or others]
    if len(images) != 1:
        hint = ' To store each image alone, pass layout="folders".' if images else ""
        raise InputError(
            f"{files[0]} belongs to a sample with {len(images)} images, not one.{hint}"
        )
    record: dict[str, Any] = {"image": files[0]}
    described: dict[str, Any] = {}  # By the sample's JSON.
    for name in others:
        suffix = names.suffix(name)
        if _MASK.search(name) and suffix in names.IMAGE_SUFFIXES:
            if record.setdefault("mask", mask := tree.use(name)) != mask:
                raise InputError(f"{files[0]} has two masks, {record['mask']} and {mask}.")
        elif suffix in _DECODED:
            value = _decode(file := tree.use(name), suffix, input.options.encoding)
            prefix = next(p for p in (names.without(images[0]), key) if name.startswith(f"{p}."))
            field = name[len(prefix) + 1 :]
            if isinstance(value, dict):
                own = fields.flattened(value, file).items()
                described |= {f"{field}/{k}" if k in described else k: v for k, v in own}
            else:
                record[field] = value
    labels = [field for wanted in _LABELS for field in record if field.lower() == wanted]
    labels = labels or [field for field in record if names.suffix(field)[1:] in _LABELS]
    if labels:
        record["label"] = record.pop(labels[0])
    for field, value in described.items():  # The sample's own files take precedence.
        taken = field in record or field in fields.MASK_KEYS
        record[f"json/{field}" if taken else field] = value
    return fields.entry_of(record, str(files[0]), images[0], lambda file, _: file)


def read(input: Input) -> Iterator[Entry]:
    tree, splits = input.tree, input.splits_of_files(input.archives)
    by_folder = {stem(name): split for name, split in splits.items()}
    samples = {
        key: sample
        for key, sample in _samples(tree)
        if sample.images or any(names.suffix(name)[1:] in _LABELS for name in sample.others)
    }

    def split_of(key: str) -> str | None:
        shard = next(
            (each for each in matching.ancestors(names.folder_of(key)) if each in by_folder), ""
        )
        own = names.split_of_folder(names.folder_of(key))
        return by_folder.get(shard) or own or next(iter(splits.values()), None)

    def complete(entry: Entry) -> Entry:
        return replace(_entry(input, entry.name, samples[entry.name]), split=entry.split)

    entries = (
        Entry(key, tree.files[(images or others)[0]], split_of(key))
        for key, (images, others) in samples.items()
    )
    return input.listing.read_each(complete, entries, tree.remote)


LAYOUT = Layout(
    "webdataset", "WebDataset shards", detect, read, has_uneven_features=True, sharded=True, rank=1
)
