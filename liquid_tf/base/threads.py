"""Spreads work over the cores that this process may use."""

import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

_CGROUP = Path("/sys/fs/cgroup")
_CPU_QUOTAS = (
    [_CGROUP / "cpu.max"],
    [_CGROUP / "cpu/cpu.cfs_quota_us", _CGROUP / "cpu/cpu.cfs_period_us"],
)


def cores() -> int:
    """How many this process can keep busy, within a container's quota."""
    allowed = len(os.sched_getaffinity(0))
    for files in _CPU_QUOTAS:
        with suppress(OSError, ValueError):  # There is no container, or the quota is "max".
            quota, period = map(int, " ".join(file.read_text() for file in files).split())
            return min(allowed, math.ceil(quota / period)) if quota > 0 else allowed
    return allowed


T = TypeVar("T")


R = TypeVar("R")


def in_order(pool: Executor, work: Callable[[T], R], items: Iterable[T], ahead: int) -> Iterator[R]:
    """As `pool.map`, but with few results in memory at a time."""
    pending: deque[Future[R]] = deque()
    for item in items:
        pending.append(pool.submit(work, item))
        if len(pending) > ahead:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()
