"""Any iterable or `tf.data.Dataset`. It is read once, and its pixels wait in the spool."""

import copy
import os
import re
from collections.abc import Iterator, Mapping
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from liquid_tf.base.errors import InputError
from liquid_tf.base.paths import locate
from liquid_tf.base.tf_compat import imported_tensorflow
from liquid_tf.images.files import is_image
from liquid_tf.images.pixels import array_as_file
from liquid_tf.sources import arguments, fields, names
from liquid_tf.sources.entries import Entry
from liquid_tf.sources.files import File, Spool, whole
from liquid_tf.sources.listing import Listing

_LONGEST_PATH = 4096


def _as_path(value: Any) -> str | None:
    """tf.data gives a path as bytes, too."""
    if isinstance(value, bytes):
        text = 0 < len(value) < _LONGEST_PATH and not re.search(b"[\0-\x1f]", value)
        return os.fsdecode(value) if text else None
    return os.fspath(value) if isinstance(value, str | os.PathLike) else None


def _keep(spool: Spool, where: str, value: Any, is_mask: bool) -> File:
    if (path := _as_path(value)) is not None:
        return whole(locate(path))
    if not isinstance(value, bytes | bytearray | memoryview):
        if getattr(value, "ndim", 0) == 4:
            raise InputError(f"{where} is a batch. Give single examples, as unbatch() does.")
        pixels: Any = (arguments.as_mask if is_mask else arguments.as_image)(value, where)[0]
        value = array_as_file(pixels)
    return spool.keep(bytes(value), "The mask of " if is_mask else "", where)


def _is_picture(value: Any) -> bool:
    if path := _as_path(value):
        return names.suffix(path) in names.IMAGE_SUFFIXES
    return is_image(value) if isinstance(value, bytes) else np.ndim(value) >= 2


def _fields(element: Any, where: str) -> dict[str, Any]:
    if isinstance(element, tuple) and hasattr(element, "_asdict"):
        element = element._asdict()
    if isinstance(element, tuple | list):
        if not 1 <= len(element) <= 3:
            raise InputError(f"{where} must be an image, (image, target[, weight]) or a dict.")
        image, target, weight = (*map(arguments.plain, element), None, None)[:3]
        if not isinstance(target, Mapping):
            target = {"mask" if _is_picture(target) else "label": target}
        element = {"image": image, "weight": weight, **target}
    record = fields.flattened(element) if isinstance(element, Mapping) else {"image": element}
    return {key: arguments.plain(value) for key, value in record.items() if value is not None}


def _entry(element: Any, number: int, spool: Spool) -> Entry:
    where = f"Element {number} of the input"
    record = _fields(element, where)
    split, weight = fields.as_text(record.pop("split", "train")), record.pop("weight", 1.0)
    names.check_split(split)
    if not isinstance(weight, Real) or not 0 <= float(weight) <= 3e38:
        raise InputError(f"{where}: a weight is a finite number from 0, not {weight!r}.")
    name = _as_path(record.get("image")) or str(number)
    entry = fields.entry_of(record, where, name, partial(_keep, spool, where))
    entry.split, entry.weight = split.lower(), float(weight)
    entry.features = copy.deepcopy(entry.features)  # A generator may fill the same array again.
    return entry


def read_iterable(input: Any, spool: Spool, listing: Listing) -> Iterator[Entry]:
    tf = imported_tensorflow()
    is_dataset = tf and isinstance(input, tf.data.Dataset)
    if is_dataset and input.cardinality() == tf.data.INFINITE_CARDINALITY:
        raise InputError("The input repeats for ever. Convert it before repeat().")
    if isinstance(input, Mapping) or not (
        hasattr(input, "__iter__") or hasattr(input, "__getitem__")
    ):
        raise InputError(f"input must be a path or an iterable of examples, not {input!r:.80}.")
    # As Keras and torchvision attach them.
    class_names = getattr(input, "class_names", None) or getattr(input, "classes", None) or ()
    listing.class_names = list(map(str, class_names))
    for number, element in enumerate(input):
        try:
            yield _entry(element, number, spool)
        except (InputError, FileNotFoundError) as error:
            listing.reject(str(number), error)
