"""One example as a `tf.train.Example`, with its large features at known offsets."""

from dataclasses import dataclass

import google_crc32c
import numpy as np
import tensorflow as tf

from liquid_tf.example import Example
from liquid_tf.storage.features import as_arrays, exactly
from liquid_tf.storage.manifest import Schema

# A TFRecord has a length and its checksum before the data, and the data's checksum after it.
RECORD_HEAD, RECORD_TAIL = 12, 4
BOX_COLUMNS = 5  # x0, y0, x1, y1 in pixels, and the label.

_KEYS = {"name": "name", "image": "image/encoded", "mask": "mask/encoded", "boxes": "boxes"}


@dataclass(frozen=True)
class Stored:
    """An example in the form that goes to disk."""

    number: int
    height: int
    width: int
    label: int  # -1 where the dataset has none.
    weight: float
    format: str
    orientation: int  # The EXIF turn that a `source` image still needs.
    parts: dict[str, bytes]  # In the order of Schema.parts.


def _example(**features: tf.train.Feature) -> bytes:
    example = tf.train.Example(features=tf.train.Features(feature=features))
    return example.SerializeToString(deterministic=True)


def _bytes(value: bytes) -> tf.train.Feature:
    return tf.train.Feature(bytes_list=tf.train.BytesList(value=[value]))


def _floats(values: np.ndarray | list[float]) -> tf.train.Feature:
    return tf.train.Feature(float_list=tf.train.FloatList(value=values))


def _integer(value: int) -> tf.train.Feature:
    return tf.train.Feature(int64_list=tf.train.Int64List(value=[value]))


def _listed(array: np.ndarray) -> tf.train.Feature:
    """In the list of its type or, where tf.train.Example has none, as one string of bytes."""
    values = array.ravel()
    if values.size == 0:
        return tf.train.Feature()  # Reads as an empty list of any type.
    if values.dtype == object:
        return tf.train.Feature(bytes_list=tf.train.BytesList(value=values.tolist()))
    if values.dtype == np.int64:
        return tf.train.Feature(int64_list=tf.train.Int64List(value=values.tolist()))
    return _floats(values) if values.dtype == np.float32 else _bytes(values.tobytes())


def annotation_parts(example: Example, schema: Schema) -> dict[str, bytes]:
    """The parts that follow the mask. Each after the boxes is a tf.train.Example of its own."""
    parts, arrays = {}, {}
    boxes = np.zeros((0, BOX_COLUMNS)) if example.boxes is None else example.boxes
    if schema.boxes:
        parts["boxes"] = boxes.astype("<f4").tobytes()
    if schema.iscrowd:
        flags = np.zeros(len(boxes)) if example.iscrowd is None else example.iscrowd
        arrays["iscrowd"] = np.reshape(flags, len(boxes)).astype(np.int64)
    given = as_arrays(example.features or {}, example.name)
    for feature in schema.further:
        arrays[feature.part] = exactly(given[feature.name], feature, example.name)
    return parts | {part: _example(**{part: _listed(array)}) for part, array in arrays.items()}


def span_checksum(part: str, format: str, payload: bytes) -> int:
    """The checksum that the index keeps. An encoded image's header has one that covers it all."""
    if part == "mask" or (part == "image" and format != "source"):
        bands = -(-int.from_bytes(payload[8:12], "little") // 64)
        payload = payload[: 16 + 8 * bands]
    return google_crc32c.value(payload)


def serialize(stored: Stored) -> tuple[bytes, list[tuple[int, int, int]]]:
    """Returns the record, and each part's offset from the start of the TFRecord, size and checksum.

    Protocol buffers that are joined read as one, and a message with a single feature ends in that
    feature's bytes. So the offsets follow from the lengths.
    """
    small = {
        "number": _integer(stored.number),
        "label": _integer(stored.label),
        "weight": _floats([stored.weight]),
        "image/format": _bytes(stored.format.encode()),
        "image/height": _integer(stored.height),
        "image/width": _integer(stored.width),
        "image/orientation": _integer(stored.orientation),
    }
    pieces, spans = [_example(**small)], []
    for part, payload in stored.parts.items():
        if part in _KEYS:
            feature = _floats(np.frombuffer(payload, "<f4")) if part == "boxes" else _bytes(payload)
            pieces.append(_example(**{_KEYS[part]: feature}))
        else:
            pieces.append(payload)
        offset = RECORD_HEAD + sum(map(len, pieces)) - len(payload)
        spans.append((offset, len(payload), span_checksum(part, stored.format, payload)))
    return b"".join(pieces), spans


def parse(records: tf.Tensor, schema: Schema) -> dict[str, tf.Tensor]:
    """Parses a batch of records. Parts come under their own names, and boxes are ragged.

    A part that is a tf.train.Example of its own comes as the whole record, which holds it.
    """
    integers = ("number", "label", "image/height", "image/width", "image/orientation")
    wanted = {key: tf.io.FixedLenFeature([], tf.int64) for key in integers}
    wanted["image/format"] = tf.io.FixedLenFeature([], tf.string)
    keys = {part: key for part, key in _KEYS.items() if part in schema.parts}
    for part, key in keys.items():
        wanted[key] = (
            tf.io.RaggedFeature(tf.float32, row_splits_dtype=tf.int64)
            if part == "boxes"
            else tf.io.FixedLenFeature([], tf.string)
        )
    parsed = tf.io.parse_example(records, wanted)
    return parsed | {part: parsed[keys[part]] if part in keys else records for part in schema.parts}


def parse_list(records: tf.Tensor, part: str, dtype: tf.DType) -> tf.RaggedTensor:
    """Each record's values of `iscrowd` or of a further feature, flat."""
    listed = dtype if dtype in (tf.int64, tf.float32) else tf.string
    wanted = {"values": tf.io.RaggedFeature(listed, part, row_splits_dtype=tf.int64)}
    lists = tf.io.parse_example(records, wanted)["values"]
    if listed == dtype:
        return lists
    return from_bytes(tf.strings.reduce_join(lists, axis=1), dtype)


def from_bytes(payloads: tf.Tensor, dtype: tf.DType) -> tf.RaggedTensor:
    values = tf.io.decode_raw(tf.strings.reduce_join(payloads), dtype)
    lengths = tf.cast(tf.strings.length(payloads) // dtype.size, tf.int64)
    return tf.RaggedTensor.from_row_lengths(values, lengths, validate=False)
