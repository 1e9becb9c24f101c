"""Times rivals side by side, in turns, so that a noisy machine treats them alike."""

import platform
import re
import statistics
import time
import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np
import tensorflow as tf
from figures import Ratio

from liquid_tf.base.threads import cores


def _copy_rate() -> float:
    """GB a second for 100 MB on one core. A virtual machine's share of memory bandwidth varies."""
    source, target = np.ones((2, 10**8), np.uint8)
    return 0.1 / statistics.median(timeit.repeat(lambda: np.copyto(target, source), number=1))


def machine() -> str:
    cpu = Path("/proc/cpuinfo").read_text()
    model = re.search(r"model name\s*: (.*)", cpu)
    simd = "AVX-512" if "avx512bw" in cpu else "AVX2" if "avx2" in cpu else platform.machine()
    return (
        f"{model[1] if model else ''}, {simd}, {cores()} cores, "
        f"copies at {_copy_rate():.1f} GB/s, TensorFlow {tf.__version__}"
    )


def race(rivals: dict[str, Callable[[], float]], rounds: int) -> dict[str, list[float]]:
    """Each rival does some work and returns how much. Gives each one's rate in every round."""
    rates: dict[str, list[float]] = {name: [] for name in rivals}
    for _ in range(rounds):
        for name, work in rivals.items():
            start = time.perf_counter()
            amount = work()
            rates[name].append(amount / (time.perf_counter() - start))
    return rates


def report(rates: dict[str, list[float]], unit: str) -> None:
    """Prints median rates, and each one's ratio to the first rival's in the same round."""
    baseline = next(iter(rates.values()))
    for name, own in rates.items():
        ratio = Ratio.of(own, baseline)
        print(
            f"  {name:<24}{statistics.median(own):>10.5g} {unit}"
            f"{ratio.median:>8.2f}x  ({ratio.low:.2f} to {ratio.high:.2f})"
        )
