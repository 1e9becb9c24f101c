"""Applies `max_size` and `quality` to a listing. Pixels are shrunk only when they are encoded."""

from dataclasses import dataclass, replace
from typing import Any

from liquid_tf.base import native
from liquid_tf.base.errors import InputError, check_integer
from liquid_tf.images.files import probe
from liquid_tf.images.shrinking import LARGEST_JPEG_SIDE, Shrink, fits_jpeg
from liquid_tf.sources.listing import Listing
from liquid_tf.storage.manifest import Manifest
from liquid_tf.storage.parts import Points, points_array
from liquid_tf.storage.schema import Example
from liquid_tf.writing.engine import Mapper

ORIGINAL_SIZE = "original_size"  # The extra feature that has the height and the width from before.


@dataclass(frozen=True)
class SizeLimit:
    """The options of `convert` that shrink images."""

    max_size: int | None = None
    quality: int | None = None

    @classmethod
    def of(cls, max_size: Any, quality: Any) -> "SizeLimit":
        if max_size is None:
            if quality is not None:
                raise InputError("quality is for the images that max_size shrinks. Pass both.")
            return cls()
        if quality is None:
            check_integer("max_size", max_size, 1, native.MAX_SIDE)
            return cls(int(max_size))
        check_integer("With quality, max_size", max_size, 1, LARGEST_JPEG_SIDE)
        check_integer("quality", quality, 1, 100)
        return cls(int(max_size), int(quality))

    def __str__(self) -> str:
        given = [f"{name}={value}" for name, value in vars(self).items() if value is not None]
        return ", ".join(given) or "no max_size"

    def check_append(self, old: Manifest) -> None:
        """Under another limit, an image that the dataset has would look like a new one."""
        if (stored := SizeLimit(old.max_size, old.quality)) != self:
            raise InputError(
                f"The dataset was made with {stored}, but this append has {self}. Pass the same, "
                "or convert again with overwrite=True."
            )

    def apply(self, listing: Listing, exif: bool, run: Mapper) -> None:
        """Marks the examples to shrink, scales boxes and points, and notes each original size."""
        if self.max_size is None:
            return
        if self.quality and not fits_jpeg(listing.channels, listing.dtype):
            raise InputError(
                f"quality stores JPEG data, which has 1 or 3 channels of uint8, but the images "
                f"have {listing.channels} of {listing.dtype}. Leave out quality, or convert them "
                "with the options channels and dtype."
            )

        def upright_size(example: Example) -> tuple[int, int]:
            # The listing has not looked for a PNG's orientation, which may follow its pixels.
            return probe(example.image, str(example.image), thorough=exif).size(exif)

        examples, sizes = listing.examples, listing.sizes
        for index, size in enumerate(run("reading sizes", upright_size, examples)):
            example, features = examples[index], examples[index].features or {}
            if ORIGINAL_SIZE in features:
                raise InputError(
                    f"{example.name} has a feature called {ORIGINAL_SIZE!r}, which is the name of "
                    "the one that max_size adds. Rename it."
                )
            # A file that cannot be read is reported with the others, when it is encoded.
            height, width = sizes[index, :2].tolist() if isinstance(size, InputError) else size
            example = replace(example, features={**features, ORIGINAL_SIZE: (height, width)})
            if shrink := Shrink.to_fit(height, width, self.max_size, self.quality):
                boxes = None if example.boxes is None else shrink.boxes(example.boxes)
                points = {
                    name: replace(value, data=shrink.points(points_array(value, example.name)))
                    for name, value in example.extra_parts.items()
                    if isinstance(value, Points)
                }
                features = {**(example.features or {}), **points}
                example = replace(example, boxes=boxes, features=features, shrink=shrink)
                sizes[index, :2] = shrink.height, shrink.width
            examples[index] = example

    def notes(self, listing: Listing) -> list[str]:
        count = sum(example.shrink is not None for example in listing.examples)
        kind = f", as JPEG data of quality {self.quality}" if self.quality else ""
        return (
            [f"Shrank {count} images to a longer side of {self.max_size}{kind}."] if count else []
        )
