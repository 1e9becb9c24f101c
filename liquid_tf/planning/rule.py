"""The per-example choice: the form with the least time, once its bytes are priced in seconds."""

from dataclasses import dataclass

import numpy as np

from liquid_tf.planning.candidates import Candidates
from liquid_tf.planning.costs import DECODERS, format_of, typical_seconds

_DENSE, _PACKED = DECODERS.index("dense"), DECODERS.index("packed")
# `dense` takes more than this share of `packed`'s bytes. Photos and screenshots have over 0.8.
_DENSE_FLOOR = 0.7


@dataclass(frozen=True)
class Rule:
    """Takes `pixels` as [images], and `sizes` as [images, decoders] with NaN for no such form."""

    slowness: list[float]  # By decoder, against the typical costs.
    byte_weights: list[float]  # By decoder. Below 1 where a crop leaves bytes unread.
    dense: bool = True  # Whether `dense` is worth encoding where `packed` would do.
    price: float = 0  # The seconds that an added byte must save.

    def _seconds(self, pixels: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """NaN also for a form that is larger and slower than another."""
        seconds = typical_seconds(pixels, sizes) * self.slowness
        beaten = (sizes[..., None] > sizes[:, None]) & (seconds[..., None] > seconds[:, None])
        beaten = beaten.any(axis=2)
        if not self.dense:
            beaten[:, _DENSE] |= ~beaten[:, _PACKED]
        seconds[beaten] = np.nan
        return seconds

    def terms(self, pixels: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Seconds and weighted bytes, with NaN for the forms that are out of the question."""
        seconds = self._seconds(pixels, sizes)
        return seconds, np.where(np.isnan(seconds), np.nan, sizes * self.byte_weights)

    def pick(self, pixels: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """Each image's decoder, by number."""
        scores = self._seconds(pixels, sizes) + self.price * sizes * self.byte_weights
        return np.fmin(scores, np.inf).argmin(axis=1)

    def format_for(self, image: Candidates) -> str:
        """Encodes `dense`, which takes the longest, only if it could change the choice."""
        pixels, sizes = np.full(2, image.pixels), np.array([image.sizes(["packed"])] * 2)
        sizes[0, _DENSE] = _DENSE_FLOOR * sizes[0, _PACKED]
        with_least, choice = self.pick(pixels, sizes)
        if with_least != choice:
            choice = self.pick(pixels[:1], image.sizes()[None])[0]
        return format_of(DECODERS[choice])
