"""Makes an image and its other parts smaller, for `convert`'s options `max_size` and `quality`."""

import io
from dataclasses import dataclass

import numpy as np
from PIL import Image

LARGEST_JPEG_SIDE = 65_500


def fits_jpeg(channels: int, dtype: str) -> bool:
    return dtype == "uint8" and channels in (1, 3)


def _resized(pixels: np.ndarray, height: int, width: int) -> np.ndarray:
    """`pixels` is of a shape and a type that Pillow has a mode for."""
    return np.asarray(Image.fromarray(pixels).resize((width, height), Image.Resampling.BICUBIC))


@dataclass(frozen=True, slots=True)
class Shrink:
    """The upright size of one image before and after, and the quality if it becomes a JPEG."""

    original_height: int
    original_width: int
    height: int
    width: int
    quality: int | None = None

    @classmethod
    def to_fit(cls, height: int, width: int, max_size: int, quality: int | None) -> "Shrink | None":
        """Returns None for an image that fits already."""
        longer = max(height, width)
        if longer <= max_size:
            return None
        rows, columns = (
            max((side * max_size + longer // 2) // longer, 1) for side in (height, width)
        )
        return cls(height, width, rows, columns, quality)

    @property
    def original_size(self) -> tuple[int, int]:
        return self.original_height, self.original_width

    def times(self, scale: int, quality: int | None) -> "Shrink":
        """The same for a part that is `scale` times as large."""
        sides = (self.original_height, self.original_width, self.height, self.width)
        rows, columns, height, width = (side * scale for side in sides)
        return Shrink(rows, columns, height, width, quality)

    def image(self, pixels: np.ndarray) -> np.ndarray | bytes:
        """Resizes as Pillow's bicubic filter does. With a quality, it returns a JPEG file."""
        size, channels = (self.height, self.width), pixels.shape[2]
        if pixels.dtype == np.uint8 and channels == 3:
            small = _resized(pixels, *size)
        else:  # A fourth channel need not be alpha, so each is resized alone.
            planes = [pixels[..., channel] for channel in range(channels)]
            if pixels.dtype == np.uint8:
                small = np.dstack([_resized(plane, *size) for plane in planes])
            else:
                floats = np.dstack([_resized(plane.astype(np.float32), *size) for plane in planes])
                if pixels.dtype.kind != "f":
                    floats = floats.round().clip(0, np.iinfo(pixels.dtype).max)
                small = floats.astype(pixels.dtype)
        if self.quality is None:
            return small
        file = io.BytesIO()
        image = Image.fromarray(small[..., 0] if channels == 1 else small)
        image.save(file, "JPEG", quality=self.quality, subsampling="4:2:0")
        return file.getvalue()

    def mask(self, ids: np.ndarray) -> np.ndarray:
        """Each new pixel takes the id under its centre, so no new id appears."""
        rows = (2 * np.arange(self.height) + 1) * self.original_height // (2 * self.height)
        columns = (2 * np.arange(self.width) + 1) * self.original_width // (2 * self.width)
        return ids[np.ix_(rows, columns)]

    def disparity(self, values: np.ndarray, fill: float) -> np.ndarray:
        """A disparity is a distance along a row, so it shrinks with the width."""
        small = self.mask(values)
        with np.errstate(invalid="ignore"):
            scaled = small * np.float64(self.width / self.original_width)
        scaled = scaled if values.dtype.kind == "f" else scaled.round()
        return np.where(small == fill, small, scaled.astype(values.dtype))

    def points(self, points: np.ndarray) -> np.ndarray:
        """The last axis has x, y and the visibility."""
        factors = [self.width / self.original_width, self.height / self.original_height, 1]
        return (points * factors).astype(points.dtype) if points.size else points

    def boxes(self, boxes: np.ndarray) -> np.ndarray:
        """`boxes` has the columns x0, y0, x1, y1 and the label."""
        across, down = self.width / self.original_width, self.height / self.original_height
        return (boxes * [across, down, across, down, 1]).astype(boxes.dtype)
