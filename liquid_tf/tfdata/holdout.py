"""Refuses `take(n)` beside `skip(n)`, which holds nothing out of a dataset that reshuffles."""

import math
from collections import defaultdict
from collections.abc import Iterable

from liquid_tf.errors import InputError


class Holdouts:
    """The stretches of a pass that have been cut from one dataset."""

    def __init__(self) -> None:
        self._cuts: dict[tuple[str, ...], set[tuple[float, float]]] = defaultdict(set)

    def note(self, calls: Iterable[tuple[str, int | None]]) -> None:
        """`calls` lead from the dataset to a new cut: each one's name, and its count if any."""
        units: list[str] = []  # Cuts are compared only if they count the same elements.
        begin, end = 0.0, math.inf
        for name, count in calls:
            if name == "take" and count is not None and count >= 0:
                end = min(end, begin + count)
            elif name == "skip" and count is not None and count >= 0:
                begin += count
            elif name not in ("map", "prefetch", "with_options", "cache"):
                units.append(f"{name} of {begin} to {end}")
                begin, end = 0, math.inf
        cuts = self._cuts[tuple(units)]
        for cut in cuts:
            (first_begin, first_end), (second_begin, _) = sorted([cut, (begin, end)])
            is_a_look = first_end - first_begin == 1 and second_begin > first_end
            if first_begin < first_end <= second_begin and not is_a_look:
                raise InputError(
                    "take and skip cannot split this dataset: each pass has a new order, so both "
                    "parts would get the same examples. Store a split with convert(val_fraction=) "
                    "and load it with split=, or fix the order first, as in `fixed = "
                    "dataset.epoch(0)`, `fixed.take(n)` and `fixed.skip(n)`."
                )
        cuts.add((begin, end))
