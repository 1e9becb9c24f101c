"""The per-example choice: the form with the least time, once its bytes are priced in seconds."""

from dataclasses import dataclass

import numpy as np

from liquid_tf.planning.candidates import Candidates
from liquid_tf.planning.costs import DECODERS, format_of, typical_seconds

# `dense` takes more than this share of `packed`'s bytes. Photos and screenshots have over 0.8.
_DENSE_FLOOR = 0.5


@dataclass(frozen=True)
class Rule:
    """Takes `pixels` as [images], and `sizes` as [images, decoders] with NaN for no such form."""

    slowness: list[float]  # By decoder, against the typical costs.
    byte_weights: list[float]  # By decoder. Below 1 where a crop leaves bytes unread.
    price: float  # The seconds that an added byte must save.

    def terms(self, pixels: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Seconds and weighted bytes. NaN also for a form larger and slower than another."""
        seconds = typical_seconds(pixels, sizes) * self.slowness
        larger, slower = (each[:, :, None] > each[:, None, :] for each in (sizes, seconds))
        beaten = (larger & slower).any(axis=2)
        return np.where(beaten, np.nan, seconds), np.where(
            beaten, np.nan, sizes * self.byte_weights
        )

    def pick(self, pixels: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """Each image's decoder, by number."""
        seconds, weighted = self.terms(pixels, sizes)
        return np.nanargmin(seconds + self.price * weighted, axis=1)

    def format_for(self, image: Candidates) -> str:
        """Encodes `dense`, which takes the longest, only if it has a chance."""
        pixels, dense = np.array([image.pixels]), DECODERS.index("dense")
        sizes = image.sizes(encoded=["packed"])[None]
        sizes[0, dense] = _DENSE_FLOOR * len(image.payload("packed"))
        choice = self.pick(pixels, sizes)[0]
        if choice == dense:
            choice = self.pick(pixels, image.sizes()[None])[0]
        return format_of(DECODERS[choice])
