"""`Examples`: a view of a split that can be indexed, cut, relabelled and joined."""

import operator
from collections.abc import Iterator, Mapping, Sequence, Set
from functools import cached_property
from typing import Any

import numpy as np

from liquid_tf.base.errors import InputError, check_choice
from liquid_tf.base.paths import PathLike, locate
from liquid_tf.loading.choosing import HasSelection, selection_of
from liquid_tf.loading.selection import Selection, join
from liquid_tf.loading.values import as_column, decode_feature, part_of
from liquid_tf.sources.examples import MOST_UNNAMED_CLASSES

# Marks a name that several different examples have.
_AMBIGUOUS = -1


def _read_only(array: np.ndarray) -> np.ndarray:
    array.flags.writeable = False
    return array


def _as_vector(values: Any, what: str) -> np.ndarray:
    """Gives booleans, integers or text, in one dimension."""
    if isinstance(values, Iterator):
        values = list(values)
    types = set(map(type, values)) if isinstance(values, list | tuple) else ()
    is_text = any(issubclass(each, str | bytes) for each in types)
    try:  # NumPy's own text would take the room of the longest for each item.
        array = np.asarray(values, object if is_text else None)
    except ValueError:  # Rows of unequal length.
        array = np.asarray(None)
    if array.ndim == 1 and array.size == 0:
        return np.zeros(0, np.int64)
    if array.ndim == 1 and array.dtype.kind in "OUST":
        items = [item.decode() if isinstance(item, bytes) else item for item in array.tolist()]
        if all(isinstance(item, str) for item in items):
            return np.array(items, object)
        array = np.array(items)  # Such as a column of pandas that holds numbers as objects.
    if array.ndim != 1 or array.dtype.kind not in "biu":
        raise InputError(f"{what}, all of one kind and in one dimension, but got {values!r:.80}.")
    return array


class Examples(HasSelection):
    """A lazy, immutable view of a split. `dataset`, `Loader` and `distribute` take it as a path.

    `examples[7]` and `examples["cats/a.jpg"]` give a dict of that example's decoded features. So it
    is also a map-style dataset for PyTorch, and a source for Grain. See docs/examples.md.

    Example:
        examples = liquid_tf.Examples("data", split="train")
        few = examples.select(examples.labels < 10)
        train = liquid_tf.dataset(few + liquid_tf.Examples("more"), image_size=224)

    Args:
        path: A dataset, which may be remote, or a folder of images.
        split: The split to view. The default is the only one, or else "train".
    """

    def __init__(self, path: PathLike, split: str | None = None) -> None:
        self.selection = selection_of(path, split)
        for origin in self.selection.unconverted:
            origin.say_what_is_left_out()

    @classmethod
    def _of(cls, selection: Selection) -> "Examples":
        examples = cls.__new__(cls)
        examples.selection = selection
        return examples

    def __getstate__(self) -> dict[str, Any]:
        """Leaves out the arrays that can be read again."""
        cached = ("names", "labels", "_indices")
        return {key: value for key, value in vars(self).items() if key not in cached}

    def __repr__(self) -> str:
        """It is the same in every process, as Grain's checkpoints need."""
        return f"<{len(self)} Examples of {self.selection} ({self.selection.split_name})>"

    def __len__(self) -> int:
        return self.selection.length

    # What is known without reading an image.

    @property
    def class_names(self) -> list[str]:
        """The name of each label."""
        return list(self.selection.manifest.class_names)

    @property
    def features(self) -> tuple[str, ...]:
        """The keys of an example."""
        return self.selection.manifest.schema.features

    @cached_property
    def names(self) -> np.ndarray:
        """Each example's name, such as "cats/a.jpg"."""
        return _read_only(self._decoded_column("name"))

    @cached_property
    def labels(self) -> np.ndarray:
        """Each example's label. Several labels are a row of booleans, with one for each class."""
        if "label" not in self.features:
            raise InputError(f"{self.selection} has no labels, but only {self.features}.")
        schema = self.selection.manifest.schema
        if schema.target is None:
            return _read_only(self.selection.column("label").astype(np.int64))
        labels = self._decoded_column("label")
        if not schema.has_several_labels:
            return _read_only(labels)
        has = np.zeros((len(self), len(self.class_names)), bool)
        for row, own in zip(has, labels, strict=True):
            row[own] = True
        return _read_only(has)

    def column(self, feature: str) -> np.ndarray:
        """Returns one feature of every example, or their "weight". It reads no image or map.

        Text, boxes and arrays of unequal length come in an array of objects.

        Example:
            folds = GroupKFold(5).split(examples.names, groups=examples.column("patient"))
        """
        schema = self.selection.manifest.schema
        pixels = [part.name for part in schema.typed_parts if part.is_pixels]
        small = [name for name in (*self.features, "weight") if name not in pixels]
        check_choice("The feature of a column", feature, small)
        if feature == "name" or (feature == "label" and schema.labels):
            return (self.names if feature == "name" else self.labels).copy()
        if feature == "weight":
            return self.selection.column("weight")
        return self._decoded_column(feature)

    def _decoded_column(self, feature: str) -> np.ndarray:
        schema = self.selection.manifest.schema
        return as_column(feature, self.selection.payloads(part_of(feature, schema)), schema)

    # Single examples.

    @cached_property
    def _indices(self) -> dict[str, int]:
        """By name. An example that was selected twice has its first index."""
        indices: dict[str, int] = {}
        number_at = self.selection.number_at
        for index, name in enumerate(self.names.tolist()):
            first = indices.setdefault(name, index)
            if first not in (index, _AMBIGUOUS) and number_at(first) != number_at(index):
                indices[name] = _AMBIGUOUS
        return indices

    def _index_of(self, name: str) -> int:
        index = self._indices.get(name)
        if index is None:
            such = f" Its names are such as {self.names[0]!r}." if len(self) else ""
            raise KeyError(f"No example of {self.selection} is called {name!r}.{such}")
        if index == _AMBIGUOUS:
            raise InputError(
                f"Several examples of {self.selection} are called {name!r}. Give an index, or use "
                "the name before you join them."
            )
        return index

    def _out_of_range(self, index: int) -> IndexError:
        return IndexError(f"The index {index} is out of range for {len(self)} examples.")

    def _checked_index(self, key: Any) -> int:
        if isinstance(key, str | bytes):
            return self._index_of(key.decode() if isinstance(key, bytes) else key)
        try:
            index = operator.index(key)
        except TypeError:
            raise TypeError(
                f"An example has an index or a name, but got {key!r:.80}. For several, call select."
            ) from None
        if not -len(self) <= index < len(self):
            raise self._out_of_range(index)
        return index % len(self)

    def __getitem__(self, key: int | str | slice) -> Any:
        """Decodes the example with this index or name. A slice gives a view, as `select` does."""
        if isinstance(key, slice):
            return self.select(key)
        record = self.selection.record(self._checked_index(key))
        schema = self.selection.manifest.schema
        return {name: decode_feature(name, record, schema) for name in self.features}

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, name: object) -> bool:
        """Whether an example has this name."""
        return name in self._indices

    # New views.

    def _checked_indices(self, which: Any) -> np.ndarray:
        if isinstance(which, slice):
            return np.arange(*which.indices(len(self)))
        if isinstance(which, Set):  # Its own order may differ from one process to the next.
            return np.sort(self._checked_indices(list(which)))
        chosen = _as_vector(which, "select takes a slice, or else indices, booleans or names")
        if chosen.dtype == object:
            return np.fromiter(map(self._index_of, chosen), np.int64, len(chosen))
        if chosen.dtype == bool:
            if len(chosen) != len(self):
                raise InputError(f"select got {len(chosen)} booleans for {len(self)} examples.")
            return np.flatnonzero(chosen)
        least, most = (int(chosen.min()), int(chosen.max())) if len(chosen) else (0, -1)
        if least < -len(self) or most >= len(self):
            raise self._out_of_range(most if most >= len(self) else least)
        return chosen.astype(np.int64) % len(self) if least < 0 else chosen

    def select(self, which: Any) -> "Examples":
        """Returns a view of some examples, in the order given. An example may be given twice.

        Example:
            cats = examples.select(examples.labels == examples.class_names.index("cat"))

        Args:
            which: Indices, a boolean for each example, a slice, or names.
        """
        return self._of(self.selection.take(self._checked_indices(which)))

    def _corrections(self, keys: list[Any], labels: np.ndarray) -> dict[int, int]:
        """The new label by index. A name means every place that its example was selected to."""
        by_index, by_name = {}, {}
        for key, label in zip(keys, labels.tolist(), strict=True):
            index = self._checked_index(key)
            if isinstance(key, str | bytes):
                by_name[self.names[index]] = label
            else:
                by_index[index] = label
        names = enumerate(self.names.tolist() if by_name else ())
        return {index: by_name[name] for index, name in names if name in by_name} | by_index

    def with_labels(self, labels: Any, class_names: Sequence[str] | None = None) -> "Examples":
        """Returns a view of the same examples with other labels. Nothing on disk changes.

        Example:
            fixed = examples.with_labels({"cats/a.jpg": "dog", 17: "cat"})

        Args:
            labels: A label for each example, or a dict of labels for some, by name or index. A
                label is the number or the name of a class.
            class_names: The view's classes. By default they stay, or follow from `labels` if there
                are none yet.
        """
        if self.selection.manifest.schema.target:
            raise InputError(
                f"with_labels gives each example one class, but {self.selection} has several "
                "labels or real values."
            )
        if hasattr(labels, "to_dict") and all(isinstance(key, str) for key in labels.keys()):  # noqa: SIM118
            labels = labels.to_dict()  # A Series of pandas that is indexed by names.
        is_partial = isinstance(labels, Mapping)
        given = _as_vector(
            list(labels.values()) if is_partial else labels,
            "with_labels takes the numbers or the names of classes",
        )
        if not is_partial and len(given) != len(self):
            raise InputError(f"with_labels got {len(given)} labels for {len(self)} examples.")
        names = _class_names(class_names, self.class_names, given)
        numbers = _numbered(given, names)
        if is_partial:
            corrected = self._corrections(list(labels), numbers)
            indices, numbers = list(corrected), np.array(list(corrected.values()), np.int64)
            kept = np.ones(len(self), bool)
            kept[indices] = False
            whole = self.labels.copy()
            if names[: len(self.class_names)] != self.class_names:
                kept &= whole >= 0
                whole[kept] = _numbered(np.array(self.class_names, object)[whole[kept]], names)
            whole[indices] = numbers
            numbers = whole
        return self._of(self.selection.with_labels(numbers, names))

    def __add__(self, other: "Examples") -> "Examples":
        """These examples and then the other's. Classes are matched by name, and new ones follow."""
        if not isinstance(other, Examples):
            return NotImplemented
        return self._of(join([self.selection, other.selection]))

    def __radd__(self, other: object) -> "Examples":
        """For `sum`, which starts with 0."""
        return self if isinstance(other, int) and other == 0 else NotImplemented

    def save(self, output: PathLike, *, split: str | None = None, overwrite: bool = False) -> None:
        """Writes these examples as a dataset of their own. No image is encoded again.

        Example:
            examples.select(examples.labels < 10).save("subset")

        Args:
            output: The new dataset's folder. It must be new or empty, unless `overwrite` is set.
            split: The name of its split. By default it is the one that the examples come from.
            overwrite: Whether to replace the dataset in `output`, once the new one is complete.
        """
        from liquid_tf.loading.saving import save  # Loading alone needs nothing that writes.

        save(self.selection, locate(output), split, overwrite)


def _class_names(given: Sequence[str] | None, old: list[str], labels: np.ndarray) -> list[str]:
    if given is not None:
        names = _as_vector(given, "class_names takes names").tolist()
        if not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
            raise InputError(f"class_names must be distinct strings, but is {given!r:.80}.")
        return names
    if old:
        return old
    if labels.dtype == object:
        return sorted(set(labels))
    count = min(int(labels.max(initial=0)) + 1, MOST_UNNAMED_CLASSES)
    return list(map(str, range(count)))


def _numbered(labels: np.ndarray, class_names: list[str]) -> np.ndarray:
    """The number of each label's class. The label -1, which stands for none, stays."""
    fix = "To change the classes, pass class_names=."
    if labels.dtype == object:
        numbers = {name: number for number, name in enumerate(class_names)}
        try:
            return np.array([numbers[name] for name in labels], np.int64)
        except KeyError as unknown:
            raise InputError(f"{unknown} is not among {class_names!r:.200}. {fix}") from None
    if (wrong := (labels < -1) | (labels >= len(class_names))).any():
        raise InputError(
            f"The label {labels[wrong][0]} is not from 0 to {len(class_names) - 1}. {fix}"
        )
    return labels.astype(np.int64)
