"""Fits new examples to the dataset that they are added to."""

from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import replace

import numpy as np

from liquid_tf.base.errors import InputError
from liquid_tf.base.paths import Location
from liquid_tf.images.formats import FORMAT_BY_NUMBER
from liquid_tf.sources.listing import BadFile, Listing
from liquid_tf.sources.names import as_read
from liquid_tf.storage.index import stored_rows
from liquid_tf.storage.manifest import Manifest
from liquid_tf.storage.records import read_record, span_checksum
from liquid_tf.storage.schema import Example, Schema, fit_schema, with_annotations
from liquid_tf.writing.encoding import open_image, read_content, stored_name, target_parts
from liquid_tf.writing.engine import attempt_each, chunks_of


def _with_classes(old: Manifest, listing: Listing) -> Manifest:
    """Old classes keep their numbers, and new ones follow."""
    known, given = set(old.class_names), set(listing.class_names)
    spellings = {as_read(name): name for name in known - given}
    new = [name for name in listing.class_names if name not in known]
    for name in new:
        if other := spellings.get(as_read(name)):
            raise InputError(f"The class {name!r} is {other!r} in the dataset. Spell them alike.")
    ids = old.category_ids
    if ids is not None and new:
        own = dict(zip(listing.class_names, listing.category_ids or (), strict=False))
        if clash := [name for name in new if name not in own or own[name] in ids]:
            raise InputError(
                f"The new class {clash[0]!r} needs a COCO category id that the dataset lacks."
            )
        ids = [*ids, *(own[name] for name in new)]
    return replace(old, class_names=[*old.class_names, *new], category_ids=ids)


def _relabelled(example: Example, labels: np.ndarray) -> Example:
    if example.label is not None:
        example = replace(example, label=int(labels[example.label]))
    if example.boxes is not None:
        boxes = example.boxes.copy()
        boxes[:, 4] = labels[boxes[:, 4].astype(int)]
        example = replace(example, boxes=boxes)
    return example


def join(old: Manifest, own: Schema, listing: Listing) -> Manifest:
    """Returns the manifest to add shards to, and gives the listing's examples its class numbers."""
    own = with_annotations(own, listing.examples, stored=old.schema)
    base = replace(_with_classes(old, listing), schema=fit_schema(old.schema, own, "The input"))
    numbers = {name: label for label, name in enumerate(base.class_names)}
    labels = np.array([numbers[name] for name in listing.class_names], int)
    if np.any(labels != np.arange(len(labels))):
        if not own.labels and not own.boxes:
            raise InputError(
                f"The masks number their classes as {listing.class_names}, "
                f"but the dataset's masks as {old.class_names}. Give them in the same order."
            )
        listing.examples = [_relabelled(example, labels) for example in listing.examples]
    return base


def _holds(row: np.void, part: str, payload: bytes) -> bool:
    checksum = span_checksum(part, FORMAT_BY_NUMBER[row["format"]], payload)
    return (len(payload), checksum) == (row[part]["size"], row[part]["checksum"])


def _has_image(row: np.void, example: Example, schema: Schema, exif: bool) -> bool:
    format = FORMAT_BY_NUMBER[row["format"]]
    if format.keeps_file:
        data = read_content(example.image)
        return isinstance(data, bytes) and _holds(row, "image", data)
    image = open_image(example, schema, exif)
    return format.holds(image) and _holds(row, "image", image.payload(format))


def _is_stored(example: Example, rows: Sequence[np.void], schema: Schema, exif: bool) -> bool:
    """Whether one of the rows that have its name is this very example."""
    rows = [row for row in rows if _has_image(row, example, schema, exif)]
    for row in rows:
        parts, _ = target_parts(example, (int(row["height"]), int(row["width"])), schema, exif)
        same_label = row["label"] == (-1 if example.label is None else example.label)
        if same_label and all(_holds(row, *part) for part in parts.items()):
            return True
    if rows:
        raise InputError(
            f"{example.name} is in the dataset already, with another label or other annotations. "
            "append changes nothing that is stored."
        )
    return False


def keep_new(
    listing: Listing, output: Location, base: Manifest, exif: bool, pool: Executor
) -> None:
    """Takes out of the listing what the dataset has already, in any split."""
    from liquid_tf.tfdata.dataset import dataset

    rows = np.concatenate([stored_rows(output, base.schema, s) for s in base.splits.values()])
    places = defaultdict(list)
    batches = (
        batch
        for split in base.splits
        for batch in dataset(
            str(output), split=split, features="name", batch_size=1024, shuffle=False, device="cpu"
        ).as_numpy_iterator()
    )
    for place, name in enumerate(name for batch in batches for name in batch):
        places[name].append(place)

    def is_stored(example: Example) -> bool:
        return _is_stored(
            example, list(rows[places.get(stored_name(example), [])]), base.schema, exif
        )

    chunks = pool.map(lambda chunk: attempt_each(is_stored, chunk), chunks_of(listing.examples))
    found = [result for chunk in chunks for result in chunk]
    for example, result in zip(listing.examples, found, strict=True):
        if isinstance(result, InputError):
            listing.bad_files.append(BadFile(example.name, str(result)))
    new = [i for i, result in enumerate(found) if result is False]
    listing.examples, listing.sizes = [listing.examples[i] for i in new], listing.sizes[new]
    if count := found.count(True):
        listing.notes.append(f"Passed over {count} images that the dataset has already")
    if namesakes := [each.name for each in listing.examples if stored_name(each) in places]:
        listing.notes.append(
            f"Added {len(namesakes)} images whose names the dataset has for other pixels, "
            f"such as {namesakes[0]}"
        )


def next_numbers(output: Location, base: Manifest) -> dict[str, int]:
    """Returns the number of each split's next example. Skipped files make it exceed the length."""
    numbers = {}
    for name, split in base.splits.items():
        last = stored_rows(output, base.schema, split)[-1]
        shard = output / split.shards[last["shard"]].name
        numbers[name] = read_record(shard, last, base.schema).number + 1
    return numbers
