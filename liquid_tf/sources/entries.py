"""What a layout's reader yields: an example whose files have not been opened yet."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from liquid_tf.base.errors import InputError
from liquid_tf.sources.files import File

# A box may reach this share of the image's side, and a pixel, past an edge. It is then clipped.
_OVERHANG = 0.1
# Scaling a box that ends at the edge leaves this much, in pixels. It is not worth counting.
_ROUNDING = 0.01


@dataclass(frozen=True, slots=True)
class Boxes:
    corners: Sequence[Sequence[float]]  # x0, y0, x1, y1.
    labels: Sequence[int | str]
    where: Callable[[int], str]  # The file and line of a box, by its number.
    relative: bool = False  # To the image's size. Otherwise they are in pixels.
    iscrowd: Sequence[bool] | None = None

    def in_pixels(self, height: int, width: int) -> tuple[np.ndarray, int]:
        """The corners, clipped to the image, and how many boxes needed that."""
        sides = np.array([width, height, width, height], np.float64)
        corners = np.array(self.corners, np.float64).reshape(-1, 4) * (
            sides if self.relative else 1
        )
        clipped = corners.clip(0, sides)
        with np.errstate(invalid="ignore"):
            overhang = np.abs(corners - clipped)
        inverted = (corners[:, 2] < corners[:, 0]) | (corners[:, 3] < corners[:, 1])
        outside = (corners[:, :2] > sides[:2]) | (corners[:, 2:] < 0)
        wild = outside.any(axis=1) | ~(overhang <= _OVERHANG * sides + 1).all(axis=1)
        if messages := [
            f"{self.where(i)}: the box ({', '.join(f'{x:g}' for x in corners[i])}), as x0, y0, x1, "
            + (
                "y1, is inverted."
                if inverted[i]
                else f"y1, is outside its image of {width}x{height}."
            )
            for i in np.flatnonzero(inverted | wild).tolist()
        ]:
            raise InputError("\n".join(messages))
        return clipped, int((overhang > _ROUNDING).any(axis=1).sum())


@dataclass(slots=True)
class Entry:
    name: str
    image: File
    split: str = "train"
    label: int | str | None = None  # A class's number, or its name.
    mask: File | None = None
    boxes: Boxes | None = None
    weight: float = 1.0
    features: dict[str, Any] | None = None
    # The height and width that an annotation file gives the image, and that file.
    stated_size: tuple[float, float, str] | None = None
