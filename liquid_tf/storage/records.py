"""One example as a `tf.train.Example`, with its large features at known offsets."""

import os
import struct
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np
from google.protobuf import descriptor_pb2, message_factory
from google.protobuf.message import DecodeError

from liquid_tf.base.errors import data_loss
from liquid_tf.base.paths import Location, open_local, read_range
from liquid_tf.images.formats import FORMAT_BY_NUMBER, MASK_FORMAT, Encodings, Format, format_of
from liquid_tf.images.pixels import ImageHeader
from liquid_tf.storage.parts import Part, Points, is_pixel_column, points_array
from liquid_tf.storage.schema import Example, Schema, as_arrays, cast_exactly

# A TFRecord has a length and its checksum before the data, and the data's checksum after it.
RECORD_HEAD, RECORD_TAIL = 12, 4
BOX_COLUMNS = 5  # x0, y0, x1, y1 in pixels, and the label.

KEYS = {"name": "name", "image": "image/encoded", "mask": "mask/encoded", "boxes": "boxes"}


def is_plain_bytes(column: str) -> bool:
    """Whether the index locates a feature's own bytes, and not a tf.train.Example with its list."""
    return column in KEYS or is_pixel_column(column)


def _example_class() -> Any:
    """`tf.train.Example`, from its definition, so that writing needs no TensorFlow."""
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")
    types = descriptor_pb2.FieldDescriptorProto
    feature = file.message_type.add(name="Feature", oneof_decl=[{"name": "kind"}])
    lists = {"bytes": types.TYPE_BYTES, "float": types.TYPE_FLOAT, "int64": types.TYPE_INT64}
    for number, (name, type) in enumerate(lists.items(), 1):
        values = file.message_type.add(name=name.title()).field
        values.add(name="value", number=1, type=type, label=types.LABEL_REPEATED)
        feature.field.add(name=f"{name}_list", number=number, type_name=name.title(), oneof_index=0)
    features = file.message_type.add(name="Features")
    features.field.add(
        name="feature", number=1, type_name="FeatureEntry", label=types.LABEL_REPEATED
    )
    entry = features.nested_type.add(name="FeatureEntry", options={"map_entry": True}).field
    entry.add(name="key", number=1, type=types.TYPE_STRING)
    entry.add(name="value", number=2, type_name="Feature")
    file.message_type.add(name="Example").field.add(name="features", number=1, type_name="Features")
    return message_factory.GetMessages([file])["Example"]


TfExample = _example_class()


@dataclass(frozen=True)
class Record:
    """An example in the form that goes to disk."""

    number: int
    height: int
    width: int
    label: int  # -1 where the dataset has none.
    weight: float
    format: Format
    orientation: int  # The EXIF rotation that a `source` image still needs.
    parts: dict[str, bytes]  # In the order of Schema.parts.

    def with_image(self, image: Encodings, format: Format) -> "Record":
        parts = {**self.parts, "image": image.payload(format)}
        orientation = image.decoded.orientation if format.keeps_file else 1
        return replace(self, format=format, orientation=orientation, parts=parts)


def list_example(key: str, array: np.ndarray) -> bytes:
    """The values are in the list of their type or, where there is none, one string of bytes."""
    example, values = TfExample(), array.ravel()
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
    """The prefix that makes `size` bytes a tf.train.Example. Protobuf would copy them 5 times."""
    key = KEYS.get(part, part).encode()
    kind = b"\x12" if part == "boxes" else b"\n"  # A float_list or a bytes_list.
    # From the inside out: the list's values, the list, the map's value, its entry, the features.
    tags = [b"\n", kind, b"\n" + _varint(len(key)) + key + b"\x12", b"\n", b"\n"]
    head = b""
    if part == "boxes" and size == 0:  # An empty list has no field of values.
        tags.pop(0)
    for tag in tags:
        head = tag + _varint(len(head) + size) + head
    return head


def _small_features(record: Record) -> bytes:
    example = TfExample()
    features = example.features.feature
    for key, value in (
        ("number", record.number),
        ("label", record.label),
        ("image/height", record.height),
        ("image/width", record.width),
        ("image/orientation", record.orientation),
    ):
        features[key].int64_list.value.append(value)
    features["weight"].float_list.value.append(record.weight)
    features["image/format"].bytes_list.value.append(record.format.name.encode())
    return example.SerializeToString(deterministic=True)


def annotation_parts(example: Example, schema: Schema) -> dict[str, bytes]:
    """The parts that follow the pixels. Each after the boxes is a tf.train.Example of its own."""
    parts, arrays = {}, {}
    boxes = np.zeros((0, BOX_COLUMNS)) if example.boxes is None else example.boxes
    if schema.boxes:
        parts["boxes"] = boxes.astype("<f4").tobytes()
    for part in schema.extra_parts:
        if isinstance(points := example.extra_parts[part.name], Points):
            arrays[part.column] = points_array(points, f"The part {part.name!r} of {example.name}")
    if schema.iscrowd:
        flags = np.zeros(len(boxes)) if example.iscrowd is None else example.iscrowd
        arrays["iscrowd"] = np.reshape(flags, len(boxes)).astype(np.int64)
    if schema.target:
        arrays[schema.target.part] = np.asarray(example.target, schema.target.dtype)
    given = as_arrays(example.features or {}, example.name)
    for feature in schema.extra_features:
        arrays[feature.part] = cast_exactly(given[feature.name], feature, example.name)
    return parts | {part: list_example(part, array) for part, array in arrays.items()}


def masked_checksum(*pieces: bytes) -> bytes:
    """The checksum that follows a TFRecord's length, and its data."""
    checksum = reduce(google_crc32c.extend, pieces, 0)
    return struct.pack("<I", ((checksum >> 15 | checksum << 17) + 0xA282EAD8) % 2**32)


def span_checksum(part: str, format: Format, payload: bytes) -> int:
    """The checksum that the index keeps for a part of an example whose image has that format."""
    if is_pixel_column(part):
        return (format if part == "image" else MASK_FORMAT).checksum(payload)
    return google_crc32c.value(payload)


def serialize(record: Record) -> tuple[list[bytes], list[tuple[int, int, int]]]:
    """Returns the TFRecord in pieces, and each part's offset in it, size and checksum.

    Protocol buffers that are joined read as one, and a message with a single feature ends in that
    feature's bytes. So the offsets follow from the lengths.
    """
    pieces, spans = [_small_features(record)], []
    end = RECORD_HEAD + len(pieces[0])
    for part, payload in record.parts.items():
        head = _head(part, len(payload)) if is_plain_bytes(part) else b""
        pieces += (head, payload)
        offset = end + len(head)
        end = offset + len(payload)
        spans.append((offset, len(payload), span_checksum(part, record.format, payload)))
    length = struct.pack("<Q", end - RECORD_HEAD)
    return [length + masked_checksum(length), *pieces, masked_checksum(*pieces)], spans


def stored_number(record: bytes, row: np.void) -> int:
    """Parses only up to the end of the name, which follows the small features."""
    offset, size, _ = row["name"].tolist()
    try:
        head = TfExample.FromString(record[RECORD_HEAD : offset + size])
        return int(head.features.feature["number"].int64_list.value[0])
    except (DecodeError, IndexError):
        raise data_loss(f"The index does not describe record {row['record']}.") from None


def stated_size(head: bytes) -> int | None:
    """Returns the size of the whole record, if its length field passes its checksum."""
    if head[8:RECORD_HEAD] != masked_checksum(head[:8]):
        return None
    return RECORD_HEAD + int.from_bytes(head[:8], "little") + RECORD_TAIL


def checked_part(record: bytes, row: np.void, part: str) -> bytes | None:
    """The part's bytes, if they are the ones that the index expects."""
    offset, size, checksum = row[part].tolist()
    payload = record[offset : offset + size]
    format = FORMAT_BY_NUMBER[row["format"]]
    return payload if span_checksum(part, format, payload) == checksum else None


def record_damage(
    record: bytes, size: int, row: np.void | None, parts: tuple[str, ...]
) -> str | None:
    if len(record) < size:
        return "is cut off"
    data = record[RECORD_HEAD:-RECORD_TAIL]
    if stated_size(record) != size or record[-RECORD_TAIL:] != masked_checksum(data):
        return "fails its checksum"
    if row is not None and any(checked_part(record, row, part) is None for part in parts):
        return "is not the record that the index describes"
    return None


def _damaged(shard: Location, row: np.void, damage: str) -> Exception:
    return data_loss(
        f"{shard}: record {row['record']} {damage}.\n"
        f"Run `liquid-tf verify {shard.parent}` to list all damage."
    )


def read_part(shard: Location, row: np.void, part: str) -> bytes:
    offset, size, checksum = row[part].tolist()
    payload = read_range(shard, int(row["offset"]) + offset, size) if size else b""
    is_whole = len(payload) == size
    if not is_whole or span_checksum(part, FORMAT_BY_NUMBER[row["format"]], payload) != checksum:
        raise _damaged(shard, row, "fails its checksum" if is_whole else "is cut off")
    return payload


def read_local_parts(shard: Path, rows: np.ndarray, part: str) -> list[bytes]:
    """`read_part` for many rows of one shard, and a part that is not pixels."""
    spans, payloads = rows[part], []
    offsets = (rows["offset"] + spans["offset"]).tolist()
    with open_local(shard) as file:
        for i, (_, size, checksum) in enumerate(spans.tolist()):
            payload = os.pread(file.fileno(), size, offsets[i])
            is_sound = len(payload) == size and google_crc32c.value(payload) == checksum
            payloads.append(payload if is_sound else read_part(shard, rows[i], part))
    return payloads


def read_record(shard: Location, row: np.void, schema: Schema) -> Record:
    spans = {part: row[part].tolist()[:2] for part in schema.parts}
    size = sum(spans[schema.parts[-1]]) + RECORD_TAIL
    record = read_range(shard, int(row["offset"]), size)
    if damage := record_damage(record, size, row, schema.parts):
        raise _damaged(shard, row, damage)
    return Record(
        stored_number(record, row),
        int(row["height"]),
        int(row["width"]),
        int(row["label"]),
        float(row["weight"]),
        FORMAT_BY_NUMBER[row["format"]],
        int(row["orientation"]),
        {part: record[start : start + length] for part, (start, length) in spans.items()},
    )


def decode_mask(payload: bytes, height: int, width: int, dtype: str, owner: object) -> np.ndarray:
    mask = MASK_FORMAT.reopen(payload, ImageHeader(1, dtype, height, width))
    if mask is None:
        raise data_loss(f"A mask in {owner} is malformed, though its checksum holds.")
    return mask.decoded.stored


def reopen_pixels(part: Part, payload: bytes, height: int, width: int, owner: object) -> Encodings:
    """Decodes a part other than the first image, which has that height and width."""
    header = ImageHeader(part.channels, part.dtype, height * part.scale, width * part.scale)
    format = format_of(payload)
    if format is None or (image := format.reopen(payload, header)) is None:
        raise data_loss(f"The {part.name} of {owner} is malformed, though its checksum holds.")
    return image


def decode_pixels(part: Part, payload: bytes, height: int, width: int, owner: object) -> np.ndarray:
    return reopen_pixels(part, payload, height, width, owner).decoded.upright()


def reopened(record: Record, schema: Schema) -> Encodings:
    """Decodes the image as the loader does."""
    height, width = record.height, record.width
    if record.orientation >= 5:  # The file lies on its side.
        height, width = width, height
    header = ImageHeader(schema.channels, schema.dtype, height, width, record.orientation)
    image = record.format.reopen(record.parts["image"], header)
    if image is None:
        name = record.parts["name"].decode(errors="backslashreplace")
        raise data_loss(f"The image {name} is malformed, though its checksum holds.")
    return image
