"""Decodes images and masks, each once, with the decoder that keeps all of it."""

import io

import imagecodecs
import numpy as np

from liquid_tf.errors import InputError
from liquid_tf.pictures import arrays, headers, ordinary, tiff
from liquid_tf.pictures.pixels import MODES, Decoded, Kind, with_channels, with_depth
from liquid_tf.source_format import decode_source, is_source

_UNDOING = {6: 8, 8: 6}  # Every other orientation undoes itself.


def _by_pillow(data: bytes, channels: int | None, name: str) -> Decoded:
    image = headers.pillow_image(io.BytesIO(data))
    kind = headers.within_limits(headers.pillow_kind(image), name)
    image.load()
    bits = data[24] if image.format == "PNG" and image.mode == "L" else 8
    stretch = 255 // (2**bits - 1)  # Pillow spreads 2 and 4 bits over 0 to 255.
    if channels is None and image.mode in ("1", "P", *MODES.values()):
        pixels = np.asarray(image).astype(np.uint8) // stretch
    else:
        if bits < 8 and image.info.get("transparency", 255) < 2**bits:
            image.info["transparency"] *= stretch
        mode = MODES.get(channels or 3, MODES[kind.channels])
        if image.mode == "P":
            image = image.convert(MODES[kind.channels]) if kind.channels == 4 else image
        pixels = np.asarray(image if image.mode == mode else image.convert(mode))
    pixels = np.atleast_3d(pixels)
    if data.startswith(tiff.MAGICS):  # Pillow has turned it already.
        turn = kind.orientation
        return Decoded(Decoded(pixels, _UNDOING.get(turn, turn)).upright(), turn)
    return Decoded(pixels, headers.pillow_orientation(image))


def _deep_png(data: bytes, kind: Kind, channels: int | None) -> Decoded:
    # Pillow cuts it to 8 bits, but finds the orientation, and whether the file is whole.
    image = headers.pillow_image(io.BytesIO(data))
    image.load()
    pixels = np.atleast_3d(imagecodecs.png_decode(data))  # A transparent colour becomes alpha.
    pixels = pixels if channels else pixels[..., : kind.channels]
    return Decoded(pixels, headers.pillow_orientation(image))


def _decode(data: bytes, channels: int | None, name: str) -> Decoded:
    """The result may still have its own channels. Without `channels`, palettes give indices."""
    with headers.naming(name):
        file = io.BytesIO(data)
        if kind := headers.own_kind(file, name):
            headers.within_limits(kind, name)
            if data.startswith(arrays.MAGIC):
                return Decoded(arrays.unpack(data))
            if data.startswith(tiff.MAGICS):
                return Decoded(tiff.decode(file, kind, name), kind.orientation)
            if (pixels := ordinary.decode(data, kind, channels or kind.channels)) is not None:
                return Decoded(pixels, kind.orientation, ordinary=True)
            if kind.dtype == "uint16":
                return _deep_png(data, kind, channels)
        return _by_pillow(data, channels, name)


def read_image(
    data: bytes, channels: int, name: str, exif: bool = True, dtype: str | None = None
) -> Decoded:
    own = _decode(data, channels, name)
    pixels = with_channels(with_depth(own.stored, dtype), channels, name)
    as_it_was = own.stored.shape[2] == channels or (own.stored.shape[2], channels) == (1, 3)
    ordinary = own.ordinary and as_it_was and pixels.dtype == own.stored.dtype
    return Decoded(pixels, own.orientation if exif else 1, ordinary)


def read_mask(data: bytes, name: str, exif: bool = True) -> np.ndarray:
    """The class ids, upright, as [height, width, 1]. A palette mask's ids are its indices."""
    own = _decode(data, None, name)
    ids = own.stored
    if ids.shape[2] > 4:
        raise InputError(f"{name} has {ids.shape[2]} channels, but a mask has one class a pixel.")
    if ids.shape[2] >= 3 and np.any(ids[..., 1:3] != ids[..., :1]):
        raise InputError(f"{name} holds colours, not class ids. Say which is which in color_map.")
    if ids.shape[2] in (2, 4) and np.ptp(ids[..., -1]) > 0:
        raise InputError(f"{name} has uneven transparency, so its class ids are unclear.")
    return Decoded(ids[..., :1], own.orientation if exif else 1).upright()


def loads_the_same(data: bytes | np.ndarray, decoded: Decoded) -> bool:
    """Whether the loader, given the file itself, would see exactly these pixels."""
    pixels = decoded.stored
    if not isinstance(data, bytes) or not is_source(data, pixels.shape[2], pixels.dtype):
        return False
    if decoded.ordinary:
        return True
    loaded = decode_source(data, pixels.shape, pixels.dtype)
    return loaded is not None and np.array_equal(loaded, pixels)
