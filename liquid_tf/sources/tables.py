"""Finds the header, the rows and the column of images in a CSV file as a spreadsheet saves it."""

import csv
import io
import re
import sys
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

from liquid_tf.base.errors import InputError, check_choice
from liquid_tf.sources import names
from liquid_tf.sources.files import File
from liquid_tf.sources.matching import Finder
from liquid_tf.sources.text import LARGE_FILE, first_lines, read_text

# What the option `columns` can say of a column. A class_name is a label that is never a number.
# With labels an example has several classes, and a target is real values.
LABEL_ROLES = ("label", "class_name", "labels", "target")
ROLES = ("image", *LABEL_ROLES, "split", "mask")
# It may also name a column that has a list of boxes in each row, by their form.
BOX_FORMS = ("xywh", "xyxy", "cxcywh")
Roles = dict[str, str | None]  # None says that no column has the role.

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
MASK_HEADING = re.compile("mask|seg|label|annot|gt|truth|target")
_DECIMAL_COMMA = re.compile(r"-?[\d.]+,\d+")
_HEADERLESS_BOX = ("xmin", "ymin", "xmax", "ymax", "label")  # As keras-retinanet has them.
_MOST_CELLS_A_BYTE = 8  # Short rows under a long header would otherwise multiply the file's size.

Row = tuple[int, list[str]]  # A line's number, and its cells.


@dataclass(frozen=True)
class Table:
    file: File
    rows: list[Row]
    width: int
    image_column: int
    columns: dict[str, int]  # The others, by heading.
    has_decimal_commas: bool  # Semicolons separate its cells, and some numbers have commas.

    def image(self, row: list[str]) -> str:
        return row[self.image_column] if self.image_column < len(row) else ""

    def cell(self, row: list[str], name: str | None) -> str:
        """Empty where the table has no such column, or the row is short."""
        column = self.columns.get(name or "", len(row))
        return row[column] if column < len(row) else ""


def parse_roles(columns: Mapping[str, Any] | str | None) -> Roles:
    if isinstance(columns, str):
        pairs = [pair.partition("=") for pair in columns.split(",")]
        if all(mark for _, mark, _ in pairs):
            columns = {role.strip(): name.strip() for role, _, name in pairs}
    columns = {} if columns is None else columns
    if isinstance(columns, Mapping):
        columns = {
            role: "+".join(map(str, name)) if isinstance(name, list | tuple) else name
            for role, name in columns.items()
        }
    if not isinstance(columns, Mapping) or not all(
        isinstance(v, str | None) for v in columns.values()
    ):
        raise InputError(
            'columns must be a dict such as {"image": "file", "label": "kind"}, or the text '
            f'"image=file,label=kind", but is {columns!r}.'
        )
    for role in columns:
        check_choice("A key of columns", role, ROLES + BOX_FORMS)
    if len(columns.keys() & BOX_FORMS) > 1:
        raise InputError("columns gives boxes in two forms. Give one of them.")
    if len(given := [role for role in LABEL_ROLES if columns.get(role)]) > 1:
        raise InputError(f"columns names both a {given[0]} and a {given[1]}. Give one of them.")
    roles = {role: name or None for role, name in columns.items()}
    return roles | {"label": None} if given in (["labels"], ["target"]) else roles


def heading(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell.lower())


def parse_rows(text: str, separator: str, file: File, most: int | None = None) -> list[Row]:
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
        rows = [row for row in parse_rows(text, separator, file, _SAMPLE) if len(row[1]) > 1]
        return max(_matches(rows, finder).values(), default=0), len(rows)

    return max(_SEPARATORS, key=fit)


def _header(
    rows: list[Row], finder: Finder, columns: list[int], known: frozenset[str]
) -> int | None:
    """The header's row. Titles may precede it, and rows of missing images may follow it."""

    def names_image(row: list[str]) -> bool:
        cells = (row[column] for column in columns if column < len(row))
        return any(heading(cell) not in known and finder.candidates(cell) for cell in cells)

    first = next((i for i, (_, row) in enumerate(rows) if names_image(row)), 0)
    values = {cell for _, row in rows[first:] for cell in row}

    def is_value(cell: str) -> bool:
        return cell in values or cell.isdigit() or names.suffix(cell) in names.IMAGE_SUFFIXES

    ranks = {}
    for i, (_, row) in enumerate(rows[:first]):
        filled = list(filter(None, row))
        headings = sum(heading(cell) in known for cell in filled)
        if len(filled) > 1 and (headings or not any(map(is_value, filled))):
            ranks[i] = (headings, len(filled))
        elif headings and all(len(row) == 1 for _, row in rows[first : first + _SAMPLE]):
            ranks[i] = (headings, 1)
    return max(ranks, key=ranks.__getitem__, default=None)


def _image_column(header: list[str], columns: list[int], file: File, wanted: str | None) -> int:
    """Chooses among columns that name images. Row numbers can look like images' names."""
    if wanted:
        return header.index(find_heading(header, wanted, file))
    headings = {column: heading(header[column]) for column in columns if column < len(header)}
    for usual in _IMAGE_HEADINGS:
        if found := [column for column in headings if headings[column] == usual]:
            return found[0]
    likely = [c for c, name in headings.items() if name not in ("", *LABEL_HEADINGS)]
    likely = [c for c in likely if not MASK_HEADING.search(headings[c])] or likely
    if len(likely) > 1:
        first, second = (header[column] for column in likely[:2])
        raise InputError(
            f"{file}: {first} and {second} both name images. Choose one, as in "
            f'columns="image={first}".'
        )
    return (likely or columns)[0]


def find_heading(headings: list[str], wanted: str, file: object) -> str:
    """The heading that the option `columns` means, in whatever letter case."""
    found = [name for name in headings if name == wanted]
    found = found or [name for name in headings if names.as_read(name) == names.as_read(wanted)]
    if not found:
        raise InputError(
            f"{file} has no column {wanted!r} to choose. It has {', '.join(headings):.200}."
        )
    return found[0]


def _headerless_columns(rows: list[Row], image_column: int, file: File) -> dict[str, int]:
    filled = {column for _, row in rows for column, cell in enumerate(row) if cell}
    others = sorted(filled - {image_column})
    ends_in_name = not any(row[-1][:1].isdigit() for _, row in rows if len(row) > 1)
    if image_column == 0 and others == [1, 2, 3, 4, 5] and ends_in_name:
        return dict(zip(_HEADERLESS_BOX, others, strict=True))
    if len(others) > 1:
        raise InputError(f'{file} needs a header row, such as "filename,label".')
    return {"value": others[0]} if others else {}


def names_images(file: File, finder: Finder, encoding: str | None) -> bool:
    """Whether a file starts with a table in which a column names images in half of the rows."""
    text = "\n".join(first_lines(file, encoding, 32 << 10)).removeprefix("\ufeff")
    rows = parse_rows(text, _separator(text, file, finder), file, _SAMPLE)
    rows = [row for row in rows if len(row[1]) > 1]
    cells = [(column, cell) for _, row in rows for column, cell in enumerate(row)]
    named = [(column, cell) for column, cell in cells if finder.candidates(cell)]
    # Numbers, such as the epochs of a log, name numbered images only under a heading that says so.
    headed = {column for column, cell in cells if heading(cell) in _IMAGE_HEADINGS[:-1]}
    counts = Counter(column for column, cell in named if column in headed or not cell.isdigit())
    return any(2 * count >= len(rows) - 1 for count in counts.values())


def check_cell_count(file: File, width: int, rows: int, size: int) -> None:
    if width * rows > _MOST_CELLS_A_BYTE * size + 10**5:
        raise InputError(
            f"{file} has {width} columns, but its rows are so short that it is past the limit of "
            f"{_MOST_CELLS_A_BYTE} cells for each byte."
        )


def read_table(
    file: File, finder: Finder, roles: Roles, encoding: str | None, root: object
) -> Table:
    text = read_text(file, encoding, LARGE_FILE)
    separator = _separator(text[: 1 << 20], file, finder)
    rows = parse_rows(text, separator, file)
    width = max((len(row) for _, row in rows), default=0)
    check_cell_count(file, width, len(rows), len(text))
    matches = _matches(rows[:_SAMPLE], finder) or _matches(rows, finder)
    if not matches:
        raise InputError(f"No column of {file} has the name of an image in {root}.")
    [(best, most)] = matches.most_common(1)
    columns = sorted(column for column, count in matches.items() if 2 * count >= most)
    commas = separator == ";" and any(_DECIMAL_COMMA.fullmatch(c) for _, row in rows for c in row)
    at = _header(
        rows,
        finder,
        columns,
        _HEADINGS
        | {heading(own) for name in roles.values() if name for own in (name, *name.split("+"))},
    )
    if at is None:
        titles = next((i for i, (_, row) in enumerate(rows) if sum(map(bool, row)) > 1), 0)
        rows = rows[titles:]
        return Table(file, rows, width, best, _headerless_columns(rows, best, file), commas)
    header = rows[at][1]
    body = [row for row in rows[at + 1 :] if row[1] != header]  # Joined files repeat the header.
    image_column = _image_column(header, columns, file, roles.get("image"))
    # A column with no heading is empty, or holds the row numbers that pandas adds.
    others = [(name, c) for c, name in enumerate(header) if name and c != image_column]
    for name, count in Counter(name.lower() for name, _ in others).items():
        if count > 1:
            raise InputError(f"{file} has two columns called {name}.")
    return Table(file, body, len(header), image_column, dict(others), commas)
