"""Crop, resize and flip: the settings, each example's placement, and `preprocess`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from liquid_tf import native
from liquid_tf.codec import as_image
from liquid_tf.errors import InputError, check_choice, check_integer
from liquid_tf.loading.crops import (
    Crop,
    CropLike,
    RandomCrop,
    RandomResizedCrop,
    as_crop,
    native_form,
)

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

    def draw(
        self, seed: Any, epoch: Any, tickets: Any, image_sizes: Any
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Each example's placement, as [count, 9], and the size of a slot.

        A placement is (top, left, height, width) in the image, the same in the slot, and the flip.
        """
        kind, numbers = native_form(self.crop)
        size = self.size or (0, 0)
        return native.ops.liquid_geometry(
            seed, epoch, tickets, image_sizes, size, numbers, crop=kind, flip=self.flip
        )


def preprocess(
    image: Any, image_size: SizeLike, *, crop: CropLike = None, antialias: bool = False
) -> tf.Tensor:
    """Gives one image the very pixels that `dataset` would, for inference.

    Args:
        image: uint8 or uint16, [height, width] or [height, width, channels].
        image_size: (height, width).
        crop: None resizes the whole image. Otherwise "center", "letterbox" or their objects.
        antialias: As for `dataset`.
    """
    geometry = Geometry.of(image_size, crop, False, antialias)
    if geometry.is_random:
        raise InputError(f'preprocess takes no random crop, but got {crop!r}. Use "center".')
    image = as_image(image)
    placements, size = geometry.draw(0, 0, [0], [tf.shape(image)[:2]])
    placed = native.ops.liquid_place(image, 1, placements[0], size, filter=geometry.filter)
    shape = image.shape.with_rank(3)
    placed.set_shape([*(geometry.size or shape[:2]), shape[2]])
    return placed
