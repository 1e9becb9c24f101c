"""A loader in a process of its own, under any Python, which is frozen between its turns.

A frozen loader takes no CPU from a rival, and cannot prefetch batches for its next turn.
"""

import gc
import importlib
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from job import Loading, check

_LEAST_BATCHES = 8  # In a turn, since a slow loader's batches come in bursts.
_WARMING = 1  # Seconds before a loader's first turn, for autotuners and the page cache.
_SETTLING = 0.2  # Seconds before each later turn, in which its threads wake and the caches fill.
_IN_OUR_ENVIRONMENT = ("loader", "baseline", "with_keras", "with_liquid_tf")


@dataclass(frozen=True)
class Rival:
    module: str  # Its `load` takes a Job, an empty folder and `arguments`, and returns a Loading.
    arguments: tuple[Any, ...] = ()
    cores: int | None = None
    options: dict[str, Any] = field(default_factory=dict)  # More arguments, by name.
    first_core: int = 0


class Schedule(NamedTuple):
    rounds: int
    seconds: float  # Of a turn.


class Turn(NamedTuple):
    rate: float  # Examples a second.
    cpu_ms: float  # For an example, in all of the loader's threads and processes.
    bytes_read: float  # For an example, by system calls. Mapped files do not count.


def _confine(rival: Rival) -> None:
    os.setpgid(0, 0)  # The kernel ends a stopped group that loses its parent.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[rival.first_core :][: rival.cores])


class Worker:
    def __init__(self, rival: Rival, folder: Path, peers: Path = Path("build/peers")) -> None:
        """`peers` is the environment for loaders that cannot run in ours."""
        is_ours = rival.module.rpartition(".")[2] in _IN_OUR_ENVIRONMENT
        python = Path(sys.executable) if is_ours else peers / "bin/python"
        if not python.exists():
            raise SystemExit(f"{python} is missing. Run `make peers`, or give --peers.")
        folder.mkdir()
        self._log = folder / "log"
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                [python, __file__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                preexec_fn=partial(_confine, rival),
            )
        self.rival, self._folder = rival, folder

    def _signal(self, number: int) -> None:
        """It also reaches the loader's own processes, such as those of a DataLoader."""
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, number)

    def _ask(self, *request: object) -> Any:
        assert self._process.stdin and self._process.stdout
        self._signal(signal.SIGCONT)
        try:
            pickle.dump(request, self._process.stdin)
            self._process.stdin.flush()
            return pickle.load(self._process.stdout)
        except (EOFError, BrokenPipeError):
            log = self._log.read_text()[-4000:]
            raise SystemExit(f"{self.rival.module}.py failed:\n{log}") from None
        finally:
            self._signal(signal.SIGSTOP)

    def load(self, job: Any, checker: Callable[[Any, Loading], None] = check) -> tuple[int, str]:
        """Drops any earlier job, and checks a batch. Gives the dataset's bytes, and a version."""
        folder = Path(tempfile.mkdtemp(dir=self._folder))
        return self._ask("load", self.rival, job, folder, checker)

    def turn(self, seconds: float, settling: float) -> Turn:
        return Turn(*self._ask("turn", seconds, settling))

    def call(self, function: str, *arguments: object) -> Any:
        """Calls a function of the loader's module."""
        return self._ask("call", self.rival.module, function, arguments)

    def close(self) -> None:
        self._signal(signal.SIGKILL)
        self._process.communicate()


class Twins(Worker):
    """Two copies of a loader at once, on a core each. They share only the machine."""

    def __init__(self, rival: Rival, folder: Path, peers: Path) -> None:
        super().__init__(rival, folder, peers)
        self._twin = Worker(replace(rival, first_core=1), folder / "twin", peers)

    def load(self, job: Any, checker: Callable[[Any, Loading], None] = check) -> tuple[int, str]:
        self._twin.load(job, checker)
        return super().load(job, checker)

    def turn(self, seconds: float, settling: float) -> Turn:
        with ThreadPoolExecutor(1) as pool:
            other = pool.submit(self._twin.turn, seconds, settling)
            both = super().turn(seconds, settling), other.result()
        rate, cpu_ms, bytes_read = map(sum, zip(*both, strict=True))
        return Turn(rate, cpu_ms / 2, bytes_read / 2)

    def close(self) -> None:
        self._twin.close()
        super().close()


def load_all(
    workers: dict[str, Worker], load: Callable[[str], tuple[int, str]]
) -> tuple[dict[str, int], str]:
    """Calls `load` for each name, side by side. Gives each dataset's bytes, and all versions."""
    pool = ThreadPoolExecutor(len(os.sched_getaffinity(0)) + 1)
    try:
        sizes, versions = zip(*pool.map(load, workers), strict=True)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    return dict(zip(workers, sizes, strict=True)), ", ".join(sorted(set(versions)))


def take_turns(
    workers: dict[str, Worker], schedules: dict[str, Schedule]
) -> dict[str, dict[int, Turn]]:
    """Gives each loader's turns by round. One with fewer rounds has them spread over the run."""
    os.sync()
    most = max(schedule.rounds for schedule in schedules.values())
    turns: dict[str, dict[int, Turn]] = {name: {} for name in workers}
    for round in range(most):
        # Every other round runs backwards, so that a drift in the machine's speed favours no one.
        for name in reversed(workers) if round % 2 else workers:
            rounds, seconds = schedules[name]
            if len(turns[name]) * most // rounds == round:
                settling = _SETTLING if turns[name] else _WARMING
                turns[name][round] = workers[name].turn(seconds, min(settling, seconds))
    return turns


def rates_in_turns(workers: dict[str, Worker], schedule: Schedule) -> dict[str, list[float]]:
    """Gives each loader's examples a second in every round."""
    turns = take_turns(workers, dict.fromkeys(workers, schedule))
    return {name: [turn.rate for turn in own.values()] for name, own in turns.items()}


def _process_group() -> list[Path]:
    """The folders in /proc of this process and of those that it started."""
    group = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(ProcessLookupError):
            if os.getpgid(int(process.name)) == os.getpid():
                group.append(process)
    return group


def _used_by(processes: list[Path]) -> tuple[float, int]:
    """Their CPU seconds and the bytes that they have read."""
    ticks = read = 0
    for process in processes:
        user, system = (process / "stat").read_text().split(")")[-1].split()[11:13]
        ticks += int(user) + int(system)
        read += int((process / "io").read_text().split()[1])
    return ticks / os.sysconf("SC_CLK_TCK"), read


def _drain(batches: Iterator[Any], seconds: float, least: int) -> tuple[int, float]:
    """Gives the number of batches that it took, and their time."""
    start, count = time.perf_counter(), 0
    while count < least or time.perf_counter() - start < seconds:
        next(batches)
        count += 1
    return count, time.perf_counter() - start


def _turn(batches: Iterator[Any], batch_size: int, seconds: float, settling: float) -> Turn:
    group = _process_group()  # Before settling, since the loader prefetches while this looks.
    _drain(batches, settling, 2)
    cpu_before, read_before = _used_by(group)
    count, elapsed = _drain(batches, seconds, _LEAST_BATCHES)
    cpu, read = _used_by(group)
    examples = count * batch_size
    return Turn(
        examples / elapsed, 1000 * (cpu - cpu_before) / examples, (read - read_before) / examples
    )


def _serve() -> None:
    answers = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)
    while True:
        match pickle.load(sys.stdin.buffer):
            case "load", rival, job, folder, checker:
                loading = None  # Frees the last job's iterator first.
                gc.collect()
                load = importlib.import_module(rival.module).load
                loading = load(job, folder, *rival.arguments, **rival.options)
                checker(job, loading)
                pickle.dump((loading.bytes, loading.version), answers)
            case "call", module, function, arguments:
                pickle.dump(getattr(importlib.import_module(module), function)(*arguments), answers)
            case "turn", seconds, settling:
                assert loading
                turn = _turn(loading.batches, job.batch_size, seconds, settling)
                pickle.dump(tuple(turn), answers)


if __name__ == "__main__":
    _serve()
