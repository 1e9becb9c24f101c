"""A JPEG's DCT coefficients, which the format `dct` stores, and the way back to a JPEG."""

import ctypes
import weakref

import numpy as np

from liquid_tf.base import native

_WARNING_BYTES = 200  # libjpeg's longest message.


class Coefficients:
    """A JPEG whose Huffman codes libjpeg-turbo has read, which is most of decoding it.

    Attributes:
        warning: libjpeg-turbo's first complaint that the file is corrupt, or "".
    """

    def __init__(self, loan: native.Loan, warning: str) -> None:
        self._jpeg, self.warning = ctypes.c_void_p(loan.data), warning
        weakref.finalize(self, loan.release, loan.owner)

    @classmethod
    def read(
        cls, file: bytes, shape: tuple[int, ...], pixels: np.ndarray | None = None
    ) -> "Coefficients | None":
        """Also decodes the file into `pixels`, if given. Returns None if that is no whole JPEG.

        `shape` is (height, width, channels), before any EXIF rotation.
        """
        loan, warning = native.Loan(), ctypes.create_string_buffer(_WARNING_BYTES)
        failed = native.functions.liquid_read_jpeg(
            file,
            ctypes.c_size_t(len(file)),
            ctypes.byref(native.Shape(*shape, 1)),
            None if pixels is None else pixels.ctypes,
            ctypes.byref(loan),
            warning,
            ctypes.c_size_t(_WARNING_BYTES),
        )
        return None if failed else cls(loan, warning.value.decode())

    def to_dct(self, orientation: int, channels: int) -> bytes:
        """Returns no bytes if the format cannot hold the file."""
        encoded, size = native.Loan(), ctypes.c_size_t()
        results = ctypes.byref(encoded), ctypes.byref(size)
        native.check(
            native.functions.liquid_encode_dct(self._jpeg, orientation, channels, *results)
        )
        return encoded.take(size.value)


def restore_jpeg(payload: bytes) -> bytes:
    """Returns a JPEG with the coefficients and the orientation of a `dct` image."""
    file, size = native.Loan(), ctypes.c_size_t()
    results = ctypes.byref(file), ctypes.byref(size)
    native.check(
        native.functions.liquid_restore_jpeg(payload, ctypes.c_size_t(len(payload)), *results)
    )
    return file.take(size.value)
