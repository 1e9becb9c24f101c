"""The forms in which one image can be stored. Each is made when it is first asked for."""

from collections.abc import Collection
from dataclasses import replace
from functools import cached_property

import numpy as np

from liquid_tf import pictures
from liquid_tf.planning.costs import DECODERS
from liquid_tf.storage.record import Stored
from liquid_tf.writing.payloads import encode_array


class Candidates:
    def __init__(
        self, data: bytes | np.ndarray, decoded: pictures.Decoded, proven: bool = False
    ) -> None:
        """`data` is the file or the array. `proven` says that the loader decodes it so."""
        self._data, self._decoded, self._proven = data, decoded, proven
        self._payloads: dict[str, bytes] = {}
        self.pixels = decoded.stored.nbytes

    @cached_property
    def has_source(self) -> bool:
        return self._proven or pictures.loads_the_same(self._data, self._decoded)

    def nearest(self, format: str) -> str:
        """The format that the image gets when `format` is asked for."""
        return "dense" if format == "source" and not self.has_source else format

    def payload(self, format: str) -> bytes:
        if format == "source":
            return bytes(self._data)
        if format not in self._payloads:
            self._payloads[format] = encode_array(self._decoded.upright(), format)
        return self._payloads[format]

    def sizes(self, encoded: Collection[str] = ("dense", "packed")) -> np.ndarray:
        """By decoder. NaN where the image has no such form, or it is not among `encoded`."""
        sizes = {format: len(self.payload(format)) for format in encoded}
        sizes["raw"] = self.pixels
        if self.has_source:
            sizes["png" if self.payload("source").startswith(b"\x89PNG") else "jpeg"] = len(
                self._data
            )
        return np.array([sizes.get(decoder, np.nan) for decoder in DECODERS])

    def stored_as(self, format: str, stored: Stored) -> Stored:
        """`stored`, with this image in it."""
        parts = {**stored.parts, "image": self.payload(format)}
        orientation = self._decoded.orientation if format == "source" else 1
        return replace(stored, format=format, orientation=orientation, parts=parts)
