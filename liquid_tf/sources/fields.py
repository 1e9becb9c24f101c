"""Examples that come as named values: from Python iterables, TFRecords or WebDataset."""

import copy
import os
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from liquid_tf.base.errors import InputError
from liquid_tf.base.paths import locate
from liquid_tf.base.tf_compat import imported_tensorflow
from liquid_tf.base.urls import redact
from liquid_tf.images.files import is_image
from liquid_tf.images.pixels import array_as_file
from liquid_tf.sources import arguments, names, targets
from liquid_tf.sources.files import File, Spool, head, whole
from liquid_tf.sources.listing import Boxes, Entry, Listing
from liquid_tf.sources.part_files import value_of
from liquid_tf.sources.targets import as_label, as_text
from liquid_tf.sources.text import MOST_DEPTH
from liquid_tf.storage.manifest import Manifest
from liquid_tf.storage.parts import PartValue, Points
from liquid_tf.storage.schema import Schema, join_features

# Our own keys, then those of TFDS, of the ImageNet and detection scripts, and of WebDataset.
IMAGE_KEYS = ("image", "image/encoded", "img", "image_raw")
MASK_KEYS = ("mask", "segmentation_mask", "segmentation_label", "image/segmentation/class/encoded")
_NAME_KEYS = ("name", "file_name", "filename", "image/filename", "image_filename")
_LABEL_KEYS = ("label", "image/class/label", "class", "image/class/synset", "image/class/text")
_LONGEST_KEY, _LONGEST_PATH = 1024, 4096
_SIDES = tuple(f"image/object/bbox/{side}" for side in ("xmin", "ymin", "xmax", "ymax"))
_OBJECT_LABELS = ("image/object/class/label", "image/object/class/text")


def flattened(
    record: Mapping[Any, Any], where: object, above: str = "", depth: int = 1
) -> dict[str, Any]:
    """Nested keys are joined by slashes, as TFDS stores them."""
    if depth > MOST_DEPTH or len(above) > _LONGEST_KEY:
        raise InputError(
            f"{where} has keys past the limit of {MOST_DEPTH} levels and {_LONGEST_KEY} characters."
        )
    flat: dict[str, Any] = {}
    for key, value in record.items():
        if isinstance(value, Mapping):
            flat |= flattened(value, where, f"{above}{key}/", depth + 1)
        else:
            flat[f"{above}{key}"] = value
    return flat


def _take(fields: dict[str, Any], keys: tuple[str, ...]) -> Any:
    return next((fields.pop(key) for key in keys if fields.get(key) is not None), None)


def as_weight(value: Any, where: str) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) <= 3e38:
        raise InputError(f"{where}: a weight is a finite number from 0, not {value!r}.")
    return float(value)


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
        labels = listed("boxes/labels", "labels")
        crowd = _take(fields, ("boxes/iscrowd", "iscrowd"))
    else:
        return None
    iscrowd = None if crowd is None else [{0: False, 1: True}[each] for each in np.ravel(crowd)]
    fits = corners.shape == (len(labels), 4) or corners.size == len(labels) == 0
    if not fits or (iscrowd is not None and len(iscrowd) != len(labels)):
        raise ValueError
    own = [as_label(label, where) for label in labels]
    rows = corners.astype(float).tolist()
    return Boxes(rows, own, lambda i: f"{where}, box {i}", relative, iscrowd)


def entry_of(
    fields: dict[str, Any], where: str, name: str, keep: Callable[[Any, bool], File]
) -> Entry:
    """`keep(value, is_mask)` turns a value into a file. `name` is used if the record has none."""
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
    if label is not None:
        entry.label, entry.target = targets.readings(label, where)
    # Relative boxes have TensorFlow's keys, and its decoders do not read EXIF.
    entry.ignores_exif = boxes is not None and boxes.relative
    entry.mask = None if mask is None else keep(mask, True)
    entry.features = {names.feature_name(key): value for key, value in fields.items()} or None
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


def _keep_part(spool: Spool, where: str, key: str, value: PartValue) -> PartValue:
    if not isinstance(value, Points) and (path := _as_path(arguments.plain(value.data))):
        return replace(value, data=whole(locate(path)))
    value = arguments.as_part(value, key, where)
    if isinstance(value, Points):
        return value
    data = value.data if isinstance(value.data, bytes) else array_as_file(value.data)
    return replace(value, data=spool.keep(data, sys.intern(f"The part {key!r} of "), where))


def _is_mask(value: Any) -> bool:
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
        if isinstance(target, PartValue):
            target = {"target": target}
        elif not isinstance(target, Mapping):
            target = {"mask" if _is_mask(target) else "label": target}
        element = {"image": image, "weight": weight, **target}
    record = flattened(element, where) if isinstance(element, Mapping) else {"image": element}
    for key in (*IMAGE_KEYS, *MASK_KEYS):
        if f"{key}/bytes" in record:  # As `datasets` gives an image that it does not decode.
            content, path = record.pop(f"{key}/bytes"), record.pop(f"{key}/path", None)
            record[key] = path if content is None else content
            if key in IMAGE_KEYS and record.keys().isdisjoint(_NAME_KEYS):
                record["name"] = path
    return {key: arguments.plain(value) for key, value in record.items() if value is not None}


def _entry(element: Any, number: int, spool: Spool, taken: Mapping[str, Any]) -> Entry:
    """`taken` has features that the caller has taken out of the element."""
    where = f"Element {number} of the input"
    record = _fields(element, where)
    split, weight = record.pop("split", None), record.pop("weight", 1.0)
    if split is not None:
        names.check_split(split := as_text(split).lower())
    weight = as_weight(weight, where)
    name = redact(_as_path(record.get("image")) or str(number))
    entry = entry_of(record, where, name, partial(_keep, spool, where))
    entry.split, entry.weight = split, weight
    features = {**(entry.features or {}), **taken}
    entry.features = features or None
    for key, value in features.items():  # A generator may fill the same array again.
        is_part = isinstance(value, PartValue)
        features[key] = _keep_part(spool, where, key, value) if is_part else copy.deepcopy(value)
    return entry


def _take_features(example: dict[str, Any], schema: Schema) -> dict[str, Any]:
    """Takes the extra features and parts out of an item of `Examples`, as they are stored.

    A feature that is called "split" or "class" would otherwise be read for what its name says.
    """
    taken = {part.name: value_of(part, example.pop(part.name)) for part in schema.extra_parts}
    as_bytes = np.frompyfunc(partial(str.encode, errors="surrogateescape"), 1, 1)
    for feature in schema.extra_features:
        value = example.pop(feature.name)
        is_text = feature.dtype == "string"
        taken[feature.name] = as_bytes(np.array(value, object)) if is_text else value
    return taken


def _check_not_inputs(input: Any) -> None:
    """A list of paths is a list of images, so one of folders or shards is a mistake."""
    first = _as_path(input[0]) if isinstance(input, list | tuple) and input else None
    if first is None or names.suffix(first) in names.IMAGE_SUFFIXES:
        return
    path = locate(first)
    if not path.is_file() or not is_image(head(whole(path), 32)):
        raise InputError(
            f"The input is a list of paths, so each must be an image, and {first} is not. For "
            'shards, give a pattern such as "train-*.tar". For several folders, convert the first, '
            "and then each other one with append=True."
        )


def _selection_of(input: Any) -> Any:
    """What `Examples` wraps, whose package imports this one. It is None for any other input."""
    selection = getattr(input, "selection", None)
    return selection if isinstance(getattr(selection, "manifest", None), Manifest) else None


def _take_classes(input: Any, listing: Listing) -> str | None:
    """Keeps the class names that the input carries. Returns its split, if it is our own dataset."""
    if (opened := getattr(input, "opened", None)) is None or not hasattr(opened, "recipe"):
        # As Keras and torchvision attach them.
        class_names = getattr(input, "class_names", None) or getattr(input, "classes", None) or ()
        listing.class_names = list(map(str, class_names))
        if (selection := _selection_of(input)) is None:
            return None
        listing.category_ids = selection.manifest.category_ids
        listing.mask_colours = selection.manifest.mask_colours
        return selection.split_name
    manifest, recipe = opened.recipe.manifest, opened.recipe
    if not recipe.targets.class_map:
        listing.class_names, listing.category_ids = (
            list(manifest.class_names),
            manifest.category_ids,
        )
    return opened.selection.split_name if opened.selection else None


def hugging_face_datasets(input: Any) -> dict[str | None, Any]:
    """The input by split, if it comes from the library `datasets` and can be read as Arrow."""
    # A program may have a module of its own that is called datasets.
    library = sys.modules.get("datasets")
    kinds = tuple(getattr(library, name, ()) for name in ("Dataset", "IterableDataset"))
    by_split = dict(input) if isinstance(input, Mapping) else {None: input}
    for dataset in by_split.values():
        if not hasattr(dataset, "with_format") or not isinstance(dataset, kinds):
            return {}
        has_transform = getattr(dataset, "format", {}).get("type") == "custom"
        described = (type((dataset.features or {}).get(key)).__name__ for key in IMAGE_KEYS)
        if has_transform or any(
            name.startswith(("Array", "List", "Sequence")) for name in described
        ):
            return {}  # Its images are arrays, and not files.
    return by_split


def read_iterable(input: Any, spool: Spool, listing: Listing) -> Iterator[Entry]:
    tf = imported_tensorflow()
    is_dataset = tf and isinstance(input, tf.data.Dataset)
    if is_dataset and input.cardinality() == tf.data.INFINITE_CARDINALITY:
        raise InputError("The input repeats for ever. Convert it before repeat().")
    iterable = hasattr(input, "__iter__") or hasattr(input, "__getitem__")
    if isinstance(input, Mapping) or not iterable:
        raise InputError(f"input must be a path or an iterable of examples, not {input!r:.80}.")
    _check_not_inputs(input)
    split = _take_classes(input, listing)
    schema, weights = None, []
    if selection := _selection_of(input):
        schema, weights = selection.manifest.schema, selection.column("weight")
    for number, element in enumerate(input):
        try:
            entry = _entry(
                element, number, spool, _take_features(element, schema) if schema else {}
            )
            if schema:
                entry.weight = float(weights[number])
            if schema and schema.target:  # One label in a list is still a list.
                entry.label = None
        except (InputError, FileNotFoundError) as error:
            listing.reject(str(number), error)
        else:
            entry.split = entry.split or split
            yield entry
