"""Turns the rows of Arrow tables into entries, be they in files or in a `datasets.Dataset`."""

import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
from tqdm import tqdm

from liquid_tf.base.errors import InputError
from liquid_tf.base.paths import locate_input
from liquid_tf.images.files import probe
from liquid_tf.sources import cells, fields, names, targets
from liquid_tf.sources.arrow_flat import BATCH_ROWS, FILE_TYPE, flat_batches
from liquid_tf.sources.arrow_roles import (
    Columns,
    Features,
    choose_columns,
    flat_features,
    with_iterable_keys,
)
from liquid_tf.sources.files import File, Spool, whole
from liquid_tf.sources.listing import (
    HIDDEN_LABEL,
    Boxes,
    Entry,
    InputOptions,
    Listing,
    are_fractions,
)
from liquid_tf.sources.tables import BOX_FORMS, parse_roles
from liquid_tf.storage.splits import is_held_out

_XYWH, _XYXY, _CXCYWH = BOX_FORMS
_LABEL_ROLES = ("label", "class_name")
_TYPED_ROWS = 256
_VALUE_BYTES = 100  # About what Python takes to keep one.
# Labels, boxes and extra features wait in memory. Those from files may take the base, and this much
# for each byte of the files.
BASE_MEMORY, MEMORY_PER_BYTE = 200 << 20, 50


def _numpy(values: Any) -> np.ndarray:
    """An absent number is NaN, and an absent string is empty, as in a CSV file."""
    if values.type in (pa.large_string(), pa.large_binary()):
        return np.array(values.fill_null("").to_pylist(), object)
    if values.null_count and not pa.types.is_floating(values.type):
        values = values.cast(pa.float64(), safe=False)
    return np.array(values.to_numpy(zero_copy_only=False))


def _values(column: Any) -> list[Any]:
    """Each row's number, string or array. It is None where a row's lists differ in length."""
    levels = []
    while pa.types.is_large_list(column.type):
        levels.append(column.offsets.to_numpy())
        column = column.values
    values = _numpy(column)

    def array(row: int) -> np.ndarray | None:
        first, end, shape = row, row + 1, []
        for offsets in levels:
            lengths = np.diff(offsets[first : end + 1])
            if (lengths != lengths[:1]).any():
                return None
            shape += lengths[:1].tolist()
            first, end = offsets[first], offsets[end]
        return values[first:end].reshape(shape)

    return list(map(array, range(len(levels[0]) - 1))) if levels else list(values)


def with_constants(batches: Iterable[Any], constants: Mapping[str, str | None]) -> Iterator[Any]:
    """Adds those of the columns that the batches lack."""
    for batch in batches:
        for name, value in constants.items():
            if name not in batch.schema.names:
                column = pa.repeat(pa.scalar(value, pa.large_string()), len(batch))
                batch = batch.append_column(name, column)
        yield batch


def _rows_of(batch: Any, own: Columns) -> Iterator[dict[str, Any]]:
    """Each row's values, by the name of their column."""
    singles = (own.image, own.mask, own.name, own.label, own.split, own.weight)
    columns = {name: batch[name].to_pylist() for name in filter(None, singles)}
    for name in filter(None, (own.boxes, own.box_labels, own.iscrowd, *own.extra)):
        is_plain = batch[name].type not in (FILE_TYPE, pa.null())
        columns[name] = _values(batch[name]) if is_plain else [None] * len(batch)
    for values in zip(*columns.values(), strict=True):
        yield dict(zip(columns, values, strict=True))


def _cell(value: Any) -> str:
    """A label or a split, as a CSV file would spell it."""
    if value is None:
        return ""
    return targets.as_text(int(value) if isinstance(value, bool) else value)


def _memory_of(batch: Any, columns: Columns) -> int:
    """About how many bytes the batch's annotations take once they are read."""
    size = 0
    for name in set(batch.schema.names) - {columns.image, columns.mask, *columns.unread}:
        values = column = batch[name]
        while pa.types.is_large_list(values.type):
            values = values.values
        is_text = values.type in (pa.large_string(), pa.large_binary())
        are_objects = is_text or name in (columns.box_labels, columns.iscrowd)
        size += column.nbytes + len(values) * (_VALUE_BYTES if are_objects else 8)
        size += len(column) * _VALUE_BYTES
    return size


@dataclass(frozen=True)
class Table:
    name: str  # A row that has no name is called by this and its number.
    where: str
    split: str | None
    find: Callable[[str], File]  # Gives the file of a row that has only its path.
    features_of: Callable[[Any], Features]  # Takes a batch's schema.
    is_iterable: bool = False


def _boxes(row: dict[str, Any], own: Columns, where: str) -> Boxes:
    """Its corners are still in the table's form."""
    given = row[str(own.boxes)]
    try:
        corners = np.array(given, float).reshape(len(given), 4)
        labels = row[own.box_labels].tolist() if own.box_labels else [0] * len(corners)
        crowd = [{0: False, 1: True}[flag] for flag in row[own.iscrowd]] if own.iscrowd else None
        is_valid = len(corners) == len(labels) == len(labels if crowd is None else crowd)
    except (ValueError, TypeError, KeyError, AttributeError):
        is_valid = False
    if not is_valid:
        raise InputError(
            f"{where}: each box needs four numbers, a label, and an iscrowd of 0 or 1 if any."
        )
    labels = [targets.as_label(label, where) for label in labels]
    return Boxes(corners, labels, lambda i: f"{where}, box {i}", iscrowd=crowd)  # type: ignore[arg-type]


def _as_corners(given: np.ndarray, form: str) -> np.ndarray:
    if form == _XYXY:
        return given
    starts = given[:, :2] - (given[:, 2:] / 2 if form == _CXCYWH else 0)
    return np.hstack([starts, starts + given[:, 2:]])


def _sign_of_corners(entries: list[Entry], given: np.ndarray, exif: bool) -> str | None:
    """What shows that boxes are x0, y0, x1, y1, though `datasets` documents x, y, width, height."""
    if not len(given) or (given[:, 2:] < given[:, :2]).any():
        return None
    for entry in entries:
        assert entry.boxes
        boxes = np.array(entry.boxes.corners)
        areas = np.asarray((entry.features or {}).get("objects/area"))
        if areas.shape == (len(boxes),) and areas.dtype.kind in "iuf":
            forms = (boxes[:, 2:] - boxes[:, :2], boxes[:, 2:])
            as_corners, as_sizes = (np.allclose(each.prod(axis=1), areas, 0.01) for each in forms)
            if as_corners and not as_sizes:
                return f"the areas in {entry.image} fit them only as corners"
        with suppress(InputError):  # It is reported with the other invalid files.
            sides = np.array(probe(entry.image, "").size(exif)[::-1]) + 1.5
            if (boxes[:, 2:] <= sides).all() and (boxes[:, :2] + boxes[:, 2:] > sides).any():
                return f"those in {entry.image} fit their image only as corners"
    return None


class Rows:
    """Collects the rows of all tables, as only a whole column shows what its values mean."""

    def __init__(self, options: InputOptions, spool: Spool, listing: Listing) -> None:
        self._options, self._spool, self._listing = options, spool, listing
        self._roles = parse_roles(options.columns)
        self._entries: list[Entry] = []
        self._memory = 0
        # For each extra feature's column: its class names if it has any, and its first table.
        self._feature_classes: dict[str, tuple[list[str] | None, str]] = {}
        # For each entry, its values in the columns of labels and of splits.
        self._labels: list[Any] = []
        self._splits: list[Any] = []
        self._first: dict[str, tuple[Any, str]] = {}  # What all tables must agree on, and where.

    def _agree(self, what: str, value: Any, where: str) -> None:
        if not value:
            return
        known, other = self._first.setdefault(what, (value, where))
        if known != value:
            raise InputError(
                f"{where} has {value!r:.100} for its {what}, but {other} has {known!r:.100}. "
                "Convert them apart, or the second with append=True."
            )

    def _known(self, what: str) -> Any:
        return self._first.get(what, (None,))[0]

    def _count_memory(self, batch: Any, own: Columns, where: str) -> None:
        self._memory += _memory_of(batch, own)
        if self._memory > BASE_MEMORY + MEMORY_PER_BYTE * self._spool.allowance.stored_bytes:
            raise InputError(
                f"The columns of {where} take memory past the limit of {BASE_MEMORY >> 20} MiB "
                f"plus {MEMORY_PER_BYTE} times the files' size. Remove those that you do not need."
            )

    def add(self, table: Table, batches: Iterable[Any]) -> None:
        schema, number = None, 0
        for batch in batches:
            if schema is None or batch.schema != schema:
                schema = batch.schema
                if table.is_iterable:
                    self._roles = with_iterable_keys(self._roles, schema.names)
                own = choose_columns(batch, table.features_of(schema), self._roles, table.where)
                for role in ("image", "mask", "label", "split", "boxes"):
                    self._agree(f"{role} column", getattr(own, role), table.where)
                class_names = own.class_names.get(own.label or own.box_labels or "")
                self._agree("classes", class_names, table.where)
                for name in own.extra:
                    self._feature_classes.setdefault(name, (own.class_names.get(name), table.where))
                self._listing.stated_channels = self._listing.stated_channels or own.channels
            if not table.is_iterable:
                self._count_memory(batch, own, table.where)
            for row in _rows_of(batch, own):
                try:
                    self._add_row(table, number, row, own)
                except (InputError, FileNotFoundError) as error:
                    self._listing.reject(f"{table.name}{number}", error)
                number += 1

    def _file(self, table: Table, value: Any, number: int, noun: str) -> tuple[File, str | None]:
        """The file, and its path if the row has one."""
        if isinstance(value, dict):
            content, path = value["bytes"], value["path"]
        else:
            content, path = (None, value) if isinstance(value, str) else (value, None)
        holder = f"{table.where}, row "
        if content is not None:
            own = f"{number} (its mask)" if noun == "mask" else str(number)
            return self._spool.keep(content, sys.intern(holder), own), path
        if not path:
            raise InputError(f"{holder}{number} has no {noun}.")
        try:
            return table.find(path), path
        except InputError as error:
            raise InputError(f"{holder}{number}: {error}") from None

    def _add_row(self, table: Table, number: int, row: dict[str, Any], own: Columns) -> None:
        image, path = self._file(table, row[own.image], number, "image")
        name = (own.name and row[own.name]) or path or f"{table.name}{number}"
        entry = Entry(targets.as_text(name), image, table.split, unread=own.unread)
        if own.weight:
            entry.weight = fields.as_weight(row[own.weight], f"{table.where}, row {number}")
        if own.mask:
            entry.mask = self._file(table, row[own.mask], number, "mask")[0]
        if own.boxes:
            entry.boxes = _boxes(row, own, f"{table.where}, row {number}")
        entry.features = {names.feature_name(key): row[key] for key in own.extra} or None
        split = own.split and row[own.split]
        if isinstance(split, int) and 0 <= split < len(own.class_names.get(own.split or "", ())):
            split = own.class_names[str(own.split)][split]
        self._entries.append(entry)
        self._labels.append(row[own.label] if own.label else None)
        self._splits.append(split)

    def _keep_as_feature(self, column: str, values: list[Any]) -> None:
        for entry, value in zip(self._entries, _numpy(pa.array(values)), strict=True):
            entry.features = {**(entry.features or {}), names.feature_name(column): value}

    def _assign_labels(self) -> None:
        column, where = self._first["label column"]
        texts = list(map(_cell, self._labels))
        counts, labels = Counter(texts), dict[str, int | str]()
        if self._known("classes"):
            labels = {text: int(text) if text.lstrip("-").isdigit() else text for text in counts}
        elif "class_name" in self._roles:
            labels = {text: text for text in counts}
        elif kind := cells.why_not_classes(counts, column != "target" or "label" in self._roles):
            if "label" in self._roles:
                raise InputError(
                    f"{where}: the column {column} holds {kind}, not classes. If each value is "
                    f'the name of one class, pass columns="class_name={column}".'
                )
            self._keep_as_feature(column, self._labels)
            self._listing.notes.append(
                f"The column {column} holds {kind}, so it is a feature and not the label."
            )
            return
        else:
            labels = cells.labels_of(set(counts), where, column)
        if column not in ("label", "labels") and self._roles.keys().isdisjoint(_LABEL_ROLES):
            self._listing.notes.append(f"Took the column {column} for the label.")
        for entry, text in zip(self._entries, texts, strict=True):
            entry.label = labels.get(text, HIDDEN_LABEL) if text else HIDDEN_LABEL

    def _assign_splits(self) -> None:
        (column, where), is_chosen = self._first["split column"], "split" in self._roles
        texts = list(map(_cell, self._splits))
        if not is_chosen and not any(map(cells.is_split_word, set(texts))):
            self._keep_as_feature(column, self._splits)
            return
        if self._options.split:
            return
        splits = cells.splits_of(set(texts), where, is_chosen)
        for entry, text in zip(self._entries, texts, strict=True):
            stated = splits.get(text)
            if not stated and entry.split is None:
                continue  # That is refused where other rows are both for training and held out.
            is_leaked = (
                stated and entry.split and is_held_out(entry.split) and not is_held_out(stated)
            )
            if is_leaked and not is_chosen:
                raise InputError(
                    f"{entry.image} is in a table of the split {entry.split}, but its column "
                    f'{column} says {text}. Pass columns="split={column}" to follow the column, or '
                    'columns="split=" to keep it as a feature.'
                )
            entry.split = stated or entry.split

    def _assign_corners(self) -> None:
        column, where = self._first["boxes column"]
        entries = [entry for entry in self._entries if entry.boxes]
        given = np.concatenate([np.zeros((0, 4)), *(e.boxes.corners for e in entries if e.boxes)])
        form = next((form for form in BOX_FORMS if form in self._roles), None)
        relative = are_fractions(given)
        if form is None:
            sign = "they run from 0 to 1" if relative else None
            if sign := sign or _sign_of_corners(entries, given, self._options.exif):
                raise InputError(
                    f"In {where}, the boxes are not x, y, width and height in pixels: {sign}. Name "
                    f'their form, as in columns="xyxy={column}" for x0, y0, x1, y1. The others are '
                    "xywh, and cxcywh for a centre and a size."
                )
        for entry in entries:
            assert entry.boxes
            corners: Any = _as_corners(np.array(entry.boxes.corners), form or _XYWH)
            entry.boxes = replace(entry.boxes, corners=corners, relative=relative)

    def _find_target_columns(self) -> None:
        headings = list(self._feature_classes)
        where = next((where for _, where in self._feature_classes.values()), "The input")
        found = targets.chosen_columns(self._roles, headings, where)
        is_taken = (
            "label" in self._roles or self._known("label column") or self._known("boxes column")
        )
        if not (found or is_taken):
            columns = {
                name: [
                    (e.features or {}).get(names.feature_name(name))
                    for e in self._entries
                    if "label" in name
                ]
                for name in headings
            }
            found = targets.listing_column(columns, where)
        if found and (class_names := self._feature_classes[found.headings[0]][0]):
            self._listing.class_names = class_names
        self._listing.target_columns = found

    def finish(self) -> list[Entry]:
        self._listing.class_names = self._known("classes") or []
        self._find_target_columns()
        if self._known("label column"):
            self._assign_labels()
        if self._known("split column"):
            self._assign_splits()
        if self._known("boxes column"):
            self._assign_corners()
        return self._entries


def _find_anywhere(spool: Spool, path: str) -> File:
    """The paths in a `Dataset` are the program's own, as those of any iterable are."""
    if "://" not in path or path.startswith("file://"):
        return whole(locate_input(path))
    # Only `datasets` knows its logins, and chained URLs such as zip://a.jpg::b.zip.
    with sys.modules["datasets"].utils.file_utils.xopen(path, "rb") as file:
        return spool.keep(file.read(), "", "its file")


def _features_of(dataset: Any, schema: Any) -> Features:
    return flat_features(dataset.features.to_dict() if dataset.features else {})


def _with_common_types(rows: Iterator[Any]) -> Iterator[Any]:
    """After a `map`, each row has the types of its own values, and an empty list has none."""
    earlier: list[Any] = []
    while chunk := list(islice(rows, _TYPED_ROWS)):
        table = pa.concat_tables(earlier + chunk, promote_options="permissive")
        earlier = [table.schema.empty_table()]
        yield table


def _batches_of(dataset: Any) -> Iterator[Any]:
    shown = getattr(dataset, "format", None)  # An iterable one has none.
    if shown and not shown["output_all_columns"]:
        dataset = dataset.select_columns(shown["columns"])
    tables = dataset.with_format("arrow").iter(BATCH_ROWS if dataset.features else 1)
    for table in tables if dataset.features else _with_common_types(tables):
        for batch in table.combine_chunks().to_batches():
            yield from flat_batches(batch)


def read_datasets(
    datasets: Mapping[str | None, Any],
    options: InputOptions,
    spool: Spool,
    listing: Listing,
    verbose: bool,
) -> list[Entry]:
    """Reads `datasets.Dataset` objects, by split, without decoding their images."""
    rows = Rows(options, spool, listing)
    for key, dataset in datasets.items():
        # The split of a slice is spelt like test[:10%].
        split = names.split_name(str(key or dataset.split or "").partition("[")[0]) or None
        if key is not None:
            names.check_split(split)
        elif split and not (split.isidentifier() and is_held_out(split)):
            split = None
        where = f"The input's split {key}" if key else "The input"
        find, features_of = partial(_find_anywhere, spool), partial(_features_of, dataset)
        table = Table(f"{key}/" if key else "", where, split, find, features_of, is_iterable=True)
        batches = tqdm(
            _batches_of(dataset),
            "reading rows",
            unit_scale=BATCH_ROWS,
            delay=1,
            disable=not verbose,
        )
        rows.add(table, batches)
    return rows.finish()
