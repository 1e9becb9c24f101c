"""Sweeps the mix on three kinds of machine, beside mix="auto" and the planner's predictions.

`max_read_rate` makes the machines, and nothing counts as cached. On the balanced one, the smallest
format (which the CPU binds) and the next smallest (which storage binds) are equally fast. The
storage-poor one has a third of its bandwidth, and the CPU-poor one eight times as much.

After the sweep, auto meets the best point and the best single format in turns of their own. The
highest of many noisy figures is partly luck, and new turns leave that out.
"""

import argparse
import os
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from loader import WORKLOADS
from matplotlib.figure import Figure
from timing import machine

import liquid_tf
from liquid_tf.images.formats import FORMATS
from liquid_tf.planning.model import Model
from liquid_tf.planning.result import Profile
from liquid_tf.planning.search import best_plan, rule_at
from liquid_tf.writing.mix import parse_mix

MACHINES = {"storage-poor": 1 / 3, "balanced": 1, "CPU-poor": 32}
MIXES = {
    "imagenet": [
        "source",
        *(f"source:{1 - share:.1f},dct:{share}" for share in (0.3, 0.7)),
        "dct",
        "dense",
        *(f"dct:{1 - share:.1f},packed:{share}" for share in (0.3, 0.7)),
        "packed",
        "raw",
    ],
    # These PNGs are larger and slower than `packed`, so the choice is among our formats.
    "frames": [
        "source",
        "source:0.2,packed:0.8",
        "dense",
        "dense:0.5,packed:0.5",
        "packed",
        "packed:0.5,raw:0.5",
        "raw",
    ],
}
LEAST_BATCHES = 6


@dataclass
class Case:
    mixes: list[str]
    rate: float
    profile: Profile
    measured: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    predicted: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    duels: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))

    def predict(self, timed: Profile) -> None:
        """Adds the predictions that follow from another timing of the decoders."""
        sample = self.profile._model.sample
        model = Model(sample, timed._model.conditions.with_figures(storage_rate=self.rate))
        chosen = rule_at(*best_plan(self.profile._model)).pick(sample.pixels, sample.sizes)
        self.predicted["auto"].append(model.predict(model.total(chosen)).rate)
        for mix in self.mixes:
            self.predicted[mix].append(model.predict(model.under_shares(parse_mix(mix))).rate)

    def best(self, mixes: Sequence[str]) -> str:
        return max(mixes, key=lambda mix: statistics.mean(self.measured[mix]))

    def error(self, mix: str) -> float:
        return float(np.mean(self.predicted[mix]) / np.mean(self.measured[mix]) - 1)


def _single(mixes: Sequence[str]) -> list[str]:
    return [mix for mix in mixes if mix in FORMATS]


def rate(batches: tf.data.Dataset, batch_size: int, seconds: float) -> float:
    iterator = iter(batches)

    def drain(duration: float, least: int) -> float:
        start, count = time.perf_counter(), 0
        while count < least or time.perf_counter() - start < duration:
            next(iterator)
            count += 1
        return count * batch_size / (time.perf_counter() - start)

    drain(seconds / 2, 2)  # For threads to start and buffers to be mapped.
    return drain(seconds, LEAST_BATCHES)


def sweep(
    workload: str, images: Path, masks: Path | None, scratch: Path, rounds: int, seconds: float
) -> dict[str, Case]:
    loading, mixes = WORKLOADS[workload], MIXES[workload]
    reading: dict[str, Any] = {"masks": masks, "channels": 3}
    job: dict[str, Any] = {name: loading.get(name) for name in ("image_size", "crop")}
    job |= {**reading, "device": "cpu", "cache_bytes": 0, "storage_rate": 1e15}
    for mix in mixes:
        liquid_tf.convert(images, scratch / mix, mix=mix, verbose=False, **reading)
    os.sync()

    def load(folder: str, limit: float | None, seed: int) -> tf.data.Dataset:
        for file in (scratch / folder).iterdir():
            file.read_bytes()  # Into the page cache, so that the real disk is no limit.
        options = liquid_tf.Options(max_read_rate=limit)
        fixed: dict[str, Any] = {"epochs": None, "remainder": "drop", "device": "cpu"}
        return liquid_tf.dataset(scratch / folder, seed=seed, options=options, **fixed, **loading)

    first = liquid_tf.profile(images, **job)
    smallest, second, *_ = sorted(_single(mixes), key=lambda format: first.predict(format).bytes)
    # Measured, so that the machine does not depend on the predictions that it is to test.
    unbound = [rate(load(smallest, 1e15, n), loading["batch_size"], seconds) for n in range(5)]
    balanced = statistics.median(unbound) * first.predict(second).storage_bytes
    cases = {}
    for name, factor in MACHINES.items():
        own = liquid_tf.profile(images, profile=first, storage_rate=factor * balanced, **reading)
        liquid_tf.convert(images, scratch / name, profile=own, verbose=False, **reading)
        cases[name] = Case(mixes, factor * balanced, own)

    batches = [next(iter(load(folder, None, 0))) for folder in ("source", *MACHINES)]
    for batch in batches[1:]:
        tf.nest.map_structure(np.testing.assert_array_equal, batch, batches[0])

    def turn(name: str, mix: str, seed: int) -> float:
        """With a new dataset, so that nothing has been read ahead."""
        batches = load(name if mix == "auto" else mix, cases[name].rate, seed)
        return rate(batches, loading["batch_size"], seconds)

    for number in range(rounds):
        # The profile takes its turn too, so that the machine's drift is not the model's error.
        timed = liquid_tf.profile(images, seconds=6, **job)
        for name, case in cases.items():
            case.predict(timed)
            for mix in np.random.RandomState(number).permutation([*mixes, "auto"]).tolist():
                case.measured[mix].append(turn(name, mix, number))
    for name, case in cases.items():
        rivals = list(dict.fromkeys([case.best(mixes), "auto", case.best(_single(case.mixes))]))
        for number in range(2 * rounds):
            for mix in rivals[:: (-1) ** number]:
                case.duels[mix].append(turn(name, mix, rounds + number))
    return cases


def report(title: str, case: Case) -> None:
    shares = ",".join(f"{name}:{share:.2f}" for name, share in case.profile.predict().mix.items())
    print(f"\n{title}, {case.rate / 1e6:.0f} MB/s: auto is {shares}")
    print(f"  {'':<24}{'measured':>9}{'range':>16}{'predicted':>11}{'error':>7}")
    for mix in [*case.mixes, "auto"]:
        own = case.measured[mix]
        print(
            f"  {mix:<24}{np.mean(own):>9.0f}{f'{min(own):.0f} to {max(own):.0f}':>16}"
            f"{np.mean(case.predicted[mix]):>11.0f}{case.error(mix):>+7.0%}"
        )
    for what, best in (
        ("point", case.best(case.mixes)),
        ("single format", case.best(_single(case.mixes))),
    ):
        ratios = np.divide(case.duels["auto"], case.duels[best])
        print(
            f"  auto against the best {what}, {best}: {np.median(ratios):.2f}x "
            f"({ratios.min():.2f} to {ratios.max():.2f})"
        )
    print(
        f"  predicted by the profile that made the plan: {case.profile.predict().rate:.0f}",
        flush=True,
    )


def plot(cases: dict[str, Case], file: Path) -> None:
    rows = len(cases) // len(MACHINES)
    figure = Figure(figsize=(12, 4.2 * rows), layout="constrained")
    panels = figure.subplots(rows, len(MACHINES), squeeze=False).ravel()
    for panel, (title, case) in zip(panels, cases.items(), strict=True):
        mixes = [*case.mixes, "auto"]
        measured = np.array([case.measured[mix] for mix in mixes])
        middle = measured.mean(axis=1)
        spread = [middle - measured.min(axis=1), measured.max(axis=1) - middle]
        colours = ["#9ecae1"] * len(case.mixes) + ["#fc9272"]
        panel.bar(mixes, middle, color=colours, yerr=spread, ecolor="grey", label="measured")
        predicted = [np.mean(case.predicted[mix]) for mix in mixes]
        panel.plot(mixes, predicted, "kD", markersize=4, label="predicted")
        panel.set(title=f"{title}, {case.rate / 1e6:,.0f} MB/s", ylabel="examples a second")
        panel.set_xticks(mixes, mixes, rotation=55, ha="right", rotation_mode="anchor", fontsize=8)
    panels[0].legend()
    figure.savefig(file, dpi=90)


def main(
    imagenet: Path | None,
    frames: Path | None,
    masks: Path | None,
    picture: Path,
    rounds: int,
    seconds: float,
) -> None:
    print(machine())
    cases = {}
    for workload, images, own_masks in (("imagenet", imagenet, None), ("frames", frames, masks)):
        if images is not None:
            with tempfile.TemporaryDirectory() as scratch:
                found = sweep(workload, images, own_masks, Path(scratch), rounds, seconds)
            for name, case in found.items():
                cases[f"{workload}, {name}"] = case
                report(f"{workload}, {name}", case)
    errors = np.abs([case.error(mix) for case in cases.values() for mix in case.measured])
    print(
        f"\nPrediction error: median {np.median(errors):.0%}, worst {errors.max():.0%}; "
        f"{(errors <= 0.15).sum()} of {len(errors)} points within 15%"
    )
    plot(cases, picture)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--imagenet", type=Path, help="any folder of JPEGs")
    parser.add_argument("--frames", type=Path, help="any folder of PNGs of one size")
    parser.add_argument("--masks", type=Path, help="of the frames")
    parser.add_argument("--picture", type=Path, default=Path("sweep.png"))
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=0.8, help="of each turn")
    arguments = parser.parse_args()
    if not (arguments.imagenet or arguments.frames):
        parser.error("give --imagenet, --frames or both")
    main(**vars(arguments))
