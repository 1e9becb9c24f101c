"""The options that say how to read an input, and what is found in it."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from liquid_tf.base.errors import InputError
from liquid_tf.base.paths import PathLike
from liquid_tf.sources.files import File
from liquid_tf.sources.tree import mapped
from liquid_tf.storage.parts import Image, Map, Part, Points
from liquid_tf.storage.schema import Example, Schema, with_annotations

_T = TypeVar("_T")

HIDDEN_LABEL = -1  # As TFDS marks the examples of a test split whose labels are not public.
KEYPOINTS = "keypoints"  # The part that has the points of each box.

# In place of one label: several classes, or real values.
Target = tuple[int | str, ...] | np.ndarray


@dataclass(frozen=True)
class InputOptions:
    """The arguments of `convert` that say how to read its input, as the user gave them."""

    layout: str | None = None
    masks: PathLike | None = None
    labels: PathLike | None = None
    color_map: PathLike | Mapping[str, Sequence[int]] | None = None
    channels: int | None = None
    dtype: str | None = None
    exif: bool = True
    split: str | None = None  # Puts every example into this split.
    # Which column of a table has which role: {"label": "kind"}, or as text "label=kind".
    columns: Mapping[str, Sequence[str] | None] | str | None = None
    encoding: str | None = None  # Of text files. By default UTF-8, UTF-16 or Windows-1252.
    # The folders of more images and of maps, by the name of their part.
    parts: Mapping[str, Image | Map] = field(default_factory=dict)
    most: int | None = None  # Keeps only so many examples, evenly spread, to save their headers.
    # Lists all examples, but reads about so many headers, and those that annotations need. The
    # others get sizes of 0, and a bad image among them is not found.
    sampled_headers: int | None = None


class TargetColumns(NamedTuple):
    """The columns of a table that give several labels, or real values."""

    headings: list[str]
    is_real: bool
    where: str


class BadFile(NamedTuple):
    name: str  # Of the example that is left out.
    message: str  # Names the file, and the line where there is one.


@dataclass
class Listing:
    examples: list[Example] = field(default_factory=list)  # The valid ones, in the input's order.
    class_names: list[str] = field(default_factory=list)
    label_names: dict[int, str] = field(default_factory=dict)  # Where there is no whole list.
    category_ids: list[int] | None = None  # COCO's id for each class.
    bad_files: list[BadFile] = field(default_factory=list)
    passed_over: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # Lines for the summary.
    total: int = 0  # How many examples there are, also where only `InputOptions.most` are listed.
    layout: str | None = None  # None for an iterable.
    stated_channels: int | None = None  # What the input says that its images are converted to.
    any_label_may_be_hidden: bool = False  # Otherwise only all those of a test split may be.
    target_columns: TargetColumns | None = None
    colour_map_classes: list[str] | None = None  # The name of each id, if a colour map gave them.
    mask_colours: dict[str, int] = field(default_factory=dict)  # As a manifest has them.
    # The rest comes from the files' headers.
    channels: int = 3
    dtype: str = "uint8"
    mask_dtype: str | None = None
    pixel_parts: dict[str, Part] = field(default_factory=dict)  # The other images and the maps.
    # For each example: its upright height and width, and the bytes of its image's file.
    sizes: np.ndarray = field(default_factory=lambda: np.zeros((0, 3), np.int64))
    stamp: int = 0  # Changes when an image or a mask does.

    def reject(self, name: str, message: object) -> None:
        self.bad_files.append(BadFile(name, str(message)))

    def read_each(
        self, read: Callable[["Entry"], _T], entries: Iterable["Entry"], remote: bool
    ) -> Iterator[_T]:
        """Maps `read` over the entries, and rejects those for which it raises InputError."""

        def attempt(entry: Entry) -> _T | BadFile:
            try:
                return read(entry)
            except InputError as error:
                return BadFile(entry.name, str(error))

        for result in mapped(attempt, entries, remote):
            if isinstance(result, BadFile):
                self.bad_files.append(result)
            else:
                yield result


def schema_of(listing: Listing, exif: bool = True) -> Schema:
    labels = any(example.label is not None for example in listing.examples)
    own = Schema(int(listing.channels), listing.dtype, listing.mask_dtype, labels)
    own = with_annotations(own, listing.examples, exif=exif)
    # Those of the first example may have fewer channels or bits than others need.
    parts = (listing.pixel_parts.get(part.name, part) for part in own.extra_parts)
    return replace(own, extra_parts=tuple(parts))


# A box may reach this share of the image's side, and a pixel, past an edge. It is then clipped.
_OVERHANG = 0.1
# Scaling a box that ends at the edge leaves this much, in pixels. It is not worth counting.
_ROUNDING = 0.01
_MOST_MESSAGES = 20  # About the boxes of one image.


def are_fractions(corners: np.ndarray) -> bool:
    """Whether boxes of shape [count, 4] are shares of their image's size, and not pixels."""
    if not corners.size or not np.abs(corners).max() <= 2:
        return False
    starts_and_sides = np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]])
    return bool(starts_and_sides.max() <= 1 + _OVERHANG and (corners % 1).any())


def _are_shares(values: np.ndarray) -> bool:
    return bool(np.abs(values).max() <= 1 + _OVERHANG and (values % 1).any())


@dataclass(frozen=True, slots=True)
class Boxes:
    corners: Sequence[Sequence[float]]  # x0, y0, x1, y1.
    labels: Sequence[int | str]
    where: Callable[[int], str]  # The file and line of a box, by its number.
    relative: bool = False  # To the image's size. Otherwise they are in pixels.
    iscrowd: Sequence[bool] | None = None
    clip: bool = True  # Otherwise they come from a dataset, which may hold them past the edges.
    # By the name of their part. Each is [boxes, points, 3], in the units of the corners.
    points: Mapping[str, Points] | None = None

    def points_in_pixels(self, height: int, width: int) -> dict[str, Points]:
        found = {}
        for name, points in (self.points or {}).items():
            values = np.array(points.data, np.float64)
            shown = values[values[..., 2] != 0, :2]
            if self.relative:
                values[..., :2] *= width, height
            elif self.clip and min(height, width) > 2 and shown.size > 2 and _are_shares(shown):
                raise InputError(
                    f"{self.where(0)}: the image's keypoints run from 0 to 1, so they are not in "
                    "pixels. Multiply them by the image's width and height."
                )
            found[name] = replace(points, data=values.astype(np.float32))
        return found

    def turned(self, orientation: int) -> "Boxes":
        """Relative boxes, moved as the pixels are by an EXIF orientation."""
        corners = np.array(self.corners, np.float64).reshape(-1, 4)
        if orientation >= 5:
            corners = corners[:, [1, 0, 3, 2]]
        if orientation in (2, 3, 6, 7):
            corners[:, [0, 2]] = 1 - corners[:, [2, 0]]
        if orientation in (3, 4, 7, 8):
            corners[:, [1, 3]] = 1 - corners[:, [3, 1]]
        return replace(self, corners=corners.tolist())

    def in_pixels(self, height: int, width: int) -> tuple[np.ndarray, int]:
        """The corners, clipped to the image, and how many boxes needed that."""
        sides = np.array([width, height, width, height], np.float64)
        scale = sides if self.relative else 1
        corners = np.array(self.corners, np.float64).reshape(-1, 4) * scale
        if (
            not self.clip
            and np.isfinite(corners).all()
            and (corners[:, :2] <= corners[:, 2:]).all()
        ):
            return corners, 0
        if not self.relative and min(height, width) > 2 and are_fractions(corners):
            raise InputError(
                f"{self.where(0)}: the image's boxes run from 0 to 1, so they are not in pixels. "
                "Multiply them by the image's width and height."
            )
        clipped = corners.clip(0, sides)
        with np.errstate(invalid="ignore"):
            overhang = np.abs(corners - clipped)
        inverted = (corners[:, 2] < corners[:, 0]) | (corners[:, 3] < corners[:, 1])
        outside = (corners[:, :2] > sides[:2]) | (corners[:, 2:] < 0)
        outside = outside.any(axis=1) | ~(overhang <= _OVERHANG * sides + 1).all(axis=1)
        messages = []
        for i in np.flatnonzero(inverted | outside)[:_MOST_MESSAGES].tolist():
            box = ", ".join(f"{x:g}" for x in corners[i])
            problem = "inverted" if inverted[i] else f"outside its image of {width}x{height}"
            messages.append(f"{self.where(i)}: the box ({box}), as x0, y0, x1, y1, is {problem}.")
        if messages:
            raise InputError("\n".join(messages))
        return clipped, int((overhang > _ROUNDING).any(axis=1).sum())


@dataclass(slots=True)
class Entry:
    """What a layout yields: an example whose files have not been opened yet."""

    name: str
    image: File
    split: str | None = None  # None if the input does not say.
    label: int | str | None = None  # A class's number, its name, or HIDDEN_LABEL.
    mask: File | None = None
    boxes: Boxes | None = None
    weight: float = 1.0
    features: dict[str, Any] | None = None
    # The height and width that an annotation file gives the image, and that file.
    stated_size: tuple[float, float, str] | None = None
    # The boxes and the mask fit the pixels as they are stored, before any EXIF rotation.
    ignores_exif: bool = False
    unread: Sequence[str] = ()  # The name of each field in its annotations that is left out.
    target: Target | None = None  # It replaces `label`.
