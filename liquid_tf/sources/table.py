"""Finds the header, the rows and the column of images in a CSV file as a spreadsheet saves it."""

import csv
import io
import re
import sys
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice

from liquid_tf.base.errors import InputError
from liquid_tf.sources import names
from liquid_tf.sources.files import File
from liquid_tf.sources.finder import Finder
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
    separator: str

    @cached_property
    def has_decimal_commas(self) -> bool:
        return any(re.fullmatch(r"-?[\d.]+,\d+", cell) for _, row in self.rows for cell in row)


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
    """Which row it is. Titles may stand above it, and rows whose image is missing below it."""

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
    """Of several that name images. Row numbers and labels can pass for numbered images' names."""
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
    at = _header(rows, finder, columns)
    if at is None:
        titles = next((i for i, (_, row) in enumerate(rows) if sum(map(bool, row)) > 1), 0)
        return Table(None, rows[titles:], best, separator)
    header = rows[at][1]
    body = [row for row in rows[at + 1 :] if row[1] != header]  # Joined files repeat the header.
    return Table(header, body, _image_column(header, columns, file), separator)
