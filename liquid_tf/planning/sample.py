"""A few images, encoded every way, that stand for all of them."""

import time
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from liquid_tf import machine
from liquid_tf.errors import InputError
from liquid_tf.native import FORMATS
from liquid_tf.planning.images import Images
from liquid_tf.storage import record
from liquid_tf.storage.index import row_type
from liquid_tf.writing.tasks import in_order

T = TypeVar("T")

MOST_SAMPLED = 512
_GOLDEN_RATIO = (1 + 5**0.5) / 2


@dataclass(frozen=True)
class Sample:
    count: int  # Of all examples.
    pixels: np.ndarray  # [images], in bytes.
    sizes: np.ndarray  # [images, decoders]. NaN where an image has no such form.
    masks: np.ndarray  # [images], in bytes.
    weights: np.ndarray  # [images]: the share of all examples that each stands for.
    overhead: float  # An example's other bytes on disk.

    @property
    def margin(self) -> float:
        """How far the true size may lie above a predicted one, as a share of it."""
        return 0.01 if len(self.pixels) == self.count else 1 / np.sqrt(len(self.pixels))


def read_some(read: Callable[[int], T], numbers: Iterable[int], deadline: float) -> dict[int, T]:
    """Reads on all cores, and past the deadline only until it has one. Bad files are left out."""
    found: dict[int, T] = {}
    faults = []

    def attempt(number: int) -> None:
        try:
            found[number] = read(number)
        except InputError as error:
            faults.append(str(error))

    def in_time() -> Iterator[int]:
        for number in numbers:
            if found and time.monotonic() > deadline:
                return
            yield int(number)

    with ThreadPoolExecutor(machine.cores()) as pool:
        list(in_order(pool, attempt, in_time(), machine.cores()))
    if not found:
        raise InputError(faults[0])
    return dict(sorted(found.items()))


def spread(ordered: np.ndarray) -> np.ndarray:
    """Reorders so that the first few, however many a deadline allows, cover the whole range."""
    return ordered[np.argsort((0.5 + np.arange(len(ordered)) * _GOLDEN_RATIO) % 1)]


def _draws(images: Images, order: np.ndarray, size: int) -> np.ndarray:
    """How many examples each image stands for, up to one factor. Most stand for none.

    Large images cost the most, so an image's chance goes by its pixels. The draws are evenly
    spaced in `order`.
    """
    pixels = images.pixels
    if size >= len(pixels):
        return np.ones(len(pixels))
    points = (np.arange(size) + 0.5) * pixels.sum() / size
    drawn = order[np.searchsorted(pixels[order].cumsum(), points)]
    return np.bincount(drawn, minlength=len(pixels)) / pixels


def take_sample(
    images: Images, size: int, deadline: float = np.inf, formats: Collection[str] = FORMATS
) -> Sample:
    """Sizes are known for `formats`, or for what an image gets in their place."""

    def measure(number: int) -> tuple[float, ...]:
        stored, image = images.read(number)
        bare = replace(stored, parts={**stored.parts, "image": b""})
        mask = len(stored.parts.get("mask", b""))
        encoded = set(map(image.nearest, formats)) - {"source", "raw"}
        others = sum(map(len, record.serialize(bare)[0])) - mask
        return image.pixels, mask, others, *image.sizes(encoded)

    # How well its file compresses says the most about an image's best format.
    order = np.argsort(images.sizes[:, 2] / images.pixels, kind="stable")
    draws = _draws(images, order, size)
    found = read_some(measure, spread(order[draws[order] > 0]), deadline)
    table, weights = np.array(list(found.values())), draws[list(found)]
    pixels, masks, others = table.T[:3]
    return Sample(
        images.count,
        pixels,
        table[:, 3:],
        masks,
        weights * images.pixels.mean() / (weights @ pixels),
        float(np.average(others, weights=weights) + row_type(images.schema).itemsize),
    )
