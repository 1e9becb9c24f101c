"""Fits new examples to the dataset that they are added to, and finds those that it has already."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any

import numpy as np

from liquid_tf.base.errors import InputError
from liquid_tf.base.paths import Location
from liquid_tf.images.drawing import class_name
from liquid_tf.images.formats import (
    DCT,
    FORMAT_BY_NUMBER,
    FORMATS,
    MASK_FORMAT,
    SOURCE,
    Encodings,
    Format,
    versions_of,
)
from liquid_tf.sources.listing import Listing
from liquid_tf.sources.mask_colours import contradiction
from liquid_tf.sources.names import respelled_class
from liquid_tf.storage.index import stored_rows
from liquid_tf.storage.manifest import Manifest
from liquid_tf.storage.parts import IMAGE, MAP
from liquid_tf.storage.records import read_part, read_record, reopened, span_checksum
from liquid_tf.storage.schema import Example, Schema, fit_schema, with_annotations
from liquid_tf.storage.splits import is_held_out
from liquid_tf.writing.encoding import decode_image, encode_targets, read_content, stored_name
from liquid_tf.writing.engine import Mapper

# A stored file must be decoded to tell whether a different file has its pixels. That is always done
# for held-out images of a new image's size, and for training images if they are at most this many.
_MOST_DECODED = 1000


def _with_classes(old: Manifest, listing: Listing) -> Manifest:
    """Old classes keep their numbers, and new ones follow."""
    if pair := respelled_class(old.class_names, listing.class_names):
        raise InputError(f"The class {pair[0]!r} is {pair[1]!r} in the dataset. Spell them alike.")
    known = set(old.class_names)
    new = [name for name in listing.class_names if name not in known]
    ids = old.category_ids
    if ids is not None and new:
        own = dict(zip(listing.class_names, listing.category_ids or (), strict=False))
        if clash := [name for name in new if name not in own or own[name] in ids]:
            raise InputError(
                f"The new class {clash[0]!r} needs a COCO category id that the dataset lacks."
            )
        ids = [*ids, *(own[name] for name in new)]
    return replace(old, class_names=[*old.class_names, *new], category_ids=ids)


def _with_mask_colours(old: Manifest, listing: Listing) -> Manifest:
    """A colour map says what its colours mean, so only palettes must agree with the dataset's."""
    found = contradiction(old.mask_colours, listing.mask_colours, "the dataset", "the input")
    if found and listing.colour_map_classes is None:
        raise InputError(
            f"{found} Pass a color_map that lists the classes in the order of the dataset's ids."
        )
    return replace(old, mask_colours=listing.mask_colours | old.mask_colours)


def _relabelled(example: Example, labels: np.ndarray) -> Example:
    if example.label is not None:
        example = replace(example, label=int(labels[example.label]))
    if example.target is not None and example.target.dtype == np.int64:
        example = replace(example, target=np.sort(labels[example.target]).astype(np.int64))
    if example.boxes is not None:
        boxes = example.boxes.copy()
        boxes[:, 4] = labels[boxes[:, 4].astype(int)]
        example = replace(example, boxes=boxes)
    return example


def _check_pixel_parts(old: Schema, own: Schema) -> None:
    """Says once what encoding would say of every file. Narrower channels and ids may still fit."""
    for part in own.extra_parts:
        if (stored := old.typed_part(part.name)) and part.is_pixels and stored.is_pixels:
            is_ids = part.kind == MAP and part.fill == "255" and stored.fill == "65535"
            fits = part.scale == stored.scale and (is_ids or part.dtype == stored.dtype)
            if not fits:
                raise InputError(
                    f"The input's {part.name!r} is ({part.description}), but the dataset's is "
                    f"({stored.description})."
                )


def _labels_as_targets(listing: Listing, old: Schema) -> None:
    """New examples may happen to have one class each, or whole numbers for their values."""
    are_numbers = listing.class_names == list(map(str, range(len(listing.class_names))))
    is_real = not old.has_several_labels
    if is_real and not (are_numbers and old.target and old.target.shape == ()):
        return
    for index, example in enumerate(listing.examples):
        given = [] if example.label is None else [example.label]
        target = np.array((*given, np.nan)[0], np.float32) if is_real else np.array(given, np.int64)
        listing.examples[index] = replace(example, label=None, target=target)
    if is_real:
        listing.class_names = []


def join(old: Manifest, own: Schema, listing: Listing, exif: bool) -> Manifest:
    """Returns the manifest to add shards to, and gives the listing's examples its class numbers."""
    _check_pixel_parts(old.schema, own)
    if old.schema.target and own.labels:
        _labels_as_targets(listing, old.schema)
    own = with_annotations(own, listing.examples, stored=old.schema, exif=exif)
    base = replace(_with_classes(old, listing), schema=fit_schema(old.schema, own, "The input"))
    base = _with_mask_colours(base, listing)
    numbers = {name: label for label, name in enumerate(base.class_names)}
    labels = np.array([numbers[name] for name in listing.class_names], int)
    if np.any(labels != np.arange(len(labels))):
        masks_use_classes = listing.colour_map_classes == listing.class_names
        if masks_use_classes or not (own.labels or own.boxes or own.has_several_labels):
            raise InputError(
                f"The masks number their classes as {listing.class_names}, "
                f"but the dataset's masks as {old.class_names}. Give them in the same order."
            )
        listing.examples = [_relabelled(example, labels) for example in listing.examples]
    return base


def _key(part: str, format: Format, payload: bytes) -> int:
    """A part's size and checksum, as one number."""
    return len(payload) << 32 | span_checksum(part, format, payload)


def _keys(spans: np.ndarray) -> np.ndarray:
    return spans["size"].astype(np.int64) << 32 | spans["checksum"]


def _pixel_digest(image: Encodings) -> bytes:
    pixels = np.ascontiguousarray(image.decoded.upright())
    digest = hashlib.sha256(repr(pixels.shape).encode())
    digest.update(pixels.data)
    return digest.digest()


class _Lookup:
    """Finds the rows that have a key. It takes a fraction of a dict's memory."""

    def __init__(self, keys: np.ndarray) -> None:
        self._order = np.argsort(keys, kind="stable")
        self._sorted = keys[self._order]

    def __getitem__(self, key: int) -> np.ndarray:
        first, end = self._sorted.searchsorted([key, key + 1])
        return self._order[first:end]


class _Verdict(Enum):
    NEW = auto()
    NAMESAKE = auto()  # It is new, but the dataset has another image of its name.
    COPY = auto()  # It is added, though the dataset has its pixels with other annotations.
    SHARED = auto()  # It is added to the user's held-out split, though another split has it.
    STORED = auto()
    HELD_OUT = auto()  # It is meant for training, but a held-out split has it.


@dataclass
class _Search:
    """A new example, and the rows that were found to have its pixels."""

    example: Example
    size: tuple[int, int]
    namesakes: np.ndarray
    matches: list[np.ndarray] = field(default_factory=list)
    digest: bytes = b""  # Of its pixels, if they may have to be compared with stored files.


class _StoredImages:
    """Finds images by their content, through the sizes and checksums in the dataset's indexes.

    A new image is encoded in each format that the dataset has for its size, and looked up.
    """

    def __init__(self, output: Location, base: Manifest, exif: bool) -> None:
        self._output, self._base, self._exif = output, base, exif
        splits = base.splits.values()
        self._rows = rows = np.concatenate([stored_rows(output, base.schema, s) for s in splits])
        self._split_names = list(base.splits)
        self._split = np.repeat(np.arange(len(splits)), [split.length for split in splits])
        self._held_out = np.array([is_held_out(name) for name in base.splits])[self._split]
        self._by_name, self._by_image = _Lookup(_keys(rows["name"])), _Lookup(_keys(rows["image"]))
        sizes = rows["height"].astype(np.int64) << 21 | rows["width"]
        self._by_size = _Lookup(sizes << 8 | rows["format"])

    def _of_size(self, size: tuple[int, int], format: Format) -> np.ndarray:
        return self._by_size[(size[0] << 21 | size[1]) << 8 | format.number]

    def _shard(self, number: int) -> Location:
        split = self._base.splits[self._split_names[self._split[number]]]
        return self._output / split.shards[self._rows[number]["shard"]].name

    def _read(self, number: int, part: str) -> bytes:
        return read_part(self._shard(number), self._rows[number], part)

    def _match(self, search: _Search, format: Format, payload: bytes) -> bool:
        """Adds the rows that hold this payload. Returns whether one has the example's name too."""
        key, namesakes = _key("image", format, payload), search.namesakes
        if len(own := namesakes[_keys(self._rows["image"][namesakes]) == key]):
            search.matches = [own]
            return True
        # Among millions of images, some share a 32-bit checksum by chance.
        rows = self._by_image[key]
        for first, number in enumerate(rows):
            if self._read(number, "image") == payload:
                search.matches.append(rows[first:])
                break
        return False

    def search(self, example: Example, size: tuple[int, int]) -> _Search | _Verdict:
        """Returns the verdict at once if the dataset has the image under its own name."""
        search = _Search(example, size, self._by_name[_key("name", SOURCE, stored_name(example))])
        formats = [format for format in FORMATS.values() if len(self._of_size(size, format))]
        if not formats and not len(search.namesakes):
            return _Verdict.NEW
        data = read_content(example.image)
        if isinstance(data, bytes) and self._match(search, SOURCE, data):
            return self.judge(search)
        image = decode_image(example, data, self._base.schema, self._exif)
        if example.shrink and image.is_jpeg and self._match(search, SOURCE, image.payload(SOURCE)):
            return self.judge(search)
        likely = {FORMAT_BY_NUMBER[number] for number in self._rows["format"][search.namesakes]}
        for format in sorted(formats, key=lambda format: format not in likely):
            if not format.keeps_file and format.holds(image):
                payloads = versions_of(image.payload(format), format)
                if any(self._match(search, format, payload) for payload in payloads):
                    return self.judge(search)
        if any(format.needs_file for format in formats):
            search.digest = _pixel_digest(image)
        return search

    def compare_files(self, searches: Iterable[_Search], run: Mapper) -> None:
        """Adds the rows whose stored file has an example's pixels in other bytes."""
        searches = [search for search in searches if search.digest]
        if not searches:
            return
        sizes = {search.size for search in searches}
        formats = [format for format in FORMATS.values() if format.needs_file]
        rows = np.concatenate([self._of_size(size, format) for size in sizes for format in formats])
        if np.count_nonzero(~self._held_out[rows]) > _MOST_DECODED:
            namesakes = np.concatenate([search.namesakes for search in searches])
            rows = rows[self._held_out[rows] | np.isin(rows, namesakes)]

        def digest(number: int) -> bytes:
            record = read_record(self._shard(number), self._rows[number], self._base.schema)
            return _pixel_digest(reopened(record, self._base.schema))

        by_digest = defaultdict(list)
        for number, found in zip(rows, run("comparing", digest, rows.tolist()), strict=True):
            by_digest[found].append(number)
        arrays = {found: np.array(numbers) for found, numbers in by_digest.items()}
        for search in searches:
            if search.digest in arrays:
                search.matches.append(arrays[search.digest])

    def _has_targets(self, rows: np.ndarray, search: _Search) -> np.ndarray:
        """Whether each row has all the example's parts that follow its first image."""
        schema, same = self._base.schema, defaultdict[str, Any](bool)
        formats = [MASK_FORMAT]
        if any(part.kind == IMAGE for part in schema.extra_parts):
            # Those follow the format that was assigned, which may have been one for JPEGs alone.
            formats = [
                *map(FORMAT_BY_NUMBER.__getitem__, np.unique(self._rows["format"][rows])),
                DCT,
            ]
        for format in formats:
            encoded = encode_targets(search.example, search.size, schema, self._exif, format)
            for part, payload in encoded.parts.items():
                payloads = versions_of(payload, MASK_FORMAT) if part == "mask" else [payload]
                keys = [_key(part, SOURCE, each) for each in payloads]
                same[part] = same[part] | np.isin(_keys(self._rows[part][rows]), keys)
            if (found := np.all([np.ones(len(rows), bool), *same.values()], axis=0)).all():
                break
        return found

    def judge(self, search: _Search) -> _Verdict:
        """Raises an InputError if the example contradicts what is stored."""
        example = search.example
        if not search.matches:
            return _Verdict.NAMESAKE if len(search.namesakes) else _Verdict.NEW
        rows = np.concatenate(search.matches)
        same_label = self._rows["label"][rows] == (-1 if example.label is None else example.label)
        same_targets = same_label & self._has_targets(rows, search)
        if (same_name := np.isin(rows, search.namesakes)).any():
            if (same_targets & same_name).any():
                return _Verdict.STORED
            raise InputError(
                f"{example.name} is in the dataset already, with another label or other "
                "annotations. append changes nothing that is stored."
            )
        if not same_label.any():
            stored = self._read(rows[0], "name").decode(errors="backslashreplace")
            labels = self._rows["label"][rows[0]], example.label or 0
            old, new = (class_name(self._base.class_names, int(label)) for label in labels)
            raise InputError(
                f"{example.name} has the label {new}, but the dataset has the same image as "
                f"{stored}, with the label {old}. append changes nothing that is stored. To "
                "change the label, convert again with overwrite=True."
            )
        if not is_held_out(example.split):
            if self._held_out[rows].any():
                return _Verdict.HELD_OUT
            return _Verdict.STORED if same_targets.any() else _Verdict.COPY
        same_split = np.array([name == example.split for name in self._split_names])
        same_split = same_split[self._split[rows]]
        if (same_targets & same_split).any():
            return _Verdict.STORED
        return _Verdict.COPY if same_split.all() else _Verdict.SHARED


_NOTES = {
    _Verdict.STORED: "Passed over {} images that the dataset has already",
    _Verdict.HELD_OUT: "Kept {} images out of training, as a held-out split has them already",
    _Verdict.NAMESAKE: "Added {} images whose names the dataset has for other pixels",
    _Verdict.COPY: "Added {} images that the dataset has with other annotations",
    _Verdict.SHARED: "Added {} held-out images that are identical to images in another split",
}


def keep_new(
    listing: Listing, output: Location, base: Manifest, exif: bool, run: Mapper
) -> set[int]:
    """Takes out of the listing what the dataset has already, under any name and in any split.

    Returns the positions of the remaining examples whose pixels the dataset has nonetheless.
    """
    stored, examples = _StoredImages(output, base, exif), listing.examples

    def search(index: int) -> _Search | _Verdict:
        height, width, _ = listing.sizes[index].tolist()
        return stored.search(examples[index], (height, width))

    def judge(found: _Search | _Verdict | InputError) -> _Verdict | InputError:
        return stored.judge(found) if isinstance(found, _Search) else found

    results = run("comparing", search, range(len(examples)))
    stored.compare_files((each for each in results if isinstance(each, _Search)), run)
    verdicts = run("comparing", judge, results)
    names, kept = defaultdict(list), []
    for index, (example, verdict) in enumerate(zip(examples, verdicts, strict=True)):
        if isinstance(verdict, InputError):
            listing.reject(example.name, verdict)
            continue
        names[verdict].append(example.name)
        if verdict not in (_Verdict.STORED, _Verdict.HELD_OUT):
            kept.append(index)
    for verdict, note in _NOTES.items():
        if own := names[verdict]:
            listing.notes.append(f"{note.format(len(own))}, such as {own[0]}")
    listing.examples, listing.sizes = [examples[index] for index in kept], listing.sizes[kept]
    return {position for position, index in enumerate(kept) if verdicts[index] is _Verdict.COPY}


def next_numbers(output: Location, base: Manifest) -> dict[str, int]:
    """Returns the number of each split's next example. Skipped files make it exceed the length."""
    numbers = {}
    for name, split in base.splits.items():
        last = stored_rows(output, base.schema, split)[-1]
        shard = output / split.shards[last["shard"]].name
        numbers[name] = read_record(shard, last, base.schema).number + 1
    return numbers
