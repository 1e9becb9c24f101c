"""Ratios within rounds, with their intervals, and the lines that hold them against targets."""

import statistics
from math import comb
from typing import NamedTuple

_CONFIDENCE = 0.9


def _outside_interval(rounds: int) -> int:
    """How many rounds at each end the sign test's interval for a median leaves out."""
    outside = 0
    while 2 * sum(comb(rounds, k) for k in range(outside + 2)) <= (1 - _CONFIDENCE) * 2**rounds:
        outside += 1
    return outside


class Ratio(NamedTuple):
    """A median, and an interval that holds the true one with a confidence of at least 90%.

    The interval assumes independent rounds, and no distribution. It is the whole range of 5 to 7
    rounds, and drops one round at each end of 8 to 10. Fewer than 5 give only their range.
    """

    median: float
    low: float
    high: float

    @classmethod
    def of(cls, own: list[float], other: list[float]) -> "Ratio":
        each = sorted(a / b for a, b in zip(own, other, strict=True))
        outside = _outside_interval(len(each))
        return cls(statistics.median(each), each[outside], each[-1 - outside])

    def __str__(self) -> str:
        return f"{self.median:.2f}x ({self.low:.2f} to {self.high:.2f})"


def verdict(met: bool, text: str) -> str:
    return f"  {'met' if met else 'MISSED':<8}{text}"


def at_least(target: float, what: str, ratio: Ratio) -> str:
    return verdict(ratio.median >= target, f"{what}: {ratio}, target {target:g}x")


def at_most(target: float, what: str, ratio: Ratio) -> str:
    return verdict(ratio.median <= target, f"{what}: {ratio}, target at most {target:g}x")
