"""An array as the bytes of a file, so that it can wait on disk and be read like any picture."""

import struct

import numpy as np

from liquid_tf.pictures.pixels import Kind

MAGIC = b"LQTF-raw"
HEADER = struct.Struct("<8s4I")  # The magic, height, width, channels, and bytes a sample.


def pack(pixels: np.ndarray) -> bytes:
    """`pixels` is uint8 or uint16 [height, width, channels]."""
    return HEADER.pack(MAGIC, *pixels.shape, pixels.itemsize) + pixels.tobytes()


def kind(head: bytes) -> Kind:
    _, height, width, channels, itemsize = HEADER.unpack_from(head)
    return Kind(channels, f"uint{8 * itemsize}", height, width)


def unpack(data: bytes) -> np.ndarray:
    own = kind(data)
    samples = np.frombuffer(data, own.dtype, offset=HEADER.size)
    return samples.reshape(own.height, own.width, own.channels)
