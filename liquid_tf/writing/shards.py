"""Places examples in shards, whatever the mix, and writes the records of one shard."""

import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import msgspec
import numpy as np

from liquid_tf.base.paths import Location
from liquid_tf.storage.index import row_type
from liquid_tf.storage.manifest import Manifest
from liquid_tf.storage.records import annotation_parts, serialize
from liquid_tf.storage.schema import Example, Schema
from liquid_tf.writing.encoding import Encoded, encode_example, open_image, pixel_sizes
from liquid_tf.writing.files import Draft
from liquid_tf.writing.mix import Chooser

# A shard ends by its pixels, not its stored bytes, so that no example's place depends on the mix.
# Packed photos make shards of about half this size.
SHARD_PIXEL_BYTES = 512 << 20
_SEED = 0  # For RandomState, because NumPy promises that its streams never change.

# Encodes one item. The engine reports an InputError as a bad file, under the name `str(item)`.
Encode = Callable[[Any], Encoded]


def shard_pixels(schema: Schema) -> float:
    """A shard ends with the example that brings it to this many pixels."""
    return SHARD_PIXEL_BYTES / schema.example_pixel_bytes


@dataclass
class ShardResult:
    """Describes a finished shard. It is saved as JSON, so that a later run can reuse the shard."""

    split: str
    name: str
    size: int = 0
    rows: bytearray = field(default_factory=bytearray)  # For the index, in the shard's order.
    numbers: list[int] = field(default_factory=list)  # Each record's number in its split.
    examples: dict[str, int] = field(default_factory=Counter)
    stored_bytes: dict[str, int] = field(default_factory=Counter)
    input_bytes: dict[str, int] = field(default_factory=Counter)
    mask_kinds: dict[str, str] = field(default_factory=dict)  # An example of each, by name.
    # For each format, how many of the images that it was assigned it cannot hold, and one's name.
    displaced: dict[str, tuple[int, str]] = field(default_factory=dict)
    corrupt: list[tuple[str, str]] = field(default_factory=list)  # A name, and libjpeg's complaint.
    # For each item that was left out: its position among the items, its name, and the error.
    bad_files: list[tuple[int, str, str]] = field(default_factory=list)

    def to_json(self) -> bytes:
        # msgspec's own JSON refuses the surrogates that stand for bytes in a file's name.
        return json.dumps(msgspec.to_builtins(self)).encode()

    @classmethod
    def from_json(cls, text: bytes) -> "ShardResult":
        return msgspec.convert(json.loads(text), cls)


class Framed(NamedTuple):
    """An example with its TFRecord, as `serialize` returns it."""

    encoded: Encoded
    pieces: list[bytes]
    spans: list[tuple[int, int, int]]


def encode_and_frame(encode: Encode, item: Any) -> Framed:
    """The thread that encoded a record takes its checksums, while it is in that core's cache."""
    encoded = encode(item)
    return Framed(encoded, *serialize(encoded.record))


class ShardWriter:
    """Writes records in pieces, because TFRecordWriter would copy each payload twice more."""

    def __init__(self, target: Location, split: str, schema: Schema) -> None:
        self.draft, self.result = Draft(target), ShardResult(split, target.name)
        self._row_type = row_type(schema)

    def add(self, framed: Framed) -> None:
        encoded, pieces, spans = framed
        record, result = encoded.record, self.result
        self.draft.write(pieces)
        location = (0, len(result.numbers), result.size)
        values = (record.height, record.width, record.label, record.weight)
        row = (*location, *values, record.format.number, record.orientation, *spans, 0)
        result.rows += np.array(row, self._row_type).tobytes()
        result.numbers.append(record.number)
        result.size = self.draft.size

        result.examples[record.format.name] += 1
        for name, size in pixel_sizes(record).items():
            result.stored_bytes[name] += size
        own_name = record.parts["name"].decode(errors="backslashreplace")
        if encoded.mask_kind:
            result.mask_kinds.setdefault(encoded.mask_kind, own_name)
        if encoded.displaced_from:
            count, first = result.displaced.get(encoded.displaced_from, (0, own_name))
            result.displaced[encoded.displaced_from] = count + 1, first
        if encoded.corruption:
            result.corrupt.append((own_name, encoded.corruption))
        for name, size in encoded.input_bytes.items():
            result.input_bytes[name] += size

    def leave_out(self, name: str, message: str) -> None:
        position = len(self.result.numbers) + len(self.result.bad_files)
        self.result.bad_files.append((position, name, message))


@dataclass(frozen=True)
class Task:
    """The items of one shard, in storage order."""

    split: str
    items: Sequence[Any]
    encode: Encode


@dataclass(frozen=True, slots=True)
class Item:
    """An example with its place in its split."""

    example: Example
    number: int  # In the order of the input.
    position: int  # In storage order.

    def __str__(self) -> str:
        return self.example.name


def encode_item(chooser: Chooser, schema: Schema, exif: bool, item: Item) -> Encoded:
    image = open_image(item.example, schema, exif)
    format = chooser(item.position, image)
    return encode_example(item.example, image, item.number, format, schema, exif)


def shuffled_into_shards(pixels: np.ndarray, schema: Schema) -> Iterator[np.ndarray]:
    """Takes each example's pixel count, and yields the numbers of each shard's examples."""
    numbers = np.random.RandomState(_SEED).permutation(len(pixels))
    totals, limit = np.append(0, np.cumsum(pixels[numbers])), int(np.ceil(shard_pixels(schema)))
    first = 0
    while first < len(numbers):
        end = int(np.searchsorted(totals, totals[first] + limit))
        yield numbers[first:end]
        first = end


class Placement:
    """Shuffles each split's examples over its shards, so that every shard has all classes."""

    def __init__(self, examples: Sequence[Example], sizes: np.ndarray, base: Manifest) -> None:
        self._examples, self._base = examples, base
        # Each shard's split, and a row for each example: its index, its number and its position.
        self._shards: list[tuple[str, np.ndarray]] = []
        pixels = sizes[:, 0] * sizes[:, 1]
        by_split = defaultdict(list)
        for index, example in enumerate(examples):
            by_split[example.split].append(index)
        for split, members in sorted(by_split.items()):
            indices, first = np.array(members), 0
            for numbers in shuffled_into_shards(pixels[indices], base.schema):
                positions = first + np.arange(len(numbers))
                self._shards.append(
                    (split, np.column_stack([indices[numbers], numbers, positions]))
                )
                first += len(numbers)
        self.has_one_shard_a_split = len(self._shards) == len(by_split)

    def numbers(self) -> list[np.ndarray]:
        """The examples of each shard in storage order, by their numbers in their split."""
        return [rows[:, 1] for _, rows in self._shards]

    def fingerprint(self, stamp: int) -> str:
        """A digest of all that the shards depend on. `stamp` stands for the files' bytes."""
        digest = hashlib.sha256(self._base.to_json().encode())
        digest.update(repr([stamp, *(len(rows) for _, rows in self._shards)]).encode())
        schema = self._base.schema
        is_annotated = schema.boxes or schema.listed_features or schema.extra_parts
        for each in self._examples:
            parts = annotation_parts(each, schema) if is_annotated else None
            digest.update(ascii((each.name, each.split, each.label, each.weight, parts)).encode())
        return digest.hexdigest()

    def tasks(
        self, chooser: Chooser, exif: bool, first_numbers: Mapping[str, int]
    ) -> Iterator[Task]:
        encode = partial(encode_item, chooser, self._base.schema, exif)
        for split, rows in self._shards:
            first = first_numbers.get(split, 0)
            items = [
                Item(self._examples[index], first + number, position)
                for index, number, position in rows.tolist()
            ]
            yield Task(split, items, encode)
