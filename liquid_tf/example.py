"""What a source gives and the writer takes."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

# A file, a file's bytes, or [height, width, channels] pixels.
Picture = Path | bytes | np.ndarray


@dataclass(frozen=True, slots=True)
class Example:
    name: str
    image: Picture
    split: str = "train"
    label: int | None = None
    mask: Picture | None = None
    boxes: np.ndarray | None = None  # float32 [count, 5]: x0, y0, x1, y1, label.
    weight: float = 1.0
