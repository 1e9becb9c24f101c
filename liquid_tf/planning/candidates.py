"""The forms in which one image can be stored. Each is made when it is first asked for."""

from functools import cached_property

import numpy as np
import tensorflow as tf

from liquid_tf.codec import encode
from liquid_tf.pictures import Decoded
from liquid_tf.source_format import decode_source, is_source


class Candidates:
    def __init__(self, data: bytes | np.ndarray, decoded: Decoded) -> None:
        self._data, self._decoded = data, decoded
        self._payloads = {"source": data} if isinstance(data, bytes) else {}

    @cached_property
    def has_source(self) -> bool:
        """Whether the loader, given the file itself, would see exactly these pixels."""
        data, pixels = self._data, self._decoded.stored
        channels, dtype = pixels.shape[2], tf.as_dtype(pixels.dtype)
        if not isinstance(data, bytes) or not is_source(data, channels, dtype):
            return False
        try:
            return np.array_equal(decode_source(data, channels, dtype), pixels)
        except tf.errors.InvalidArgumentError:
            return False

    def payload(self, format: str) -> bytes:
        if format not in self._payloads:
            self._payloads[format] = encode(self._decoded.upright(), format).numpy()
        return self._payloads[format]
