"""CSV files with a row for each image or for each box. Several files hold one split each."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from liquid_tf.base.errors import InputError
from liquid_tf.sources import cells, names, targets
from liquid_tf.sources.files import File
from liquid_tf.sources.layouts.layout import Input, Layout
from liquid_tf.sources.layouts.split_lists import split_finder
from liquid_tf.sources.listing import HIDDEN_LABEL, Boxes, Entry, TargetColumns, are_fractions
from liquid_tf.sources.tables import (
    LABEL_HEADINGS,
    MASK_HEADING,
    Table,
    find_heading,
    heading,
    names_images,
    parse_roles,
    read_table,
)
from liquid_tf.storage.splits import is_held_out

_SUFFIXES = (".csv", ".tsv")
_ONE_HOT_FILE = "_classes.csv"  # Roboflow's, with a column for each class.
_RESULTS_FILE = re.compile("(?i)submission|results?|predictions?")
_SPLIT_HEADINGS = ("split", "set", "subset", "dataset", "partition", "phase", "usage")
_SPLIT_FLAG = re.compile(rf"is({names.SPLIT_PATTERN})")  # As fastai's is_valid.
_TEXT_HEADING = re.compile("caption|text|description|prompt|sentence|transcript|comment")
_CORNERS, _SIZE, _CENTRE = "two corners", "a corner and a size", "a centre and a size"
_BOX_HEADINGS = {
    ("xmin", "ymin", "xmax", "ymax"): _CORNERS,
    ("x1", "y1", "x2", "y2"): _CORNERS,
    ("x0", "y0", "x1", "y1"): _CORNERS,
    ("left", "top", "right", "bottom"): _CORNERS,
    **{
        (x, y, *size): form
        for x, y, form in (
            ("xcenter", "ycenter", _CENTRE),
            ("cx", "cy", _CENTRE),
            ("xmin", "ymin", _SIZE),
            ("left", "top", _SIZE),
            ("x", "y", _SIZE),
        )
        for size in (("w", "h"), ("width", "height"))
    },
}


class _Row(NamedTuple):
    table: Table
    line: int
    cells: list[str]
    file_split: str | None
    folder: str  # Of its file.

    def __str__(self) -> str:
        return f"{self.table.file}, line {self.line}"

    def cell(self, name: str | None) -> str:
        return self.table.cell(self.cells, name)


def _tables(input: Input, lists: bool = True) -> list[str]:
    """The files that are tables about the images. `lists` of splits may have labels too."""
    found = input.dataset_files(*_SUFFIXES)
    found = [name for name in found if not _RESULTS_FILE.search(names.base(name))]
    if lists and not input.has_class_folders:
        found += [name for name in input.dataset_files(".txt") if names.split_in(names.base(name))]
    encoding = input.options.encoding
    return [name for name in found if names_images(input.tree.files[name], input.finder, encoding)]


def _read_table(input: Input, file: File) -> Table:
    roles = parse_roles(input.options.columns)
    return read_table(file, input.finder, roles, input.options.encoding, input.tree)


def detect(input: Input) -> list[str]:
    """Class folders come first. `check_unused` then refuses a table that contradicts them."""
    if input.has_class_folders and not input.options.columns:
        return []
    return _tables(input)


class _Sheet:
    """The rows of one or more tables, and the role of each column."""

    def __init__(self, input: Input, tables: list[tuple[str, Table, str | None]]) -> None:
        """`tables` has each one's name in the tree, and the split that this name gives."""
        self._input, self._roles = input, parse_roles(input.options.columns)
        self._tables, self.where = [table for _, table, _ in tables], str(tables[0][1].file)
        self.rows = [
            _Row(table, *row, split, names.folder_of(name))
            for name, table, split in tables
            for row in table.rows
        ]
        self.split_of_image = split_finder(input)
        self.notes: list[str] = []
        # The columns that have no role yet.
        self.others = list({name: None for table in self._tables for name in table.columns})
        self._chosen = {
            role: find_heading(self.others, name, self.where)
            for role, name in self._roles.items()
            if name and role not in ("image", "labels", "target")
        }
        self.others = [name for name in self.others if name not in self._chosen.values()]
        self.targets = targets.chosen_columns(self._roles, self.others, self.where)
        reserved = self.targets.headings if self.targets else []
        self.others = [name for name in self.others if name not in reserved]
        self.split_column, self._splits = self._find_splits()
        self.mask_column = self._take("mask", filter(self._has_masks, self.others))
        self.box_columns, self.box_form = self._find_boxes()
        is_one_hot = all(names.base(name) == _ONE_HOT_FILE for name, _, _ in tables)
        self.one_hot = self._find_one_hot() if is_one_hot and not self._roles else []
        self.is_label_guessed = False
        self.label_column, self._labels = self._find_labels()
        self.others += reserved
        if self.targets and self.box_columns:
            raise InputError(f"{self.where} has a row for each box, and so one label in a row.")
        if not (self.label_column or self.targets or self.box_columns or "label" in self._roles):
            self.targets = self._find_flags()

    def _find_flags(self) -> TargetColumns | None:
        """Where all other columns say no or yes, each marks a class."""
        values = {
            row.cell(name) for row in self.rows for name in self.others if name in row.table.columns
        }
        are_flags = values in ({"0", "1"}, {"0.0", "1.0"}, {"-1", "1"})
        is_alone = not (self.mask_column or self._input.has_class_folders)
        if len(self.others) > 1 and are_flags and is_alone:
            return TargetColumns(list(self.others), False, self.where)
        return None

    @property
    def list_column(self) -> str | None:
        """The one column whose cells list classes, if there is one."""
        own = self.targets
        return own.headings[0] if own and not own.is_real and len(own.headings) == 1 else None

    def _column(self, name: str) -> Counter[str]:
        return Counter(row.cell(name) for row in self.rows)

    def _take(self, role: str, candidates: Iterator[str]) -> str | None:
        """The column that the user gave this role, or else the first candidate."""
        if role in self._roles:
            return self._chosen.get(role)
        if name := next(candidates, None):
            self.others.remove(name)
        return name

    def _has_splits(self, name: str) -> bool:
        own, values = heading(name), set(self._column(name)) - {""}
        words = [names.split_name(value) for value in values if cells.is_split_word(value)]
        if _SPLIT_FLAG.fullmatch(own):
            return None not in map(cells.flag, values)
        if own in _SPLIT_HEADINGS:
            if values and not words and own in ("split", "partition"):
                raise InputError(
                    f"{self.where}: the column {name} has {min(values)!r}, and no train, val or "
                    f'test. Pass columns="split={name}" to name the splits by its cells, or '
                    'columns="split=" to keep it as a feature.'
                )
            return bool(words)
        if own in LABEL_HEADINGS:
            return False
        return any(map(is_held_out, words)) and ("train" in words or len(words) == len(values))

    def _find_splits(self) -> tuple[str | None, dict[str, str]]:
        if self._input.options.split and "split" not in self._roles:
            named = (name for name in self.others if heading(name) in ("split", "partition"))
            if self._take("split", named):
                return None, {}
        name = self._take("split", filter(self._has_splits, self.others))
        if name is None:
            return None, {}
        values = set(self._column(name))
        flag = _SPLIT_FLAG.fullmatch(heading(name))
        if flag and None not in map(cells.flag, values):
            marked = names.split_name(flag[1])
            other = "test" if marked == "train" else "train"
            return name, {v: marked if cells.flag(v) else other for v in values if v}
        return name, cells.splits_of(values, self.where, "split" in self._roles)

    def _has_masks(self, name: str) -> bool:
        column = self._column(name)
        named = MASK_HEADING.search(f"{name} {next(iter(column), '')}".lower())
        return bool(named) and cells.are_images(column)

    def _find_boxes(self) -> tuple[list[str], str]:
        by_heading = {re.sub("^b?box", "", heading(name)): name for name in self.others}
        for wanted, form in _BOX_HEADINGS.items():
            columns = [by_heading[each] for each in wanted if each in by_heading]
            if len(columns) < 4:
                continue
            # In a row for each image, these could be a point and the image's size.
            unclear = [heading(name) for name in columns] == ["x", "y", "width", "height"]
            images = (row.table.image(row.cells) for row in self.rows)
            if not unclear or len(set(images)) < len(self.rows):
                self.others = [name for name in self.others if name not in columns]
                return columns, form
        return [], ""

    def _find_one_hot(self) -> list[str]:
        """Where a row marks several classes or none, the examples have several labels."""
        classes = [name for name in self.others if None not in map(cells.flag, self._column(name))]
        if not all(
            sum(bool(cells.flag(row.cell(name))) for name in classes) == 1 for row in self.rows
        ):
            if len(classes) > 1:
                self.targets = TargetColumns(sorted(classes), False, self.where)
            classes = []
        self._roles["label"] = None
        self.others = [name for name in self.others if name not in classes]
        return classes

    def _find_labels(self) -> tuple[str | None, dict[str, int | str]]:
        if name := self._chosen.get("class_name"):
            return name, {cell: cell for cell in self._column(name) if cell}
        headed = [
            name for wanted in LABEL_HEADINGS for name in self.others if heading(name) == wanted
        ]
        unnamed = self.others
        if self.box_columns:
            unnamed = [
                name for name in self.others if re.search("label|class|categ|^name$", name.lower())
            ]
        sole = [
            name for name in unnamed if len(unnamed) == 1 and not _TEXT_HEADING.search(name.lower())
        ]
        if (name := self._take("label", iter(headed + sole))) is None:
            return None, {}
        self.is_label_guessed = not headed and "label" not in self._roles
        # A row that names no image, such as a total, says nothing about the labels.
        named = (
            row for row in self.rows if self._input.finder.candidates(row.table.image(row.cells))
        )
        column = Counter(row.cell(name) for row in named)
        is_headed = not self.is_label_guessed and (
            heading(name) != "target" or "label" in self._roles
        )
        may_be_target = not (self.box_columns or "label" in self._roles)
        if may_be_target and cells.lists_classes(set(column), name, not self.is_label_guessed):
            self.others.append(name)
            self.targets = TargetColumns([name], False, self.where)
            return None, {}
        if kind := cells.why_not_classes(column, is_headed):
            real = (
                f' For real values, pass columns="target={name}".' if kind == "measurements" else ""
            )
            if "label" in self._roles or self.box_columns:
                raise InputError(
                    f"{self.where}: the column {name} holds {kind}, not classes. If each cell is "
                    f'the name of one class, pass columns="class_name={name}".{real}'
                )
            self.others.append(name)
            if real and not self.is_label_guessed:
                self.targets = TargetColumns([name], True, self.where)
            else:
                self.notes.append(
                    f"The column {name} holds {kind}, so it is a feature and not the label.{real}"
                )
            return None, {}
        return name, cells.labels_of(set(column), self.where, name)

    def feature_parsers(self) -> dict[str, Any]:
        commas = any(table.has_decimal_commas for table in self._tables)
        parsers: dict[str, Any] = {
            name: cells.value_parser(self._column(name), commas, self.where, self.notes)
            for name in self.others
            if name != self.list_column
        }
        if name := self.list_column:  # An empty cell lists no class, and "?" says nothing.
            present = {cell for cell in self._column(name) if not (cell and cells.is_absent(cell))}
            parsers[name] = targets.listed_classes(present, self.where).get
        return parsers

    def stated_split(self, row: _Row) -> str | None:
        """By the split column, or else by the file's name."""
        if self.split_column not in row.table.columns:
            return row.file_split
        if not row.cell(self.split_column):
            raise InputError("its split is empty.")
        return self._splits[row.cell(self.split_column)]

    def image(self, row: _Row) -> str:
        return self._input.finder.find(
            row.table.image(row.cells), row.folder, self.stated_split(row)
        )

    def label(self, row: _Row) -> int | str | None:
        """None if the row lacks one."""
        if self.one_hot:
            return next(name for name in self.one_hot if cells.flag(row.cell(name)))
        return self._labels.get(row.cell(self.label_column))


def _feature_key(name: str) -> str:
    return names.feature_name(" ".join(name.split()))


def _join_rows(sheet: _Sheet, earlier: Entry, entry: Entry) -> None:
    """An image may have a row for each of its labels. Everything else must be the same."""
    key = _feature_key(sheet.list_column or "")
    if earlier.features and entry.features and sheet.list_column:
        listed = (*(earlier.features[key] or ()), *(entry.features[key] or ()))
        earlier.features[key] = entry.features[key] = tuple(dict.fromkeys(listed))
    if repr(earlier) != repr(entry):  # As text, NaN equals NaN.
        hint = f' If it has several labels, pass columns="labels={sheet.label_column}".'
        raise InputError(
            f"{entry.name} is on an earlier line too, with other values."
            + (hint if earlier.label != entry.label else "")
        )


def _entry(input: Input, sheet: _Sheet, row: _Row, image: str, parsers: dict[str, Any]) -> Entry:
    if any(row.cells[row.table.width :]):
        raise InputError(f"there are {len(row.cells)} cells, but the header has {row.table.width}.")
    entry = Entry(
        image, input.tree.files[image], sheet.stated_split(row) or sheet.split_of_image(image)
    )
    if sheet.mask_column:
        entry.mask = input.tree.use(
            input.finder.find(row.cell(sheet.mask_column) or "(its mask)", row.folder)
        )
    if sheet.box_columns:
        return entry
    if sheet.label_column or sheet.one_hot:
        entry.label = sheet.label(row)
        if entry.label is None and not names.may_lack_labels(entry.split):
            raise InputError(f"{image} has no label.")
        entry.label = HIDDEN_LABEL if entry.label is None else entry.label
    elif sheet.split_column and not (parsers or sheet.mask_column) and input.has_class_folders:
        entry.label = input.folder_splits.class_folder(image)
    features = {_feature_key(name): parse(row.cell(name)) for name, parse in parsers.items()}
    if sheet.list_column and sheet.list_column not in row.table.columns:
        features[_feature_key(sheet.list_column)] = None
    entry.features = features or None
    return entry


def _corners(sheet: _Sheet, row: _Row) -> list[float] | None:
    """None for a row without a box, which stands for an image with no objects."""
    given = [row.cell(name) for name in sheet.box_columns]
    if not any(given):
        return None
    try:
        x, y, c, d = map(cells.number, given)
    except ValueError:
        raise InputError(f"a box needs numbers for {', '.join(sheet.box_columns)}.") from None
    if sheet.label_column and sheet.label(row) in (None, HIDDEN_LABEL):
        raise InputError("its box has no label.")
    if sheet.box_form == _CENTRE:
        return [x - c / 2, y - d / 2, x + c / 2, y + d / 2]
    return [x, y, c, d] if sheet.box_form == _CORNERS else [x, y, x + c, y + d]


def _add_boxes(
    sheet: _Sheet, entry: Entry, boxes: list[tuple[_Row, list[float]]], relative: bool
) -> None:
    rows = [row for row, _ in boxes]
    labels = [label if (label := sheet.label(row)) is not None else 0 for row in rows]
    entry.boxes = Boxes([corners for _, corners in boxes], labels, lambda i: str(rows[i]), relative)
    sides = [
        name
        for side in ("height", "width")
        for name in sheet.others
        if re.fullmatch(f"(?:image|img)?{side}", heading(name))
    ]
    entry.unread = [
        name for row in rows for name in sheet.others if name not in sides and row.cell(name)
    ]
    with suppress(ValueError, IndexError):
        height, width = (cells.number(rows[0].cell(name)) for name in sides)
        # Some tables give the box's own size under these headings.
        x0, y0, x1, y1 = boxes[0][1]
        if height and width and not np.allclose([height, width], [y1 - y0, x1 - x0], atol=1):
            entry.stated_size = (height, width, str(rows[0]))


def read(input: Input) -> Iterator[Entry]:
    tree, listing = input.tree, input.listing
    found = [] if input.labels else _tables(input) or tree.ending(*_SUFFIXES)
    files = input.annotation_files(found, "CSV")
    sheet = _Sheet(input, [(name, _read_table(input, file), split) for name, file, split in files])
    if sheet.one_hot:
        listing.class_names = sorted(map(names.tidy, sheet.one_hot))
    elif sheet.targets:
        headings = [" ".join(name.split()) for name in sheet.targets.headings]
        listing.target_columns = sheet.targets._replace(headings=headings)
    elif sheet.others and not (sheet.label_column or sheet.mask_column or sheet.box_columns):
        listing.notes.append(
            f'{sheet.where} gave no labels. Name a column of classes, as in columns="label=kind".'
        )
    parsers = {} if sheet.box_columns else sheet.feature_parsers()
    listing.notes += sheet.notes
    entries: dict[str, Entry | None] = {}  # None for an image whose rows are wrong.
    boxes = defaultdict(list)
    for row in sheet.rows:
        image = row.table.image(row.cells)
        try:
            tree.use(image := sheet.image(row))
            entry = _entry(input, sheet, row, image, parsers)
            earlier = entries.setdefault(image, entry)
            if earlier is None:
                raise InputError(f"{image} is on an earlier line too, with other values.")
            if earlier is not entry:
                _join_rows(sheet, earlier, entry)
            if corners := _corners(sheet, row):
                boxes[image].append((row, corners))
        except InputError as error:
            listing.reject(image, f"{row}: {error}")
            entries[image] = None
    masks = {entry.mask for entry in entries.values() if entry and entry.mask}
    if lacking := [
        n for n in tree.images if n not in entries and not (masks and tree.files[n] in masks)
    ]:
        input.check_covered(lacking, len(entries), sheet.where)
        listing.notes.append(
            f"{len(lacking)} images have no row in {sheet.where}, such as {lacking[0]}."
        )
    relative = are_fractions(np.array([corners for own in boxes.values() for _, corners in own]))
    for image in tree.images:
        if listed := entries.pop(image, None):
            if sheet.box_columns:
                _add_boxes(sheet, listed, boxes.pop(image, []), relative)
            yield listed


class Assigned(NamedTuple):
    """What a layout gave an image."""

    split: str
    label: int | str | None
    has_boxes: bool


def _contradiction(input: Input, sheet: _Sheet, assigned: dict[str, Assigned]) -> str | None:
    labels: dict[int | str, int | str] = {}  # The table's label for each of the layout's.
    # Any column is a likelier label than folders such as part1 and part2.
    are_parts = len({re.sub(r"\d", "", name) for name in input.listing.class_names} - {""}) == 1
    has_labels = not sheet.box_columns and (are_parts or not sheet.is_label_guessed)
    for row in sheet.rows:
        try:
            image, split = sheet.image(row), sheet.stated_split(row)
        except InputError:
            continue
        if (own := assigned.get(image)) is None:
            continue
        is_leaked = split and is_held_out(split) and not is_held_out(own.split)
        if is_leaked and not input.options.split:
            return f"{row} puts {image} into the split {split}"
        if sheet.box_columns and not own.has_boxes:
            return f"{row} gives {image} a box"
        if sheet.list_column and own.label is not None:
            return f"{row} gives {image} a list of labels"
        label = sheet.label(row) if has_labels else None
        if (
            own.label is not None
            and label is not None
            and labels.setdefault(own.label, label) != label
        ):
            return f"{row} gives {image} another label than the rest of its folder"
    return None


def unused_tables(input: Input) -> list[str]:
    """Tables that another layout does not read, and that `check_unused` compares it with."""
    return [] if input.labels or input.options.layout else _tables(input, lists=False)


def check_unused(input: Input, tables: list[str], assigned: dict[str, Assigned]) -> None:
    """Refuses a layout's labels or splits, if a table that it does not read gives others."""
    layout = input.listing.layout
    for name in tables:
        try:
            table = _read_table(input, input.tree.files[name])
        except InputError:  # Then it says nothing that could be compared.
            continue
        hint = f'Pass labels="{name}" to follow the file, or layout="{layout}" to do without it.'
        try:
            sheet = _Sheet(input, [(name, table, names.split_of_file(name))])
        except InputError as error:
            raise InputError(f"{error}\n{hint}") from None
        if found := _contradiction(input, sheet, assigned):
            raise InputError(f"{found}, which the layout {layout} would not. {hint}")


LAYOUT = Layout("csv", "a CSV file", detect, read, suffixes=_SUFFIXES, has_columns=True, rank=1)
