"""TIFF files. Pillow drops pages, channels and bits of them without a word, so tifffile looks."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import numpy as np
import tifffile

from liquid_tf.base.errors import InputError
from liquid_tf.base.native import MAX_CHANNELS
from liquid_tf.images.pixels import ImageHeader, as_orientation, as_samples, sample_type

MAGICS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")

_WHITE_IS_ZERO, _GREY, _RGB = 0, 1, 2
_ORIENTATION = 274


@contextmanager
def _only_image(file: BinaryIO, name: str) -> Iterator[Any]:
    file.seek(0)
    with tifffile.TiffFile(file, name=name) as tiff:
        # The last page has zeros for the place of the next. tifffile ends wherever it finds none.
        last, size = len(tiff.pages) and tiff.pages.next_page_offset, tiff.tiff.offsetsize
        if not last or (file.seek(last) and file.read(size) != bytes(size)):
            raise InputError(f"{name} is damaged or cut off.")
        page = tiff.pages.first
        # A lone page may describe itself as part of a set of files.
        alone = tifffile.TiffPageSeries([page], page.shape, page.dtype, page.axes)
        first, *others = tiff.series if len(tiff.pages) > 1 else [alone]
        if any(not (other.keyframe.is_reduced or other.keyframe.is_mask) for other in others):
            raise InputError(f"{name} is a TIFF with several images. Save each as a file.")
        yield first


def _channel_axis(image: Any, name: str) -> int | None:
    if image.ndim == 2:
        return None
    if image.ndim == 3:
        for letter in "SC":
            if letter in image.axes:
                return int(image.axes.index(letter))
        # How tifffile saves a [height, width, channels] array: a page for each row.
        if image.kind == "shaped" and image.shape[2] <= MAX_CHANNELS < image.shape[0]:
            return 2
    raise InputError(
        f"{name} is a TIFF with several pages, of the shape {image.shape}, that are not marked as "
        "channels. Read it yourself, and give convert or Writer the arrays."
    )


def _header(image: Any, name: str) -> ImageHeader | None:
    page, axis = image.keyframe, _channel_axis(image, name)
    height, width = (side for i, side in enumerate(image.shape) if i != axis)
    channels = 1 if axis is None else image.shape[axis]
    dtype = sample_type(image.dtype, name)
    if channels > MAX_CHANNELS:
        raise InputError(f"{name} has {channels} channels, past the limit of {MAX_CHANNELS}.")
    deep, bare = image.dtype.itemsize > 1, page.photometric in (_WHITE_IS_ZERO, _GREY, _RGB)
    if deep and not bare:
        raise InputError(f"{name} is a TIFF of {dtype} in {page.photometric.name}. Save it as RGB.")
    colours = 3 if page.photometric == _RGB else 1
    # Other samples than alpha are data, such as a satellite's infrared.
    extra = channels > colours + (tuple(page.extrasamples) in ((1,), (2,)))
    if not deep and not (bare and (extra or image.dtype.kind == "i")):
        return None
    orientation = as_orientation(page.tags.valueof(_ORIENTATION))
    return ImageHeader(channels, dtype, height, width, orientation)


def read_header(file: BinaryIO, name: str) -> ImageHeader | None:
    """None for an image of 8 bits or fewer that Pillow reads in full."""
    with _only_image(file, name) as image:
        return _header(image, name)


def decode(file: BinaryIO, own: ImageHeader, name: str) -> np.ndarray:
    with _only_image(file, name) as image:
        for page in image.pages:  # tifffile gives zeros for what it does not find.
            ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=True)) if page else ()
            if not page or max(ends) > image.parent.filehandle.size:
                raise InputError(f"{name} is cut off.")
        samples, axis = image.asarray(maxworkers=1), _channel_axis(image, name)
        if samples.shape != image.shape:  # tifffile only logs that, and gives what it found.
            raise InputError(f"{name} is damaged: its samples do not have the size in its header.")
    samples = samples[..., None] if axis is None else np.moveaxis(samples, axis, 2)
    return as_samples(samples, own.dtype, name)
