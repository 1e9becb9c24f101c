"""Reads stored examples back, to store them in another format."""

import numpy as np
import tensorflow as tf

from liquid_tf.codec import decode
from liquid_tf.errors import data_loss
from liquid_tf.locations import Location, read_range
from liquid_tf.native import FORMATS
from liquid_tf.pictures import Decoded
from liquid_tf.planning.candidates import Candidates
from liquid_tf.source_format import decode_source
from liquid_tf.storage.manifest import Schema
from liquid_tf.storage.record import RECORD_TAIL, Stored, stored_number
from liquid_tf.storage.verify import record_fault


def read_record(shard: Location, row: np.void, schema: Schema) -> Stored:
    spans = {part: row[part].tolist()[:2] for part in schema.parts}
    size = sum(spans[schema.parts[-1]]) + RECORD_TAIL
    record = read_range(shard, int(row["offset"]), size)
    if fault := record_fault(record, size, row, schema.parts):
        raise data_loss(
            f"{shard}: record {row['record']} {fault}.\n"
            f"Run `liquid-tf verify {shard.parent}` to list all damage."
        )
    return Stored(
        stored_number(record, row),
        int(row["height"]),
        int(row["width"]),
        int(row["label"]),
        float(row["weight"]),
        FORMATS[row["format"]],
        int(row["orientation"]),
        {part: record[start : start + length] for part, (start, length) in spans.items()},
    )


def reopened(stored: Stored, schema: Schema) -> Candidates:
    """Decodes the image as the loader does."""
    payload = stored.parts["image"]
    if stored.format == "source":
        size = (stored.height, stored.width)[:: -1 if stored.orientation >= 5 else 1]
        pixels = decode_source(payload, (*size, schema.channels), schema.dtype)
        if pixels is None:
            name = stored.parts["name"].decode(errors="backslashreplace")
            raise data_loss(f"The image {name} is malformed, though its checksum holds.")
        return Candidates(payload, Decoded(pixels, stored.orientation), proven=True)
    with tf.device("/CPU:0"):
        pixels = decode(payload, dtype=schema.dtype).numpy()
    return Candidates(pixels, Decoded(pixels))
