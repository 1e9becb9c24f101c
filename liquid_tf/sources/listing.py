"""What the user says of an input, and what is found in it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from liquid_tf.base.paths import PathLike
from liquid_tf.storage.schema import Example, Schema, with_annotations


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
    most: int | None = None  # Keeps only so many examples, evenly spread, to save their headers.


class BadFile(NamedTuple):
    name: str  # Of the example that is left out.
    message: str  # Names the file, and the line where there is one.


@dataclass
class Listing:
    examples: list[Example] = field(default_factory=list)  # The sound ones, in the input's order.
    class_names: list[str] = field(default_factory=list)
    label_names: dict[int, str] = field(default_factory=dict)  # Where there is no whole list.
    category_ids: list[int] | None = None  # COCO's id for each class.
    bad_files: list[BadFile] = field(default_factory=list)
    passed_over: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # Lines for the summary.
    total: int = 0  # How many examples there are, also where only `InputOptions.most` are listed.
    layout: str | None = None  # None for an iterable.
    # The rest comes from the files' headers.
    channels: int = 3
    dtype: str = "uint8"
    mask_dtype: str | None = None
    # For each example: its upright height and width, and the bytes of its image's file.
    sizes: np.ndarray = field(default_factory=lambda: np.zeros((0, 3), np.int64))
    stamp: int = 0  # Changes when an image or a mask does.

    def reject(self, name: str, message: object) -> None:
        self.bad_files.append(BadFile(name, str(message)))


def schema_of(listing: Listing) -> Schema:
    labels = listing.examples[0].label is not None
    own = Schema(int(listing.channels), listing.dtype, listing.mask_dtype, labels)
    return with_annotations(own, listing.examples)
