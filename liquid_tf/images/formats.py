"""The formats that an image can be stored in. docs/architecture.md says how to add one."""

import ctypes
import struct
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import google_crc32c
import numpy as np

from liquid_tf.base import native
from liquid_tf.images.coefficients import Coefficients, restore_jpeg
from liquid_tf.images.pixels import Decoded, ImageHeader

_JPEG_MAGIC, _PNG_MAGIC = b"\xff\xd8\xff", b"\x89PNG"
_FORMAT_BYTE, _ORIENTATION_BYTE = 5, 20  # In an encoded image's header.
BAND_ROWS = 64


@dataclass(frozen=True)
class Decoder:
    """One way of decoding, with its typical CPU time through the whole loader.

    The times are fitted to photos and screenshots of 32 to 1,242 pixels a side, on an AMD Zen 3.
    Those of `dct` are fitted with AVX2 on a later AMD EPYC, and scaled as the others differ there.
    """

    name: str
    image_nanoseconds: float
    pixel_byte_nanoseconds: float
    stored_byte_nanoseconds: float


@dataclass(frozen=True)
class Format:
    """A format of our own codec, which holds any image. docs/format.md specifies the bytes.

    Attributes:
        number: What the index and custom_ops/codec/format.h call it.
        on_gpu: Whether a GPU can decode it.
        tiled: Whether a crop reads only the part of an image that is under its window.
        whole_bands: Whether that part is whole bands, and not single tiles.
        capabilities: What a reader needs for it, by the names that a manifest lists.
        keeps_file: Whether it holds the user's file itself, whose EXIF rotation is still to come.
        needs_file: Whether it is made of a file's bytes, and never of pixels alone.
        most_saved: For a slow encoder, the largest share of `packed`'s bytes that it can save.
            `auto` skips the encoding if even that would not change its choice.
        fallback_decoder: One of `source`'s. An image that this format does not hold stays a file
            if `source` would decode it that way, and otherwise gets `FALLBACK_FORMAT`.
    """

    name: str
    number: int
    decoders: tuple[Decoder, ...]
    on_gpu: bool = True
    tiled: bool = True
    whole_bands: bool = False
    capabilities: tuple[str, ...] = ("tile_checksums",)
    keeps_file: bool = False
    needs_file: bool = False
    most_saved: float | None = None
    fallback_decoder: Decoder | None = None

    def holds(self, image: "Encodings") -> bool:
        return True

    def fallback(self, image: "Encodings") -> "Format":
        """The format for an image that this one does not hold."""
        stays_file = SOURCE.holds(image) and SOURCE.decoder_of(image) is self.fallback_decoder
        return SOURCE if stays_file else FALLBACK_FORMAT

    def encode(self, image: "Encodings") -> bytes:
        return self.encode_pixels(image.decoded.upright())

    def encode_pixels(self, pixels: np.ndarray) -> bytes:
        """`pixels` is [height, width, channels], of uint8, uint16, float16 or float32."""
        pixels = np.ascontiguousarray(pixels, pixels.dtype.name)
        pixels = pixels.view(f"=u{min(pixels.itemsize, 2)}")  # Floats are stored as their bits.
        encoded, size = native.Loan(), ctypes.c_size_t()
        results = ctypes.byref(encoded), ctypes.byref(size)
        shape = native.Shape.of(pixels)
        native.check(native.functions.liquid_encode(self.number, shape, pixels.ctypes, *results))
        return encoded.take(size.value)

    def reopen(self, payload: bytes, header: ImageHeader) -> "Encodings | None":
        """Decodes a stored image as the loader does. Returns None if it is malformed."""
        size = np.dtype(header.dtype).itemsize
        depth = min(size, 2)
        shape = (header.height, header.width, header.channels * size // depth)
        if (bits := native.decode(payload, shape, f"=u{depth}")) is None:
            return None
        pixels = bits.view(header.dtype)
        return Encodings(pixels, Decoded(pixels))

    def size(self, image: "Encodings") -> int:
        return len(image.payload(self))

    def decoder_of(self, image: "Encodings") -> Decoder:
        return self.decoders[0]

    def checksum(self, payload: bytes) -> int:
        """Returns the CRC that the index keeps: that of the header, which holds each tile's."""
        if payload[4:5] == b"\1":
            size = 20 + 8 * -(-int.from_bytes(payload[8:12], "little") // BAND_ROWS)
        else:
            size = int.from_bytes(payload[16:20], "little")
        return google_crc32c.value(payload[: size - 4])


class _Raw(Format):
    def size(self, image: "Encodings") -> int:
        return image.pixel_bytes


class _Source(Format):
    """The user's own JPEG or PNG, if the loader decodes it to exactly the right pixels."""

    def holds(self, image: "Encodings") -> bool:
        return image.loads_as_is

    def encode(self, image: "Encodings") -> bytes:
        return bytes(image.original)

    def reopen(self, payload: bytes, header: ImageHeader) -> "Encodings | None":
        shape = (header.height, header.width, header.channels)
        pixels = native.decode_source(payload, shape, header.dtype)
        if pixels is None:
            return None
        return Encodings(payload, Decoded(pixels, header.orientation, loads_as_is=True))

    def decoder_of(self, image: "Encodings") -> Decoder:
        return _PNG if image.payload(self).startswith(_PNG_MAGIC) else _JPEG

    def checksum(self, payload: bytes) -> int:
        return google_crc32c.value(payload)


class _Dct(Format):
    """A JPEG's coefficients, if they decode to exactly the right pixels. See docs/dct.md."""

    def holds(self, image: "Encodings") -> bool:
        return len(image.payload(self)) > 0

    def encode(self, image: "Encodings") -> bytes:
        """Returns no bytes for an image that it does not hold."""
        decoded = image.decoded
        if image.jpeg is None:
            return b""
        payload = image.jpeg.to_dct(decoded.orientation, decoded.stored.shape[2])
        return payload if payload and native.decodes_to(payload, decoded.upright()) else b""

    def reopen(self, payload: bytes, header: ImageHeader) -> "Encodings | None":
        image = super().reopen(payload, header)
        if image is None or payload[_FORMAT_BYTE] != self.number:
            return None
        decoded = Decoded.from_upright(image.decoded.stored, payload[_ORIENTATION_BYTE])
        reopened = Encodings(partial(restore_jpeg, payload), decoded)
        reopened.payloads[self.name] = payload
        return reopened


_JPEG, _PNG = Decoder("jpeg", 100_000, 1.3, 14.0), Decoder("png", 120_000, 3.0, 16.0)

SOURCE = _Source(
    "source",
    0,
    (_JPEG, _PNG),
    on_gpu=False,
    tiled=False,
    capabilities=(),
    keeps_file=True,
    needs_file=True,
)
DCT = _Dct(
    "dct",
    4,
    (Decoder("dct", 25_000, 0.4, 1.7),),
    capabilities=("dct", "tile_checksums"),
    needs_file=True,
    fallback_decoder=_JPEG,
)
DENSE = Format("dense", 1, (Decoder("dense", 25_000, 0.35, 1.15),), most_saved=0.3)
PACKED = Format("packed", 2, (Decoder("packed", 25_000, 0.25, 0.5),))
RAW = _Raw("raw", 3, (Decoder("raw", 25_000, 0.0, 0.55),), whole_bands=True)

FORMATS = {format.name: format for format in (SOURCE, DCT, DENSE, PACKED, RAW)}
FORMAT_BY_NUMBER = {format.number: format for format in FORMATS.values()}
MASK_FORMAT = PACKED
FALLBACK_FORMAT = DENSE  # For an image that the format it is assigned cannot hold.


def format_of(payload: bytes) -> Format | None:
    """The format that an encoded image's header names."""
    format = FORMAT_BY_NUMBER.get(
        int.from_bytes(payload[_FORMAT_BYTE : _FORMAT_BYTE + 1], "little")
    )
    return format if format and format.tiled else None


def versions_of(payload: bytes, format: Format) -> list[bytes]:
    """Returns a newly encoded image, and the bytes that earlier releases stored for it."""
    if format not in (DENSE, PACKED, RAW):
        return [payload]
    height, _, header_size = struct.unpack_from("<3I", payload, 8)
    entries = np.frombuffer(payload[22 : header_size - 4], "<u4")
    header = b"LQTF\1" + payload[5:16]
    ends_by_band = entries[::2].reshape(-(-height // BAND_ROWS), -1)
    bands, begin, old_end = [], header_size, 20 + 8 * len(ends_by_band)
    for ends in ends_by_band:
        table = b"" if format is RAW else (ends - begin + ends.nbytes).tobytes()
        bands.append(band := table + payload[begin : ends[-1]])
        begin, old_end = int(ends[-1]), old_end + len(band)
        header += struct.pack("<2I", old_end, google_crc32c.value(band))
    return [payload, b"".join([header, struct.pack("<I", google_crc32c.value(header)), *bands])]


class Encodings:
    """One image in all the formats that hold it. Each is encoded when it is first asked for.

    Attributes:
        payloads: The encodings so far, by their format's name.
    """

    def __init__(
        self, original: bytes | np.ndarray | Callable[[], bytes], decoded: Decoded
    ) -> None:
        self._original, self.decoded = original, decoded
        self.pixel_bytes = decoded.stored.nbytes
        self.payloads: dict[str, bytes] = {}
        self._loads_as_is: bool | None = None

    @property
    def original(self) -> bytes | np.ndarray:
        """The file's bytes, or the array that the user gave. A function makes the file."""
        if callable(self._original):
            self._original = self._original()
        return self._original

    @property
    def is_jpeg(self) -> bool:
        return isinstance(self.original, bytes) and self.original.startswith(_JPEG_MAGIC)

    @property
    def jpeg(self) -> Coefficients | None:
        """The file's coefficients, if it is a JPEG that libjpeg-turbo reads to its end."""
        if self.decoded.jpeg is None and self.is_jpeg:
            jpeg = Coefficients.read(bytes(self.original), self.decoded.stored.shape)
            self.decoded = replace(self.decoded, jpeg=jpeg)
        return self.decoded.jpeg

    @property
    def corruption(self) -> str:
        """Why libjpeg-turbo calls the file corrupt, or "" if it does not."""
        return self.jpeg.warning if self.jpeg else ""

    @property
    def loads_as_is(self) -> bool:
        """Whether the loader, given the original file, would see exactly these pixels."""
        # Before Python 3.12, cached_property takes one lock for all images.
        if self._loads_as_is is None:
            self._loads_as_is = self._compare_with_loader()
        return self._loads_as_is

    def _compare_with_loader(self) -> bool:
        data, pixels = self.original, self.decoded.stored
        if not isinstance(data, bytes):
            return False
        channels = pixels.shape[2]
        is_jpeg = self.is_jpeg and pixels.dtype == "uint8" and channels in (1, 3)
        is_png = data.startswith(_PNG_MAGIC) and channels in (1, 3, 4)
        if not (is_jpeg or is_png):
            return False
        if self.decoded.loads_as_is:
            return True
        loaded = native.decode_source(data, pixels.shape, pixels.dtype)
        return loaded is not None and np.array_equal(loaded, pixels)

    def nearest(self, format: Format) -> Format:
        """The format that the image gets when `format` is asked for."""
        return format if format.holds(self) else format.fallback(self)

    def nearest_tiled(self, format: Format) -> Format:
        """The same for an example's other images, of which a crop always reads only tiles."""
        wanted = format if format.tiled else DCT
        return wanted if wanted.holds(self) else FALLBACK_FORMAT

    def payload(self, format: Format) -> bytes:
        if format.name not in self.payloads:
            self.payloads[format.name] = format.encode(self)
        return self.payloads[format.name]
