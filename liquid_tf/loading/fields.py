"""Writes the named fields that custom_ops/base/fields.h reads."""

import os
import struct
from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np

Fields = Mapping[str, Any]


def _value(value: Any) -> bytes:
    if isinstance(value, Integral | np.bool_):
        return struct.pack("<q", int(value))
    if isinstance(value, float):
        return struct.pack("<d", value)
    if isinstance(value, np.ndarray):
        return value.tobytes()
    return pack(value) if isinstance(value, Mapping) else os.fsencode(value)


def pack(fields: Fields) -> bytes:
    """A value is a number, text, an array, more fields or a list of those. None is left out."""
    pieces: list[bytes] = []
    for name, value in fields.items():
        for each in value if isinstance(value, list) else [value]:
            if each is not None:
                data = _value(each)
                pieces += (name.encode(), b"\0", struct.pack("<Q", len(data)), data)
    return b"".join(pieces)
