"""One example as a `tf.train.Example`, with its large features at known offsets."""

import struct
from dataclasses import dataclass
from functools import reduce

import google_crc32c
import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError

from liquid_tf.errors import data_loss
from liquid_tf.example import Example
from liquid_tf.storage.features import as_arrays, exactly
from liquid_tf.storage.manifest import Schema

# A TFRecord has a length and its checksum before the data, and the data's checksum after it.
RECORD_HEAD, RECORD_TAIL = 12, 4
BOX_COLUMNS = 5  # x0, y0, x1, y1 in pixels, and the label.

KEYS = {"name": "name", "image": "image/encoded", "mask": "mask/encoded", "boxes": "boxes"}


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


def _list_example(key: str, array: np.ndarray) -> bytes:
    """The values are in the list of their type or, where there is none, one string of bytes."""
    example, values = tf.train.Example(), array.ravel()
    feature = example.features.feature[key]
    if values.size == 0:
        pass  # A feature with no list reads as an empty one of any type.
    elif values.dtype == np.int64:
        feature.int64_list.value.extend(values.tolist())
    elif values.dtype == np.float32:
        feature.float_list.value.extend(values.tolist())
    else:
        feature.bytes_list.value.extend(values if values.dtype == object else [values.tobytes()])
    return example.SerializeToString()


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + _varint(number // 128)


def _head(part: str, size: int) -> bytes:
    """What makes the `size` bytes after it a tf.train.Example. Protobuf would copy them 5 times."""
    key = KEYS[part].encode()
    kind = b"\x12" if part == "boxes" else b"\n"  # A float_list or a bytes_list.
    # From the inside out: the list's values, the list, the map's value, its entry, the features.
    tags = (b"\n", kind, b"\n" + _varint(len(key)) + key + b"\x12", b"\n", b"\n")
    head = b""
    for tag in tags[part == "boxes" and size == 0 :]:  # No floats are no field.
        head = tag + _varint(len(head) + size) + head
    return head


def _facts(stored: Stored) -> bytes:
    example = tf.train.Example()
    features = example.features.feature
    for key, value in (
        ("number", stored.number),
        ("label", stored.label),
        ("image/height", stored.height),
        ("image/width", stored.width),
        ("image/orientation", stored.orientation),
    ):
        features[key].int64_list.value.append(value)
    features["weight"].float_list.value.append(stored.weight)
    features["image/format"].bytes_list.value.append(stored.format.encode())
    return example.SerializeToString(deterministic=True)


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
    return parts | {part: _list_example(part, array) for part, array in arrays.items()}


def masked_checksum(*pieces: bytes) -> bytes:
    """As a TFRecord has it after its length, and after its data."""
    checksum = reduce(google_crc32c.extend, pieces, 0)
    return struct.pack("<I", ((checksum >> 15 | checksum << 17) + 0xA282EAD8) % 2**32)


def span_checksum(part: str, format: str, payload: bytes) -> int:
    """The checksum that the index keeps. An encoded image's header has one that covers it all."""
    if part == "mask" or (part == "image" and format != "source"):
        bands = -(-int.from_bytes(payload[8:12], "little") // 64)
        payload = payload[: 16 + 8 * bands]
    return google_crc32c.value(payload)


def serialize(stored: Stored) -> tuple[list[bytes], list[tuple[int, int, int]]]:
    """Returns the TFRecord in pieces, and each part's offset in it, size and checksum.

    Protocol buffers that are joined read as one, and a message with a single feature ends in that
    feature's bytes. So the offsets follow from the lengths.
    """
    pieces, spans = [_facts(stored)], []
    end = RECORD_HEAD + len(pieces[0])
    for part, payload in stored.parts.items():
        head = _head(part, len(payload)) if part in KEYS else b""
        pieces += (head, payload)
        offset = end + len(head)
        end = offset + len(payload)
        spans.append((offset, len(payload), span_checksum(part, stored.format, payload)))
    length = struct.pack("<Q", end - RECORD_HEAD)
    return [length + masked_checksum(length), *pieces, masked_checksum(*pieces)], spans


def stored_number(record: bytes, row: np.void) -> int:
    """Parses only up to the end of the name, which follows the small features."""
    offset, size, _ = row["name"].tolist()
    try:
        head = tf.train.Example.FromString(record[RECORD_HEAD : offset + size])
        return int(head.features.feature["number"].int64_list.value[0])
    except (DecodeError, IndexError):
        raise data_loss(f"The index does not describe record {row['record']}.") from None
