"""The loaders of one workload, in turns, and the targets that `packed` and `dct` are held to."""

import os
import re
import statistics
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

from figures import Ratio, at_least, verdict
from job import Job
from worker import Rival, Worker

from liquid_tf.base.threads import cores

PACKED, SMOOTH, TF_DATA = "liquid_tf, packed", "liquid_tf, packed, antialias", "tf.data, source"
DCT, SMOOTH_DCT = "liquid_tf, dct", "liquid_tf, dct, antialias"
ONE_CORE, FFCV_RAW = "liquid_tf, packed, one core", "FFCV, raw"
TWO_CORES = PACKED if cores() == 2 else "liquid_tf, packed, two cores"
# Rivals that a target compares are neighbours, since the machine's speed drifts.
_RIVALS = {
    "FFCV, JPEG": Rival("with_ffcv", ("jpg",)),
    SMOOTH_DCT: Rival("loader", ("dct", True)),
    "DALI, source": Rival("with_dali", (False,)),
    DCT: Rival("loader", ("dct",)),
    TF_DATA: Rival("baseline", (False,)),
    PACKED: Rival("loader", ("packed",)),
    **({} if cores() == 2 else {TWO_CORES: Rival("loader", ("packed",), cores=2)}),
    ONE_CORE: Rival("loader", ("packed",), cores=1),
    FFCV_RAW: Rival("with_ffcv", ("raw",)),
    SMOOTH: Rival("loader", ("packed", True)),
    "DALI, raw": Rival("with_dali", (True,)),
    "tf.data, raw": Rival("baseline", (True,)),
    "liquid_tf, dense": Rival("loader", ("dense",)),
    "liquid_tf, source": Rival("loader", ("source",)),
    "Keras, source": Rival("with_keras"),
}
_APART = ("with_dali", "with_ffcv")  # These run in the peers' environment.
_NOTES = {
    ("frames", "FFCV, JPEG"): "lossy",
    ("crops", FFCV_RAW): "by a custom decoder; it has no plain crop, and none for JPEG",
    ("imagenet", FFCV_RAW): "area resize, so against antialias",
    ("imagenet", "FFCV, JPEG"): "area resize, so against antialias",
    ("imagenet", "Keras, source"): "whole images: it has no random resized crop",
}
_AGAINST_TF_DATA = {"frames": 25, "crops": 80, "imagenet": 6}
_WARMING = 1  # Seconds before a rival's first turn, for autotuners and the page cache.

Rates = dict[str, list[float]]


def _is_bare(job: Job) -> bool:
    return job.workload == "frames" and not job.mask_folder


def _enters(job: Job, name: str) -> bool:
    if name in (SMOOTH, DCT, SMOOTH_DCT):
        return job.workload == "imagenet"
    if _is_bare(job):  # Masks change little for the slow ones.
        return "source" not in name
    return (job.workload, name) != ("crops", "FFCV, JPEG")


def _ours(job: Job, peer: str) -> str:
    """The one whose resize is most like the peer's."""
    return SMOOTH if job.workload == "imagenet" and peer.startswith("FFCV") else PACKED


def _targets(job: Job, title: str, rates: Rates, sizes: dict[str, int]) -> Iterator[str]:
    def held(target: float, own: str, other: str, what: str) -> Iterator[str]:
        if own in rates and other in rates:
            yield at_least(target, f"{title}, {what}", Ratio.of(rates[own], rates[other]))

    yield from held(_AGAINST_TF_DATA[job.workload], PACKED, TF_DATA, "against tf.data")
    if _is_bare(job) and FFCV_RAW in rates:
        yield from held(1, PACKED, FFCV_RAW, "against FFCV raw")
        share = sizes[PACKED] / sizes[FFCV_RAW]
        yield verdict(share <= 0.5, f"{title}, of FFCV raw's bytes: {share:.3f}, target 0.5")
    peers = [name for name in rates if not name.startswith("liquid_tf") and name != TF_DATA]
    if job.workload == "imagenet" and peers:
        best = min(peers, key=lambda name: Ratio.of(rates[_ours(job, name)], rates[name]))
        yield from held(3, _ours(job, best), best, f"against the closest other peer ({best})")
    yield from held(7, DCT, TF_DATA, "dct against tf.data")
    yield from held(8, DCT, "DALI, source", "dct against DALI")
    yield from held(8, SMOOTH_DCT, "FFCV, JPEG", "dct with antialias against FFCV on JPEGs")
    yield from held(1.8, TWO_CORES, ONE_CORE, "from one core to two")


def _print(job: Job, rates: Rates, sizes: dict[str, int]) -> None:
    print(f"  {'':<30}{'a second':>9}{'MB':>7}  packed against it")
    for name, own in rates.items():
        ours = _ours(job, name)
        ratio = "" if name == ours else str(Ratio.of(rates[ours], own))
        figures = f"{statistics.median(own):>9.1f}{sizes[name] / 1e6:>7.1f}"
        print(f"  {name:<30}{figures}  {ratio:<28}{_NOTES.get((job.workload, name), '')}".rstrip())


class Contest(ExitStack):
    """Keeps the rivals that match `pattern` from job to job, since they are slow to start."""

    def __init__(self, peers: Path, pattern: str, scratch: Path) -> None:
        super().__init__()
        self._peers, self._pattern, self._scratch = peers, pattern, scratch
        self._workers: dict[str, Worker] = {}

    def _worker(self, name: str) -> Worker:
        if name not in self._workers:
            rival = _RIVALS[name]
            python = self._peers / "bin/python" if rival.module in _APART else Path(sys.executable)
            if not python.exists():
                raise SystemExit(f"{python} is missing. Run `make peers`, or give --peers.")
            worker = Worker(python, rival, self._scratch / str(len(self._workers)))
            self._workers[name] = self.enter_context(closing(worker))
        return self._workers[name]

    def run(self, job: Job, title: str, rounds: int, seconds: float) -> list[str]:
        """Prints a table. Returns a line for each target."""
        chosen = {n for n in _RIVALS if _enters(job, n) and re.search(self._pattern, n, re.I)}
        chosen |= {PACKED, *(_ours(job, name) for name in chosen)}
        workers = {name: self._worker(name) for name in _RIVALS if name in chosen}
        pool = ThreadPoolExecutor(cores() + 1)
        self.callback(pool.shutdown, wait=False, cancel_futures=True)
        sizes, versions = zip(*pool.map(lambda w: w.load(job), workers.values()), strict=True)
        os.sync()
        rates: Rates = {name: [] for name in workers}
        for round in range(rounds):
            for name, worker in workers.items():
                rates[name].append(worker.rate(seconds / 4 if round else _WARMING, seconds))
        tools = ", ".join(sorted(set(versions)))
        print(f"\n{title}: {len(job)} images, batch {job.batch_size}; {tools}")
        stored = dict(zip(workers, sizes, strict=True))
        _print(job, rates, stored)
        return list(_targets(job, title, rates, stored))
