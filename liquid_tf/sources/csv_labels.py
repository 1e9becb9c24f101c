"""A CSV file with a row for each image: its label, perhaps its split, and further features."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from liquid_tf.base.errors import InputError
from liquid_tf.sources import names
from liquid_tf.sources.classes import MOST_UNNAMED_CLASSES
from liquid_tf.sources.entries import Entry
from liquid_tf.sources.fields import feature_name
from liquid_tf.sources.files import File
from liquid_tf.sources.finder import Finder
from liquid_tf.sources.listing import Listing
from liquid_tf.sources.table import LABEL_HEADINGS, Table, heading, read_table
from liquid_tf.sources.tree import Tree

_SPLIT_HEADINGS = ("split", "set", "subset", "dataset")
_INTEGER = re.compile(r"[-+]?(?:0|[1-9][0-9]{0,17})")
_CLASS_NUMBER = re.compile(r"(0|[1-9][0-9]{0,6})(?:[.,]00?)?")
_REAL = re.compile(
    r"(?i)[-+]?(?:(?:0|[1-9][0-9]{0,16})(?:[.,][0-9]*)?|[.,][0-9]+)(?:e[-+]?[0-9]+)?"
)
_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_ABSENT = ("", "nan", "na", "n/a", "#n/a", "null")


def _cells(table: Table, column: int) -> set[str]:
    return {row[column] if column < len(row) else "" for _, row in table.rows}


def _plain(cell: str) -> str:
    return unicodedata.normalize("NFKC", cell).replace("\N{MINUS SIGN}", "-")


def _reader(table: Table, column: int, file: File, listing: Listing) -> Callable[[str], Any]:
    """What turns a cell of this column into a value. An absent number is NaN."""
    cells = set(map(_plain, _cells(table, column)))
    if all(map(_INTEGER.fullmatch, cells)):
        return lambda cell: int(_plain(cell))
    present = sorted(cell for cell in cells if cell.lower() not in _ABSENT)
    if (words := [cell for cell in present if not _REAL.fullmatch(cell)]) or not present:
        if 0 < len(words) <= len(present) / 2:
            listing.notes.append(f"Stored a column of {file} as text, as {words[0]} is no number.")
        return str
    commas, points = ([cell for cell in present if mark in cell] for mark in ",.")
    # Semicolons come with decimal commas, where a point may mark thousands.
    marked = commas or (points if table.separator == ";" and table.has_decimal_commas else [])
    if (commas and points) or (marked and all(map(_THOUSANDS.fullmatch, marked))):
        raise InputError(
            f"{file}: {marked[0]} may have a mark for decimals or for thousands. Save the "
            "numbers with decimal points, and no other marks."
        )
    return lambda cell: float("nan" if cell.lower() in _ABSENT else _plain(cell).replace(",", "."))


def _label_column(table: Table, others: dict[int, str], file: File) -> int | None:
    for wanted in LABEL_HEADINGS:
        if found := [column for column, name in others.items() if heading(name) == wanted]:
            return found[0]
    if len(others) != 1:
        return None
    cells = _cells(table, column := next(iter(others))) - {""}
    measured = all(map(_REAL.fullmatch, cells)) and not all(map(_CLASS_NUMBER.fullmatch, cells))
    return None if measured and not all(map(_INTEGER.fullmatch, cells)) else column


def _split_column(table: Table, others: dict[int, str]) -> int | None:
    named = (column for column, name in others.items() if heading(name) in _SPLIT_HEADINGS)
    return next((c for c in named if {*map(str.lower, _cells(table, c))} & {*names.SPLITS}), None)


def _other_columns(table: Table, file: File) -> dict[int, str]:
    """Their names. A column with no heading is empty, or holds the row numbers that pandas adds."""
    if table.header is None:
        filled = {column for _, row in table.rows for column, cell in enumerate(row) if cell}
        if len(filled) != 2:
            raise InputError(f'{file} needs a header row, such as "filename,label".')
        return dict.fromkeys(filled - {table.image_column}, "value")
    others = {c: name for c, name in enumerate(table.header) if name and c != table.image_column}
    if twice := [
        name for name, count in Counter(map(str.lower, others.values())).items() if count > 1
    ]:
        raise InputError(f"{file} has two columns called {twice[0]}.")
    return others


def _labels(table: Table, column: int, finder: Finder) -> dict[str, int | str]:
    """By cell. Whole numbers are the labels themselves. Anything else is a class's name."""
    rows = (row for _, row in table.rows if max(column, table.image_column) < len(row))
    cells = {row[column] for row in rows if finder.candidates(row[table.image_column])} - {""}
    numbers = {cell: int(found[1]) for cell in cells if (found := _CLASS_NUMBER.fullmatch(cell))}
    numbered = all(cell in numbers or cell.lower() in _ABSENT for cell in cells)
    if numbers and numbered and max(numbers.values()) < MOST_UNNAMED_CLASSES:
        return dict(numbers)
    return {cell: cell for cell in cells}


def read_csv(tree: Tree, name: str, file: File, listing: Listing) -> Iterator[Entry]:
    finder = Finder(tree, tree.images)
    table = read_table(file, finder, str(tree))
    others = _other_columns(table, file)
    split_column = _split_column(table, others)
    others = {column: name for column, name in others.items() if column != split_column}
    label_column = _label_column(table, others, file)
    if label_column is None:
        listing.notes.append(f'{file} gave no labels. For a column of classes, call it "label".')
    others = {column: name for column, name in others.items() if column != label_column}
    readers = {
        c: (feature_name(" ".join(n.split())), _reader(table, c, file, listing))
        for c, n in others.items()
    }
    labels = {} if label_column is None else _labels(table, label_column, finder)
    width = len(table.header or ()) or max(len(row) for _, row in table.rows)
    own_split = names.split_of_file(names.base(name))

    def entry_of(image: str, row: list[str], split: str | None) -> Entry:
        if any(row[width:]):
            raise InputError(f"there are {len(row)} cells, but the header has {width}.")
        if split is None:
            split = names.split_of_folder(names.folder_of(image)) or "train"
        names.check_split(split)
        if label_column is not None and row[label_column] not in labels:
            raise InputError(f"{image} has no label.")
        label = None if label_column is None else labels[row[label_column]]
        features = {key: read(row[column]) for column, (key, read) in readers.items()}
        return Entry(image, tree.files[image], split, label, features=features or None)

    entries: dict[str, Entry | None] = {}  # None for an image whose rows are wrong.
    for line, row in table.rows:
        row += [""] * (width - len(row))
        image = row[table.image_column]
        split = None if split_column is None else names.split_name(row[split_column])
        try:
            image = finder.find(image, split=split or own_split)
            tree.use(image)
            entry = entry_of(image, row, split)
            # As text, in which NaN equals NaN.
            if (earlier := entries.setdefault(image, entry)) is not entry and repr(earlier) != repr(
                entry
            ):
                raise InputError(f"{image} is on an earlier line too, with other values.")
        except InputError as error:
            listing.reject(image, f"{file}, line {line}: {error}")
            entries[image] = None
    if lacking := [image for image in tree.images if image not in entries]:
        listing.notes.append(f"{len(lacking)} images have no row in {file}, such as {lacking[0]}.")
    return filter(None, (entries.pop(image, None) for image in tree.images))
