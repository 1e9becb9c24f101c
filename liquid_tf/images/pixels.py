"""Arrays of pixels: their limits, and exact changes of orientation, channels and depth."""

import struct
from dataclasses import dataclass, field

import numpy as np

from liquid_tf.base import native
from liquid_tf.base.errors import InputError
from liquid_tf.images.coefficients import Coefficients

MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
SAMPLE_TYPES = ("uint8", "uint16", "float16", "float32")


@dataclass(frozen=True, slots=True)
class ImageHeader:
    """What a header says of an image."""

    channels: int
    dtype: str
    height: int = 0  # As the file lays it out.
    width: int = 0
    orientation: int = 1
    # Equal for masks in which one id shows as one colour. Empty where ids are grey levels.
    palette: bytes = field(default=b"", compare=False)
    lossy: bool = field(default=False, compare=False)

    def size(self, exif: bool) -> tuple[int, int]:
        turned = exif and self.orientation >= 5
        return (self.width, self.height) if turned else (self.height, self.width)


@dataclass(frozen=True)
class Decoded:
    stored: np.ndarray  # [height, width, channels], as the file lays it out.
    orientation: int = 1
    loads_as_is: bool = False  # The loader is known to decode the file to `stored`.
    jpeg: Coefficients | None = None  # If decoding the file has read them anyway.

    @classmethod
    def from_upright(cls, pixels: np.ndarray, orientation: int) -> "Decoded":
        undoing = {6: 8, 8: 6}.get(orientation, orientation)  # The others undo themselves.
        return cls(cls(pixels, undoing).upright(), orientation)

    def upright(self) -> np.ndarray:
        pixels = self.stored.swapaxes(0, 1) if self.orientation >= 5 else self.stored
        down = -1 if self.orientation in (3, 4, 7, 8) else 1
        across = -1 if self.orientation in (2, 3, 6, 7) else 1
        return pixels[::down, ::across]


def as_orientation(tag: object) -> int:
    return next((orientation for orientation in range(2, 9) if tag == orientation), 1)


def check_limits(name: str, height: int, width: int, pixel_bytes: int) -> None:
    pixels = height * width
    too_many = pixels > native.MAX_PIXELS or pixels * pixel_bytes > native.MAX_IMAGE_BYTES
    if too_many or max(height, width) > native.MAX_SIDE:
        raise InputError(
            f"{name} has {height}x{width} pixels, past the limit of 2^28 pixels, 2^20 a side "
            "and 1 GiB. Cut it into tiles."
        )


def is_float(dtype: np.dtype | str) -> bool:
    return np.dtype(dtype).kind == "f"


def check_channels(name: str, channels: int, dtype: str) -> None:
    """The codec stores a float32 sample as two of 16 bits."""
    if channels > (most := native.MAX_CHANNELS // (2 if dtype == "float32" else 1)):
        raise InputError(f"{name} has {channels} channels of {dtype}, past the limit of {most}.")


def sample_type(dtype: np.dtype, name: str) -> str:
    """The type that an array's samples are stored in, if their values fit it."""
    if dtype.kind not in "buif":
        raise InputError(f"{name} holds samples of {dtype}, which are not real numbers.")
    if dtype.kind == "f":
        return "float16" if dtype.itemsize == 2 else "float32"
    return "uint8" if dtype.itemsize == 1 else "uint16"


def as_samples(values: np.ndarray, dtype: str, name: str) -> np.ndarray:
    """The same values in their `sample_type`."""
    if not is_float(dtype):
        return narrowed(values, dtype, name)
    with np.errstate(all="ignore"):
        cast = values.astype(dtype, copy=False)
    if values.itemsize > cast.itemsize and not np.array_equal(cast, values, equal_nan=True):
        raise InputError(
            f"{name} has {values.dtype.name} values that float32, the widest type that is stored, "
            'would round. If that is fine, save it with .astype("float32").'
        )
    return cast


def with_depth(pixels: np.ndarray, dtype: str | None, name: str = "An image") -> np.ndarray:
    """Keeps black and white what they are. Narrowing keeps the high byte, as Pillow does."""
    if dtype is None or pixels.dtype == dtype:
        return pixels
    if (pixels.dtype, dtype) == ("float16", "float32"):
        return pixels.astype(dtype)
    if is_float(pixels.dtype) or is_float(dtype):
        raise InputError(f"{name} has samples of {pixels.dtype}, which cannot be made {dtype}.")
    return (pixels >> 8).astype(np.uint8) if dtype == "uint8" else pixels.astype(np.uint16) * 257


def narrowed(values: np.ndarray, dtype: str, name: str) -> np.ndarray:
    if values.dtype != dtype and (values.min() < 0 or values.max() > np.iinfo(dtype).max):
        raise InputError(
            f"{name} has values from {values.min()} to {values.max()}, which do not fit {dtype}."
        )
    return values.astype(dtype, copy=False)


def with_channels(pixels: np.ndarray, channels: int, name: str) -> np.ndarray:
    """Converts between grey, grey with alpha, RGB and RGBA as Pillow does, at either depth."""
    have = pixels.shape[2]
    if have == channels:
        return pixels
    if (have, channels) == (1, 3):
        return np.broadcast_to(pixels, (*pixels.shape[:2], 3))
    if have not in MODES or channels not in MODES or is_float(pixels.dtype):
        raise InputError(f"{name} has {have} channels, which cannot be made into {channels}.")
    colour = pixels[..., : 1 if have < 3 else 3]
    if channels >= 3:
        colour = np.broadcast_to(colour, (*pixels.shape[:2], 3))
    elif have >= 3:
        luma = colour @ np.array([[19595], [38470], [7471]], np.uint32)
        colour = ((luma + 0x8000) >> 16).astype(pixels.dtype)
    if channels % 2 == 1:
        return colour
    opaque = np.full_like(pixels[..., :1], np.iinfo(pixels.dtype).max)
    return np.concatenate([colour, opaque if have % 2 else pixels[..., -1:]], axis=2)


ARRAY_MAGIC = b"LQTF-raw"
_ARRAY_HEADER = struct.Struct(
    "<8s4I"
)  # The magic, height, width, channels, and SAMPLE_TYPES index.


def array_as_file(pixels: np.ndarray) -> bytes:
    """`pixels` is [height, width, channels], of one of the `SAMPLE_TYPES`."""
    number = SAMPLE_TYPES.index(pixels.dtype.name)
    return _ARRAY_HEADER.pack(ARRAY_MAGIC, *pixels.shape, number) + pixels.tobytes()


def array_header(head: bytes) -> ImageHeader:
    _, height, width, channels, number = _ARRAY_HEADER.unpack_from(head)
    return ImageHeader(channels, SAMPLE_TYPES[number], height, width)


def array_of_file(data: bytes) -> np.ndarray:
    own = array_header(data)
    samples = np.frombuffer(data, own.dtype, offset=_ARRAY_HEADER.size)
    return samples.reshape(own.height, own.width, own.channels)
