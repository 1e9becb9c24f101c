"""Runs the loaders of one part of peers.py in turns, and prints what they did."""

import re
import statistics
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from figures import Ratio, at_least, at_most
from job import Job
from rivals import DCT, ENTRANTS, ONE_CORE, PACKED, PARTS, TARGETS, TWINS, antialiased
from worker import Schedule, Turn, Twins, Worker, load_all, take_turns

_MINOR_ROUNDS = 5  # The fewest that give an interval.


@dataclass(frozen=True)
class Settings:
    peers: Path  # Their environment.
    pattern: str  # For the names of the loaders that take part.
    only_targets: bool
    rounds: int  # These two are for the loaders that a target compares. The rest get about half.
    seconds: float


def _is_peer(name: str) -> bool:
    return not name.startswith("liquid_tf")


def _matched(part: str, ours: str, name: str) -> str:
    """The name of our loader whose resize is like that of `name`."""
    return antialiased(ours) if part == "imagenet" and ENTRANTS[name].antialiases else ours


@dataclass(frozen=True)
class _Results:
    part: str
    turns: dict[str, dict[int, Turn]]  # By name, and then by round.
    sizes: dict[str, int]

    def _median(self, name: str, figure: str) -> float:
        return statistics.median(getattr(turn, figure) for turn in self.turns[name].values())

    def _ratio(self, own: str, other: str, figure: str = "rate") -> Ratio:
        rounds = self.turns[own].keys() & self.turns[other].keys()
        each = ([getattr(self.turns[name][n], figure) for n in rounds] for name in (own, other))
        return Ratio.of(*each)

    def table(self) -> Iterator[str]:
        yield f"{'':<34}{'a second':>9}{'CPU ms':>9}{'MB':>7}  packed against it"
        for name in self.turns:
            ours = _matched(self.part, PACKED, name)
            ratio = "" if name == ours else str(self._ratio(ours, name))
            notes = ["with antialias" if ours != PACKED else "", ENTRANTS[name].note]
            yield (
                f"{name:<34}{self._median(name, 'rate'):>9.1f}{self._median(name, 'cpu_ms'):>9.4g}"
                f"{self.sizes[name] / 1e6:>7.1f}  {ratio:<29}{'; '.join(filter(None, notes))}"
            ).rstrip()

    def summary(self, ours: str) -> Iterator[str]:
        """What an example costs, and the closest peers."""
        cpu, read = self._median(ours, "cpu_ms"), self._median(ours, "bytes_read")
        yield f"{ours}: an example takes {cpu:.3g} ms of CPU time, and reads {read / 1e3:.0f} kB."
        for is_raw, kind in ((False, "compressed images"), (True, "raw pixels")):
            ratios = {
                name: self._ratio(own, name)
                for name in filter(_is_peer, self.turns)
                if ENTRANTS[name].is_raw == is_raw
                and (own := _matched(self.part, ours, name)) in self.turns
            }
            if ratios:
                closest = min(ratios, key=ratios.__getitem__)
                yield f"  Against the closest peer on {kind} ({closest}): {ratios[closest]}"

    def targets(self) -> Iterator[str]:
        for part, own, other, bound, is_cost in TARGETS:
            if part == self.part and {own, other} <= self.turns.keys():
                what = f"{PARTS[part]}: {own} against {other}".replace("liquid_tf, ", "")
                line = (at_most if is_cost else at_least)(bound, what, self._ratio(own, other))
                yield f"{line}; by CPU time {self._ratio(other, own, 'cpu_ms')}"
        if {TWINS, ONE_CORE} <= self.turns.keys():
            control = self._ratio(TWINS, ONE_CORE)
            yield f"{'':<10}{PARTS[self.part]}: two loaders on a core each, against one: {control}"


class Contest(ExitStack):
    """Keeps the loaders' processes from part to part, since they are slow to start."""

    def __init__(self, settings: Settings, scratch: Path) -> None:
        super().__init__()
        self._settings, self._scratch = settings, scratch
        self._workers: dict[str, Worker] = {}

    def _worker(self, name: str) -> Worker:
        if name not in self._workers:
            folder = self._scratch / str(len(self._workers))
            kind = Twins if name == TWINS else Worker
            worker = kind(ENTRANTS[name].rival, folder, self._settings.peers)
            self._workers[name] = self.enter_context(closing(worker))
        return self._workers[name]

    def _schedules(self, part: str) -> dict[str, Schedule]:
        settings = self._settings
        pairs = [(target.own, target.other) for target in TARGETS if target.part == part]
        major = {name for pair in pairs for name in pair}
        entered = (
            major
            if settings.only_targets
            else {name for name, entrant in ENTRANTS.items() if part in entrant.parts}
        )
        chosen = {name for name in entered if re.search(settings.pattern, name, re.I)}
        chosen |= {own for own, other in pairs if other in chosen}
        if ONE_CORE in chosen:
            chosen.add(TWINS)
        chosen |= {PACKED, *(_matched(part, PACKED, name) for name in chosen)}
        long = Schedule(settings.rounds, settings.seconds)
        short = Schedule(min(settings.rounds, _MINOR_ROUNDS), settings.seconds * 0.6)
        return {name: long if name in major else short for name in ENTRANTS if name in chosen}

    def run(self, part: str, job: Job) -> list[str]:
        """Prints a table. Returns a line for each target."""
        schedules = self._schedules(part)
        workers = {name: self._worker(name) for name in schedules}
        sizes, tools = load_all(workers, lambda name: workers[name].load(job))
        results = _Results(part, take_turns(workers, schedules), sizes)
        print(f"\n{PARTS[part]}: {len(job)} images, batch {job.batch_size}; {tools}")
        lines = list(results.table())
        for ours in filter(workers.__contains__, (PACKED, DCT)):
            lines += results.summary(ours)
        targets = list(results.targets())
        print(*(f"  {line}" for line in lines), *targets, sep="\n", flush=True)
        return targets
