"""What `liquid-tf export` wrote: images, a table with a row for each, and COCO files of boxes."""

import csv
import posixpath
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import msgspec
import numpy as np

from liquid_tf.base.errors import InputError
from liquid_tf.sources import cells, fields, names, tables
from liquid_tf.sources.export_files import (
    DESCRIPTION,
    IMAGE,
    LABEL,
    MASK,
    NAME,
    OWN_COLUMNS,
    SPLIT,
    TABLE,
    WEIGHT,
    Description,
    FeatureColumn,
    from_cell,
    points_column,
    to_cell,
)
from liquid_tf.sources.files import File
from liquid_tf.sources.layouts import coco, webdataset
from liquid_tf.sources.layouts.layout import Input, Layout
from liquid_tf.sources.listing import HIDDEN_LABEL, Boxes, Entry, Target
from liquid_tf.sources.part_files import value_of
from liquid_tf.sources.text import LARGE_FILE, parse_json, read_limited, read_text
from liquid_tf.storage.schema import Feature

_THOUSANDS = re.compile(r"-?[1-9][0-9]{0,2},[0-9]{3}")
_MOST_POINTS = 100_000  # For each box.

_Row = dict[str, str]  # Its cells by heading.


def detect(input: Input) -> list[str]:
    return [name for name in input.tree.ending(".json") if names.base(name) == DESCRIPTION]


def _read_description(file: File) -> Description:
    content = parse_json(read_limited(file, LARGE_FILE), file)
    try:
        found = msgspec.convert(content, Description)
        for part in found.parts.values():
            float(part.fill)
            if part.per_box and not 0 < (part.count or 0) <= _MOST_POINTS:
                raise ValueError(f"{part.name} has {part.count} points for each box")
    except (msgspec.ValidationError, ValueError) as error:
        raise InputError(f"{file} does not describe an export: {error}.") from None
    return found


def _is_header(row: tables.Row) -> bool:
    return IMAGE in map(str.lower, row[1])


def _read_rows(file: File, encoding: str | None) -> list[tables.Row]:
    """The header, and the rows below it. A spreadsheet may have saved the file again."""
    text = read_text(file, encoding, LARGE_FILE)
    usual_limit = csv.field_size_limit(LARGE_FILE)  # A feature's text may be long.
    try:
        for separator in ",;\t|":
            if header := next(
                filter(_is_header, tables.parse_rows(text, separator, file, 20)), None
            ):
                rows = tables.parse_rows(text, separator, file)
                return [
                    header,
                    *(row for row in rows if row[0] > header[0] and row[1] != header[1]),
                ]
    finally:
        csv.field_size_limit(usual_limit)
    raise InputError(f"{file} has no column {IMAGE}.")


def _headings(header: list[str], description: Description, file: File) -> list[str]:
    headings = [
        own.lower() if own.lower() in OWN_COLUMNS and own not in description.features else own
        for own in map(from_cell, header)
    ]
    for heading, count in Counter(filter(None, headings)).items():
        if count > 1:
            raise InputError(f"{file} has two columns called {heading}.")
    if IMAGE not in headings:
        raise InputError(f"{file} has no column {IMAGE}.")
    return headings


def _number(cell: str, dtype: str) -> Any:
    if dtype == "bool":
        return cells.flag(cell or "none")
    if not dtype.startswith("float"):
        return int(cell.removesuffix(".0"))
    if _THOUSANDS.fullmatch(cell):
        raise InputError(f"{cell} may have a mark for decimals or for thousands. Use a point.")
    return cells.number(cell or "nan")


class _Reader:
    def __init__(self, input: Input, description_name: str) -> None:
        self._input, self._root = input, names.folder_of(description_name)
        # Copying a folder may change the case of its names, or how their accents are stored.
        self._spellings = {names.as_read(name): name for name in input.tree.files}
        self.description = _read_description(input.tree.use(description_name))
        exact = {text: label for label, text in enumerate(self.description.label_texts)}
        self._labels = {names.tidy(text): label for text, label in exact.items()} | exact
        if self._name_of(TABLE) is None:
            raise InputError(f"The export in {input.tree} is unfinished, as it has no {TABLE}.")
        self._boxes: dict[str, Callable[[], Boxes]] = {}
        labels = {id: label for label, id in enumerate(self.description.coco_ids)}
        skeletons = {
            part.name: coco.Skeleton(part.count or 0, part.pairs, key)
            for key, part in self.description.parts.items()
            if part.per_box
        }
        for file in map(self.file, self.description.box_files):
            self._boxes |= coco.boxes_by_image(file, input.options.encoding, labels, skeletons)

    def _name_of(self, path: str) -> str | None:
        name = posixpath.join(self._root, path)
        return name if name in self._input.tree.files else self._spellings.get(names.as_read(name))

    def file(self, path: str) -> File:
        """Only the input's own files are found, wherever the path leads."""
        if (name := self._name_of(path)) is None:
            raise InputError(f"{self._input.tree} has no file {path!r:.200}.")
        return self._input.tree.use(name)

    def _label(self, cell: str) -> int:
        if cell == str(HIDDEN_LABEL):
            return HIDDEN_LABEL
        text = from_cell(cell)
        label = self._labels.get(text, self._labels.get(names.tidy(text))) if cell else None
        if label is None:
            raise InputError(f"the label {cell!r} is not among the class_names of {DESCRIPTION}.")
        return label

    def _target(self, cell: str) -> Target:
        if self.description.target:
            return np.asarray(self._feature(self.description.target, cell))
        listed = parse_json(from_cell(cell) or "[]", "its label")
        if not isinstance(listed, list) or not all(isinstance(each, str) for each in listed):
            raise InputError(f'its label must be a list such as ["cat", "dog"], not {cell!r:.80}.')
        return tuple(self._label(to_cell(text)) for text in listed)

    def _split(self, cell: str) -> str:
        split = from_cell(cell).lower()
        if split not in self.description.splits and not cells.is_split_word(split):
            raise InputError(f"the split {cell!r} is not among the splits of {DESCRIPTION}.")
        names.check_split(split)
        return split if split in self.description.splits else names.split_name(split)

    def _feature(self, feature: FeatureColumn, cell: str) -> Any:
        text, is_string = from_cell(cell), feature.dtype == "string"
        try:
            if not feature.shape:
                given = text if is_string else _number(text, feature.dtype)
            elif text.endswith(".npy"):
                given = webdataset.read_array(self.file(text))
            else:
                given = parse_json(text, f"its {feature.name}")
            if is_string:
                encode = np.vectorize(partial(str.encode, errors="surrogateescape"), [object])
                value = encode(np.array(given, object))
            else:
                value = np.array(given, feature.dtype)
                if value.dtype.kind != "f" and not np.array_equal(value, given):
                    raise ValueError
            shape = [len(value) if side is None else side for side in feature.shape]
            if value.size and list(value.shape) != shape:
                raise ValueError
            return value.reshape(shape)
        except InputError:
            raise
        except (ValueError, TypeError, OverflowError, EOFError):
            kind = Feature(feature.name, feature.dtype, tuple(feature.shape)).kind
            raise InputError(f"its {feature.name} must be {kind}, but is {cell!r:.80}.") from None

    def entry(self, row: _Row, added: dict[str, Callable[[str], Any]]) -> Entry:
        """`added` parses the columns that the user has added."""
        path = from_cell(row[IMAGE])
        entry = Entry(from_cell(row.get(NAME) or path), self.file(path))
        if SPLIT in row:
            entry.split = self._split(row[SPLIT])
        if LABEL in row and (self.description.target or self.description.several_labels):
            entry.target = self._target(row[LABEL])
        elif LABEL in row:
            entry.label = self._label(row[LABEL])
        if WEIGHT in row:
            weight = float(self._feature(FeatureColumn(WEIGHT, "float32", []), row[WEIGHT]))
            entry.weight = fields.as_weight(weight, path)
        if MASK in row:
            entry.mask = self.file(from_cell(row[MASK]))
        if path in self._boxes:
            boxes = self._boxes[path]()
            has_crowds = self.description.iscrowd or any(boxes.iscrowd or ())
            entry.boxes = replace(boxes, iscrowd=boxes.iscrowd if has_crowds else None, clip=False)
        described = self.description.features.items()
        features = {own.name: self._feature(own, row[key]) for key, own in described if key in row}
        features |= {names.feature_name(key): parse(row[key]) for key, parse in added.items()}
        for key, part in self.description.parts.items():
            if key in row and part.is_pixels:
                features[part.name] = value_of(part, self.file(from_cell(row[key])))
            elif key in row and not part.per_box:
                features[part.name] = value_of(part, self._feature(points_column(part), row[key]))
        entry.features = features or None
        return entry


def read(input: Input) -> Iterator[Entry]:
    found, listing = detect(input), input.listing
    if len(found) != 1:
        raise InputError(
            f"{input.tree} has {len(found)} files called {DESCRIPTION}. Give the folder of one "
            "export as the input, and add any other with append=True."
        )
    if input.options.columns:
        raise InputError(f"The columns of an export have fixed roles. Rename them in its {TABLE}.")
    reader = _Reader(input, found[0])
    description, table = reader.description, reader.file(TABLE)
    listing.class_names, listing.category_ids = description.class_names, description.category_ids
    listing.stated_channels = description.channels if description.channels <= 4 else None
    listing.any_label_may_be_hidden = True
    (_, header), *rows = _read_rows(table, input.options.encoding)
    headings = _headings(header, description, table)
    tables.check_cell_count(table, len(headings), len(rows), table.stat()[0])
    added = {}
    for column, heading in enumerate(headings):
        if heading and heading not in (*OWN_COLUMNS, *description.features, *description.parts):
            own = ("".join(row[column : column + 1]) for _, row in rows)
            added[heading] = cells.value_parser(own, False, str(table), listing.notes)
    for line, row in rows:
        by_heading = dict(zip(headings, row + [""] * len(headings), strict=False))
        try:
            if any(row[len(headings) :]):
                raise InputError(f"there are {len(row)} cells, but {len(headings)} headings.")
            yield reader.entry(by_heading, added)
        except InputError as error:
            listing.reject(by_heading[IMAGE], f"{table}, line {line}: {error}")


LAYOUT = Layout("export", "an export", detect, read, has_columns=True, has_own_names=True, rank=5)
