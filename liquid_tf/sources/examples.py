"""Turns entries into examples: reads their headers, checks annotations and numbers the classes."""

import unicodedata
import zlib
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from liquid_tf.base.errors import InputError
from liquid_tf.images.files import is_drawn_in_alpha, probe, probe_mask
from liquid_tf.images.pixels import ImageHeader, is_float
from liquid_tf.sources import names
from liquid_tf.sources.files import MOST_FILE_BYTES, File
from liquid_tf.sources.listing import HIDDEN_LABEL, Entry, InputOptions, Listing, Target
from liquid_tf.sources.mask_colours import shared_palette, used_colours
from liquid_tf.sources.part_files import PartTally, measure_parts
from liquid_tf.storage.parts import Part, PartValue, Points, points_array
from liquid_tf.storage.schema import Example

# Without names, the classes are named by their numbers. Labels past this are not classes.
MOST_UNNAMED_CLASSES = 2**20
_MOST_LISTED = 12  # Fields in one note.
_UNREAD = ImageHeader(0, "")


def distinct_names(by_id: dict[int, str]) -> list[str]:
    """In the order of their ids. A name that several share gets its id, as "crane (134)" does."""
    counts = Counter(by_id.values())
    return [name if counts[name] == 1 else f"{name} ({id})" for id, name in sorted(by_id.items())]


class LabelNames:
    """The names that annotations give their class numbers, which must agree in all of them."""

    _FIX = "Export them with one label map, or convert the files apart."

    def __init__(self, noun: str) -> None:
        self.by_label: dict[int, str] = {}
        self._noun, self._where = noun, dict[int, object]()
        self._labels: dict[str, dict[str | None, set[int]]] = {}  # By name, and then by split.

    def add(self, label: int, name: str, where: object, split: str | None) -> None:
        other = self._where.setdefault(label, where)
        if (known := self.by_label.setdefault(label, name)) != name:
            raise InputError(
                f"The {self._noun} {label} is {name} in {where}, but {known} in {other}. "
                f"{self._FIX}"
            )
        self._labels.setdefault(name, {}).setdefault(split, set()).add(label)

    def check_splits(self) -> None:
        """Two classes may share a name, but then some split has both."""
        for name, by_split in self._labels.items():
            labels = sorted(set().union(*by_split.values()))
            if all(len(own) < len(labels) for own in by_split.values()):
                first, second = labels[:2]
                raise InputError(
                    f"{name} is the {self._noun} {first} in {self._where[first]}, but {second} in "
                    f"{self._where[second]}. {self._FIX}"
                )


class Classes:
    """Numbers the classes. A layout may have listed them, or they follow from the labels."""

    def __init__(self, listing: Listing) -> None:
        self._listing = listing
        self._numbers: dict[str, int] = {}  # In the order seen, until `finish` sorts them.
        self._highest = -1
        self._listed: dict[str, int] = {}

    def number(self, label: Any, owner: str) -> int:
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

    def target(self, given: Target, owner: str) -> np.ndarray:
        if isinstance(given, np.ndarray):
            return given.astype(np.float32)
        return np.array(sorted({self.number(label, owner) for label in given}), np.int64)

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
            if example.target is not None and example.target.dtype == np.int64:
                example.target[:] = sorted(final[label] for label in example.target)
            if example.label is not None:
                listing.examples[i] = replace(example, label=final[example.label])


class _Measured(NamedTuple):
    entry: Entry
    header: ImageHeader
    mask_header: ImageHeader | None
    stats: tuple[int, ...]  # The image's size comes first.
    corners: np.ndarray | None
    clipped: int
    parts: Sequence[Part] = ()  # Its other images and its maps.


def _rotation_hint(header: ImageHeader, other: tuple[float, float], exif: bool) -> str:
    hint = (
        f" It fits {'without' if exif else 'with'} the image's EXIF rotation: see the option exif."
    )
    return hint if other == header.size(not exif) else ""


def _mask_header(entry: Entry, header: ImageHeader, exif: bool) -> ImageHeader:
    name = str(entry.mask)
    mask = first = probe_mask(entry.mask, name)
    if mask.size(exif) != header.size(exif):
        header = probe(entry.image, str(entry.image), thorough=True)
        mask = probe(entry.mask, name, thorough=True)
    own, wanted = mask.size(exif), header.size(exif)
    if own != wanted:
        raise InputError(
            f"{name} has {own[0]}x{own[1]} pixels, but its image has {wanted[0]}x{wanted[1]}."
            + _rotation_hint(header, own, exif)
        )
    return first


def _has_parts(entry: Entry) -> bool:
    return any(isinstance(value, PartValue) for value in (entry.features or {}).values())


def _measure(entry: Entry, options: InputOptions) -> _Measured:
    name, exif, has_parts = str(entry.image), options.exif, _has_parts(entry)
    header = probe(entry.image, name, thorough=exif and (entry.boxes is not None or has_parts))
    stats: tuple[int, ...] = entry.image.stat()
    if stats[0] > MOST_FILE_BYTES:
        raise InputError(f"{name} has {stats[0]} bytes, past the limit of 2 GiB.")
    height, width = header.size(exif)
    if entry.stated_size and (stated := entry.stated_size[:2]) != (height, width):
        raise InputError(
            f"{entry.stated_size[2]} gives a height of {stated[0]:g} and a width of {stated[1]:g}, "
            f"but {name} has {height} and {width}.{_rotation_hint(header, stated, exif)}"
        )
    boxes, mask_header = entry.boxes, None
    if entry.ignores_exif and exif and header.orientation != 1:
        if entry.mask:
            raise InputError(
                f"{name} has an EXIF rotation, which TensorFlow does not apply, so its mask may "
                "not fit it once it is upright. Pass exif=False to keep both as they are stored."
            )
        boxes = boxes and boxes.turned(header.orientation)
    if entry.mask:
        mask_header, stats = _mask_header(entry, header, exif), stats + entry.mask.stat()
    corners, clipped = boxes.in_pixels(height, width) if boxes else (None, 0)
    if boxes and boxes.points:
        entry.features = {**(entry.features or {}), **boxes.points_in_pixels(height, width)}
    parts, part_stats = measure_parts(entry, (height, width), exif) if has_parts else ((), ())
    return _Measured(entry, header, mask_header, stats + part_stats, corners, clipped, parts)


def _measure_sample(
    listing: Listing, entries: list[Entry], options: InputOptions, remote: bool
) -> Iterator[_Measured]:
    """Whether a plain image is listed does not depend on whether it is sampled."""
    sampled = set(map(id, entries[:: len(entries) // (options.sampled_headers or 1) + 1]))

    def measure(entry: Entry) -> _Measured:
        if entry.mask or entry.boxes or entry.stated_size or _has_parts(entry):
            return _measure(entry, options)
        if id(entry) in sampled:
            with suppress(InputError):
                return _measure(entry, options)
        return _Measured(entry, _UNREAD, None, (0,), None, 0)

    return listing.read_each(measure, entries, remote)


def _example(measured: _Measured, classes: Classes) -> Example:
    entry, boxes, iscrowd = measured.entry, None, None
    if entry.boxes and measured.corners is not None:
        boxes = np.empty((len(measured.corners), 5), np.float32)
        boxes[:, :4] = measured.corners
        boxes[:, 4] = [classes.number(label, entry.name) for label in entry.boxes.labels]
        iscrowd = None if entry.boxes.iscrowd is None else np.array(entry.boxes.iscrowd, bool)
    for key, value in (entry.features or {}).items():
        if isinstance(value, Points):
            points_array(value, f"The part {key!r} of {entry.image}")
    label = target = None
    if entry.target is not None:
        target = classes.target(entry.target, entry.name)
    elif entry.label not in (None, HIDDEN_LABEL):
        label = classes.number(entry.label, entry.name)
    targets = (label, entry.mask, boxes, entry.weight, iscrowd, entry.features)
    return Example(entry.name, entry.image, entry.split or "train", *targets, target=target)


def _keep(listing: Listing, kept: list[bool]) -> None:
    listing.examples = list(compress(listing.examples, kept))
    listing.sizes = listing.sizes[np.array(kept, bool)]


def _drop_incomplete(listing: Listing, hidden: Counter[str]) -> None:
    """All examples have the same targets, but all labels of a test split may be hidden."""
    totals = Counter(example.split for example in listing.examples)
    unlabelled = {
        split
        for split, count in hidden.items()
        if count == totals[split] and names.split_kind(split) not in ("train", "val")
    }
    if any(example.label is not None for example in listing.examples):
        listing.notes += [f"The split {s} has no labels, and loads -1." for s in sorted(unlabelled)]
    if listing.any_label_may_be_hidden:
        unlabelled = set(hidden)
    for target in ("label", "mask", "boxes"):
        present = [getattr(example, target) is not None for example in listing.examples]
        has = [
            own or (target == "label" and example.split in unlabelled)
            for own, example in zip(present, listing.examples, strict=True)
        ]
        if any(present) and not all(has):
            model = listing.examples[present.index(True)].name
            for example in compress(listing.examples, (not each for each in has)):
                listing.reject(
                    example.name, f"{example.image!s} has no {target}, though {model} has."
                )
            _keep(listing, has)


def _drop_unlike_parts(listing: Listing, tally: PartTally) -> None:
    listing.pixel_parts, problems = tally.finish(listing.examples)
    for index, problem in problems.items():
        listing.reject(listing.examples[index].name, problem)
    if problems:
        _keep(listing, [index not in problems for index in range(len(listing.examples))])


def _drop_drawings(listing: Listing, with_alpha: list[Entry], remote: bool) -> None:
    """Rejects the images that would be blank without their alpha channel."""

    def check(entry: Entry) -> File:
        if is_drawn_in_alpha(entry.image.read_bytes(), str(entry.image)):
            raise InputError(
                f"{entry.image} is drawn in its alpha channel, which the other images lack, and "
                "would be blank without it. Pass channels=4 to keep alpha, or give it a "
                "background."
            )
        return entry.image

    rejected = {entry.image for entry in with_alpha} - set(
        listing.read_each(check, with_alpha, remote)
    )
    if rejected:
        _keep(listing, [example.image not in rejected for example in listing.examples])


def _check_floats(first: dict[int | str, str], dtypes: list[str], wanted: str | None) -> None:
    """Floats have no white, so nothing says how they would become integers, or the reverse."""
    one = min(dtypes, default="float32")
    if wanted == "float32" and all(map(is_float, dtypes)):
        return
    if wanted:
        odd = max(dtypes) if is_float(wanted) else one
        raise InputError(f"{first[odd]} has samples of {odd}, which cannot be made {wanted}.")
    if len(dtypes) > 1:
        other = max(dtypes)
        fix = (
            'Pass dtype="float32".'
            if is_float(other)
            else "If some are maps, name their folder with the option maps."
        )
        raise InputError(
            f"{first[one]} has samples of {one}, but {first[other]} of {other}, and a dataset's "
            f"images have one type. {fix}"
        )


def _choose_pixel_type(
    listing: Listing, options: InputOptions, counts: Counter[int], first: dict[int | str, str]
) -> None:
    """`counts` is by channels. `first` has a file for each channel count and each dtype."""
    dtypes = [key for key in first if isinstance(key, str)]
    floats = [dtype for dtype in dtypes if is_float(dtype)]
    if floats or options.dtype == "float32":
        _check_floats(first, dtypes, options.dtype)
    if "uint8" in first and "uint16" in first and not options.dtype:
        raise InputError(
            f"{first['uint16']} has 16 bits a sample, but {first['uint8']} has 8. A dataset has "
            'one depth: pass dtype="uint16" to keep every bit, or "uint8" to keep the high 8.'
        )
    listing.dtype = options.dtype or max(dtypes, default="uint8")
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


@dataclass
class _Tally:
    """What the headers and the annotations of all examples add up to."""

    sizes: array = field(default_factory=lambda: array("q"))
    channels: Counter[int] = field(default_factory=Counter)
    first: dict[int | str, str] = field(default_factory=dict)  # By channel count, and by dtype.
    with_alpha: list[Entry] = field(default_factory=list)
    palettes: set[int] = field(default_factory=set)  # The checksums of the masks' palettes.
    hidden_labels: Counter[str] = field(default_factory=Counter)  # By split.
    unread: Counter[str] = field(default_factory=Counter)
    parts: PartTally = field(default_factory=PartTally)
    clipped: int = 0
    empty_boxes: int = 0

    def add(self, measured: _Measured, exif: bool) -> None:
        entry, header, corners = measured.entry, measured.header, measured.corners
        self.sizes.extend((*header.size(exif), measured.stats[0]))
        self.parts.add(measured.parts)
        if header is not _UNREAD:
            self.channels[header.channels] += 1
            for key in (header.channels, header.dtype):
                if key not in self.first:
                    self.first[key] = str(entry.image)
        if header.channels in (2, 4) and not is_float(header.dtype):
            self.with_alpha.append(Entry(entry.name, entry.image))
        if measured.mask_header:
            self.palettes.add(zlib.crc32(measured.mask_header.palette))
        if entry.label == HIDDEN_LABEL:
            self.hidden_labels[entry.split or "train"] += 1
        if corners is not None:
            self.clipped += measured.clipped
            self.empty_boxes += int((corners[:, 2:] == corners[:, :2]).any(axis=1).sum())
        if entry.unread:
            self.unread.update(entry.unread)

    def notes(self) -> Iterator[str]:
        if self.unread:
            counts = sorted(self.unread.items(), key=lambda item: (-item[1], item[0]))
            listed = ", ".join(f"{name} ({count})" for name, count in counts[:_MOST_LISTED])
            others = f", and {len(counts) - _MOST_LISTED} more" if counts[_MOST_LISTED:] else ""
            yield f"Left out annotation fields that we do not read: {listed}{others}."
        if self.empty_boxes:
            yield f"{self.empty_boxes} boxes have no area, so the loader leaves them out."
        if self.clipped:
            yield f"Clipped {self.clipped} boxes that reached slightly outside their images."


def add_examples(
    listing: Listing, entries: Iterable[Entry], options: InputOptions, remote: bool, verbose: bool
) -> None:
    classes, tally = Classes(listing), _Tally()
    if options.sampled_headers:
        results = _measure_sample(listing, list(entries), options, remote)
    else:
        results = listing.read_each(lambda entry: _measure(entry, options), entries, remote)
    for each in tqdm(results, "reading headers", unit=" images", delay=1, disable=not verbose):
        if each.mask_header and each.mask_header.lossy and not options.color_map:
            raise InputError(
                f"{each.entry.mask} is a JPEG or a lossy WebP, whose noise would become classes. "
                "Give the colours of the classes with the option color_map, such as "
                '{"background": (0, 0, 0), "object": (255, 255, 255)}. Each pixel then gets the '
                "nearest."
            )
        try:
            listing.examples.append(_example(each, classes))
        except InputError as error:
            listing.reject(each.entry.name, str(error))
            continue
        tally.add(each, options.exif)
        if each.mask_header and listing.mask_dtype != "uint16":
            listing.mask_dtype = each.mask_header.dtype
        listing.stamp = zlib.crc32(repr(each.stats).encode(), listing.stamp)
    listing.sizes = np.array(tally.sizes, np.int64).reshape(-1, 3)
    listing.total = listing.total or len(listing.examples)
    classes.finish()
    _drop_unlike_parts(listing, tally.parts)
    _drop_incomplete(listing, tally.hidden_labels)
    options = replace(options, channels=options.channels or listing.stated_channels)
    _choose_pixel_type(listing, options, tally.channels, tally.first)
    if not options.channels and len(tally.channels) > 1:
        _drop_drawings(listing, tally.with_alpha, remote)
    masks = [example.mask for example in listing.examples if example.mask is not None]
    if masks and not options.color_map:
        differ = len(tally.palettes) > 1
        found = used_colours(masks, remote) if differ else shared_palette(masks[0])
        listing.mask_colours = found or listing.mask_colours
    listing.notes += tally.notes()
