"""The mix that `auto` takes with no profile and no budget. It depends on the images alone."""

from functools import partial

import numpy as np

from liquid_tf.images.formats import Format
from liquid_tf.planning.conditions import FORMAT_OF, JPEG_COLUMN
from liquid_tf.planning.model import Model
from liquid_tf.planning.sample import Sample
from liquid_tf.writing.mix import DEFAULT_GROWTH, IMAGE_GROWTH, default_format

# A JPEG that would grow more than this stays a file, however much room the others leave.
_MOST_GROWTH = 2.0
# The bytes of a record and its index row, besides the image. Any more are the user's annotations.
_MOST_OVERHEAD = 400
# About three standard deviations of one JPEG's growth as `dct`.
_SPREAD = 0.3


def _column(sizes: np.ndarray, format: Format) -> int:
    """The decoder that an image with these sizes has in that format, if it has one."""
    own = [column for column, each in enumerate(FORMAT_OF.values()) if each is format]
    return min(own, key=lambda column: bool(np.isnan(sizes[column])))


def _size_in(sizes: np.ndarray, format: Format) -> float:
    return float(sizes[_column(sizes, format)])


def _decoders(table: np.ndarray, growth: float) -> np.ndarray:
    def decoder(sizes: np.ndarray) -> int:
        is_jpeg = not np.isnan(sizes[JPEG_COLUMN])
        return _column(sizes, default_format(partial(_size_in, sizes), is_jpeg, growth))

    return np.array([decoder(sizes) for sizes in table])


def jpeg_growth(sample: Sample) -> float:
    """The most that one JPEG may grow, such that all together stay within `DEFAULT_GROWTH`.

    Most JPEGs grow less than that, which leaves room for a few that grow more. Where the sample
    shows no such room, the limit holds for each image, and so for any dataset.
    """
    is_jpeg = ~np.isnan(sample.sizes[:, JPEG_COLUMN])
    if not is_jpeg.any():
        return IMAGE_GROWTH
    table, weights = sample.sizes[is_jpeg], sample.weights[is_jpeg]
    files = np.average(table[:, JPEG_COLUMN], weights=weights)
    allowed = DEFAULT_GROWTH - min(sample.overhead, _MOST_OVERHEAD) / files
    margin = 0.01 if len(sample.pixels) == sample.count else _SPREAD / np.sqrt(len(table))
    least = max(allowed, 1.0)
    for growth in np.linspace(_MOST_GROWTH, least, 12).tolist():
        stored = table[np.arange(len(table)), _decoders(table, growth)]
        if np.average(stored, weights=weights) / files <= allowed - margin:
            return growth
    return float(least)


def default_uses(model: Model) -> np.ndarray:
    """The mean uses under the default mix."""
    return model.total(_decoders(model.sample.sizes, jpeg_growth(model.sample)))
