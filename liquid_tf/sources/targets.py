"""Says what a label is: one class, several classes, or real values."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from typing import Any

import numpy as np

from liquid_tf.base.errors import InputError
from liquid_tf.sources import names
from liquid_tf.sources.listing import HIDDEN_LABEL, Entry, Listing, Target, TargetColumns
from liquid_tf.sources.tables import Roles, find_heading


def as_text(value: Any) -> str:
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def as_label(value: Any, where: str) -> int | str:
    values = np.asarray(value, object)
    only = values.item() if values.size == 1 else None
    if isinstance(only, str | bytes) and only:
        return as_text(only)
    if isinstance(only, int | float | np.number | np.bool_) and float(only).is_integer():
        return int(only)
    raise InputError(f"{where}: a label is one class's number or name, not {value!r:.80}.")


def _target(items: np.ndarray, where: str) -> Target:
    flat = items.ravel().tolist()
    if any(isinstance(item, float | np.floating) for item in flat):
        if not all(isinstance(item, int | float | np.number) for item in flat):
            raise InputError(f"{where}: a label of real values has only numbers, not {flat!r:.80}.")
        return items.astype(np.float32)
    if len(flat) > 1 and all(isinstance(item, bool | np.bool_) for item in flat):
        return tuple(np.flatnonzero(flat).tolist())
    labels = tuple(as_label(item, where) for item in flat)
    if len(set(labels)) < len(labels):
        raise InputError(
            f"{where}: the labels {flat!r:.80} name a class twice. List the classes that it has, "
            "or give a boolean for every class."
        )
    return labels


def readings(value: Any, where: str) -> tuple[int | str | None, Target | None]:
    """A value as one label, and as a target. With both, as for [3] or 2.0, the others decide."""
    if isinstance(value, int | str | bytes | np.integer | np.bool_):
        return as_label(value, where), None
    items = np.array(sorted(value) if isinstance(value, Set) else value, object)
    target = _target(items, where)
    is_one = items.size == 1 and (isinstance(target, tuple) or float(items.item()).is_integer())
    return as_label(items, where) if is_one else None, target


def _like(model: Target, entry: Entry, listing: Listing) -> Target | None:
    """The entry's label as the kind of target that `model` is."""
    is_real = isinstance(model, np.ndarray)
    if entry.label == HIDDEN_LABEL and not (is_real and entry.target is not None):
        if not (names.may_lack_labels(entry.split) or listing.any_label_may_be_hidden):
            return None
        return np.full_like(model, np.nan) if is_real else ()
    own = entry.target
    if own is None and entry.label is not None:
        own = np.array(entry.label) if is_real else (entry.label,)
    if (
        is_real
        and own is not None
        and all(isinstance(n, int | float) for n in np.ravel(own).tolist())
    ):
        return np.array(own, np.float32) if np.shape(own) == np.shape(model) else None
    return own if not is_real and isinstance(own, tuple) else None


def one_hot_refusal(where: object) -> InputError:
    """For [1, 0] among two classes. Any longer row of flags names a class twice."""
    return InputError(
        f"The labels [1, 0] of {where} could be two classes, or a flag for each class. Give "
        "one class as its number, flags as booleans, or several classes in ascending order."
    )


def _check_not_one_hot(entries: list[Entry]) -> None:
    examples = {each.target: each for each in reversed(entries) if isinstance(each.target, tuple)}
    if (1, 0) in examples and examples.keys() <= {(0, 1), (1, 0)}:
        raise one_hot_refusal(examples[1, 0].image)


def with_one_kind_of_label(entries: Iterable[Entry], listing: Listing) -> Iterator[Entry]:
    """If one example has several labels or real values, the labels of all are read that way."""
    every = list(entries)
    if listing.target_columns:
        every = list(_with_targets_of_columns(every, listing.target_columns, listing))
    _check_not_one_hot(every)
    sure = [each for each in every if each.label is None and each.target is not None]
    model = next(
        (each for each in sure if isinstance(each.target, np.ndarray)), next(iter(sure), None)
    )
    hidden = set()
    for each in every:
        if model is None or model.target is None:
            each.target = None
        elif (target := _like(model.target, each, listing)) is not None:
            hidden |= {each.split} if each.label == HIDDEN_LABEL and each.target is None else set()
            each.label, each.target = None, target
        else:
            kind = (
                "several labels"
                if isinstance(model.target, tuple)
                else f"values of the shape {model.target.shape}"
            )
            listing.reject(
                each.name, f"{each.image} has no label like that of {model.image}: {kind}."
            )
            continue
        yield each
    for split in sorted(hidden, key=str):
        loads = "NaN" if model and isinstance(model.target, np.ndarray) else "no class"
        listing.notes.append(f"The split {split} has examples with no label, which load {loads}.")


# Columns of a table.

_BRACKETS = re.compile(r"(?s)\[(.*)\]|\((.*)\)|\{(.*)\}")
_QUOTED = re.compile(r"'([^']*)'|\"([^\"]*)\"")
_NUMBER = re.compile(r"0|[1-9][0-9]{0,5}")


def chosen_columns(roles: Roles, headings: list[str], where: object) -> TargetColumns | None:
    """What the option `columns` says with the role labels or target. A plus joins headings."""
    for role in ("labels", "target"):
        if given := roles.get(role):
            is_one = names.as_read(given) in map(names.as_read, headings)
            wanted = [given] if is_one else [name.strip() for name in given.split("+")]
            found = [find_heading(headings, name, where) for name in wanted]
            return TargetColumns(found, is_real=role == "target", where=str(where))
    return None


def listing_column(records: Mapping[str, Sequence[Any]], where: object) -> TargetColumns | None:
    """A column called label or labels whose values are lists of classes, or of real values."""
    if any("box" in name.lower() for name in records):  # Then they are the labels of the boxes.
        return None
    for name in filter(records.__contains__, ("label", "labels")):
        values = [value for value in records[name] if value is not None]
        if not values or not all(np.ndim(np.array(value, object)) == 1 for value in values):
            continue
        with suppress(InputError):  # Such a column stays a feature.
            found = [_target(np.array(value, object), "") for value in values]
            is_real = any(isinstance(each, np.ndarray) for each in found)
            if not is_real or len(set(map(len, values))) == 1:
                return TargetColumns([name], is_real, str(where))
    return None


def _is_absent(value: Any) -> bool:
    return value is None or (isinstance(value, float | np.floating) and np.isnan(value))


def _flags(rows: list[list[Any]], columns: TargetColumns) -> list[Target | None]:
    """Each column marks one class, with 0 and 1 or with -1 and 1. An empty cell marks none."""
    words = {"": None, "true": 1, "false": 0, "1": 1, "0": 0}
    rows = [[words.get(v.lower(), v) if isinstance(v, str) else v for v in row] for row in rows]
    given = {
        value if np.isscalar(value) else "a list"
        for row in rows
        for value in row
        if not _is_absent(value)
    }
    if not (given <= {0, 1} or given <= {-1, 1}):
        odd = min(given - {0, 1}, key=str)
        raise InputError(
            f"{columns.where}: the columns of labels have {odd!s}, but each must say no or yes, "
            'with 0 and 1 or with -1 and 1. To keep the numbers, pass columns="target=...".'
        )
    return [
        None if all(map(_is_absent, row)) else tuple(i for i, v in enumerate(row) if v == 1)
        for row in rows
    ]


def _reals(row: list[Any], columns: TargetColumns) -> Target | None:
    if any(map(_is_absent, row)):
        return None
    try:
        if not any(isinstance(value, str | bytes) for value in row):
            return np.array(row[0] if len(row) == 1 else row, np.float32)
    except (ValueError, TypeError, OverflowError):
        pass
    raise InputError(
        f"{columns.where}: {' and '.join(columns.headings):.200} must have only numbers, to be the "
        "target."
    )


def _with_targets_of_columns(
    entries: list[Entry], columns: TargetColumns, listing: Listing
) -> Iterator[Entry]:
    """Layouts read those columns as extra features. Numbers also stay such."""
    keys = list(map(names.feature_name, columns.headings))
    rows = [[(entry.features or {}).get(key) for key in keys] for entry in entries]
    found: list[Target | None]
    if columns.is_real:
        found = [_reals(row, columns) for row in rows]
    elif len(keys) > 1:
        found, listing.class_names = _flags(rows, columns), list(map(names.tidy, columns.headings))
    else:
        listed = listed_classes({row[0] for row in rows if isinstance(row[0], str)}, columns.where)
        values = (listed[value] if isinstance(value, str) else value for [value] in rows)
        found = [
            None if _is_absent(value) else _target(np.array(value, object), columns.where)
            for value in values
        ]
    for entry, target in zip(entries, found, strict=True):
        if entry.features and isinstance(entry.features.get(keys[0], ()), tuple | None):
            entry.features.pop(keys[0], None)
        entry.label, entry.target = HIDDEN_LABEL if target is None else None, target
        yield entry


def is_bracketed(cells: Iterable[str]) -> bool:
    return all(cell[:1] == "[" and cell[-1:] == "]" for cell in cells if cell)


def listed_classes(cells: set[str], where: str) -> dict[str, tuple[int | str, ...]]:
    """Each cell's classes. One separator holds for the column, so names may have the others."""
    inner = {
        cell: "".join(filter(None, found.groups()))
        if (found := _BRACKETS.fullmatch(cell))
        else cell
        for cell in cells
    }
    separator = next((mark for mark in "|;," if any(mark in own for own in inner.values())), None)
    listed = {}
    for cell, own in inner.items():
        quoted = ["".join(each) for each in _QUOTED.findall(own)] if own != cell else []
        items = [names.tidy(item) for item in quoted or own.split(separator)]
        listed[cell] = list(filter(None, items))
    every = {item for items in listed.values() for item in items}
    for cell, items in sorted(listed.items()):
        is_repeated = len(set(items)) < len(items) and all(map(_NUMBER.fullmatch, items))
        if is_repeated or any(re.fullmatch(r"-?\d*\.\d+|-\d+", item) for item in items):
            raise InputError(
                f"{where}: the cell {cell!r:.80} is a list of values, and not of classes. Give "
                'each value a column, or pass columns="label=" to keep it as text.'
            )
    parse: Any = int if all(map(_NUMBER.fullmatch, every)) else str
    return {cell: tuple(map(parse, items)) for cell, items in listed.items()}
