"""WebDataset's tars: the files that share a name up to its first dot make one example."""

import io
import json
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from liquid_tf.base.errors import InputError
from liquid_tf.sources import fields, names
from liquid_tf.sources.archives import stem
from liquid_tf.sources.files import File
from liquid_tf.sources.layouts.layout import Input, Layout
from liquid_tf.sources.listing import Entry
from liquid_tf.sources.tree import Tree

_SHARD = re.compile(r"(?i)(?:^|[/_.-])\d+\.(?:tgz|tar(?:\.\w+)?)$")
_MASK = re.compile(r"(?i)\.(?:mask|seg|segmentation|label|labels)\.\w+$")
_LABELS = (".cls", ".cls2", ".class", ".index")


def _integer_or_name(data: bytes) -> int | str:
    text = data.decode("utf-8-sig").strip()
    return int(text) if re.fullmatch(r"-?\d+", text) else text


_DECODERS: dict[str, Any] = {
    **dict.fromkeys(_LABELS, _integer_or_name),
    **dict.fromkeys((".txt", ".text"), lambda data: data.decode("utf-8-sig")),
    ".json": json.loads,
    ".npy": lambda data: np.load(io.BytesIO(data), allow_pickle=False),
}


def detect(input: Input) -> list[str]:
    """Numbered shards, or files that go with the images. Those in class folders do not count."""
    tree, archives = input.tree, input.archives
    stems = {names.without(name) for name in tree.images}
    flat = all(name.count("/") < len(archives[:2]) for name in stems)
    paired = (n for n in tree.ending(*_DECODERS) if flat and n.rpartition(".")[0] in stems)
    numbered = len(archives) > 1 and all(map(_SHARD.search, archives))
    found = archives and (numbered or tree.ending(*_LABELS) or any(paired))
    return list(tree.files) if found else []


def _samples(tree: Tree) -> Iterator[tuple[str, list[str], list[str]]]:
    """Each key, its images, and its other files."""
    images = {name for name in tree.images if not _MASK.search(name)}
    by_key = defaultdict(list)
    for name in tree.files:
        folder, slash, base = name.rpartition("/")
        by_key[folder + slash + base.partition(".")[0]].append(name)
    for key, members in by_key.items():
        groups = {key: members}
        if sum(name in images for name in members) > 1:  # Then the dots are part of the names.
            groups = defaultdict(list)
            for name in members:
                groups[_MASK.sub(".", name).rpartition(".")[0]].append(name)
        for own, group in groups.items():
            yield own, [n for n in group if n in images], [n for n in group if n not in images]


def _entry(tree: Tree, key: str, images: list[str], others: list[str]) -> Entry:
    files: list[File] = [tree.use(name) for name in images or others]
    if len(images) != 1:
        raise InputError(f"{files[0]} belongs to a sample with {len(images)} images, not one.")
    record: dict[str, Any] = {}
    for name in others:
        suffix = names.suffix(name)
        if _MASK.search(name) and suffix in names.IMAGE_SUFFIXES:
            record["mask"] = tree.use(name)
        elif suffix in _DECODERS:
            try:
                value = _DECODERS[suffix](tree.use(name).read_bytes())
            except (ValueError, EOFError, RecursionError, MemoryError) as error:
                raise InputError(f"{tree.files[name]} cannot be read: {error}") from None
            prefix = next(p for p in (names.without(images[0]), key) if name.startswith(f"{p}."))
            field = "label" if suffix in _LABELS else name[len(prefix) + 1 :]
            if isinstance(value, dict):  # The sample's own files take precedence.
                own = fields.flattened(value).items()
                record = {k: v for k, v in own if k not in fields.MASK_KEYS} | record
            else:
                record[field] = value
    record["image"] = files[0]
    return fields.entry_of(record, str(files[0]), images[0], lambda file, _: file)


def read(input: Input) -> Iterator[Entry]:
    tree, archives = input.tree, input.archives
    splits = names.settled_splits({name: names.split_of_file(name) for name in archives}, str(tree))
    by_folder = {stem(name): split for name, split in splits.items()}

    def split_of(key: str) -> str:
        folder = names.folder_of(key)
        while folder and folder not in by_folder:
            folder = names.folder_of(folder)
        own = names.split_of_folder(names.folder_of(key))
        return by_folder.get(folder) or own or next(iter(splits.values()), "train")

    def read_sample(stub: Entry) -> Entry:
        return replace(_entry(tree, stub.name, *samples[stub.name]), split=stub.split)

    samples = {
        key: (images, others)
        for key, images, others in _samples(tree)
        if images or any(names.suffix(name) in _LABELS for name in others)
    }
    stubs = (Entry(key, tree.files[(i or o)[0]], split_of(key)) for key, (i, o) in samples.items())
    return input.listing.read_each(read_sample, stubs, tree.remote)


LAYOUT = Layout("webdataset", "WebDataset shards", detect, read, sharded=True, rank=1)
