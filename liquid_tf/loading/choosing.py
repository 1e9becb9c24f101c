"""Turns what a user passes as `path` into the examples to load: a path, `Examples`, or a dict."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from liquid_tf.base.errors import InputError
from liquid_tf.base.native import Fields
from liquid_tf.base.paths import PathLike, locate
from liquid_tf.base.remote import RemotePath
from liquid_tf.loading.origins import StoredSplit
from liquid_tf.loading.selection import Selection, join
from liquid_tf.loading.unconverted import UnconvertedSplit, is_unconverted
from liquid_tf.storage.manifest import read_manifest

# The engine takes weights as integers that add up to about this. Users' seeds depend on it.
_WEIGHT_TOTAL = 2**30


class HasSelection:
    """The base of `Examples`, whose module imports this one."""

    selection: Selection


# A dataset, a folder of images, Examples, or a dict of those and their weights.
ExamplesLike = PathLike | HasSelection | Mapping[Any, float]


@dataclass(frozen=True)
class Choice:
    """The examples to load. In a mixture they are those of all members, in turn."""

    selection: Selection
    mixture: Fields | None = None  # The settings of custom_ops/order/mixture.h.


def selection_of(given: Any, split: str | None) -> Selection:
    """Takes a path or `Examples`."""
    if isinstance(given, HasSelection):
        if split is not None:
            raise InputError(
                f"split={split!r} applies to a path, but Examples have their split already. Pass "
                "it to liquid_tf.Examples."
            )
        return given.selection
    if isinstance(given, list | tuple | set | Mapping):
        raise InputError(
            f"Pass one path here, and not a {type(given).__name__} of them. To join datasets, "
            'pass liquid_tf.Examples("a") + liquid_tf.Examples("b").'
        )
    if not isinstance(given, str | os.PathLike | RemotePath):
        raise InputError(f"Pass a path or liquid_tf.Examples here, and not {given!r:.80}.")
    location = locate(given)
    if isinstance(location, Path) and is_unconverted(location):
        return Selection.of(UnconvertedSplit(location, split))
    manifest = read_manifest(location)
    return Selection.of(StoredSplit(location, manifest, manifest.choose_split(split)))


def _mixture(shares: Mapping[Any, float], split: str | None) -> Choice:
    if not shares:
        raise InputError('The dict is empty. Pass such as {"real": 0.8, "synthetic": 0.2}.')
    for given, weight in shares.items():
        if not isinstance(weight, Real) or not 0 < float(weight) < math.inf:
            raise InputError(
                f"The weight of {given!r} must be a finite number above 0, but is {weight!r}."
            )
    has_paths = not all(isinstance(given, HasSelection) for given in shares)
    members = [
        selection_of(given, None if has_paths and isinstance(given, HasSelection) else split)
        for given in shares
    ]
    for member in members:
        _check_not_empty(member)
    if len(members) == 1:
        return Choice(members[0])
    weights = np.array(list(shares.values()), np.float64)
    weights /= weights.max()
    whole = np.maximum(np.round(weights / math.fsum(weights) * _WEIGHT_TOTAL), 1)
    lengths = np.array([member.length for member in members], np.int64)
    return Choice(join(members), {"lengths": lengths, "weights": whole.astype(np.uint32)})


def _check_not_empty(selection: Selection) -> None:
    if selection.length == 0:
        raise InputError(f"No example of {selection} is selected, so there is nothing to load.")


def choose(given: ExamplesLike, split: str | None) -> Choice:
    if isinstance(given, Mapping):
        return _mixture(given, split)
    selection = selection_of(given, split)
    _check_not_empty(selection)
    return Choice(selection)
