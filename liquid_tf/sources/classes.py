"""Numbers the classes. A reader may have listed them, or they follow from the labels."""

import unicodedata
from collections import Counter
from dataclasses import replace

import numpy as np

from liquid_tf.base.errors import InputError
from liquid_tf.sources import names
from liquid_tf.sources.listing import Listing

# Without names, the classes are named by their numbers. Labels past this are not classes.
MOST_UNNAMED_CLASSES = 2**20


def distinct_names(by_id: dict[int, str]) -> list[str]:
    """In the order of their ids. A name that several share gets its id, as "crane (134)" does."""
    counts = Counter(by_id.values())
    return [name if counts[name] == 1 else f"{name} ({id})" for id, name in sorted(by_id.items())]


class Classes:
    def __init__(self, listing: Listing) -> None:
        self._listing = listing
        self._numbers: dict[str, int] = {}  # In the order seen, until `finish` sorts them.
        self._highest = -1
        self._listed: dict[str, int] = {}

    def number(self, label: int | str, owner: str) -> int:
        label = names.tidy(label) if isinstance(label, str) else label
        if isinstance(label, str) and (listed := self._listing.class_names):
            self._listed = self._listed or {names.tidy(name): i for i, name in enumerate(listed)}
            if label not in self._listed:
                raise InputError(
                    f"{owner} has the label {label!r}, which is not among the classes."
                )
            return self._listed[label]
        if isinstance(label, str):
            return self._numbers.setdefault(label, len(self._numbers))
        count = len(self._listing.class_names) or MOST_UNNAMED_CLASSES
        if not 0 <= label < count:
            raise InputError(f"{owner} has the label {label}, which is not from 0 to {count - 1}.")
        self._highest = max(self._highest, label)
        return label

    def finish(self) -> None:
        listing = self._listing
        if not self._numbers:
            named = {n: listing.label_names.get(n, str(n)) for n in range(self._highest + 1)}
            listing.class_names = listing.class_names or distinct_names(named)
            return
        if self._highest >= 0:
            raise InputError(
                f"Some labels are names, such as {next(iter(self._numbers))!r}, and others are "
                f"numbers, such as {self._highest}. Give all in one way."
            )
        listing.class_names = sorted(self._numbers)
        spellings: dict[str, str] = {}
        for name in listing.class_names:
            word = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
            # Single letters in both cases are the classes of handwriting.
            if len(word) > 1 and (other := spellings.setdefault(word, name)) != name:
                raise InputError(
                    f"The labels {other!r} and {name!r} look like one class. Spell them alike, "
                    "or further apart."
                )
        final = np.argsort([self._numbers[name] for name in listing.class_names]).tolist()
        for i, example in enumerate(listing.examples):
            if example.boxes is not None:
                example.boxes[:, 4] = [final[int(label)] for label in example.boxes[:, 4]]
            if example.label is not None:
                listing.examples[i] = replace(example, label=final[example.label])
