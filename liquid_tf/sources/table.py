"""Finds the header, the rows and the column of images in a CSV file as a spreadsheet saves it."""

import csv
import io
import re
from collections import Counter
from dataclasses import dataclass
from itertools import chain, islice

from liquid_tf.errors import InputError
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


def heading(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell.lower())


def _rows(text: str, separator: str, file: File, most: int | None = None) -> list[Row]:
    lines = chain(io.StringIO(text, newline=""), [_END])
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows, line = [], 1
    try:
        for cells in islice(reader, most):
            # Strict parsing would also refuse a space after a closing quote.
            if any(cell.endswith(_END) for cell in cells[-1:]) and cells != [_END]:
                raise csv.Error("the file ends inside a cell")
            if cells != [_END] and any(cells := [cell.strip() for cell in cells]):
                rows.append((line, cells))
            line = reader.line_num + 1
    except csv.Error as error:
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
    first = next(
        i
        for i, (_, row) in enumerate(rows)
        if any(map(finder.candidates, filter(None, (row[c] for c in columns if c < len(row)))))
    )
    known, values = {*_IMAGE_HEADINGS, *LABEL_HEADINGS}, {c for _, row in rows[first:] for c in row}
    above = [(i, list(filter(None, row))) for i, (_, row) in enumerate(rows[: first + 1])]
    named = {
        i: sum(heading(cell) in known for cell in row) for i, row in above[:-1] if len(row) > 1
    }
    if any(named.values()):
        return max(named, key=lambda i: (named[i], len(above[i][1])))
    unlike_data = [
        (len(row), -i)
        for i, row in above[:-1]
        if len(row) > 1
        and not any(
            c in values or names.suffix(c) in names.IMAGE_SUFFIXES or c.isdigit() for c in row
        )
    ]
    return -max(unlike_data)[1] if unlike_data else None


def read_table(file: File, finder: Finder, root: str) -> Table:
    text = read_text(file)
    separator = _separator(text, file, finder)
    rows = _rows(text, separator, file)
    matches = _matches(rows[:_SAMPLE], finder) or _matches(rows, finder)
    if not matches:
        raise InputError(f"No column of {file} has the name of an image in {root}.")
    # Row numbers and labels can pass for the names of numbered images.
    columns = sorted(
        column for column, count in matches.items() if 2 * count >= max(matches.values())
    )
    at = _header(rows, finder, columns)
    if at is None:
        header, start = (
            None,
            next(
                i
                for i, (_, row) in enumerate(rows)
                if sum(map(bool, row)) > 1 or i == len(rows) - 1
            ),
        )
        return Table(None, rows[start:], max(columns, key=matches.__getitem__), separator)
    header = rows[at][1]
    headings = {
        column: heading(header[column]) for column in sorted(matches) if column < len(header)
    }
    named = [c for wanted in _IMAGE_HEADINGS for c in headings if headings[c] == wanted]
    columns = (
        [c for c in named if c in columns]
        or named
        or [c for c in columns if headings.get(c) not in ("", *LABEL_HEADINGS)]
        or columns
    )
    if len(columns) > 1 and not named:
        first, second = (header[column] for column in columns[:2])
        raise InputError(f'{file}: {first} and {second} both name images. Call one "filename".')
    body = [row for row in rows[at + 1 :] if row[1] != header]  # Joined files repeat the header.
    return Table(header, body, columns[0], separator)
