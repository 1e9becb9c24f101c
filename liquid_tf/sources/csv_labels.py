"""A CSV file with a row for each image: its label, perhaps its split, and further features."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from liquid_tf.errors import InputError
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
_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2},[0-9]{3}")
_ABSENT = ("", "nan", "na", "n/a", "#n/a", "null")


def _cells(table: Table, column: int) -> set[str]:
    return {row[column] if column < len(row) else "" for _, row in table.rows}


def _reader(table: Table, column: int, file: File) -> Callable[[str], Any]:
    """What turns a cell of this column into a value. An absent number is NaN."""
    cells = _cells(table, column)
    if all(map(_INTEGER.fullmatch, cells)):
        return int
    present = [cell for cell in cells if cell.lower() not in _ABSENT]
    if not present or not all(map(_REAL.fullmatch, present)):
        return str
    commas = sorted(cell for cell in present if "," in cell)
    if commas and (all(map(_THOUSANDS.fullmatch, commas)) or any("." in cell for cell in present)):
        raise InputError(
            f"{file}: the comma in {commas[0]} may mark decimals or thousands. Save that column "
            "with a decimal point, and no other marks."
        )
    return lambda cell: float("nan" if cell.lower() in _ABSENT else cell.replace(",", "."))


def _label_column(table: Table, others: dict[int, str], file: File) -> int | None:
    for wanted in LABEL_HEADINGS:
        if found := [column for column, name in others.items() if heading(name) == wanted]:
            return found[0]
    if len(others) != 1:
        return None
    cells = _cells(table, column := next(iter(others))) - {""}
    measured = all(map(_REAL.fullmatch, cells)) and not all(map(_CLASS_NUMBER.fullmatch, cells))
    return None if measured and not all(map(_INTEGER.fullmatch, cells)) else column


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


def _labels(cells: set[str]) -> dict[str, int | str]:
    """Whole numbers are the labels themselves. Anything else is a class's name."""
    numbers = {cell: int(found[1]) for cell in cells if (found := _CLASS_NUMBER.fullmatch(cell))}
    if len(numbers) == len(cells) and max(numbers.values(), default=0) < MOST_UNNAMED_CLASSES:
        return dict(numbers)
    return {cell: cell for cell in cells}


def read_csv(tree: Tree, name: str, file: File, listing: Listing) -> Iterator[Entry]:
    finder = Finder(tree, tree.pictures)
    table = read_table(file, finder, str(tree))
    others = _other_columns(table, file)
    split_column = next(
        (
            c
            for c, n in others.items()
            if heading(n) in _SPLIT_HEADINGS
            and any(cell.lower() in names.SPLITS for cell in _cells(table, c))
        ),
        None,
    )
    others = {column: name for column, name in others.items() if column != split_column}
    label_column = _label_column(table, others, file)
    if label_column is None:
        listing.notes.append(f'{file} gave no labels. For a column of classes, call it "label".')
    others = {column: name for column, name in others.items() if column != label_column}
    readers = {
        c: (feature_name(" ".join(n.split())), _reader(table, c, file)) for c, n in others.items()
    }
    width = len(table.header or ()) or max(len(row) for _, row in table.rows)
    own_split, seen = names.split_of_file(names.base(name)), dict[str, tuple[int, list[str]]]()

    def join(line: int, row: list[str]) -> Entry | None:
        if any(row[width:]):
            raise InputError(f"there are {len(row)} cells, but the header has {width}.")
        split = None if split_column is None else names.split_name(row[split_column])
        if split is not None and not re.fullmatch(r"\w[\w.-]{0,63}", split):
            raise InputError(f"{split!r} is not a split's name, such as train or val.")
        image = finder.find(row[table.image_column], split=split or own_split)
        entry = Entry(image, tree.use(image))
        earlier_line, earlier = seen.setdefault(image, (line, row))
        if earlier_line != line:
            if any(
                earlier[c] != row[c] for c in (*others, label_column, split_column) if c is not None
            ):
                raise InputError(f"{image} is on line {earlier_line} too, with other values.")
            return None
        entry.split = split or names.split_of_folder(names.folder_of(image)) or "train"
        if label_column is not None:
            if not row[label_column]:
                raise InputError(f"{image} has no label.")
            entry.label = row[label_column]
        entry.features = {key: read(row[c]) for c, (key, read) in readers.items()} or None
        return entry

    entries: list[Entry] = []
    for line, row in table.rows:
        row += [""] * (width - len(row))
        try:
            entries += filter(None, [join(line, row)])
        except InputError as error:
            listing.fault(row[table.image_column], f"{file}, line {line}: {error}")
    labels = _labels({str(entry.label) for entry in entries})
    if lacking := [image for image in tree.pictures if image not in seen]:
        listing.notes.append(f"{len(lacking)} images have no row in {file}, such as {lacking[0]}.")
    for entry in sorted(entries, key=lambda entry: entry.name.replace("/", "\0")):
        entry.label = None if entry.label is None else labels[str(entry.label)]
        yield entry
