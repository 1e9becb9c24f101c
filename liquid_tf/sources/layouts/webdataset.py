"""WebDataset's tars: the files that share a name up to its first dot make one example."""

import io
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from liquid_tf.base.errors import InputError
from liquid_tf.images.files import probe, probe_lossy
from liquid_tf.sources import fields, matching, names, pairing
from liquid_tf.sources.archives import stem
from liquid_tf.sources.files import File
from liquid_tf.sources.layouts.layout import Input, Layout
from liquid_tf.sources.listing import Entry
from liquid_tf.sources.text import ENCODING_HINT, SMALL_FILE, parse_json, read_limited
from liquid_tf.sources.tree import Tree
from liquid_tf.storage.parts import Image, Map, scale_of

_SHARD = re.compile(r"(?i)(?:^|[/_.-])\d+\.(?:tgz|tar(?:\.\w+)?)$")
_MASK = re.compile(r"(?i)\.(?:mask|seg|segmentation|label|labels)\.\w+$")
_FIELD = re.compile(r"\.[a-zA-Z_]+\.\w+")
_LABELS = ("cls", "class", "cls2")  # The first that a sample has is its label.
_INTEGERS = (".cls", ".class", ".cls2", ".index", ".inx", ".id")
_DECODED = (*_INTEGERS, ".txt", ".text", ".json", ".npy")
_MOST_ARRAY_BYTES = 256 << 20
# The field of an image beside others. In cat.1.jpg and cat.2.jpg, the numbers are not fields.
_IMAGE_FIELD = re.compile(r"(?:[a-zA-Z][a-zA-Z_-]*\d{0,2})?")
# Among a sample's smallest images, the first with such a field is its image.
_FIRST_FIELDS = ("", "image", "img", "rgb", "color", "left", "lr", "lq", "input", "source")
_TARGET_WORDS = frozenset({"hr", "hq", "gt", "target", "clean", "sharp"})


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


class _Roles:
    """Says what each of a sample's images is. The first sample with a field decides."""

    def __init__(self, input: Input) -> None:
        self._input = input
        self._firsts: dict[tuple[str, ...], str] = {}
        self._parts: dict[str, Image | Map] = {}

    def _first(self, files: dict[str, File]) -> str:
        def rank(field: str) -> tuple[bool, int, int, str]:
            header = probe(files[field], str(files[field]))
            place = (*_FIRST_FIELDS, field.lower()).index(field.lower())
            return bool(pairing.kind_in(field)), header.height * header.width, place, field

        if (key := tuple(sorted(files))) not in self._firsts:
            self._firsts[key] = key[0] if len(key) == 1 else min(files, key=rank)
        return self._firsts[key]

    def part(self, field: str, file: File, image: File) -> Image | Map:
        """One that is unlike the image is a map, as blending ids would make up new ones."""
        if field not in self._parts:
            own, first = (probe_lossy(each, str(each)) for each in (file, image))
            is_alike = own.lossy or (own.channels, own.dtype) == (first.channels, first.dtype)
            if (kind := pairing.kind_in(field)) or not is_alike or len(own.palette) > 4:
                self._parts[field] = Map(None, kind=kind or "values")
            else:
                is_target = not _TARGET_WORDS.isdisjoint(pairing.words_of(field))
                self._parts[field] = Image(None, target=is_target)
        return replace(self._parts[field], data=file)

    def images(self, key: str, images: list[str]) -> tuple[str, dict[str, Image | Map]]:
        """The sample's image, and its other ones by field."""
        tree = self._input.tree
        by_field = {name[len(key) :].rpartition(".")[0][1:]: name for name in images}
        are_fields = len(by_field) == len(images) and all(map(_IMAGE_FIELD.fullmatch, by_field))
        if len(images) > 1 and not are_fields:
            raise InputError(
                f"{tree.files[images[0]]} belongs to a sample with {len(images)} images, which are "
                "not told apart by words, as k.left.png and k.right.png are. To store each image "
                'alone, pass layout="folders".'
            )
        files = {field: tree.files[name] for field, name in by_field.items()}
        image = files.pop(first := self._first(files))
        parts = {
            field or names.suffix(by_field[field])[1:]: self.part(field, file, image)
            for field, file in files.items()
        }
        return by_field[first], parts

    def notes(self) -> Iterator[str]:
        for own, first in self._firsts.items():
            if len(own) > 1:
                listed = ", ".join(map(repr, own))
                yield f"Read as a sample's first image: {first!r}, of the fields {listed}."


def _is_map(field: str, file: File, image: File) -> bool:
    """Whether an array is named as a depth or a disparity, and has a value for each pixel."""
    if pairing.kind_in(field) not in ("depth", "disparity"):
        return False
    with suppress(InputError):
        own, size = (probe(each, str(each)).size(exif=True) for each in (file, image))
        return bool(scale_of(own, size, str(file)))
    return False


def _entry(input: Input, roles: _Roles, key: str, sample: _Sample) -> Entry:
    tree, (images, others) = input.tree, sample
    files = [tree.use(name) for name in images or others]
    if not images:
        raise InputError(f"{files[0]} belongs to a sample with 0 images, not one.")
    first, parts = roles.images(key, images)
    image = tree.files[first]
    record: dict[str, Any] = {"image": image}
    described: dict[str, Any] = {}  # By the sample's JSON.
    for name in others:
        suffix = names.suffix(name)
        prefix = next((p for p in (names.without(first), key) if name.startswith(f"{p}.")), key)
        field = name[len(prefix) + 1 :]
        word = field.rpartition(".")[0]
        if _MASK.search(name) and suffix in names.IMAGE_SUFFIXES:
            if record.setdefault("mask", mask := tree.use(name)) != mask:
                if not word or word in parts:
                    raise InputError(f"{image} has two masks, {record['mask']} and {mask}.")
                parts[word] = Map(mask, kind="ids")
        elif suffix == ".pfm" or (suffix == ".npy" and _is_map(word, tree.files[name], image)):
            if (word := word or suffix[1:]) in parts:
                raise InputError(f"{image} has two files for the part {word!r}.")
            parts[word] = Map(tree.use(name), kind=pairing.kind_in(word) or "values")
        elif suffix in _DECODED:
            value = _decode(file := tree.use(name), suffix, input.options.encoding)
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
    entry = fields.entry_of(record, str(image), first, lambda file, _: file)
    features = entry.features or {}
    for field, part in parts.items():
        if (name := names.feature_name(field)) in features:
            features[f"json/{name}"] = features[name]
        features[name] = part
    entry.features = features or None
    return entry


def read(input: Input) -> Iterator[Entry]:
    tree, splits = input.tree, input.splits_of_files(input.archives)
    roles = _Roles(input)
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
        return replace(_entry(input, roles, entry.name, samples[entry.name]), split=entry.split)

    entries = (
        Entry(key, tree.files[(images or others)[0]], split_of(key))
        for key, (images, others) in samples.items()
    )
    yield from input.listing.read_each(complete, entries, tree.remote)
    input.listing.notes += roles.notes()


LAYOUT = Layout(
    "webdataset", "WebDataset shards", detect, read, has_uneven_features=True, sharded=True, rank=1
)
