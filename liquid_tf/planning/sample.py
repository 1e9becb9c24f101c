"""The images that a plan is for, and a sample of them that is encoded in every format."""

import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from liquid_tf.base.errors import InputError
from liquid_tf.base.paths import Location
from liquid_tf.base.threads import cores, in_order
from liquid_tf.images.formats import FORMATS, PACKED, SOURCE, Encodings
from liquid_tf.planning.conditions import DECODERS, FORMAT_OF, JPEG_COLUMN, PNG_COLUMN, sizes_of
from liquid_tf.storage.index import row_type, stored_rows
from liquid_tf.storage.manifest import Manifest
from liquid_tf.storage.parts import IMAGE, MAP
from liquid_tf.storage.records import Record, read_record, reopen_pixels, reopened, serialize
from liquid_tf.storage.schema import Example, Schema
from liquid_tf.writing.encoding import encode_example, open_image, part_payload

# A profile or a plan looks at the headers or index rows of at most about this many examples.
MOST_LISTED = 10_000


@dataclass(frozen=True)
class Images:
    schema: Schema
    count: int  # Of all, while the rest may describe an even selection.
    sizes: np.ndarray  # For each: its height, its width, and the bytes of its file or payload.
    read: Callable[[int], tuple[Record, Encodings]]
    files: Sequence[Location] = ()  # Some that they are in, to time their storage by.
    # For a stored dataset: the mean size of the files that it was made from.
    mean_file_bytes: float | None = None
    is_shrunken: bool = False  # The original files have more pixels than these images.

    @property
    def pixels(self) -> np.ndarray:
        """The bytes of each one's pixels."""
        return self.sizes[:, 0] * self.sizes[:, 1] * self.schema.pixel_bytes

    @property
    def total_pixels(self) -> float:
        """The bytes of all pixels, with those of the other images and the maps."""
        parts = self.schema.example_pixel_bytes / self.schema.pixel_bytes
        return float(self.pixels.mean() * self.count * parts)


def of_examples(
    examples: Sequence[Example], sizes: np.ndarray, schema: Schema, exif: bool
) -> Images:
    # Under `source` the other images keep their JPEG data, from which any format can be made.
    assigned = SOURCE if any(part.kind == IMAGE for part in schema.extra_parts) else PACKED

    def read(number: int) -> tuple[Record, Encodings]:
        image = open_image(examples[number], schema, exif)
        encoded = encode_example(examples[number], image, number, assigned, schema, exif)
        return encoded.record, image

    return Images(schema, len(examples), sizes, read)


def of_dataset(folder: Location, manifest: Manifest) -> Images:
    schema, count = manifest.schema, sum(split.length for split in manifest.splits.values())
    step = -(-count // MOST_LISTED)
    found = [
        (folder / split.shards[row["shard"]].name, row)
        for split in manifest.splits.values()
        for row in stored_rows(folder, schema, split)[::step].copy()
    ]

    def read(number: int) -> tuple[Record, Encodings]:
        stored = read_record(*found[number], schema)
        return stored, reopened(stored, schema)

    sizes = [(row["height"], row["width"], row["image"]["size"]) for _, row in found]
    shards = list(dict.fromkeys(shard for shard, _ in found))
    origin = manifest.mean_file_bytes, manifest.max_size is not None
    return Images(schema, count, np.array(sizes, np.int64), read, shards, *origin)


T = TypeVar("T")

MOST_SAMPLED = 512
_GOLDEN_RATIO = (1 + 5**0.5) / 2


@dataclass(frozen=True)
class Sample:
    count: int  # Of all examples.
    pixels: np.ndarray  # [images], in bytes.
    sizes: np.ndarray  # [images, decoders]. NaN where an image has no such form.
    masks: np.ndarray  # [images]: the bytes of its mask and its maps.
    weights: np.ndarray  # [images]: the share of all examples that each stands for.
    overhead: float  # An example's other bytes on disk.
    jpeg_share: float = 0  # Of the images, how many came as JPEG files.
    # For a stored dataset, [images]: the decoder that each has now.
    stored: np.ndarray | None = None
    # The same images as their original files, whose sizes are estimated where they are gone.
    originals: "Sample | None" = None
    # [images, decoders]: the bytes of an example's other images, whose format follows the first's.
    other_images: np.ndarray | float = 0

    @property
    def margin(self) -> float:
        """How far the true size may lie above a predicted one, as a share of it."""
        return 0.01 if len(self.pixels) == self.count else 1 / np.sqrt(len(self.pixels))


def read_some(read: Callable[[int], T], numbers: Iterable[int], deadline: float) -> dict[int, T]:
    """Reads on all cores, and past the deadline only until it has one. Bad files are left out."""
    found: dict[int, T] = {}
    errors = []

    def attempt(number: int) -> None:
        try:
            found[number] = read(number)
        except InputError as error:
            errors.append(str(error))

    def in_time() -> Iterator[int]:
        for number in numbers:
            if found and time.monotonic() > deadline:
                return
            yield int(number)

    # With no deadline to look at between images, one large image need not hold up the others.
    with ThreadPoolExecutor(cores()) as pool:
        list(in_order(pool, attempt, in_time(), cores() if deadline < np.inf else MOST_SAMPLED))
    if not found:
        raise InputError(errors[0])
    return dict(sorted(found.items()))


def spread(ordered: np.ndarray) -> np.ndarray:
    """Reorders so that the first few, however many a deadline allows, cover the whole range."""
    return ordered[np.argsort((0.5 + np.arange(len(ordered)) * _GOLDEN_RATIO) % 1)]


def _draws(images: Images, order: np.ndarray, size: int) -> np.ndarray:
    """Returns each image's weight in the sample, not normalised. It is 0 if it was not drawn.

    Large images cost the most, so an image's chance goes by its pixels. The draws are evenly
    spaced in `order`.
    """
    pixels = images.pixels
    if size >= len(pixels):
        return np.ones(len(pixels))
    points = (np.arange(size) + 0.5) * pixels.sum() / size
    drawn = order[np.searchsorted(pixels[order].cumsum(), points)]
    return np.bincount(drawn, minlength=len(pixels)) / pixels


def _as_files(sample: Sample, was_jpeg: np.ndarray, mean_bytes: float) -> Sample:
    """The files that are gone share the bytes that the others leave, by how each compresses."""
    files = np.fmin(sample.sizes[:, JPEG_COLUMN], sample.sizes[:, PNG_COLUMN])
    if (gone := np.isnan(files)).any():
        smallest, weights = np.nanmin(sample.sizes[gone], axis=1), sample.weights
        left = mean_bytes * weights.sum() - weights[~gone] @ files[~gone]
        files[gone] = smallest * (left / (weights[gone] @ smallest) if left > 0 else 1)
    sizes, stored = np.full_like(sample.sizes, np.nan), np.where(was_jpeg, JPEG_COLUMN, PNG_COLUMN)
    sizes[np.arange(len(files)), stored] = files
    others = np.max(sample.other_images, axis=1, keepdims=True)
    others = np.where(sample.other_images, sample.other_images, others).min(axis=1, keepdims=True)
    return replace(sample, sizes=sizes, stored=stored, other_images=others)


def _other_image_sizes(record: Record, schema: Schema, sizes: np.ndarray) -> np.ndarray:
    """Their bytes, under each decoder for which the first image has a size."""
    total = np.zeros(len(DECODERS))
    for part in filter(lambda part: part.kind == IMAGE, schema.extra_parts):
        own = reopen_pixels(part, record.parts[part.column], record.height, record.width, "it")
        for column in np.flatnonzero(~np.isnan(sizes)):
            total[column] += len(part_payload(part, own, FORMAT_OF[DECODERS[column]]))
    return total


def take_sample(
    images: Images, size: int, deadline: float = np.inf, formats: Collection[str] = FORMATS
) -> Sample:
    """Sizes are known for `formats`, or for what an image gets in their place."""

    def measure(number: int) -> tuple[float, ...]:
        stored, image = images.read(number)
        pixels = {part.column: part.kind for part in images.schema.typed_parts if part.is_pixels}
        bare = replace(stored, parts=stored.parts | dict.fromkeys(pixels, b""))
        maps = sum(len(stored.parts.get(c, b"")) for c, kind in pixels.items() if kind == MAP)
        sizes = sizes_of(image, {image.nearest(FORMATS[name]) for name in formats})
        others, was_jpeg, decoder = sum(map(len, serialize(bare)[0])), image.is_jpeg, -1
        if images.mean_file_bytes is not None:
            # An image that is stored as pixels has only its name left to tell what its file was.
            was_jpeg |= stored.parts["name"].lower().endswith((b".jpg", b".jpeg"))
            decoder = DECODERS.index(stored.format.decoder_of(image).name)
            sizes[decoder] = len(stored.parts["image"])
        other_images = _other_image_sizes(stored, images.schema, sizes)
        return image.pixel_bytes, maps, others, was_jpeg, decoder, *sizes, *other_images

    # How well its file compresses says the most about an image's best format.
    order = np.argsort(images.sizes[:, 2] / images.pixels, kind="stable")
    draws = _draws(images, order, size)
    drawn = order[draws[order] > 0]
    # If all are read, the largest go first, so that the threads finish together.
    drawn = spread(drawn) if deadline < np.inf else drawn[np.argsort(-images.pixels[drawn])]
    found = read_some(measure, drawn, deadline)
    table, weights = np.array(list(found.values())), draws[list(found)]
    pixels, masks, others, was_jpeg, decoders = table.T[:5]
    sample = Sample(
        images.count,
        pixels,
        table[:, 5 : -len(DECODERS)],
        masks,
        weights * images.pixels.mean() / (weights @ pixels),
        float(np.average(others, weights=weights) + row_type(images.schema).itemsize),
        float(np.average(was_jpeg, weights=weights)),
        other_images=table[:, -len(DECODERS) :],
    )
    if images.mean_file_bytes is None:
        return sample
    files = None if images.is_shrunken else _as_files(sample, was_jpeg > 0, images.mean_file_bytes)
    return replace(sample, stored=decoders.astype(int), originals=files)
