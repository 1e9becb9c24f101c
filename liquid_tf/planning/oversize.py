"""Finds stored images that are far larger than a job needs, and what `max_size` would save."""

import math
from dataclasses import replace

import numpy as np

from liquid_tf.base.units import show_bytes
from liquid_tf.images.formats import SOURCE, Encodings
from liquid_tf.images.shrinking import Shrink, fits_jpeg
from liquid_tf.loading.geometry import Geometry, RandomCrop
from liquid_tf.planning.conditions import Conditions
from liquid_tf.planning.default import default_uses
from liquid_tf.planning.model import Model
from liquid_tf.planning.sample import Images, Sample, take_sample
from liquid_tf.storage.records import Record, decode_pixels
from liquid_tf.writing.encoding import Shrunken, part_payload, shrunken_part

_QUALITY = 90
# This share of the windows keeps at least `image_size` pixels. For a random resized crop to 224
# from images of 4:3, that takes a longer side of 512.
_SHARP_SHARE = 2 / 3
_STEP = 64  # A suggested size is a multiple of this.
_LEAST_SAVING = 4  # The images must have this many times the pixels that they would keep.
_SAMPLED = 16


def _needed_size(images: Images, geometry: Geometry) -> int | None:
    """Returns None for a job that sees pixels at a fixed scale, which shrinking would change."""
    if geometry.size is None or isinstance(geometry.crop, RandomCrop):
        return None
    sides = np.resize(images.sizes[:, :2], (max(len(images.sizes), 4096), 2))
    drawn = geometry.draw(0, 0, sides)
    scales = [drawn["place"][side] / drawn["window"][side] for side in ("height", "width")]
    needed = np.quantile(np.max(scales, axis=0) * sides.max(axis=1), _SHARP_SHARE)
    return _STEP * math.ceil(round(needed) / _STEP)


def _shrunken(images: Images, max_size: int, quality: int | None) -> Images:
    schema, sizes = images.schema, images.sizes.copy()
    for row in sizes:
        if shrink := Shrink.to_fit(int(row[0]), int(row[1]), max_size, quality):
            row[:2] = shrink.height, shrink.width

    def read(number: int) -> tuple[Record, Encodings]:
        record, image = images.read(number)
        shrink = Shrink.to_fit(record.height, record.width, max_size, quality)
        if shrink is None:
            return record, image
        parts = dict(record.parts)
        for part in filter(lambda part: part.is_pixels, schema.typed_parts[1:]):
            pixels = decode_pixels(part, parts[part.column], *shrink.original_size, "it")
            parts[part.column] = part_payload(part, shrunken_part(part, pixels, shrink), SOURCE)
        record = replace(record, height=shrink.height, width=shrink.width, parts=parts)
        return record, Shrunken(image, shrink, schema, "A shrunken image")

    return replace(images, sizes=sizes, read=read, mean_file_bytes=None)


def _default_size(sample: Sample) -> str:
    model = Model(sample, Conditions())
    return show_bytes(model.predict(default_uses(model)).bytes)


def advice_on_size(
    images: Images, sample: Sample, geometry: Geometry, deadline: float
) -> list[str]:
    """It suggests `quality` only for images that were JPEGs anyway."""
    if (max_size := _needed_size(images, geometry)) is None:
        return []
    is_lossy = fits_jpeg(images.schema.channels, images.schema.dtype) and sample.jpeg_share > 0.5
    small = _shrunken(images, max_size, _QUALITY if is_lossy else None)
    if (saving := images.total_pixels / small.total_pixels) < _LEAST_SAVING:
        return []
    options = f"max_size={max_size}" + (f", quality={_QUALITY}" if is_lossy else "")
    after = _default_size(take_sample(small, _SAMPLED, deadline))
    return [
        f"The images are far larger than image_size needs. Converting the files with {options} "
        f"would leave 1/{saving:.0f} of the pixels to decode, and the default mix would take "
        f"about {after} instead of {_default_size(sample)}."
    ]
