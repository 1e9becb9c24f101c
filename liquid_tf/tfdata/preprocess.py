"""`preprocess`: the loader's crop and resize, for one image."""

from typing import Any

import tensorflow as tf

from liquid_tf.codec import as_image
from liquid_tf.errors import InputError
from liquid_tf.loading.crops import CropLike
from liquid_tf.loading.fields import pack
from liquid_tf.loading.geometry import Geometry, SizeLike
from liquid_tf.tfdata.ops import ops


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
    placed = ops.liquid_preprocess(image, geometry=pack(geometry.fields()), filter=geometry.filter)
    shape = image.shape.with_rank(3)
    placed.set_shape([*(geometry.size or shape[:2]), shape[2]])
    return placed
