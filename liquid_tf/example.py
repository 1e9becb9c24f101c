"""What a source gives and the writer takes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from liquid_tf.locations import Location


class Reference(Protocol):
    """Bytes that are read on demand, such as an archive's member. Small, and picklable."""

    def read_bytes(self) -> bytes: ...

    def __str__(self) -> str:
        """What messages call it."""


# A file, a file's bytes, or [height, width, channels] pixels.
Picture = Location | Reference | bytes | np.ndarray


@dataclass(frozen=True, slots=True)
class Example:
    name: str
    image: Picture
    split: str = "train"
    label: int | None = None
    mask: Picture | None = None
    boxes: np.ndarray | None = None  # float32 [count, 5]: x0, y0, x1, y1, label.
    weight: float = 1.0
    iscrowd: np.ndarray | None = None  # bool [count], for each box.
    features: Mapping[str, Any] | None = None  # Further numbers, strings, and arrays of either.
