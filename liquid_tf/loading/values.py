"""Decodes the stored parts of single examples into NumPy arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from liquid_tf.base.errors import data_loss
from liquid_tf.storage.parts import POINTS
from liquid_tf.storage.records import BOX_COLUMNS, Record, TfExample, decode_pixels, reopened
from liquid_tf.storage.schema import Feature, Schema


def _extra_feature(name: str, schema: Schema) -> Feature | None:
    return next((each for each in schema.listed_features if each.name == name), None)


def part_of(name: str, schema: Schema) -> str:
    """The part of a record that holds a feature."""
    if typed := schema.typed_part(name):
        return typed.column
    extra = _extra_feature(name, schema)
    return extra.part if extra else name


def _text(data: bytes) -> str:
    """Bytes that are not UTF-8 come back from `text.encode(errors="surrogateescape")`."""
    return data.decode(errors="surrogateescape")


def listed(payload: bytes, key: str, dtype: str) -> np.ndarray:
    """The values of a part that is a tf.train.Example."""
    stored = TfExample.FromString(payload).features.feature[key]
    if dtype == "string":
        return np.array(list(map(_text, stored.bytes_list.value)), object)
    if stored.bytes_list.value:  # A type that has no list of its own.
        return np.frombuffer(stored.bytes_list.value[0], dtype).copy()
    return np.array(stored.int64_list.value or stored.float_list.value, dtype)


def _value(name: str, payload: bytes, schema: Schema) -> Any:
    if name == "name":
        return _text(payload)
    try:
        if name == "boxes":
            boxes = np.frombuffer(payload, "<f4").reshape(-1, BOX_COLUMNS)
            return {"boxes": boxes[:, :4].copy(), "labels": boxes[:, 4].astype(np.int64)}
        if (part := schema.typed_part(name)) and part.kind == POINTS:
            rows = (-1, part.count or 0, 3) if part.per_box else (-1, 3)
            return listed(payload, part.column, "float32").reshape(rows)
        if (extra := _extra_feature(name, schema)) is None:
            return listed(payload, name, "int64")
        shape = [-1 if side is None else side for side in extra.shape]
        return listed(payload, extra.part, extra.dtype).reshape(shape)[()]
    except (ValueError, DecodeError):
        raise data_loss(f"The feature {name!r} is malformed, though its checksum holds.") from None


def decode_feature(name: str, record: Record, schema: Schema) -> Any:
    part = schema.typed_part(name)
    if name == "label" and schema.labels:
        return np.int64(record.label)
    if part is schema.typed_parts[0]:  # The index holds the first image's format.
        pixels = reopened(record, schema).decoded.upright()
    elif part and part.is_pixels:
        payload, owner = record.parts[part.column], _text(record.parts["name"])
        pixels = decode_pixels(part, payload, record.height, record.width, owner)
    else:
        return _value(name, record.parts[part_of(name, schema)], schema)
    return np.require(pixels, requirements=["C_CONTIGUOUS", "WRITEABLE"])


def as_column(name: str, payloads: Sequence[bytes], schema: Schema) -> np.ndarray:
    """One feature of many examples. Values of unequal shape lie in an array of objects."""
    extra, part = _extra_feature(name, schema), schema.typed_part(name)
    if part and part.count is not None and not part.per_box:
        extra = Feature(name, part.dtype, (part.count, 3))
    if extra is None or extra.is_ragged:
        column = np.empty(len(payloads), object)
    else:
        dtype = object if extra.dtype == "string" else extra.dtype
        column = np.empty((len(payloads), *extra.shape), dtype)  # type: ignore[arg-type]
    for index, payload in enumerate(payloads):
        column[index] = _value(name, payload, schema)
    return column
