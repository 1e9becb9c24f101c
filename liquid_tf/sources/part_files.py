"""Reads the headers of an example's other images and maps, which must be alike in all examples."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from liquid_tf.base.errors import InputError
from liquid_tf.images.files import probe_lossy
from liquid_tf.sources.listing import Entry
from liquid_tf.storage.parts import IMAGE, MAP, Image, Map, Part, PartValue, Points, pixel_part
from liquid_tf.storage.schema import Example


def value_of(part: Part, data: Any) -> PartValue:
    """What gives this part again, with the data of one example."""
    if part.kind == IMAGE:
        return Image(data, target=part.target)
    if part.kind == MAP:
        return Map(data, fill=float(part.fill), kind="disparity" if part.disparity else "values")
    return Points(data, pairs=part.pairs)


def measure_parts(
    entry: Entry, size: tuple[int, int], exif: bool
) -> tuple[list[Part], tuple[int, ...]]:
    """Each image and map beside a first image of that upright size, and their files' `stat`."""
    parts, stats = [], list[int]()
    first = np.broadcast_to(np.uint8(0), (*size, 1))  # Its header has been read already.
    for name, value in (entry.features or {}).items():
        if not isinstance(value, Image | Map):
            continue
        if isinstance(value, Map) and probe_lossy(value.data, str(value.data)).lossy:
            raise InputError(
                f"{value.data} is a JPEG or a lossy WebP, whose noise would become the values of "
                f"the map {name!r}. Give a PNG, or store it as an image."
            )
        parts.append(pixel_part(None, name, value, first, str(value.data), exif))
        stats += value.data.stat()
    return parts, tuple(stats)


def _holds(wide: Part, own: Part, value: PartValue) -> bool:
    """Grey images may join RGB ones, and 8-bit ids 16-bit ones. An 8-bit depth has other units."""
    if own.kind == IMAGE and (own.channels, wide.channels) == (1, 3):
        own = replace(own, channels=3)
    if isinstance(value, Map) and value.kind == "ids" and wide.dtype == "uint16":
        own = replace(own, dtype=wide.dtype, fill=wide.fill) if own.dtype == "uint8" else own
    return own == wide


class PartTally:
    """Finds what each part is like in most examples, and the examples that differ."""

    def __init__(self) -> None:
        self._kinds: dict[tuple[Part, ...], tuple[Part, ...]] = {}  # So that each is kept once.
        self._of_examples: list[tuple[Part, ...]] = []

    def add(self, parts: Sequence[Part]) -> None:
        self._of_examples.append(self._kinds.setdefault(tuple(parts), tuple(parts)))

    def finish(self, examples: Sequence[Example]) -> tuple[dict[str, Part], dict[int, str]]:
        """Returns the parts by name, and a message for each example that differs, by its index."""
        counts: dict[str, Counter[Part]] = defaultdict(Counter)
        models: dict[Part, Example] = {}
        for example, parts in zip(examples, self._of_examples, strict=True):
            for part in parts:
                counts[part.name][part] += 1
                models.setdefault(part, example)

        def held(wide: Part) -> int:
            value = models[wide].extra_parts[wide.name]
            return sum(n for own, n in counts[wide.name].items() if _holds(wide, own, value))

        chosen = {
            name: max((part for part, _ in own.most_common(8)), key=held)
            for name, own in counts.items()
        }
        problems = {}
        for index, parts in enumerate(self._of_examples if chosen else ()):
            example, own = examples[index], {part.name: part for part in parts}
            for name, wide in chosen.items():
                model = models[wide].extra_parts[name]
                if name not in own:
                    problems[index] = (
                        f"{example.image!s} has no {name!r}, though {models[wide].image!s} has."
                    )
                elif not _holds(wide, own[name], model):
                    problems[index] = (
                        f"{example.extra_parts[name].data} is ({own[name].description}), but "
                        f"{model.data} is ({wide.description}). A part is alike in all examples."
                    )
        return chosen, problems
