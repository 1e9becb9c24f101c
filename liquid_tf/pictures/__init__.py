"""Reads the users' image and mask files. A file is judged by its bytes, never by its name."""

from liquid_tf.pictures.decoding import loads_the_same, read_image, read_mask
from liquid_tf.pictures.headers import FORMAT_NAMES, is_picture, probe
from liquid_tf.pictures.pixels import Decoded, Kind, check_limits, narrowed, with_channels

__all__ = [
    "FORMAT_NAMES",
    "Decoded",
    "Kind",
    "check_limits",
    "is_picture",
    "loads_the_same",
    "narrowed",
    "probe",
    "read_image",
    "read_mask",
    "with_channels",
]
