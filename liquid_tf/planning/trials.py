"""Times the real loader on a few of the images, stored once in each format."""

import tempfile
import time
from collections import defaultdict, deque
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from liquid_tf.base.threads import cores
from liquid_tf.images.formats import Encodings
from liquid_tf.loading.frameworks import framework_of
from liquid_tf.loading.geometry import Geometry
from liquid_tf.loading.loader import Loader, choose_gpu, why_gpu_is_unproven
from liquid_tf.loading.options import Options
from liquid_tf.planning.conditions import (
    DECODERS,
    FORMAT_OF,
    Timings,
    sizes_of,
    typical_seconds,
)
from liquid_tf.planning.sample import Images, read_some, spread
from liquid_tf.storage.manifest import Manifest
from liquid_tf.storage.records import Record
from liquid_tf.writing.encoding import Encoded, reencode_parts
from liquid_tf.writing.engine import publish, write_shards
from liquid_tf.writing.shards import Task
from liquid_tf.writing.staging import Staging

# Of pixels. A trial's images are more than a CPU's caches hold.
_TRIAL_BYTES, _BATCH_BYTES = 96 << 20, 32 << 20
_MOST_IMAGES, _LARGEST_BATCH = 256, 64
_LEAST_TURNS = 7  # For each decoder, where there is time.
_LONGEST_TURN = 0.35  # Seconds. After a longer round, the loader would have freed its buffers.
_QUICK_ROUND = 1.0  # Seconds.


@dataclass(frozen=True)
class _Trial:
    folder: Path
    examples: int
    typical: float  # Seconds for all of them.
    arguments: dict[str, Any]

    def batches(self, seconds: float, device: str) -> tuple[Loader, int]:
        """A loader that typically keeps all cores busy for `seconds`, and its epochs."""
        for_all_cores = cores() * self.arguments["batch_size"] / self.examples
        epochs = max(round(seconds * cores() / self.typical), int(np.ceil(for_all_cores)))
        settings: dict[str, Any] = {"epochs": epochs, "seed": 0, "shard": (0, 1), "device": device}
        return Loader(self.folder, **settings | self.arguments), epochs

    def cost(self, seconds: float) -> float:
        """The CPU time of a pass on the host, against the typical.

        Each pass has a new loader. One that lived on would prepare its next pass during another
        trial's turn, which would then be charged for it.
        """
        batches, epochs = self.batches(seconds, "cpu")
        start = time.process_time()
        deque(batches, maxlen=0)
        epoch_seconds = (time.process_time() - start) / epochs
        del batches
        time.sleep(2 * epoch_seconds / self.examples)  # Each thread ends the example it has begun.
        return epoch_seconds / self.typical


def _write(
    folder: Path, images: Images, decoder: str, found: list[tuple[Record, Encodings]]
) -> None:
    def encode(number: int) -> Encoded:
        stored, image = found[number]
        stored = replace(stored.with_image(image, FORMAT_OF[decoder]), number=number)
        stored = reencode_parts(stored, images.schema, FORMAT_OF[decoder])
        return Encoded.from_record(stored, stored)

    with Staging(folder, overwrite=False) as staging:
        staging.begin()
        task = Task("train", range(len(found)), encode)
        base = Manifest(images.schema, [], {})
        publish(staging, base, write_shards(staging, [task], base))


def _trials(
    images: Images, geometry: Geometry, cached: bool, scratch: Path, deadline: float
) -> dict[str, _Trial]:
    mean = images.total_pixels / images.count
    count = int(np.clip(_TRIAL_BYTES / mean, 1, min(_MOST_IMAGES, len(images.pixels))))
    places = (np.arange(count) + 0.5) * len(images.pixels) / count
    numbers = spread(np.argsort(images.pixels)[places.astype(int)])

    def read(number: int) -> tuple[tuple[Record, Encodings], np.ndarray]:
        stored, image = images.read(number)
        return (stored, image), sizes_of(image)

    found, sizes = zip(*read_some(read, numbers, deadline).values(), strict=True)
    typical = typical_seconds(np.array([image.pixel_bytes for _, image in found]), np.array(sizes))
    arguments = {
        "batch_size": int(np.clip(_BATCH_BYTES / mean, 1, _LARGEST_BATCH)),
        "features": [part.name for part in images.schema.typed_parts if part.is_pixels],
        "image_size": geometry.size,
        "crop": geometry.crop,
        "antialias": geometry.antialias,
        "interpolation": geometry.interpolation,
        # Reads go through I/O threads unless they come from memory. Any cap sends them that way.
        "options": Options(threads=cores(), max_read_rate=None if cached else 1e15),
    }
    trials = {}
    for decoder, seconds in zip(DECODERS, typical.T, strict=True):
        own = [found[i] for i in np.flatnonzero(~np.isnan(seconds))]
        if len(own) >= len(found) / 8:  # Fewer would show the cost of a batch, not of an image.
            _write(scratch / decoder, images, decoder, own)
            trials[decoder] = _Trial(scratch / decoder, len(own), np.nansum(seconds), arguments)
    return trials


def _time_host(trials: dict[str, _Trial], deadline: float) -> dict[str, float]:
    """The decoders take turns, so that a drift in the machine's speed treats them alike.

    The first round does not count. A later turn may still pay for new buffers, which can double
    its time, so quick rounds go on past the deadline until there are three for the median.
    """
    turn = min((deadline - time.monotonic()) / (len(trials) * _LEAST_TURNS), _LONGEST_TURN)
    costs, rounds, took = defaultdict(list), 0, 0.0
    while rounds < (4 if took < _QUICK_ROUND else 2) or time.monotonic() + took < deadline:
        start = time.monotonic()
        for decoder, trial in trials.items():
            costs[decoder].append(trial.cost(turn))
        rounds, took = rounds + 1, time.monotonic() - start
    return {decoder: float(np.median(each[1:])) for decoder, each in costs.items()}


def _time_device(trial: _Trial, device: str, seconds: float) -> tuple[float, float]:
    """What decoding costs the host and the GPU, as the engine timed it while they shared it."""
    batches, _ = trial.batches(seconds, device)
    deque(batches, maxlen=0)
    totals = batches.opened.engine.totals()
    scale = 1e-9 * trial.examples / trial.typical
    # A side that got no work cannot be the faster one.
    host = totals.cpu_nanoseconds / totals.images_on_cpu if totals.images_on_cpu else np.inf
    return host * scale, totals.gpu_nanoseconds / max(totals.images_on_gpu, 1) * scale


def _gpu_to_time(device: str) -> int | None:
    """With "auto", it is the first GPU, if the loader would trust it."""
    numpy = framework_of("numpy")
    if str(device).lower() != "auto":
        return choose_gpu(numpy, device).decodes
    return 0 if numpy.gpus() and why_gpu_is_unproven(numpy, 0) is None else None


def time_decoders(
    images: Images, geometry: Geometry, device: str, cached: bool, seconds: float
) -> tuple[Timings, int | None]:
    """Also gives the number of the GPU that helps the host to decode, if one does."""
    start = time.monotonic()
    size = geometry.size or np.median(images.sizes[:, :2], axis=0).astype(int).tolist()
    if geometry.size is None and np.ptp(images.sizes[:, :2], axis=0).any():
        geometry = Geometry.of(size, "random")  # A batch needs one size.
    with tempfile.TemporaryDirectory() as scratch:
        trials = _trials(images, geometry, cached, Path(scratch), start + seconds / 4)
        number = _gpu_to_time(device)
        cpu = _time_host(trials, start + seconds * (1 if number is None else 0.7))
        movable, gpu = {}, {}
        for decoder in trials:
            if number is not None and FORMAT_OF[decoder].on_gpu:
                host, gpu[decoder] = _time_device(trials[decoder], f"gpu:{number}", seconds / 20)
                movable[decoder] = min(host, cpu[decoder])
    finished = float(size[0] * size[1] * images.schema.example_pixel_bytes)
    return Timings(cpu=cpu, movable=movable, gpu=gpu, finished_bytes=finished), number
