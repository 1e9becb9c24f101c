"""What training and its input did in a stretch of time."""

import time
from dataclasses import astuple, dataclass

from liquid_tf.monitoring.steps import StepClock
from liquid_tf.tfdata.batches import Batches


@dataclass(frozen=True)
class Figures:
    """Totals. The difference of two readings is what happened between them."""

    seconds: float = 0
    cpu_seconds: float = 0  # Of the whole process.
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

    def __add__(self, other: "Figures") -> "Figures":
        return Figures(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))

    def __sub__(self, other: "Figures") -> "Figures":
        return Figures(*(a - b for a, b in zip(astuple(self), astuple(other), strict=True)))


def read_figures(clock: StepClock, parts: list[Batches]) -> Figures:
    engines = {part._source.opened.engine for part in parts}  # Replicas share one.
    totals = [engine.totals() for engine in engines]
    return Figures(
        seconds=time.perf_counter(),
        cpu_seconds=time.process_time(),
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
