"""Sweeps the mix over a range of storage rates, beside mix="auto" and the planner's predictions.

`max_read_rate` sets the rates, and nothing counts as cached. At each rate every mix has one turn.
Then auto meets the best of them, and the best single formats, in turns of their own. The highest of
many noisy figures is partly luck, and new turns leave that out.
"""

import argparse
import itertools
import os
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from figures import Ratio
from loader import WORKLOADS
from matplotlib.figure import Figure
from timing import machine

import liquid_tf
from liquid_tf.images.formats import FORMATS
from liquid_tf.planning.model import Model
from liquid_tf.planning.result import Profile
from liquid_tf.planning.search import best_plan, rule_at
from liquid_tf.writing.mix import parse_mix

RATES = [250e6 * 2**power for power in range(7)]
MIXES = {
    "imagenet": [
        "source",
        "source:0.5,dct:0.5",
        "dct",
        "dense",
        *(f"dct:{1 - share:.1f},packed:{share}" for share in (0.3, 0.7)),
        "packed",
        "raw",
    ],
    # These PNGs are larger and slower than `packed`, so the choice is among our formats.
    "frames": [
        "source",
        "dense",
        "dense:0.5,packed:0.5",
        "packed",
        "packed:0.5,raw:0.5",
        "raw",
    ],
}
LEAST_BATCHES = 6
CLOSE = 0.85  # A second format meets auto too, if its turn had this share of the best one's speed.
PROFILE_SECONDS = 3


@dataclass(frozen=True)
class Case:
    """One storage rate. The figures are examples a second, by mix."""

    rate: float
    shares: str  # Of the formats in auto.
    measured: dict[str, float]
    predicted: dict[str, float]
    duels: dict[str, list[float]]

    def best(self, mixes: Sequence[str]) -> str:
        rivals = [mix for mix in mixes if mix in self.duels and mix != "auto"]
        return max(rivals, key=lambda mix: statistics.median(self.duels[mix]))

    def auto_against(self, mix: str) -> Ratio:
        return Ratio.of(self.duels["auto"], self.duels[mix])

    def gain(self) -> Ratio:
        return self.auto_against(self.best(list(FORMATS)))

    def error(self, mix: str) -> float:
        return self.predicted[mix] / self.measured[mix] - 1


def predictions(plan: Profile, timed: Profile, rate: float, mixes: list[str]) -> dict[str, float]:
    """Those for the plan and each mix that follow from another timing of the decoders."""
    sample = plan._model.sample
    model = Model(sample, timed._model.conditions.with_figures(storage_rate=rate))
    chosen = rule_at(*best_plan(plan._model)).pick(sample.pixels, sample.sizes)
    totals = {mix: model.under_shares(parse_mix(mix)) for mix in mixes}
    totals["auto"] = model.total(chosen)
    return {mix: model.predict(total).rate for mix, total in totals.items()}


def duel(
    measured: dict[str, float], turn: Callable[[str], float], rounds: int
) -> dict[str, list[float]]:
    ranked = sorted(measured.keys() - {"auto"}, key=measured.__getitem__, reverse=True)
    first, second, *_ = (mix for mix in ranked if mix in FORMATS)
    duels: dict[str, list[float]] = {mix: [] for mix in (first, "auto", ranked[0])}
    if measured[second] >= CLOSE * measured[first]:
        duels[second] = []
    for number in range(rounds):
        for mix in list(duels)[:: (-1) ** number]:
            duels[mix].append(turn(mix))
    return duels


def rate(batches: tf.data.Dataset, batch_size: int, seconds: float) -> float:
    iterator = iter(batches)

    def drain(duration: float, least: int) -> float:
        start, count = time.perf_counter(), 0
        while count < least or time.perf_counter() - start < duration:
            next(iterator)
            count += 1
        return count * batch_size / (time.perf_counter() - start)

    drain(seconds / 3, 2)  # For threads to start and buffers to be mapped.
    return drain(seconds, LEAST_BATCHES)


def sweep(
    workload: str, images: Path, masks: Path | None, scratch: Path, given: argparse.Namespace
) -> Iterator[Case]:
    loading, mixes, seeds = WORKLOADS[workload], MIXES[workload], itertools.count()
    reading: dict[str, Any] = {"masks": masks, "channels": 3}
    job: dict[str, Any] = {name: loading.get(name) for name in ("image_size", "crop")}
    job |= {**reading, "device": "cpu", "cache_bytes": 0, "storage_rate": 1e15}

    def convert(folder: str, **how: Any) -> None:
        liquid_tf.convert(images, scratch / folder, verbose=False, **how, **reading)
        os.sync()
        for file in (scratch / folder).iterdir():
            file.read_bytes()  # Into the page cache, so that the real disk is no limit.

    def load(folder: str, limit: float | None, seed: int) -> tf.data.Dataset:
        options = liquid_tf.Options(max_read_rate=limit)
        fixed: dict[str, Any] = {"epochs": None, "remainder": "drop", "device": "cpu"}
        return liquid_tf.dataset(scratch / folder, seed=seed, options=options, **fixed, **loading)

    def turn(limit: float, mix: str) -> float:
        """With a new dataset, so that nothing has been read ahead."""
        return rate(load(mix, limit, next(seeds)), loading["batch_size"], given.seconds)

    for mix in mixes:
        convert(mix, mix=mix)
    first, expected = liquid_tf.profile(images, **job), next(iter(load("source", None, 0)))
    for limit in given.rates:
        plan = liquid_tf.profile(images, profile=first, storage_rate=limit, **reading)
        convert("auto", profile=plan)
        batch = next(iter(load("auto", None, 0)))
        tf.nest.map_structure(np.testing.assert_array_equal, batch, expected)
        # The profile takes its turn too, so that the machine's drift is not the model's error.
        timed = liquid_tf.profile(images, seconds=PROFILE_SECONDS, **job)
        measured = {mix: turn(limit, mix) for mix in [*mixes, "auto"]}
        shares = ",".join(f"{name}:{share:.2f}" for name, share in plan.predict().mix.items())
        duels = duel(measured, partial(turn, limit), given.rounds)
        yield Case(limit, shares, measured, predictions(plan, timed, limit, mixes), duels)
        shutil.rmtree(scratch / "auto")


def report(workload: str, case: Case) -> None:
    print(f"\n{workload}, {case.rate / 1e6:.0f} MB/s: auto is {case.shares}")
    print(f"  {'':<24}{'measured':>9}{'predicted':>11}{'error':>7}")
    for mix, measured in case.measured.items():
        print(f"  {mix:<24}{measured:>9.0f}{case.predicted[mix]:>11.0f}{case.error(mix):>+7.0%}")
    for what, mixes in (("point", case.measured), ("single format", FORMATS)):
        best = case.best(list(mixes))
        print(f"  auto against the best {what}, {best}: {case.auto_against(best)}", flush=True)


def plot(sweeps: dict[str, list[Case]], file: Path) -> None:
    figure = Figure(figsize=(5.5 * len(sweeps), 7), layout="constrained")
    panels = figure.subplots(2, len(sweeps), sharex=True, squeeze=False, height_ratios=(3, 2))
    for (speeds, gains), (workload, cases) in zip(panels.T, sweeps.items(), strict=True):
        rates = [case.rate / 1e9 for case in cases]
        for number, mix in enumerate(FORMATS):
            if mix in MIXES[workload]:
                speeds.plot(
                    rates, [case.measured[mix] for case in cases], f"C{number}.-", label=mix
                )
        auto = [statistics.median(case.duels["auto"]) for case in cases]
        speeds.plot(rates, auto, "kD", fillstyle="none", label="auto")
        speeds.set(title=workload, ylabel="examples a second", xscale="log", yscale="log")
        speeds.legend()
        median, low, high = np.array([case.gain() for case in cases]).T
        gains.axhline(1, color="grey", linewidth=0.8)
        gains.errorbar(rates, median, (median - low, high - median), fmt="kD-", capsize=3)
        gains.set(xlabel="storage, GB/s", ylabel="auto ÷ the best single format")
        gains.set_xticks(rates, [f"{each:g}" for each in rates])
        gains.set_xticks([], minor=True)
    figure.savefig(file, dpi=90)


def main(given: argparse.Namespace) -> None:
    print(machine())
    inputs = {"imagenet": (given.imagenet, None), "frames": (given.frames, given.masks)}
    sweeps: dict[str, list[Case]] = {name: [] for name in inputs if inputs[name][0]}
    for workload, cases in sweeps.items():
        with tempfile.TemporaryDirectory() as scratch:
            for case in sweep(workload, *inputs[workload], Path(scratch), given):
                cases.append(case)
                report(workload, case)
    print("\nauto against the best single format")
    for workload, cases in sweeps.items():
        for case in cases:
            print(f"  {workload:<10}{case.rate / 1e6:>6.0f} MB/s  {case.gain()}")
    errors = np.abs(
        [c.error(mix) for cases in sweeps.values() for c in cases for mix in c.measured]
    )
    print(
        f"\nPrediction error: median {np.median(errors):.0%}, worst {errors.max():.0%}; "
        f"{(errors <= 0.15).sum()} of {len(errors)} points within 15%"
    )
    plot(sweeps, given.picture)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--imagenet", type=Path, help="any folder of JPEGs")
    parser.add_argument("--frames", type=Path, help="any folder of PNGs of one size")
    parser.add_argument("--masks", type=Path, help="of the frames")
    parser.add_argument("--picture", type=Path, default=Path("sweep.png"))
    parser.add_argument("--rates", type=float, nargs="+", default=RATES, help="in bytes a second")
    parser.add_argument("--rounds", type=int, default=5, help="for auto and its best rivals")
    parser.add_argument("--seconds", type=float, default=0.75, help="of each turn")
    arguments = parser.parse_args()
    if not (arguments.imagenet or arguments.frames):
        parser.error("give --imagenet, --frames or both")
    main(arguments)
