"""What loading an image costs, by the decoder that it goes through."""

from dataclasses import dataclass, field

import numpy as np

from liquid_tf.errors import check_choice
from liquid_tf.planning.units import as_number

# The columns of every table of sizes and costs. The first two are the format `source`.
DECODERS = ("jpeg", "png", "dense", "packed", "raw")
IS_OURS = np.array([False, False, True, True, True])

# Nanoseconds of CPU for an image, a byte of its pixels and a stored byte, through the whole loader.
# Fitted to whole photos and screenshots of 32 to 1,242 pixels a side, on an AMD Zen 3 with AVX2.
_TYPICAL = np.array(
    [
        (100_000, 1.3, 14.0),
        (120_000, 3.0, 16.0),
        (25_000, 0.35, 1.15),
        (25_000, 0.25, 0.5),
        (25_000, 0.0, 0.55),
    ]
)


def format_of(decoder: str) -> str:
    return "source" if decoder in DECODERS[:2] else decoder


def typical_seconds(pixels: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """For images with so many bytes of `pixels`, and `sizes` as [images, decoders]."""
    fixed, by_pixel, by_size = _TYPICAL.T
    return 1e-9 * (fixed + by_pixel * pixels[:, None] + by_size * sizes)


def by_decoder(values: dict[str, float], missing: float) -> np.ndarray:
    return np.array([values.get(decoder, missing) for decoder in DECODERS])


@dataclass(frozen=True)
class Timings:
    """Measured costs by decoder, as multiples of the typical ones, which stand in for any missing.

    The typical costs tell images apart. These carry the machine, the crop and the masks.
    """

    workload: str = "whole images"
    cpu: dict[str, float] = field(default_factory=dict)
    movable: dict[str, float] = field(
        default_factory=dict
    )  # The part of `cpu` that a GPU can take.
    gpu: dict[str, float] = field(default_factory=dict)
    read_share: float = 1.0  # How much a crop reads of an image in one of our formats.
    requests: float = 1  # That an example makes of storage.
    finished_bytes: float = 0.0  # Of an image in the batch.

    def __post_init__(self) -> None:
        for name in ("cpu", "movable", "gpu"):
            for decoder, cost in getattr(self, name).items():
                check_choice(f"A decoder in {name}", decoder, DECODERS)
                as_number(f"The {name} cost of {decoder}", cost, zero=name == "movable")
        as_number("read_share", self.read_share)
        as_number("requests", self.requests)
        as_number("finished_bytes", self.finished_bytes, zero=True)
