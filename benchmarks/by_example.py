"""The workloads of peers.py for one example at a time, for loaders that run any function."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
from job import CROP, RESIZED, Job

cv2.setNumThreads(0)  # The loader has a thread for each core already.


class Window(NamedTuple):
    top: int
    left: int
    height: int
    width: int
    is_flipped: bool


def _resized_sides(height: int, width: int, random: np.random.Generator) -> tuple[int, int]:
    for _ in range(10):
        area, aspect = height * width * random.uniform(0.08, 1), (4 / 3) ** random.uniform(-1, 1)
        sides = round(math.sqrt(area / aspect)), round(math.sqrt(area * aspect))
        if sides[0] <= height and sides[1] <= width:
            return sides
    return min(height, width), min(height, width)


def draw_window(job: Job, size: Sequence[int], random: np.random.Generator) -> Window:
    """The part of an image that the workload takes."""
    height, width = size
    if job.workload == "frames":
        return Window(0, 0, height, width, False)
    resizes = job.workload == "imagenet"
    rows, columns = _resized_sides(height, width, random) if resizes else (CROP, CROP)
    top, left = (
        int(random.random() * (height - rows + 1)),
        int(random.random() * (width - columns + 1)),
    )
    return Window(top, left, rows, columns, (resizes or job.flips) and random.random() < 0.5)


def in_memory(job: Job, raw: bool) -> list[Sequence[Any]]:
    """Each example's files, or with `raw` their pixels."""
    if raw:
        return [job[number] for number in range(len(job))]
    return [[file.read_bytes() for file in files] for files in zip(*job.files, strict=True)]


def decode(files: Sequence[bytes]) -> list[Any]:
    modes = cv2.IMREAD_COLOR_RGB, cv2.IMREAD_GRAYSCALE
    pairs = zip(files, modes, strict=False)
    return [cv2.imdecode(np.frombuffer(file, np.uint8), mode) for file, mode in pairs]


def transform(job: Job, parts: Sequence[Any], random: np.random.Generator) -> tuple[Any, ...]:
    """Takes a decoded image and any mask. Its resize is bilinear, with no antialiasing."""
    top, left, height, width, is_flipped = draw_window(job, parts[0].shape[:2], random)
    parts = [part[top : top + height, left : left + width] for part in parts]
    if job.workload == "imagenet":
        parts = [cv2.resize(parts[0], (RESIZED, RESIZED), interpolation=cv2.INTER_LINEAR)]
    return tuple(np.atleast_3d(cv2.flip(part, 1) if is_flipped else part) for part in parts)
