"""Reads each entry's headers, checks its annotations against them, and makes it an example."""

import zlib
from array import array
from collections import Counter
from collections.abc import Iterable
from itertools import compress
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from liquid_tf.base.errors import InputError
from liquid_tf.images.files import probe
from liquid_tf.images.pixels import ImageHeader
from liquid_tf.sources.classes import Classes
from liquid_tf.sources.entries import Entry
from liquid_tf.sources.files import MOST_FILE_BYTES
from liquid_tf.sources.listing import BadFile, InputOptions, Listing
from liquid_tf.sources.tree import mapped
from liquid_tf.storage.schema import Example


class _Measured(NamedTuple):
    entry: Entry
    kind: ImageHeader
    mask_dtype: str | None
    stats: tuple[int, ...]  # The image's size comes first.
    corners: np.ndarray | None
    clipped: int


def _turn_remark(kind: ImageHeader, other: tuple[float, float], exif: bool) -> str:
    if other != kind.size(not exif):
        return ""
    return (
        f" It fits {'without' if exif else 'with'} the image's EXIF rotation: see the option exif."
    )


def _mask_dtype(entry: Entry, kind: ImageHeader, exif: bool) -> str:
    name = str(entry.mask)
    mask = probe(entry.mask, name)
    if mask.size(exif) != kind.size(exif):
        kind = probe(entry.image, str(entry.image), thorough=True)
        mask = probe(entry.mask, name, thorough=True)
    own, wanted = mask.size(exif), kind.size(exif)
    if own != wanted:
        raise InputError(
            f"{name} has {own[0]}x{own[1]} pixels, but its image has {wanted[0]}x{wanted[1]}."
            + _turn_remark(kind, own, exif)
        )
    return mask.dtype


def _measure(entry: Entry, reading: InputOptions) -> _Measured:
    name, exif = str(entry.image), reading.exif
    kind = probe(entry.image, name, thorough=exif and entry.boxes is not None)
    stats: tuple[int, ...] = entry.image.stat()
    if stats[0] > MOST_FILE_BYTES:
        raise InputError(f"{name} has {stats[0]} bytes, past the limit of 2 GiB.")
    height, width = kind.size(exif)
    if entry.stated_size and (stated := entry.stated_size[:2]) != (height, width):
        raise InputError(
            f"{entry.stated_size[2]} gives a height of {stated[0]:g} and a width of {stated[1]:g}, "
            f"but {name} has {height} and {width}.{_turn_remark(kind, stated, exif)}"
        )
    mask_dtype = None
    if entry.mask:
        mask_dtype, stats = _mask_dtype(entry, kind, exif), stats + entry.mask.stat()
    corners, clipped = entry.boxes.in_pixels(height, width) if entry.boxes else (None, 0)
    return _Measured(entry, kind, mask_dtype, stats, corners, clipped)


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
    """All examples have the same targets, so one that lacks what another has is a fault."""
    for target in ("label", "mask", "boxes"):
        examples = listing.examples
        has = np.array([getattr(example, target) is not None for example in examples], bool)
        if has.any() and not has.all():
            model = examples[has.argmax()].name
            for lacking in compress(examples, ~has):
                listing.reject(
                    lacking.name, f"{lacking.image!s} has no {target}, though {model} has."
                )
            listing.examples, listing.sizes = list(compress(examples, has)), listing.sizes[has]


def _choose_samples(
    listing: Listing, reading: InputOptions, counts: Counter[int], first: dict[int | str, str]
) -> None:
    """`counts` is by channels. `first` has a file for each channel count and each dtype."""
    if "uint8" in first and "uint16" in first and not reading.dtype:
        raise InputError(
            f"{first['uint16']} has 16 bits a sample, but {first['uint8']} has 8. A dataset has "
            'one depth: pass dtype="uint16" to keep every bit, or "uint8" to keep the high 8.'
        )
    listing.dtype = reading.dtype or ("uint16" if "uint16" in first else "uint8")
    listing.channels = reading.channels or (next(iter(counts)) if len(counts) == 1 else 3)
    if (most := max(counts, default=0)) > 4 and (len(counts) > 1 or reading.channels):
        raise InputError(
            f"{first[most]} has {most} channels, which cannot be made into "
            + (f"the {min(counts)} of {first[min(counts)]}." if len(counts) > 1 else "fewer.")
        )
    if not reading.channels and len(counts) > 1 and (alpha := counts[2] + counts[4]):
        listing.notes.append(
            f"Dropped the alpha channel of {alpha} images, such as {first.get(4) or first[2]}, "
            "as the others have none. channels=4 keeps it."
        )


def add_examples(
    listing: Listing, entries: Iterable[Entry], reading: InputOptions, remote: bool, verbose: bool
) -> None:
    def measure(entry: Entry) -> _Measured | BadFile:
        try:
            return _measure(entry, reading)
        except InputError as error:
            return BadFile(entry.name, str(error))

    classes, sizes, clipped = Classes(listing), array("q"), 0
    counts, first = Counter[int](), dict[int | str, str]()
    results = mapped(measure, entries, remote)
    for each in tqdm(results, "reading headers", unit=" images", delay=1, disable=not verbose):
        if isinstance(each, BadFile):
            listing.bad_files.append(each)
            continue
        try:
            listing.examples.append(_example(each, classes))
        except InputError as error:
            listing.reject(each.entry.name, str(error))
            continue
        sizes.extend((*each.kind.size(reading.exif), each.stats[0]))
        counts[each.kind.channels] += 1
        if each.kind.channels not in first or each.kind.dtype not in first:
            first.setdefault(each.kind.channels, str(each.entry.image))
            first.setdefault(each.kind.dtype, str(each.entry.image))
        if each.mask_dtype and listing.mask_dtype != "uint16":
            listing.mask_dtype = each.mask_dtype
        listing.stamp = zlib.crc32(repr(each.stats).encode(), listing.stamp)
        clipped += each.clipped
    listing.sizes = np.array(sizes, np.int64).reshape(-1, 3)
    listing.total = listing.total or len(listing.examples)
    classes.finish()
    _drop_incomplete(listing)
    _choose_samples(listing, reading, counts, first)
    if clipped:
        listing.notes.append(f"Clipped {clipped} boxes that reached slightly outside their images.")
