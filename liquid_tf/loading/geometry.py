"""Crop, resize and flip: the settings, and each example's placement."""

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from liquid_tf import native
from liquid_tf.errors import InputError, check_choice, check_integer
from liquid_tf.loading.crops import (
    Crop,
    CropLike,
    RandomCrop,
    RandomResizedCrop,
    as_crop,
    crop_fields,
)
from liquid_tf.loading.fields import Fields, pack

SizeLike = Sequence[int] | int | None


@dataclass(frozen=True)
class Geometry:
    size: tuple[int, int] | None
    crop: Crop | None
    flip: bool
    antialias: bool

    @classmethod
    def of(cls, image_size: SizeLike, crop: CropLike, flip: bool, antialias: bool) -> "Geometry":
        check_choice("flip", flip, (False, True))
        check_choice("antialias", antialias, (False, True))
        if image_size is None:
            if crop is not None:
                raise InputError("A crop needs image_size=(height, width).")
            return cls(None, None, bool(flip), bool(antialias))
        sides = np.asarray(image_size).tolist()
        sides = sides if isinstance(sides, list) else [sides, sides]
        if len(sides) != 2:
            raise InputError(f"image_size must be (height, width), but is {image_size!r}.")
        for side in sides:
            check_integer("Each side of image_size", side, 1, native.MAX_SIDE)
        if sides[0] * sides[1] > native.MAX_PIXELS:
            raise InputError(f"image_size={image_size!r} is past the limit of 2^28 pixels.")
        return cls((sides[0], sides[1]), as_crop(crop), bool(flip), bool(antialias))

    @property
    def is_random(self) -> bool:
        return self.flip or isinstance(self.crop, RandomCrop | RandomResizedCrop)

    @property
    def filter(self) -> int:
        return native.ANTIALIAS if self.antialias else native.BILINEAR

    def fields(self, stored_size: Sequence[int] | None = None) -> Fields:
        return {
            "crop": {**crop_fields(self.crop), "flip": self.flip},
            "size": self.size and {"height": self.size[0], "width": self.size[1]},
            "stored_size": stored_size and {"height": stored_size[0], "width": stored_size[1]},
        }

    def draw(self, seed: int, epoch: int, image_sizes: Any) -> np.ndarray:
        """The placements of an epoch's first draws, whose images have these [count, 2] sizes.

        A placement is (top, left, height, width) in the image, the same in the slot, and the flip.
        """
        fields, sizes = pack(self.fields()), np.ascontiguousarray(image_sizes, np.int32)
        placements = np.empty((len(sizes), 9), np.int32)
        numbers = map(ctypes.c_int64, (len(fields), seed, epoch, len(sizes)))
        draw = native.functions.liquid_draw_placements
        native.check(draw(fields, *numbers, sizes.ctypes, placements.ctypes))
        return placements
