"""Hugging Face's image folders: a metadata.jsonl with a line of JSON for each image."""

import io
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from liquid_tf.base.errors import InputError
from liquid_tf.sources import cells, fields, names, targets
from liquid_tf.sources.files import File
from liquid_tf.sources.layouts.layout import Input, Layout
from liquid_tf.sources.layouts.split_lists import split_finder
from liquid_tf.sources.listing import HIDDEN_LABEL, Entry
from liquid_tf.sources.tables import find_heading, parse_roles
from liquid_tf.sources.text import LARGE_FILE, parse_json, read_text

_KEYS = {
    "image": ("file_name", "image_file_name", "image"),
    "label": ("label", "class"),
    "split": ("split",),
    "mask": ("mask_file_name", "mask"),
}
_BOX_LABELS = ("objects/categories", "objects/category", "objects/label", "objects/category_id")

_Record = dict[str, Any]


def detect(input: Input) -> list[str]:
    return [name for name in input.tree.ending(".jsonl") if names.base(name) == "metadata.jsonl"]


def _records(input: Input, file: File) -> Iterator[tuple[str, _Record]]:
    for number, line in enumerate(
        io.StringIO(read_text(file, input.options.encoding, LARGE_FILE)), 1
    ):
        if line.strip():
            record = parse_json(line, where := f"{file}, line {number}")
            if not isinstance(record, dict):
                raise InputError(f'{where}: expected an object, such as {{"file_name": "a.jpg"}}.')
            yield where, fields.flattened(record, where)


def _keys(input: Input, records: list[_Record], where: object) -> dict[str, str]:
    """The key that has each role."""
    present = list({key: None for record in records for key in record})
    roles = parse_roles(input.options.columns)
    keys = {
        role: find_heading(present, key, where)
        for role, key in roles.items()
        if key and role not in ("labels", "target")
    }
    for role, usual in _KEYS.items():
        if role not in roles and (key := next((k for k in usual if k in present), None)):
            keys[role] = key
    if "image" not in keys:
        raise InputError(
            f'{where} has no key file_name. Name the image\'s, as in columns="image=path".'
        )
    return keys


def _labels(
    records: list[_Record], keys: dict[str, str], where: str
) -> dict[str, int | str] | None:
    """The label of each value, as text. None if the values are no classes, but a feature."""
    key = keys.get("class_name") or keys.get("label")
    values = [record[key] for record in records if key and record.get(key) is not None]
    if not key or any(isinstance(value, list) for value in values):
        return None
    column = Counter(map(str, values))
    if "class_name" in keys:
        return {cell: cell for cell in column}
    return None if cells.why_not_classes(column, True) else cells.labels_of(set(column), where, key)


def _take_boxes(record: _Record, where: str) -> _Record:
    """Each is x, y, width and height in pixels, as Hugging Face's documentation has them."""
    if (given := record.pop("objects/bbox", None)) is None:
        return {}
    try:
        corners = np.array(given, float).reshape(len(given), 4)
    except (ValueError, TypeError, OverflowError):
        raise InputError(f"{where}: each bbox must be [x, y, width, height].") from None
    corners[:, 2:] += corners[:, :2]
    labels = next((record.pop(key) for key in _BOX_LABELS if key in record), [0] * len(corners))
    return {"boxes": corners, "labels": labels}


def read(input: Input) -> Iterator[Entry]:
    tree, listing = input.tree, input.listing
    files = input.labels or {name: tree.use(name) for name in detect(input)}
    if not files:
        raise InputError(f"{tree} has no metadata.jsonl. Name such a file with the option labels.")
    lines = [(name, *line) for name, file in files.items() for line in _records(input, file)]
    records, first = [record for _, _, record in lines], str(next(iter(files.values())))
    keys, file_splits = _keys(input, records, first), input.splits_of_files(files)
    labels = _labels(records, keys, first)
    values = (
        {str(record.get(keys["split"]) or "") for record in records} if "split" in keys else set()
    )
    splits = cells.splits_of(values, first, bool(input.options.columns))
    label_key = None if labels is None else keys.get("class_name") or keys["label"]
    split_of = split_finder(input)
    has_boxes = any("objects/bbox" in record for record in records)

    roles, present = parse_roles(input.options.columns), {k: None for r in records for k in r}
    listing.target_columns = targets.chosen_columns(roles, list(present), first)
    if labels is None and not (
        listing.target_columns or "label" in roles or input.has_class_folders
    ):
        columns = {
            key: [record.get(key) for record in records] if "label" in key else ()
            for key in present
        }
        listing.target_columns = targets.listing_column(columns, first)

    def entry_of(name: str, where: str, record: _Record) -> Entry:
        def find(role: str, split: str | None) -> str:
            try:
                return input.finder.find(
                    str(record.pop(keys[role], "")), names.folder_of(name), split
                )
            except InputError as error:
                raise InputError(f"{where}: {error}") from None

        split = splits.get(str(record.pop(keys.get("split", ""), "")), file_splits[name])
        image = find("image", split)
        own = {"image": tree.use(image), **_take_boxes(record, where)}
        if "mask" in keys:
            own["mask"] = tree.use(find("mask", None))
        entry = fields.entry_of(own, where, image, lambda file, _: file)
        entry.split = split or split_of(image)
        if labels is not None and label_key:
            entry.label = labels.get(str(record.pop(label_key, "")), HIDDEN_LABEL)
        elif input.has_class_folders and not (has_boxes or listing.target_columns):
            entry.label = input.folder_splits.class_folder(image)
        entry.features = {names.feature_name(key): value for key, value in record.items()} or None
        return entry

    seen: set[str] = set()
    for name, where, record in lines:
        given = str(record.get(keys["image"]))
        try:
            entry = entry_of(name, where, record)
            if entry.name in seen:
                raise InputError(f"{where}: {entry.name} is on an earlier line too.")
        except InputError as error:
            listing.reject(given, error)
        else:
            seen.add(entry.name)
            yield entry


LAYOUT = Layout(
    "jsonl",
    "a metadata.jsonl",
    detect,
    read,
    suffixes=(".jsonl",),
    has_columns=True,
    has_uneven_features=True,
)
