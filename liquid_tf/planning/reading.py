"""Predicts what a crop reads from storage, by the rules of custom_ops/engine/example.cc."""

from typing import NamedTuple

import numpy as np

from liquid_tf.images.formats import BAND_ROWS
from liquid_tf.loading.geometry import Geometry
from liquid_tf.planning.sample import Images

# The loader reads up to this many bytes that it does not need, to save a request.
_REMOTE_REQUEST_BYTES, _DISK_REQUEST_BYTES = 512 << 10, 64 << 10


class ReadCosts(NamedTuple):
    """The fields of `Timings` that have these names."""

    read_share: float
    band_share: float
    requests: float


def _whole_tiles(start: np.ndarray, length: np.ndarray, side: np.ndarray) -> np.ndarray:
    """A window's height or width, once it is widened to the edges of its tiles."""
    end = np.minimum(np.ceil((start + length) / BAND_ROWS) * BAND_ROWS, side)
    return end - start // BAND_ROWS * BAND_ROWS


def _reads(
    size: np.ndarray, down: np.ndarray, across: np.ndarray, bands: np.ndarray, remote: bool
) -> tuple[float, float]:
    """The mean share and requests, where a window has those shares of an image's two sides."""
    request = _REMOTE_REQUEST_BYTES if remote else _DISK_REQUEST_BYTES
    gaps = size * down * (1 - across) * (bands - 1) / bands
    merged = gaps <= (bands - 1) * request
    whole = (size * (1 - down) if remote else size) <= request
    shares = np.where(whole, 1, down * across + merged * gaps / size)
    requests = np.where(whole, 1, np.where(merged, 2, 1 + bands))  # The header takes one.
    return float(np.average(shares, weights=size)), float(requests.mean())


def read_costs(images: Images, geometry: Geometry, remote: bool) -> ReadCosts:
    others = sum(part.is_pixels for part in images.schema.typed_parts[1:])
    if geometry.size is None:
        return ReadCosts(1, 1, 1 if remote else 1 + others)
    picks = np.resize(np.arange(len(images.sizes)), max(len(images.sizes), 4096))
    (height, width, file), pixels = images.sizes[picks].T, images.pixels[picks]
    windows = geometry.draw(0, 0, images.sizes[picks, :2])["window"]
    rows = _whole_tiles(windows["top"], windows["height"], height)
    across = _whole_tiles(windows["left"], windows["width"], width) / width
    down, bands = rows / height, np.ceil(rows / BAND_ROWS)
    # An image's smallest tiled format has about the size of its file, or half of its pixels.
    share, requests = _reads(np.minimum(file, pixels / 2), down, across, bands, remote)
    band_share, _ = _reads(pixels, down, np.ones_like(across), bands, remote)
    # Each other part takes one more request, unless the whole record is read.
    return ReadCosts(share, band_share, requests + others * (min(requests - 1, 1) if remote else 1))
