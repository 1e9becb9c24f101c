"""How each typed part follows a geometry, and which geometries would make it wrong."""

from collections.abc import Sequence
from enum import IntEnum
from typing import Any

import numpy as np

from liquid_tf.base import native
from liquid_tf.base.errors import InputError
from liquid_tf.base.native import Fields
from liquid_tf.images.pixels import is_float
from liquid_tf.loading import transforms as t
from liquid_tf.loading.geometry import Geometry
from liquid_tf.storage.parts import IMAGE, MAP, POINTS, Part

# Floats::Type, in custom_ops/engine/floats.h.
_Stored = IntEnum("_Stored", "integers float16 float32")
_WARPS = t.RandomAffine | t.RandomRotation | t.RandAugment | t.TrivialAugmentWide


def output_type(part: Part, geometry: Geometry) -> str:
    if part.kind == IMAGE:
        return geometry.augmentation.dtype or part.dtype
    return "float32" if part.disparity and not is_float(part.dtype) else part.dtype


def _keeps_rows_level(transform: t.Transform) -> bool:
    """Whether two points of one row stay in one row, and in their order."""
    if isinstance(transform, t.RandomAffine | t.RandomRotation):
        shear_y = np.ravel(getattr(transform, "shear", None) or ())[2:]
        return not (np.any(transform.degrees) or shear_y.any())
    return not isinstance(transform, _WARPS | t.RandomRot90)


def _check_disparity(part: Part, geometry: Geometry) -> None:
    if geometry.flip:
        raise InputError(
            f"A flip would make the disparity {part.name!r} wrong, since the mirrored left view is "
            "a right one. Leave flip out. RandomVerticalFlip keeps a disparity true."
        )
    for transform in geometry.augmentation.leaves:
        if not _keeps_rows_level(transform):
            raise InputError(
                f"{type(transform).__name__} would make the disparity {part.name!r} wrong, since "
                "it can turn the rows along which the views match. Crops, RandomVerticalFlip, and "
                "RandomAffine with no angle and no shear in y keep it true."
            )


def _check_points(part: Part, geometry: Geometry) -> None:
    leaves = geometry.augmentation.leaves
    if part.pairs is None and (
        geometry.flip or any(isinstance(each, t.RandomVerticalFlip) for each in leaves)
    ):
        raise InputError(
            f"The points {part.name!r} cannot be flipped, since the dataset does not say which are "
            "left and which are right. Leave the flip out, or store them with "
            "Points(pairs=[(1, 2), ...]), or with pairs=() if they have no sides."
        )


def _check_pixels(part: Part, geometry: Geometry, size: Sequence[int | None]) -> None:
    pixel_bytes = part.channels * (2 if output_type(part, geometry) != "float32" else 4)
    if needs_floats(part, [geometry]) and pixel_bytes > 2 * native.MAX_CHANNELS:
        raise InputError(f"{part.name!r} has {part.channels} channels, but float32 holds only 8.")
    height, width = (part.scale * (side or 1) for side in size)
    if max(height, width) > native.MAX_SIDE or height * width > native.MAX_PIXELS:
        raise InputError(f"{part.name!r} would be {height}x{width}, past the limit of 2^28 pixels.")
    if part.kind == IMAGE:
        try:
            geometry.augmentation.check_images(size, part.channels, part.dtype, part.target)
        except InputError as error:
            if part.column == part.name:
                raise
            raise InputError(f"In the part {part.name!r}: {error}") from None


def check_geometry(part: Part, geometry: Geometry, size: Sequence[int | None]) -> None:
    """`size` is that of the first image in a batch, as far as it is known."""
    if part.is_pixels:
        _check_pixels(part, geometry, size)
    if part.disparity:
        _check_disparity(part, geometry)
    if part.kind == POINTS:
        _check_points(part, geometry)


def needs_floats(part: Part, geometries: Sequence[Geometry]) -> bool:
    """Whether it takes float arithmetic. Otherwise its samples are only moved, as bits."""
    if not (part.disparity or (part.kind == IMAGE and is_float(part.dtype))):
        return False
    changing = _WARPS if part.disparity else _WARPS | t.RandomErasing | t.Normalize | t.Mixer
    return any(
        output_type(part, geometry) != part.dtype
        or (geometry.may_resize and (part.disparity or geometry.filter != native.NEAREST))
        or any(isinstance(each, changing) for each in geometry.augmentation.leaves)
        for geometry in geometries
    )


def pixel_fields(part: Part, geometries: Sequence[Geometry], fill: float) -> dict[str, Any]:
    """The fields of the native Part, for an image or a map that is padded with `fill`."""
    dtype, has_floats = np.dtype(part.dtype), needs_floats(part, geometries)
    depth, is_wide = min(dtype.itemsize, 2), dtype.itemsize == 4
    pixel = np.full(part.channels, fill, dtype)
    samples = pixel.view(f"u{depth}")

    def pipeline(geometry: Geometry) -> Fields:
        augmentation = geometry.augmentation
        if part.kind == MAP:
            own = augmentation.warp_fields(pixel if has_floats else samples)
        else:
            own = augmentation.fields(part.channels, part.dtype)
        if not has_floats:
            own = {**own, "channels": len(samples), "depth": depth}
        only_moves = part.kind == MAP or part.target
        return {**own, "part_scale": part.scale, "only_moves": only_moves, "has_floats": has_floats}

    # All views of a part that takes float arithmetic have one type, as `Recipe` checks.
    result = output_type(part, geometries[0])
    stored = _Stored[part.dtype] if is_float(dtype) else _Stored.integers
    floats = {"stored": stored, "disparity": part.disparity}
    return {
        "channels": len(samples),
        "depth": depth,
        "wide_samples": is_wide,
        "scale": part.scale,
        "fill": int(pixel.view(f"u{dtype.itemsize}")[0]),
        "filter": native.NEAREST if part.kind == MAP else geometries[0].filter,
        "augment": list(map(pipeline, geometries)),
        "floats": {**floats, "result": 1 + t.FLOAT_TYPES.index(result)} if has_floats else None,
    }


def twins_of(part: Part) -> np.ndarray | None:
    """The point that each one swaps with under a mirror."""
    if not part.pairs:
        return None
    twins = np.arange(part.count or 0, dtype=np.int32)
    pairs = np.array(part.pairs)
    twins[pairs] = pairs[:, ::-1]
    return twins
