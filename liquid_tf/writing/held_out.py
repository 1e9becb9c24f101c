"""Keeps held-out images apart from training: chooses the validation split, and finds copies."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import compress

import numpy as np

from liquid_tf.storage.schema import Example
from liquid_tf.storage.splits import is_held_out
from liquid_tf.writing.encoding import read_content
from liquid_tf.writing.engine import Mapper


def _file_digest(example: Example) -> bytes:
    data = read_content(example.image)
    return hashlib.sha256(data if isinstance(data, bytes) else data.tobytes()).digest()


def _group_copies(examples: Sequence[Example], run: Mapper) -> dict[bytes, list[int]]:
    """Groups the examples' indices by their files' digests. Unreadable files are left out."""
    groups = defaultdict(list)
    for index, digest in enumerate(run("finding copies", _file_digest, examples)):
        if isinstance(digest, bytes):
            groups[digest].append(index)
    return groups


def _rounding_offset(classes: tuple[str, ...]) -> float:
    """Each class rounds its count in a fixed way, so that many small classes give their share."""
    if not classes:
        return 0.5
    return (hashlib.sha256(ascii(classes).encode()).digest()[0] + 0.5) / 256


def choose_validation(
    examples: Sequence[Example], class_names: Sequence[str], fraction: float, run: Mapper
) -> list[int]:
    """Returns the indices of the examples to validate on.

    Each class gives the files that have its lowest digests. So copies stay together, names and
    order do not matter, and one more image moves at most one other.
    """
    groups = _group_copies(examples, run)
    by_classes = defaultdict(list)  # Copies of one file may have different labels.
    for digest in sorted(groups):
        labels = {examples[index].label for index in groups[digest]}
        classes = sorted(class_names[label] for label in labels if label is not None)
        by_classes[tuple(classes)].append(digest)
    chosen = []
    for key, digests in by_classes.items():
        count = math.floor(len(digests) * fraction + _rounding_offset(key))
        chosen += digests[: min(count, len(digests) - 1)]  # Every class keeps a training image.
    if not chosen and round(len(groups) * fraction) > 0:
        chosen = [digests[0] for digests in by_classes.values() if len(digests) > 1][:1]
    return [index for digest in chosen for index in groups[digest]]


def shared_files(
    examples: Sequence[Example], sizes: np.ndarray, run: Mapper
) -> list[tuple[Example, Example]]:
    """Returns each held-out example whose file another split has too, with that other example.

    `sizes` has each image's height, width and bytes. Only files that agree in those are read.
    """
    splits = sorted({example.split for example in examples}, key=lambda s: (is_held_out(s), s))
    if len(splits) < 2 or not is_held_out(splits[-1]):
        return []
    rank = {split: number for number, split in enumerate(splits)}
    ranks = np.array([rank[example.split] for example in examples])
    kinds = np.unique(sizes, axis=0, return_inverse=True)[1].ravel()
    kinds_by_split = np.unique(kinds * len(splits) + ranks) // len(splits)
    suspects = list(compress(examples, np.bincount(kinds_by_split)[kinds] > 1))
    pairs = []
    for group in _group_copies(suspects, run).values():
        first, *others = sorted((suspects[index] for index in group), key=lambda e: rank[e.split])
        pairs += [(e, first) for e in others if e.split != first.split and is_held_out(e.split)]
    return pairs
