"""TensorFlow ops on single images: `encode`, `decode` and `preprocess`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from liquid_tf.base import tf_compat
from liquid_tf.base.errors import InputError, check_choice
from liquid_tf.base.native import pack
from liquid_tf.images.files import probe, read_image
from liquid_tf.images.formats import FALLBACK_FORMAT, FORMATS, Encodings, Format
from liquid_tf.loading.augmentation import Augmentation, AugmentLike
from liquid_tf.loading.geometry import CropLike, Geometry, SizeLike
from liquid_tf.tfdata import portable as standard_ops

_ops = tf_compat.load_ops()

_WHOLE = np.zeros(0, np.int32)  # As a window. Making a tensor costs as much as a small decode.


def as_image(image: Any) -> tf.Tensor:
    """Returns `image` as a [height, width, channels] tensor of uint8 or uint16."""
    image = tf.convert_to_tensor(image)
    if image.dtype not in (tf.uint8, tf.uint16):
        raise InputError(f"An image must be uint8 or uint16, but is {image.dtype.name}.")
    if image.shape.rank == 2:
        return image[..., tf.newaxis]
    if image.shape.rank not in (3, None):
        raise InputError(f"An image must be [height, width, channels], but is {image.shape}.")
    return image


def _encode_file(format: Format, file: bytes) -> bytes:
    header = probe(file, "The file")
    image = Encodings(file, read_image(file, header.channels, "The file"))
    return image.payload(format if format.holds(image) else FALLBACK_FORMAT)


def encode(image: Any, format: str = "packed") -> tf.Tensor:
    """Encodes an image without loss, into a scalar string tensor.

    Example:
        data = liquid_tf.encode(image, format="dense")
        data = liquid_tf.encode(tf.io.read_file("photo.jpg"), format="dct")

    Args:
        image: A uint8 or uint16 array, as [height, width] or [height, width, 1 to 16 channels].
            For "dct", it is the bytes of a JPEG file, whose EXIF orientation is applied.
        format: "packed" is the fastest to decode, "dense" is the smallest, and "raw" is pixels.
            "dct" keeps a JPEG's coefficients. A file that it cannot hold becomes "dense".
    """
    check_choice("format", format, [name for name, each in FORMATS.items() if each.tiled])
    chosen = FORMATS[format]
    if not chosen.needs_file:
        return _ops.liquid_encode(as_image(image), format=chosen.number)
    file = tf.convert_to_tensor(image)
    if file.dtype != tf.string or file.shape.rank not in (0, None):
        raise InputError(
            f"The format {format} takes the bytes of one JPEG file, but got {file.dtype.name} of "
            f'shape {file.shape}. For pixels, use "packed" or "dense".'
        )
    if tf.executing_eagerly():
        return tf.constant(_encode_file(chosen, file.numpy()))
    encoded = tf.numpy_function(partial(_encode_file, chosen), [file], tf.string, stateful=False)
    return tf.ensure_shape(encoded, [])


def decode(
    data: Any, *, window: Sequence[Any] | tf.Tensor | None = None, dtype: Any = tf.uint8
) -> tf.Tensor:
    """Decodes what `encode` made, verifying the checksums of all that it reads.

    Example:
        corner = liquid_tf.decode(data, window=(0, 0, 64, 64))  # [height, width, channels]

    Args:
        data: The encoded image, as a scalar string.
        window: The part to decode, as (top, left, height, width). The default is all of it.
        dtype: The type that was encoded: `tf.uint8` or `tf.uint16`.

    Raises:
        tf.errors.DataLossError: The bytes are cut off, damaged or past the limits.
    """
    check_choice("dtype", tf.as_dtype(dtype).name, ("uint8", "uint16"))
    if window is None:
        return _ops.liquid_decode(data, _WHOLE, T=dtype)
    bounds = tf.convert_to_tensor(window, dtype_hint=tf.int32)
    if not bounds.dtype.is_integer or not bounds.shape.is_compatible_with([4]):
        raise InputError(f"window must be four integers (top, left, height, width), not {window}.")
    image = _ops.liquid_decode(data, tf.saturate_cast(bounds, tf.int32), T=dtype)
    known = tf.get_static_value(bounds, partial=True)
    if known is not None:
        image.set_shape([*(side if side and side > 0 else None for side in known[2:]), None])
    return image


def _augment(image: tf.Tensor, geometry: Geometry) -> tf.Tensor:
    augmentation = geometry.augmentation
    fields = pack(augmentation.fields(image.shape[2], image.dtype.name))
    return _ops.liquid_augment(image, pipeline=fields, Out=augmentation.dtype or image.dtype)


@tf.autograph.experimental.do_not_convert  # It would warn about code that it need not convert.
def preprocess(
    image: Any,
    image_size: SizeLike,
    *,
    crop: CropLike = None,
    antialias: bool = True,
    interpolation: str = "bilinear",
    augment: AugmentLike = None,
    dtype: Any = None,
    portable: bool = False,
) -> tf.Tensor:
    """Gives one image the very pixels that `dataset` would, for inference.

    docs/serving.md shows how to save it with a model.

    Example:
        model(liquid_tf.preprocess(photo, 224, crop=liquid_tf.CenterCrop(resize=256))[None])

    Args:
        image: A uint8 or uint16 array, as [height, width] or [height, width, channels].
        image_size: The (height, width) of the output.
        crop: The window to take: "center", "letterbox" or their objects. None takes all.
        antialias: Whether shrinking blends all pixels, as in Pillow and torchvision.
        interpolation: "bilinear", "bicubic" or "nearest".
        augment: Objects from `liquid_tf.augment` that are not random, such as `Normalize`.
        dtype: "float32" gives unscaled floats.
        portable: Whether to use TensorFlow's standard ops alone, so that a SavedModel loads
            without liquid_tf. That is slower, and gives the same result within 1 level.
    """
    check_choice("portable", portable, (False, True))
    geometry = Geometry.of(image_size, crop, False, antialias, interpolation)
    if geometry.is_random:
        raise InputError(f'preprocess takes no random crop, but got {crop!r}. Use "center".')
    augmentation = Augmentation.of(augment, dtype)
    if random := augmentation.random_transforms:
        raise InputError(
            f"preprocess takes no random step, but got {type(random[0]).__name__}. Pass the steps "
            "of your evaluation recipe, such as Normalize."
        )
    geometry = replace(geometry, augmentation=augmentation)
    image = as_image(image)
    if image.shape.rank is None:
        image = tf.ensure_shape(image, [None] * 3)
    size, channels = geometry.size or image.shape[:2], image.shape[2]

    if portable:
        image = standard_ops.place(image, geometry)
    else:
        fields = pack(geometry.fields())
        image = _ops.liquid_preprocess(image, geometry=fields, filter=geometry.filter)
    image.set_shape([*size, channels])
    if augmentation == Augmentation():
        return image
    if channels is None:
        raise InputError(
            "augment and dtype need an image whose number of channels is known. Decode it with "
            "channels=3, or use tf.ensure_shape."
        )
    augmentation.check_images(size, channels, image.dtype.name)
    image = (standard_ops.augment if portable else _augment)(image, geometry)
    image.set_shape([*size, channels])
    return image
