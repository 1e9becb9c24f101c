"""Turns entries into examples: reads their headers, checks annotations and numbers the classes."""

import unicodedata
import zlib
from array import array
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from liquid_tf.base.errors import InputError
from liquid_tf.images.files import probe
from liquid_tf.images.pixels import ImageHeader
from liquid_tf.sources import names
from liquid_tf.sources.files import MOST_FILE_BYTES
from liquid_tf.sources.listing import Entry, InputOptions, Listing
from liquid_tf.storage.schema import Example

# Without names, the classes are named by their numbers. Labels past this are not classes.
MOST_UNNAMED_CLASSES = 2**20


def distinct_names(by_id: dict[int, str]) -> list[str]:
    """In the order of their ids. A name that several share gets its id, as "crane (134)" does."""
    counts = Counter(by_id.values())
    return [name if counts[name] == 1 else f"{name} ({id})" for id, name in sorted(by_id.items())]


class Classes:
    def __init__(self, listing: Listing) -> None:
        self._listing = listing
        self._numbers: dict[str, int] = {}  # In the order seen, until `finish` sorts them.
        self._highest = -1
        self._listed: dict[str, int] = {}

    def number(self, label: int | str, owner: str) -> int:
        label = names.tidy(label) if isinstance(label, str) else label
        if isinstance(label, str) and (listed := self._listing.class_names):
            self._listed = self._listed or {names.tidy(name): i for i, name in enumerate(listed)}
            if label not in self._listed:
                raise InputError(f"{owner} has the label {label!r}, which is not a listed class.")
            return self._listed[label]
        if isinstance(label, str):
            return self._numbers.setdefault(label, len(self._numbers))
        count = len(self._listing.class_names) or MOST_UNNAMED_CLASSES
        if not 0 <= label < count:
            raise InputError(f"{owner} has the label {label}, which is not from 0 to {count - 1}.")
        self._highest = max(self._highest, label)
        return label

    def finish(self) -> None:
        listing = self._listing
        if not self._numbers:
            named = {n: listing.label_names.get(n, str(n)) for n in range(self._highest + 1)}
            listing.class_names = listing.class_names or distinct_names(named)
            return
        if self._highest >= 0:
            raise InputError(
                f"Some labels are names, such as {next(iter(self._numbers))!r}, and others are "
                f"numbers, such as {self._highest}. Give all in one way."
            )
        listing.class_names = sorted(self._numbers)
        spellings: dict[str, str] = {}
        for name in listing.class_names:
            word = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
            # Single letters in both cases are the classes of handwriting.
            if len(word) > 1 and (other := spellings.setdefault(word, name)) != name:
                raise InputError(
                    f"The labels {other!r} and {name!r} look like one class. Spell them alike, "
                    "or more distinctly."
                )
        final = np.argsort([self._numbers[name] for name in listing.class_names]).tolist()
        for i, example in enumerate(listing.examples):
            if example.boxes is not None:
                example.boxes[:, 4] = [final[int(label)] for label in example.boxes[:, 4]]
            if example.label is not None:
                listing.examples[i] = replace(example, label=final[example.label])


class _Measured(NamedTuple):
    entry: Entry
    header: ImageHeader
    mask_dtype: str | None
    stats: tuple[int, ...]  # The image's size comes first.
    corners: np.ndarray | None
    clipped: int


def _rotation_hint(header: ImageHeader, other: tuple[float, float], exif: bool) -> str:
    hint = (
        f" It fits {'without' if exif else 'with'} the image's EXIF rotation: see the option exif."
    )
    return hint if other == header.size(not exif) else ""


def _mask_dtype(entry: Entry, header: ImageHeader, exif: bool) -> str:
    name = str(entry.mask)
    mask = probe(entry.mask, name)
    if mask.size(exif) != header.size(exif):
        header = probe(entry.image, str(entry.image), thorough=True)
        mask = probe(entry.mask, name, thorough=True)
    own, wanted = mask.size(exif), header.size(exif)
    if own != wanted:
        raise InputError(
            f"{name} has {own[0]}x{own[1]} pixels, but its image has {wanted[0]}x{wanted[1]}."
            + _rotation_hint(header, own, exif)
        )
    return mask.dtype


def _measure(entry: Entry, options: InputOptions) -> _Measured:
    name, exif = str(entry.image), options.exif
    header = probe(entry.image, name, thorough=exif and entry.boxes is not None)
    stats: tuple[int, ...] = entry.image.stat()
    if stats[0] > MOST_FILE_BYTES:
        raise InputError(f"{name} has {stats[0]} bytes, past the limit of 2 GiB.")
    height, width = header.size(exif)
    if entry.stated_size and (stated := entry.stated_size[:2]) != (height, width):
        raise InputError(
            f"{entry.stated_size[2]} gives a height of {stated[0]:g} and a width of {stated[1]:g}, "
            f"but {name} has {height} and {width}.{_rotation_hint(header, stated, exif)}"
        )
    mask_dtype = None
    if entry.mask:
        mask_dtype, stats = _mask_dtype(entry, header, exif), stats + entry.mask.stat()
    corners, clipped = entry.boxes.in_pixels(height, width) if entry.boxes else (None, 0)
    return _Measured(entry, header, mask_dtype, stats, corners, clipped)


def _example(measured: _Measured, classes: Classes) -> Example:
    entry, boxes, iscrowd = measured.entry, None, None
    if entry.boxes and measured.corners is not None:
        boxes = np.empty((len(measured.corners), 5), np.float32)
        boxes[:, :4] = measured.corners
        boxes[:, 4] = [classes.number(label, entry.name) for label in entry.boxes.labels]
        iscrowd = None if entry.boxes.iscrowd is None else np.array(entry.boxes.iscrowd, bool)
    label = None if entry.label is None else classes.number(entry.label, entry.name)
    targets = (label, entry.mask, boxes, entry.weight, iscrowd, entry.features)
    return Example(entry.name, entry.image, entry.split, *targets)


def _drop_incomplete(listing: Listing) -> None:
    """All examples have the same targets, so one that lacks what another has is invalid."""
    for target in ("label", "mask", "boxes"):
        examples = listing.examples
        has = np.array([getattr(example, target) is not None for example in examples], bool)
        if has.any() and not has.all():
            model = examples[has.argmax()].name
            for lacking in compress(examples, ~has):
                message = f"{lacking.image!s} has no {target}, though {model} has."
                listing.reject(lacking.name, message)
            listing.examples, listing.sizes = list(compress(examples, has)), listing.sizes[has]


def _choose_pixel_type(
    listing: Listing, options: InputOptions, counts: Counter[int], first: dict[int | str, str]
) -> None:
    """`counts` is by channels. `first` has a file for each channel count and each dtype."""
    if "uint8" in first and "uint16" in first and not options.dtype:
        raise InputError(
            f"{first['uint16']} has 16 bits a sample, but {first['uint8']} has 8. A dataset has "
            'one depth: pass dtype="uint16" to keep every bit, or "uint8" to keep the high 8.'
        )
    listing.dtype = options.dtype or ("uint16" if "uint16" in first else "uint8")
    listing.channels = options.channels or (next(iter(counts)) if len(counts) == 1 else 3)
    if (most := max(counts, default=0)) > 4 and (len(counts) > 1 or options.channels):
        raise InputError(
            f"{first[most]} has {most} channels, which cannot be made into "
            + (f"the {min(counts)} of {first[min(counts)]}." if len(counts) > 1 else "fewer.")
        )
    if not options.channels and len(counts) > 1 and (alpha := counts[2] + counts[4]):
        listing.notes.append(
            f"Dropped the alpha channel of {alpha} images, such as {first.get(4) or first[2]}, "
            "as the others have none. channels=4 keeps it."
        )


def add_examples(
    listing: Listing, entries: Iterable[Entry], options: InputOptions, remote: bool, verbose: bool
) -> None:
    classes, sizes, clipped = Classes(listing), array("q"), 0
    counts, first = Counter[int](), dict[int | str, str]()
    results = listing.read_each(lambda entry: _measure(entry, options), entries, remote)
    for each in tqdm(results, "reading headers", unit=" images", delay=1, disable=not verbose):
        try:
            listing.examples.append(_example(each, classes))
        except InputError as error:
            listing.reject(each.entry.name, str(error))
            continue
        sizes.extend((*each.header.size(options.exif), each.stats[0]))
        counts[each.header.channels] += 1
        if each.header.channels not in first or each.header.dtype not in first:
            first.setdefault(each.header.channels, str(each.entry.image))
            first.setdefault(each.header.dtype, str(each.entry.image))
        if each.mask_dtype and listing.mask_dtype != "uint16":
            listing.mask_dtype = each.mask_dtype
        listing.stamp = zlib.crc32(repr(each.stats).encode(), listing.stamp)
        clipped += each.clipped
    listing.sizes = np.array(sizes, np.int64).reshape(-1, 3)
    listing.total = listing.total or len(listing.examples)
    classes.finish()
    _drop_incomplete(listing)
    _choose_pixel_type(listing, options, counts, first)
    if clipped:
        listing.notes.append(f"Clipped {clipped} boxes that reached slightly outside their images.")
