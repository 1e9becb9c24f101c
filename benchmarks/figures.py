"""Ratios within rounds, and the lines that hold them against targets."""

import statistics
from typing import NamedTuple


class Ratio(NamedTuple):
    median: float
    low: float
    high: float

    @classmethod
    def of(cls, own: list[float], other: list[float]) -> "Ratio":
        each = [a / b for a, b in zip(own, other, strict=True)]
        return cls(statistics.median(each), min(each), max(each))

    def __str__(self) -> str:
        return f"{self.median:.2f}x ({self.low:.2f} to {self.high:.2f})"


def verdict(met: bool, text: str) -> str:
    return f"  {'met' if met else 'MISSED':<8}{text}"


def at_least(target: float, what: str, ratio: Ratio) -> str:
    return verdict(ratio.median >= target, f"{what}: {ratio}, target {target:g}x")
