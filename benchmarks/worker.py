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
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from job import Loading, check

_LEAST_BATCHES = 8  # In a turn, since a slow loader's batches come in bursts.


@dataclass(frozen=True)
class Rival:
    module: str  # Its `load` takes a Job, an empty folder and `arguments`, and returns a Loading.
    arguments: tuple[Any, ...] = ()
    cores: int | None = None


def _confine(cores: int | None) -> None:
    os.setpgid(0, 0)  # The kernel ends a stopped group that loses its parent.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])


class Worker:
    def __init__(self, python: Path, rival: Rival, folder: Path) -> None:
        folder.mkdir()
        self._log = folder / "log"
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                [python, __file__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                preexec_fn=partial(_confine, rival.cores),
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

    def rate(self, settling: float, seconds: float) -> float:
        """Examples a second."""
        return self._ask("rate", settling, seconds)

    def close(self) -> None:
        self._signal(signal.SIGKILL)
        self._process.communicate()


def _drain(batches: Iterator[Any], seconds: float, least: int) -> float:
    """Batches a second."""
    start, count = time.perf_counter(), 0
    while count < least or time.perf_counter() - start < seconds:
        next(batches)
        count += 1
    return count / (time.perf_counter() - start)


def _serve() -> None:
    answers = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)
    while True:
        match pickle.load(sys.stdin.buffer):
            case "load", rival, job, folder, checker:
                loading = None  # Frees the last job's iterator first.
                gc.collect()
                loading = importlib.import_module(rival.module).load(job, folder, *rival.arguments)
                checker(job, loading)
                pickle.dump((loading.bytes, loading.version), answers)
            case "rate", settling, seconds:
                assert loading
                _drain(loading.batches, settling, 2)
                batches = _drain(loading.batches, seconds, _LEAST_BATCHES)
                pickle.dump(job.batch_size * batches, answers)


if __name__ == "__main__":
    _serve()
