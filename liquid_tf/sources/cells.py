"""Says what the cells of a table's column are: classes, splits, numbers or text."""

import difflib
import functools
import re
import statistics
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from liquid_tf.base.errors import InputError
from liquid_tf.sources import names, targets
from liquid_tf.sources.examples import MOST_UNNAMED_CLASSES
from liquid_tf.sources.listing import HIDDEN_LABEL
from liquid_tf.storage.splits import SPLIT_WORDS

_INTEGER = re.compile(r"[-+]?(?:0|[1-9][0-9]{0,17})")
_REAL = re.compile(
    r"(?i)[-+]?(?:(?:0|[1-9][0-9]{0,16})(?:[.,][0-9]*)?|[.,][0-9]+)(?:e[-+]?[0-9]+)?"
)
_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_ABSENT = ("", "nan", "na", "n/a", "#n/a", "null", "?")
# Among names, only these spellings are absent: "na" is a class of Japanese syllables.
_ABSENT_NAMES = ("", "NaN", "nan", "NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "?")
_FILE_NAME = re.compile(r"(?i).\.(?:npy|npz|xml|json|txt|mat|nii|gz)$")
_NUMBERS = re.compile(r"[\d\s,;|\[\]]+")
_PLURAL_HEADING = re.compile("labels|tags|classes|categories|genres|findings|attribute_?ids")
_LIST_MARKS = re.compile(r"""[\s,;|/+\[\]'"]+""")


def _plain(cell: str) -> str:
    return unicodedata.normalize("NFKC", cell).replace("\N{MINUS SIGN}", "-")


def number(cell: str) -> float:
    """Raises ValueError for a cell that holds none."""
    return float(_plain(cell).replace(",", "."))


@functools.lru_cache(maxsize=16)
def flag(cell: str) -> bool | None:
    """None for a cell that says neither yes nor no. An empty one says no."""
    try:
        return {0.0: False, 1.0: True}.get(number(cell or "0"))
    except ValueError:
        return {"false": False, "true": True}.get(cell.lower())


def are_images(cells: Iterable[str]) -> bool:
    found = [names.suffix(cell) in names.IMAGE_SUFFIXES for cell in cells if cell]
    return 2 * sum(found) > len(found)


def value_parser(
    given: Iterable[str], decimal_commas: bool, where: str, notes: list[str]
) -> Callable[[str], Any]:
    """What turns a cell of a column into an extra feature. An absent number is NaN."""
    cells = set(map(_plain, given))
    if all(map(_INTEGER.fullmatch, cells)):
        return lambda cell: int(_plain(cell))
    present = sorted(cell for cell in cells if cell.lower() not in _ABSENT)
    if (words := [cell for cell in present if not _REAL.fullmatch(cell)]) or not present:
        if 0 < len(words) <= len(present) / 2:
            notes.append(f"Stored a column of {where} as text, as {words[0]} is no number.")
        return str
    commas, points = ([cell for cell in present if mark in cell] for mark in ",.")
    # Semicolons come with decimal commas, where a point may mark thousands.
    marked = commas or (points if decimal_commas else [])
    if (commas and points) or (marked and all(map(_THOUSANDS.fullmatch, marked))):
        raise InputError(
            f"{where}: {marked[0]} may have a mark for decimals or for thousands. Save the "
            "numbers with decimal points, and no other marks."
        )
    return lambda cell: float("nan") if cell.lower() in _ABSENT else number(cell)


def why_not_classes(counts: Counter[str], is_headed: bool) -> str | None:
    """What a column holds, if not classes. `is_headed` if its heading says that it has classes."""
    cells = [cell for cell in counts if cell.lower() not in _ABSENT]
    if not cells:
        return None
    if all(_REAL.fullmatch(_plain(cell)) for cell in cells):
        values = set(map(number, cells))
        far_apart = not is_headed and max(values) > 1000 + 10 * len(values)
        if min(values) < HIDDEN_LABEL or far_apart or any(value % 1 for value in values):
            return "measurements"
        return None
    if are_images(cells) or all(map(_FILE_NAME.search, cells)):
        return "the names of files"
    rows, words = (
        sum(counts[cell] for cell in cells),
        statistics.median(len(c.split()) for c in cells),
    )
    if 2 * len(cells) > rows and words >= (4 if is_headed else 3):
        return "sentences"
    return "another value in each row" if not is_headed and len(cells) == rows >= 50 else None


def _several_classes(cells: set[str]) -> str | None:
    """A cell that lists classes: it is made of other cells, or is marked as a list."""
    parts = {cell: frozenset(filter(None, _LIST_MARKS.split(cell))) for cell in sorted(cells)}
    uses, sets = Counter(p for own in parts.values() for p in own), Counter(parts.values())
    for cell, own in parts.items():
        marked = re.search(r"[;|]|^\[.*,|\w,\w", cell) and any(uses[part] > 1 for part in own)
        listed = [part.strip() for part in re.split("[,;|]", cell)]
        made_of_cells = cells.issuperset(own) or (len(listed) > 1 and cells.issuperset(listed))
        if len(own) > 1 and (marked or made_of_cells or _NUMBERS.fullmatch(cell) or sets[own] > 1):
            return cell
    # More cells than words, and of three lengths, are combinations such as "clear primary water".
    is_combined = len(sets) > len(uses) and len(set(map(len, sets))) > 2
    return max(parts, key=lambda cell: len(parts[cell])) if is_combined else None


def lists_classes(cells: set[str], heading: str, is_headed: bool) -> bool:
    """Whether cells surely list classes. Spaces and commas also occur in the name of one class."""
    present = {cell for cell in cells if cell.lower() not in _ABSENT}
    is_plural = bool(_PLURAL_HEADING.search(heading.lower()))
    are_numbers = all(map(_NUMBERS.fullmatch, present))
    if not present or (are_numbers and not (is_headed or is_plural)):
        return False
    if targets.is_bracketed(present):
        return not any("." in cell for cell in present if not re.search("[a-zA-Z]", cell))
    if all(_REAL.fullmatch(_plain(cell)) for cell in present):  # 1,5 may be one number.
        return is_plural and any("," in cell for cell in present)
    several = _several_classes(present)
    is_marked = (is_headed or is_plural) and any("|" in cell for cell in present)
    is_marked |= heading.lower() == "tags" and any(re.search("[ ,;]", cell) for cell in present)
    return is_marked or bool(several and (is_plural or are_numbers or re.search("[;|]", several)))


def is_absent(cell: str) -> bool:
    return cell in _ABSENT_NAMES


def labels_of(cells: set[str], where: str, heading: str) -> dict[str, int | str]:
    """The label of each cell that has one. Whole numbers are labels, and the rest are names."""
    hint = f'If each cell is the name of one class, pass columns="class_name={heading}".'
    present = {cell for cell in cells if cell.lower() not in _ABSENT}
    reals = {cell for cell in present if _REAL.fullmatch(_plain(cell))}
    words = sorted(present - reals)
    if reals and not words and {*map(number, reals)} != {-1, 1}:
        if max(map(number, reals)) < MOST_UNNAMED_CLASSES:
            return {cell: int(number(cell)) for cell in reals}
    elif several := _several_classes(present):
        raise InputError(
            f"{where}: the cell {several!r} of the column {heading} looks like several classes. "
            f'If it is, pass columns="labels={heading}". {hint} To keep the column as text, pass '
            'columns="label=".'
        )
    elif 0 < len(words) <= min(2, len(reals)) and not all(word.isdigit() for word in words):
        raise InputError(
            f"{where}: the column {heading} has numbers, but also {words[0]!r}. Give that row a "
            f"number. {hint}"
        )
    return {cell: cell for cell in cells if cell not in _ABSENT_NAMES}


def is_split_word(cell: str) -> bool:
    return names.split_name(cell) in SPLIT_WORDS


def splits_of(cells: set[str], where: str, is_chosen: bool) -> dict[str, str]:
    """The split of each cell. One that is nearly a usual word is an error, unless `is_chosen`."""
    splits = {cell: names.split_name(cell) for cell in sorted(cells) if cell}
    for cell, split in splits.items():
        word = split.strip(".-_ ")
        numbered = re.fullmatch(rf"(?:{names.SPLIT_PATTERN})[\d_-]\w*", word)
        similar = (
            []
            if numbered or is_chosen
            else difflib.get_close_matches(word[:64], SPLIT_WORDS, 1, 0.75)
        )
        if split not in SPLIT_WORDS and (similar or word in SPLIT_WORDS):
            meant = word if word in SPLIT_WORDS else similar[0]
            raise InputError(
                f"{where}: the split {cell!r} looks like {meant}, mistyped. Correct it, or if it "
                "is a split of its own, name its column with the option columns."
            )
        try:
            names.check_split(split)
        except InputError as error:
            raise InputError(f"{where}: {error}") from None
    return splits
