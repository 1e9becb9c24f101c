"""A CSV file with a row for each image: its label, perhaps its split, and extra features."""

import csv
import io
import re
import sys
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

from liquid_tf.base.errors import InputError
from liquid_tf.sources import names
from liquid_tf.sources.examples import MOST_UNNAMED_CLASSES
from liquid_tf.sources.fields import feature_name
from liquid_tf.sources.files import File
from liquid_tf.sources.layouts.layout import Input, Layout
from liquid_tf.sources.listing import Entry, Listing
from liquid_tf.sources.matching import Finder
from liquid_tf.sources.text import read_text

# Headings, as `heading` gives them. Earlier ones outrank later ones.
_IMAGE_HEADINGS = (
    *("filename", "file", "path", "filepath", "imagepath", "imagefile", "imagename", "image"),
    *("img", "imageid", "id", "name"),
)
LABEL_HEADINGS = ("label", "labels", "class", "classname", "category", "target", "classid")
_HEADINGS = frozenset({*_IMAGE_HEADINGS, *LABEL_HEADINGS})
_SEPARATORS = ",;\t| "
_SAMPLE = 1000
_END = "\uffff"  # No text has it. As a last line, it shows whether a quote is still open.

Row = tuple[int, list[str]]  # A line's number, and its cells.


@dataclass(frozen=True)
class Table:
    header: list[str] | None
    rows: list[Row]
    image_column: int
    has_decimal_commas: bool  # Semicolons separate its cells, and some numbers have commas.


def heading(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell.lower())


def _rows(text: str, separator: str, file: File, most: int | None = None) -> list[Row]:
    """With `most`, it is a trial of the separator, which ends quietly at any error."""
    lines = chain(io.StringIO(text, newline=""), [_END])
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows, line = [], 1
    try:
        for cells in islice(reader, most):
            # Strict parsing would also refuse a space after a closing quote.
            if cells == [_END]:
                break
            if not most and cells and cells[-1].endswith(_END):
                raise csv.Error("the file ends inside a cell")
            if any(cells := [sys.intern(cell.strip()) for cell in cells]):
                rows.append((line, cells))
            line = reader.line_num + 1
    except csv.Error as error:
        if not most:
            raise InputError(f"{file}, line {line}: {error}. Is a quote left open?") from None
    return rows


def _matches(rows: list[Row], finder: Finder) -> Counter[int]:
    """For each column, how many different images it names."""
    cells = {(column, cell) for _, row in rows for column, cell in enumerate(row)}
    return Counter(column for column, cell in cells if finder.candidates(cell))


def _separator(text: str, file: File, finder: Finder) -> str:
    def fit(separator: str) -> tuple[int, int]:
        rows = [row for row in _rows(text, separator, file, _SAMPLE) if len(row[1]) > 1]
        return max(_matches(rows, finder).values(), default=0), len(rows)

    return max(_SEPARATORS, key=fit)


def _header(rows: list[Row], finder: Finder, columns: list[int]) -> int | None:
    """The header's row. Titles may precede it, and rows of missing images may follow it."""

    def names_image(row: list[str]) -> bool:
        cells = (row[column] for column in columns if column < len(row))
        return any(heading(cell) not in _HEADINGS and finder.candidates(cell) for cell in cells)

    first = next((i for i, (_, row) in enumerate(rows) if names_image(row)), 0)
    values = {cell for _, row in rows[first:] for cell in row}

    def is_value(cell: str) -> bool:
        return cell in values or cell.isdigit() or names.suffix(cell) in names.IMAGE_SUFFIXES

    ranks = {}
    for i, (_, row) in enumerate(rows[:first]):
        filled = list(filter(None, row))
        known = sum(heading(cell) in _HEADINGS for cell in filled)
        if len(filled) > 1 and (known or not any(map(is_value, filled))):
            ranks[i] = (known, len(filled))
    return max(ranks, key=ranks.__getitem__, default=None)


def _image_column(header: list[str], columns: list[int], file: File) -> int:
    """Chooses among columns that name images. Row numbers can look like images' names."""
    headings = {column: heading(header[column]) for column in columns if column < len(header)}
    for wanted in _IMAGE_HEADINGS:
        if found := [column for column in headings if headings[column] == wanted]:
            return found[0]
    likely = [column for column in headings if headings[column] not in ("", *LABEL_HEADINGS)]
    if len(likely) > 1:
        first, second = (header[column] for column in likely[:2])
        raise InputError(f'{file}: {first} and {second} both name images. Call one "filename".')
    return (likely or columns)[0]


def read_table(file: File, finder: Finder, root: str) -> Table:
    text = read_text(file)
    separator = _separator(text, file, finder)
    rows = _rows(text, separator, file)
    matches = _matches(rows[:_SAMPLE], finder) or _matches(rows, finder)
    if not matches:
        raise InputError(f"No column of {file} has the name of an image in {root}.")
    [(best, most)] = matches.most_common(1)
    columns = sorted(column for column, count in matches.items() if 2 * count >= most)
    commas = separator == ";" and any(_COMMA.fullmatch(cell) for _, row in rows for cell in row)
    at = _header(rows, finder, columns)
    if at is None:
        titles = next((i for i, (_, row) in enumerate(rows) if sum(map(bool, row)) > 1), 0)
        return Table(None, rows[titles:], best, commas)
    header = rows[at][1]
    body = [row for row in rows[at + 1 :] if row[1] != header]  # Joined files repeat the header.
    return Table(header, body, _image_column(header, columns, file), commas)


_SPLIT_HEADINGS = ("split", "set", "subset", "dataset")
_INTEGER = re.compile(r"[-+]?(?:0|[1-9][0-9]{0,17})")
_CLASS_NUMBER = re.compile(r"(0|[1-9][0-9]{0,6})(?:[.,]00?)?")
_REAL = re.compile(
    r"(?i)[-+]?(?:(?:0|[1-9][0-9]{0,16})(?:[.,][0-9]*)?|[.,][0-9]+)(?:e[-+]?[0-9]+)?"
)
_COMMA = re.compile(r"-?[\d.]+,\d+")
_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_ABSENT = ("", "nan", "na", "n/a", "#n/a", "null")


def _cells(table: Table, column: int) -> set[str]:
    return {row[column] if column < len(row) else "" for _, row in table.rows}


def _plain(cell: str) -> str:
    return unicodedata.normalize("NFKC", cell).replace("\N{MINUS SIGN}", "-")


def _cell_parser(table: Table, column: int, file: File, listing: Listing) -> Callable[[str], Any]:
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
    marked = commas or (points if table.has_decimal_commas else [])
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
    counts = Counter(map(str.lower, others.values()))
    if twice := [name for name, count in counts.items() if count > 1]:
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


def read(input: Input) -> Iterator[Entry]:
    tree, listing = input.tree, input.listing
    name, file = input.annotation_file(tree.ending(*LAYOUT.suffixes), "CSV")
    finder = Finder(tree, tree.images)
    table = read_table(file, finder, str(tree))
    others = _other_columns(table, file)
    split_column = _split_column(table, others)
    others = {column: name for column, name in others.items() if column != split_column}
    label_column = _label_column(table, others, file)
    if label_column is None:
        listing.notes.append(f'{file} gave no labels. For a column of classes, call it "label".')
    others = {column: name for column, name in others.items() if column != label_column}
    parsers = {
        c: (feature_name(" ".join(n.split())), _cell_parser(table, c, file, listing))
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
        features = {key: parse(row[column]) for column, (key, parse) in parsers.items()}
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
            earlier = entries.setdefault(image, entry)
            if earlier is not entry and repr(earlier) != repr(entry):  # As text, NaN equals NaN.
                raise InputError(f"{image} is on an earlier line too, with other values.")
        except InputError as error:
            listing.reject(image, f"{file}, line {line}: {error}")
            entries[image] = None
    if lacking := [image for image in tree.images if image not in entries]:
        listing.notes.append(f"{len(lacking)} images have no row in {file}, such as {lacking[0]}.")
    return filter(None, (entries.pop(image, None) for image in tree.images))


LAYOUT = Layout("csv", "a CSV file", lambda input: [], read, suffixes=(".csv", ".tsv"))
