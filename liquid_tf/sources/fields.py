"""Makes an entry of a record's named values, whether those come from TFRecords, tars or Python."""

from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from liquid_tf.base.errors import InputError
from liquid_tf.sources.entries import Boxes, Entry
from liquid_tf.sources.files import File
from liquid_tf.sources.listing import Listing
from liquid_tf.storage.schema import RESERVED_NAMES, join_features

# Our own keys, then those of TFDS, of the ImageNet and detection scripts, and of WebDataset.
IMAGE_KEYS = ("image", "image/encoded", "img", "image_raw")
MASK_KEYS = ("mask", "segmentation_mask", "segmentation_label", "image/segmentation/class/encoded")
_NAME_KEYS = ("name", "file_name", "filename", "image/filename", "image_filename")
_LABEL_KEYS = ("label", "image/class/label", "class", "image/class/synset", "image/class/text")
_SIDES = tuple(f"image/object/bbox/{side}" for side in ("xmin", "ymin", "xmax", "ymax"))
_OBJECT_LABELS = ("image/object/class/label", "image/object/class/text")


def flattened(record: Mapping[Any, Any], above: str = "") -> dict[str, Any]:
    """Nested keys are joined by slashes, as TFDS stores them."""
    flat: dict[str, Any] = {}
    for key, value in record.items():
        name = f"{above}{key}"
        flat |= flattened(value, f"{name}/") if isinstance(value, Mapping) else {name: value}
    return flat


def feature_name(key: str) -> str:
    return f"{key}_" if key in RESERVED_NAMES else key


def _take(fields: dict[str, Any], keys: tuple[str, ...]) -> Any:
    return next((fields.pop(key) for key in keys if fields.get(key) is not None), None)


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


def _boxes(fields: dict[str, Any], where: str) -> Boxes | None:
    def listed(*keys: str) -> np.ndarray:
        value = _take(fields, keys)
        return np.ravel(np.asarray([] if value is None else value, object))

    if "objects/bbox" in fields and "objects/label" in fields:
        corners, relative = listed("objects/bbox").reshape(-1, 4)[:, [1, 0, 3, 2]], True
        labels, crowd = listed("objects/label"), _take(fields, ("objects/is_crowd",))
    elif any(key in fields for key in _OBJECT_LABELS):
        corners, relative = np.stack([listed(side) for side in _SIDES], axis=1), True
        labels, crowd = listed(*_OBJECT_LABELS), _take(fields, ("image/object/is_crowd",))
        crowd = crowd if np.size(crowd) or not labels.size else None
    elif "boxes/boxes" in fields or "boxes" in fields:
        corners, relative = np.asarray(_take(fields, ("boxes/boxes", "boxes"))), False
        labels, crowd = (
            listed("boxes/labels", "labels"),
            _take(fields, ("boxes/iscrowd", "iscrowd")),
        )
    else:
        return None
    iscrowd = None if crowd is None else [{0: False, 1: True}[each] for each in np.ravel(crowd)]
    fits = corners.shape == (len(labels), 4) or corners.size == len(labels) == 0
    if not fits or (iscrowd is not None and len(iscrowd) != len(labels)):
        raise ValueError
    own = [as_label(label, where) for label in labels]
    return Boxes(
        corners.astype(float).tolist(), own, lambda i: f"{where}, box {i}", relative, iscrowd
    )


def entry_of(
    fields: dict[str, Any], where: str, name: str, keep: Callable[[Any, bool], File]
) -> Entry:
    """`keep` makes a file of an image's value, or given True, of a mask's. `name` is a default."""
    keys = ", ".join(sorted(fields))
    if (image := _take(fields, IMAGE_KEYS)) is None:
        raise InputError(f"{where} has none of the keys {', '.join(IMAGE_KEYS)}, but {keys}.")
    own_name, label, mask = (_take(fields, keys) for keys in (_NAME_KEYS, _LABEL_KEYS, MASK_KEYS))
    try:
        boxes = _boxes(fields, where)
    except InputError:
        raise
    except (ValueError, TypeError, KeyError):
        raise InputError(
            f"{where}: each box needs four numbers, a label, and an iscrowd of 0 or 1 if any."
        ) from None
    entry = Entry(name if own_name is None else as_text(own_name), keep(image, False), boxes=boxes)
    entry.label = None if label is None else as_label(label, where)
    entry.label = None if entry.label == -1 else entry.label  # As TFDS marks a secret one.
    entry.mask = None if mask is None else keep(mask, True)
    entry.features = {feature_name(key): value for key, value in fields.items()} or None
    return entry


def drop_uneven_features(listing: Listing) -> None:
    """For files that the user cannot easily change: keeps the features that can all be stored."""
    counts = Counter(key for example in listing.examples for key in example.features or ())
    kept = set()
    for key in (key for key, count in counts.items() if count == len(listing.examples)):
        with suppress(InputError):
            known = None
            for example in listing.examples:
                alone = replace(example, features={key: (example.features or {})[key]})
                known = join_features(known, alone, widen=True)
            kept.add(key)
    if dropped := sorted(counts.keys() - kept):
        listing.notes.append(
            f"Left out these features, which not all examples have alike: {', '.join(dropped)}."
        )
        for i, example in enumerate(listing.examples):
            features = {k: v for k, v in (example.features or {}).items() if k in kept}
            listing.examples[i] = replace(example, features=features or None)
