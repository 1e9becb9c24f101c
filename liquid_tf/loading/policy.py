"""Splits decoding between devices so that all finish together. Everything here is pure."""

from collections.abc import Sequence
from dataclasses import dataclass

# Tuned on the simulation in tests/test_policy.py, with readings that are noisy and batches late.
_SMOOTHING = 0.2  # The weight of a new reading.
_QUEUE_GAIN = 0.05  # The part of a queue to work off in one batch. More would overshoot.
# A device that gets nothing is never measured again.
_LEAST_SHARE = 1 / 256


@dataclass(frozen=True)
class Reading:
    """What one device did since the last reading."""

    examples: int = 0
    seconds: float = 0.0  # That it was busy with those.
    queued: int = 0  # Examples that still wait for it.
    other_seconds: float = 0.0  # That a batch costs it anyway, such as for `source` images.


@dataclass(frozen=True)
class Balance:
    shares: tuple[float, ...]
    costs: tuple[float, ...]  # Seconds an example; 0 until measured.
    other_seconds: tuple[float, ...]

    @classmethod
    def even(cls, devices: int) -> "Balance":
        return cls((1 / devices,) * devices, (0.0,) * devices, (0.0,) * devices)


def _smoothed(old: float, new: float) -> float:
    return old + _SMOOTHING * (new - old) if old else new


def _level(examples: float, costs: Sequence[float], busy: Sequence[float]) -> list[float]:
    """How many examples each device takes, so that none finishes later than it must."""
    taking = list(range(len(costs)))
    while True:
        rate = sum(1 / costs[d] for d in taking)
        finish = (examples + sum(busy[d] / costs[d] for d in taking)) / rate
        busiest = max(taking, key=lambda d: busy[d])
        if busy[busiest] <= finish or len(taking) == 1:
            return [max(0, finish - b) / c for b, c in zip(busy, costs, strict=True)]
        taking.remove(busiest)


def rebalance(balance: Balance, readings: Sequence[Reading], examples: int) -> Balance:
    """The shares for a batch of which `examples` can go to any device."""
    costs = tuple(
        _smoothed(cost, reading.seconds / reading.examples) if reading.examples else cost
        for cost, reading in zip(balance.costs, readings, strict=True)
    )
    other = tuple(
        _smoothed(seconds, reading.other_seconds)
        for seconds, reading in zip(balance.other_seconds, readings, strict=True)
    )
    if examples == 0 or not all(costs):
        return Balance(balance.shares, costs, other)
    busy = [
        seconds + _QUEUE_GAIN * reading.queued * cost
        for seconds, reading, cost in zip(other, readings, costs, strict=True)
    ]
    wanted = [max(count / examples, _LEAST_SHARE) for count in _level(examples, costs, busy)]
    return Balance(tuple(share / sum(wanted) for share in wanted), costs, other)
