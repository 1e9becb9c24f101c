"""Measures what the user has not given: storage, free memory, and the link to a GPU."""

import ctypes
import os
import re
import secrets
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil

from liquid_tf.base.paths import Location, read_range
from liquid_tf.base.remote import CONNECTIONS
from liquid_tf.base.threads import cores
from liquid_tf.loading import gpus
from liquid_tf.loading.geometry import Geometry
from liquid_tf.loading.origins import BLOCK_PIXEL_BYTES
from liquid_tf.planning import trials
from liquid_tf.planning.conditions import Conditions
from liquid_tf.planning.reading import ReadCosts, read_costs
from liquid_tf.planning.sample import Images

_MOST_FILES = 256
_SMALL_PIECE, _PIECE = 4 << 10, 1 << 20
_TRIAL_BYTES = 64 << 20
_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def spare_memory() -> int:
    """Half of the free memory. The rest is for training."""
    free = psutil.virtual_memory().available
    for limit in _CGROUP_LIMITS:
        with suppress(OSError, ValueError):  # No container, or "max".
            free = min(free, int(Path(limit).read_text()) - psutil.Process().memory_info().rss)
    return max(free, 0) // 2


def _evict(file: Location) -> None:
    if isinstance(file, Path):
        with file.open("rb") as opened:
            with suppress(OSError):  # Pages that are yet to be written would stay.
                os.fdatasync(opened)
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _latency(files: dict[Location, int], deadline: float) -> float:
    random, times = np.random.RandomState(0), list[float]()
    while not times or (len(times) < 64 and time.monotonic() < deadline):
        file = list(files)[len(times) % len(files)]
        _evict(file)
        start = time.perf_counter()
        read_range(file, int(random.randint(max(files[file], 1))), _SMALL_PIECE)
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def _bandwidth(files: dict[Location, int], seconds: float) -> float:
    """Reads pieces in a random order, as many at once as the loader does, and none twice."""
    pieces = [(file, at) for file, size in files.items() for at in range(0, size, _PIECE)]
    np.random.RandomState(0).shuffle(pieces)  # type: ignore[arg-type]
    for file in files:
        _evict(file)
    waiting, start = iter(pieces), time.perf_counter()

    def read(_: int) -> int:
        total = 0
        for file, offset in waiting:
            total += len(read_range(file, offset, _PIECE))
            if time.perf_counter() - start > seconds:
                break
        return total

    with ThreadPoolExecutor(CONNECTIONS) as pool:
        return sum(pool.map(read, range(CONNECTIONS))) / (time.perf_counter() - start)


def _remote_reads(
    files: dict[Location, int], size: int, seconds: float
) -> tuple[float, float, float]:
    """Reads as many ranges at once as the loader does. Gives one's bytes, time and CPU time."""
    names, ends = list(files), np.cumsum(list(files.values()))
    start, cpu_start = time.perf_counter(), time.process_time()

    def read(seed: int) -> list[int]:
        random, sizes = np.random.default_rng(seed), list[int]()
        while not sizes or time.perf_counter() - start < seconds:
            file = names[np.searchsorted(ends, random.integers(ends[-1]), "right")]
            offset = int(random.integers(max(files[file] - size, 0) + 1))
            sizes.append(len(read_range(file, offset, size)))
        return sizes

    with ThreadPoolExecutor(CONNECTIONS) as pool:
        sizes = np.concatenate(list(pool.map(read, range(CONNECTIONS))))
    took, cpu = time.perf_counter() - start, time.process_time() - cpu_start
    return float(sizes.mean()), took / len(sizes), cpu / len(sizes)


def _time_remote(files: dict[Location, int], seconds: float) -> dict[str, float]:
    _remote_reads(files, 1, 0)  # This opens the connections.
    small, small_time, small_cpu = _remote_reads(files, _SMALL_PIECE, seconds / 2)
    large, large_time, large_cpu = _remote_reads(files, _PIECE, seconds / 2)
    return {
        "storage_latency": small_time * CONNECTIONS,
        "storage_rate": large / large_time,
        "request_cpu": small_cpu,
        # Between two small sizes, the difference would be noise.
        "byte_cpu": max(large_cpu - small_cpu, 0) / max(large - small, _PIECE / 4),
    }


def time_storage(files: Sequence[Location], seconds: float) -> dict[str, float]:
    """The figures of the storage that holds these files, past the page cache."""
    deadline = time.monotonic() + seconds / 4
    with ThreadPoolExecutor(CONNECTIONS) as pool:
        some = files[:_MOST_FILES]
        sizes = dict(zip(some, pool.map(lambda file: file.stat().st_size, some), strict=True))
    if not isinstance(files[0], Path):
        return _time_remote(sizes, seconds)
    return {
        "storage_latency": _latency(sizes, deadline),
        "storage_rate": _bandwidth(sizes, seconds / 2),
    }


@contextmanager
def trial_file(folder: Location) -> Iterator[Location]:
    """A file to time, in a folder that has none yet. It is random, as storage may compress."""
    file = folder / f".liquid_tf-trial-{secrets.token_hex(4)}"
    try:
        file.write_bytes(np.random.default_rng().bytes(_TRIAL_BYTES))
        yield file
    finally:
        file.unlink(missing_ok=True)


def pcie_rate(gpu: int) -> float:
    """Bytes a second from pinned memory to a GPU, as the engine uploads them."""
    cuda, size = ctypes.CDLL("libcuda.so.1"), ctypes.c_size_t(_TRIAL_BYTES)
    context, host, device = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()

    def call(name: str, *arguments: object) -> None:
        if status := getattr(cuda, name)(*arguments):
            raise OSError(f"The link to GPU {gpu} cannot be timed: {name} gave error {status}.")

    with ExitStack() as held:
        call("cuDevicePrimaryCtxRetain", ctypes.byref(context), gpu)
        held.callback(cuda.cuDevicePrimaryCtxRelease_v2, gpu)
        call("cuCtxPushCurrent_v2", context)
        held.callback(cuda.cuCtxPopCurrent_v2, ctypes.byref(context))
        call("cuMemHostAlloc", ctypes.byref(host), size, 0)
        held.callback(cuda.cuMemFreeHost, host)
        call("cuMemAlloc_v2", ctypes.byref(device), size)
        held.callback(cuda.cuMemFree_v2, device)
        times = []
        for _ in range(5):
            start = time.perf_counter()
            call("cuMemcpyHtoDAsync_v2", device, host, size, None)
            call("cuCtxSynchronize")
            times.append(time.perf_counter() - start)
    return _TRIAL_BYTES / float(np.median(times))


def _fill(given: Conditions, **measured: float) -> Conditions:
    missing = {name: value for name, value in measured.items() if getattr(given, name) is None}
    return given.with_figures(**missing)


def with_host(given: Conditions, remote: bool) -> Conditions:
    """A job has no cache of its own by default, and the page cache holds no remote data."""
    return _fill(given, cores=cores(), page_cache_bytes=0 if remote else spare_memory())


def with_storage(
    given: Conditions, where: Location | Sequence[Location], seconds: float
) -> Conditions:
    """`where` is files to read, or a folder to write one in."""
    is_local = isinstance(where[0] if isinstance(where, Sequence) else where, Path)
    if given.storage_rate is not None and is_local:
        return given  # It may be other storage, whose latency cannot be measured here.
    if isinstance(where, Sequence):
        return _fill(given, **time_storage(where, seconds))
    with trial_file(where) as file:
        return _fill(given, **time_storage([file], seconds))


def _workload(geometry: Geometry) -> str:
    if geometry.size is None:
        return "whole images"
    size = "x".join(map(str, geometry.size))
    crop = re.sub(r"(\.\d{3})\d+", r"\1", str(geometry.crop or "a resize"))
    interpolation = "" if geometry.interpolation == "bilinear" else f", {geometry.interpolation}"
    return f"{crop} to {size}{interpolation}{'' if geometry.antialias else ', without antialias'}"


def with_decoders(
    given: Conditions,
    images: Images,
    geometry: Geometry,
    device: str,
    remote: bool,
    seconds: float,
    blocks: bool = False,
) -> Conditions:
    cached = not remote and images.total_pixels <= given.memory
    timings, helper = trials.time_decoders(images, geometry, device, cached, seconds)
    reads = read_costs(images, geometry, remote)
    if blocks:  # Whole records are read, a block to a request.
        reads = ReadCosts(1, 1, min(images.pixels.mean() / BLOCK_PIXEL_BYTES, 1))
    timings = replace(timings, workload=_workload(geometry), **reads._asdict())
    if helper is not None:
        given = _fill(given, gpus=gpus.count(), pcie_rate=pcie_rate(helper))
    return replace(given, timings=timings)
