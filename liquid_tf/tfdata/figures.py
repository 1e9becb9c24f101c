"""Measures what training and its input do, and says which resource is the bottleneck."""

import itertools
import os
import shlex
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any, NamedTuple, cast

import keras
import psutil

from liquid_tf.base.paths import Location, PathLike, locate
from liquid_tf.base.tf_compat import imported_tensorflow
from liquid_tf.base.threads import cores
from liquid_tf.base.units import show_bytes
from liquid_tf.loading.geometry import CROPS, Geometry
from liquid_tf.loading.opening import Arguments
from liquid_tf.loading.options import Options
from liquid_tf.loading.selection import Selection
from liquid_tf.tfdata.resume import Part

# Taking a batch that is ready costs a fraction of this, in seconds.
NOTICEABLE_WAIT = 1e-3
# Batches arrive in bursts, one for each decoding thread, so a wait speaks for many steps.
_WAITS_IN_STEP = 64


class _Taken(NamedTuple):
    """An iterator that a `tf.function` can take. In older Keras, the whole step is one."""

    batch: Any

    def __next__(self) -> Any:
        return self.batch


def _examples_in(batch: Any) -> int:
    tf, first = imported_tensorflow(), keras.tree.flatten(batch)[0]
    is_distributed = tf and isinstance(first, tf.distribute.DistributedValues)
    replicas = first.values if is_distributed else [first]
    return sum(each.shape[0] if len(each.shape) else 1 for each in replicas)


class StepClock:
    """Counts the steps of a model, their examples, and the seconds that they wait for input.

    Attributes:
        waits: How many were timed. It stays 0 where Keras takes the batches out of our reach.
    """

    def __init__(self, model: keras.Model, nominal_batch: int) -> None:
        self.steps = self.waits = self.examples = 0
        self.waited = 0.0
        self._model, self._nominal_batch = model, nominal_batch
        self._on_tensorflow = keras.backend.backend() == "tensorflow"
        self._last_logs: Any = None
        self._in_step_until = 0

    def watch_next_call(self, steps: int) -> None:
        """Replaces `train_function` for one call, so that a `fit` which fails leaves no trace."""
        attributes, train = vars(self._model), self._model.train_function

        def once(*arguments: Any) -> Any:
            attributes["train_function"] = train
            result, examples = self._call(train, *arguments[:-1], batches=arguments[-1])
            self._last_logs = result[0] if isinstance(result, tuple) else result
            self.steps += steps
            self.examples += examples or steps * self._nominal_batch
            return result

        attributes["train_function"] = once

    def _call(self, train: Callable[..., Any], *state: Any, batches: Any) -> tuple[Any, int | None]:
        """What `train` returns, and its examples if they can be counted."""
        single = self._model.steps_per_execution == 1
        # Taking several batches from Python would undo the point of `steps_per_execution`.
        if (self._on_tensorflow and not single) or not hasattr(batches, "__next__"):
            return train(*state, batches), None
        first = self._take(batches)
        tf = imported_tensorflow()
        if tf and isinstance(train, tf.types.experimental.PolymorphicFunction):
            batches = _Taken(first)
        else:
            batches = itertools.chain([first], map(self._take, itertools.repeat(batches)))
        return train(*state, batches), _examples_in(first) if single else None

    def _take(self, batches: Iterator[Any]) -> Any:
        # A device works on after its step has returned, and is not waiting in that time. To let it
        # finish first costs nothing while input is late, so that is the only time we do.
        if self.waits < self._in_step_until:
            for value in keras.tree.flatten(self._last_logs)[:1]:
                keras.ops.convert_to_numpy(value)
        start = time.perf_counter()
        batch = next(batches)
        waited = time.perf_counter() - start
        self.waits += 1
        self.waited += waited
        if waited > NOTICEABLE_WAIT:
            self._in_step_until = self.waits + _WAITS_IN_STEP
        return batch


@dataclass(frozen=True)
class Figures:
    """Totals. The difference of two readings is what happened between them."""

    seconds: float = 0
    cpu_seconds: float = 0  # Of the whole process.
    training_cpu_seconds: float = 0  # The part of that which is not the loader's.
    machine_cpu_seconds: float = 0  # Of all programs, on the cores that this one may run on.
    steps: float = 0
    waits: float = 0
    examples: float = 0
    waited: float = 0  # By training, for input.
    waited_on_storage: float = 0  # By decoding.
    bytes_read: float = 0
    cache_hits: float = 0
    cache_misses: float = 0
    shared_images: float = 0  # In pipelines where a device decodes too.
    device_images: float = 0
    device_seconds: float = 0  # That such a device spent decoding, on average.

    @property
    def free_cores(self) -> float:
        """How many cores other programs left to this one."""
        taken = max(self.machine_cpu_seconds - self.cpu_seconds, 0) / self.seconds
        return min(cores(), len(os.sched_getaffinity(0)) - taken)

    @property
    def is_limited_by_storage(self) -> bool:
        return self.waited_on_storage >= self.waited / 2

    def __add__(self, other: "Figures") -> "Figures":
        return Figures(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))

    def __sub__(self, other: "Figures") -> "Figures":
        return Figures(*(a - b for a, b in zip(astuple(self), astuple(other), strict=True)))


def _training_cpu_seconds() -> float:
    """Counts the main thread and the framework's. Python's other threads read remote files."""
    in_python = {each.native_id for each in threading.enumerate()} - {os.getpid()}
    total = 0.0
    for thread in psutil.Process().threads():
        with suppress(OSError):  # It has ended.
            name = Path(f"/proc/self/task/{thread.id}/comm").read_text()
            if thread.id not in in_python and not name.startswith("liquid_tf_"):
                total += thread.user_time + thread.system_time
    return total


def _machine_cpu_seconds() -> float:
    allowed = os.sched_getaffinity(0)
    times = (each for core, each in enumerate(psutil.cpu_times(percpu=True)) if core in allowed)
    return sum(each.user + each.nice + each.system + each.softirq + each.steal for each in times)


def read_figures(clock: StepClock, parts: list[Part]) -> Figures:
    engines = {part.opened.engine for part in parts}  # Replicas share one.
    totals = [engine.totals() for engine in engines]
    return Figures(
        seconds=time.perf_counter(),
        cpu_seconds=time.process_time(),
        training_cpu_seconds=_training_cpu_seconds(),
        machine_cpu_seconds=_machine_cpu_seconds(),
        steps=clock.steps,
        waits=clock.waits,
        examples=clock.examples,
        waited=clock.waited,
        waited_on_storage=sum(each.read_wait_nanoseconds for each in totals) * 1e-9,
        bytes_read=sum(each.bytes_read for each in totals),
        cache_hits=sum(each.cache_hits for each in totals),
        cache_misses=sum(each.cache_misses for each in totals),
        shared_images=sum(each.images_for_gpus for each in totals),
        device_images=sum(each.images_on_gpu for each in totals),
        device_seconds=sum(each.gpu_nanoseconds for each in totals) * 1e-9 / len(parts),
    )


_WORTH_SAYING = 0.2  # Of the time, spent waiting.
_USED_UP = 0.8  # Of a resource.


def has_cache(options: Options) -> bool:
    return bool(options.cache_bytes or options.cache_folder)


@dataclass(frozen=True)
class Job:
    """What the advice is about."""

    arguments: Arguments
    reads: bool = True  # It is false under `interleave`, where the user reads the records.
    has_map_fn: bool = False
    selection: Selection | None = None

    @property
    def location(self) -> Location:
        """The dataset that gives the most examples."""
        if self.selection is None:
            return locate(cast(PathLike, self.arguments.path))
        return max(self.selection.origins, key=lambda origin: origin.length).location


def _cache_bytes(figures: Figures, job: Job) -> float | None:
    """What a plan may count on. None leaves it to the page cache, which is serving this job."""
    options, is_local = job.arguments.options, isinstance(job.location, Path)
    if is_local and not options.max_read_rate and not figures.is_limited_by_storage:
        return None
    if options.cache_folder and not options.cache_bytes:
        return shutil.disk_usage(str(locate(options.cache_folder))).free
    return options.cache_bytes


def _commands(figures: Figures, job: Job) -> str:
    """The commands that plan and store a better mix for this very job."""
    arguments = job.arguments.of_first_view()
    path, options = str(job.location), arguments.options
    geometry = Geometry.of(
        arguments.image_size, arguments.crop, interpolation=arguments.interpolation
    )
    left = figures.free_cores - max(figures.training_cpu_seconds, 0) / figures.seconds
    cache_bytes = _cache_bytes(figures, job)
    settings = {
        "image_size": geometry.size and "{}x{}".format(*geometry.size),
        "crop": next((name for name, kind in CROPS.items() if type(geometry.crop) is kind), None),
        "interpolation": None if geometry.interpolation == "bilinear" else geometry.interpolation,
        "shuffle": "blocks" if arguments.shuffle == "blocks" else None,
        "device": None if figures.shared_images else "cpu",
        "cores": f"{min(max(left, 0.1), options.threads or left + 1):.1f}",
        "storage_rate": options.max_read_rate and int(options.max_read_rate),
        "cache_bytes": None if cache_bytes is None else int(cache_bytes),
    }
    flags = [f"--{name}={value}" for name, value in settings.items() if value is not None]
    if not arguments.antialias:
        flags.append("--no-antialias")
    profile = ["liquid-tf", "profile", path, *flags, "--save=profile.json"]
    remix = ["liquid-tf", "remix", path, f"--output={path}-remixed", "--profile=profile.json"]
    return f"  {shlex.join(profile)}\n  {shlex.join(remix)}"


def _storage(figures: Figures, arguments: Arguments) -> tuple[str, list[str]]:
    rate, options = figures.bytes_read / figures.seconds, arguments.options
    settings = [f"{'a larger ' if has_cache(options) else ''}Options(cache_bytes=)"]
    if options.max_read_rate and rate >= _USED_UP * options.max_read_rate:
        return f"max_read_rate, at {show_bytes(rate)}/s", ["a higher max_read_rate", *settings]
    if arguments.shuffle not in ("blocks", False):
        settings.insert(0, 'shuffle="blocks"')
    return f"storage, at {show_bytes(rate)}/s", settings


def _bottleneck(figures: Figures, job: Job) -> tuple[str, list[str]] | None:
    """The bottleneck, and the settings that would help. None if the loader lacks nothing."""
    threads, available = job.arguments.options.threads, cores()
    busy = figures.cpu_seconds / figures.seconds
    map_fn = ["a cheaper map_fn"] if job.has_map_fn else []
    # Reads lag on busy cores too, so those come first.
    if busy >= _USED_UP * available:
        return f"the CPU, with {busy:.1f} of {available} cores busy", map_fn
    if busy >= _USED_UP * figures.free_cores:
        taken = f"{available - figures.free_cores:.1f} of {available} cores"
        return f"the CPU, where other programs take {taken}", ["stopping those", *map_fn]
    if figures.is_limited_by_storage:
        return _storage(figures, job.arguments)
    if (share := figures.device_seconds / figures.seconds) >= _USED_UP:
        return f"the GPU, which decodes for {share:.0%} of the time", []
    if threads and threads < available and busy >= _USED_UP * threads:
        return f"threads={threads}, on {available} cores", ["more threads", *map_fn]
    return None


def advise(figures: Figures, job: Job) -> str | None:
    """Returns None unless training waited for input."""
    share = figures.waited / figures.seconds
    if share < _WORTH_SAYING or figures.waited < NOTICEABLE_WAIT * figures.waits:
        return None
    opening = f"liquid_tf: training waited for input {share:.0%} of {figures.seconds:.0f} s."
    found = _bottleneck(figures, job)
    if found is None:
        return (
            f"{opening} It uses up neither storage nor the cores.\nLook for a slow step of your "
            "own on the dataset.\n"
            "keras.callbacks.TensorBoard(profile_batch=(10, 20)) traces every step of the input."
        )
    cause, settings = found
    trial = f"Try {', or '.join(settings)}.\n" if settings else ""
    if job.selection and (folders := job.selection.unconverted):
        path = str(folders[0])
        convert = ["liquid-tf", "convert", f"--input={path}", f"--output={path}-converted"]
        return (
            f"{opening} The bottleneck is {cause}.\n{trial}"
            f"A converted dataset needs no cache to decode fast:\n  {shlex.join(convert)}"
        )
    return (
        f"{opening} The bottleneck is {cause}.\n{trial}"
        "To see what another mix would gain, and then to store it:\n"
        f"{_commands(figures, job)}"
    )
