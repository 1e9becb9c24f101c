"""DALI's CPU operators on the workloads of peers.py, from the source files or from .npy files."""

import os
from itertools import count
from pathlib import Path
from typing import Any

from job import CROP, RESIZED, Job, Loading, size_of
from nvidia import dali
from nvidia.dali import fn, types

# Readers with one seed stay in step.
_READING = {"shuffle_after_epoch": True, "seed": 1, "prefetch_queue_depth": 2}


def _corner(job: Job) -> Any:
    sides = job[0][0].shape[:2]
    each = [fn.random.uniform(range=(0, side - CROP), dtype=types.INT32) for side in sides]
    return fn.stack(*each)


def _resized(image: Any, **window: Any) -> Any:
    width = (1.0 - 2 * fn.random.coin_flip()) * RESIZED  # A negative size mirrors, at no cost.
    bilinear = {"interp_type": types.INTERP_LINEAR, "antialias": False}
    return fn.resize(image, resize_x=width, resize_y=RESIZED, **bilinear, **window)


def _from_files(job: Job, columns: list[list[str]]) -> list[Any]:
    files = [fn.readers.file(files=column, **_READING)[0] for column in columns]
    if job.workload == "imagenet":
        part = fn.decoders.image_random_crop(files[0], random_area=(0.08, 1), use_fast_idct=True)
        return [_resized(part)]
    kinds = list(zip(files, (types.RGB, types.GRAY), strict=False))
    if job.workload == "frames":
        return [fn.decoders.image(file, output_type=kind) for file, kind in kinds]
    window = {"start": _corner(job), "shape": (CROP, CROP), "axes": (0, 1)}
    return [fn.decoders.image_slice(file, output_type=kind, **window) for file, kind in kinds]


def _from_npy(job: Job, columns: list[list[str]]) -> list[Any]:
    reading = {**_READING, "cache_header_information": True}
    arrays = [fn.readers.numpy(files=column, **reading) for column in columns]
    if job.workload == "crops":  # The reader maps whole files, which is faster than its own crop.
        window = {"start": _corner(job), "shape": (CROP, CROP), "axes": (0, 1)}
        return [fn.slice(array, **window) for array in arrays]
    if job.workload != "imagenet":
        return arrays
    image = fn.reinterpret(arrays[0], layout="HWC")
    start, size = fn.random_crop_generator(image.shape()[:2], random_area=(0.08, 1))
    start = fn.cast(start, dtype=types.FLOAT)
    return [_resized(image, roi_start=start, roi_end=start + size)]


def load(job: Job, folder: Path, raw: bool) -> Loading:
    columns = job.arrays if raw else job.files
    names = [list(map(str, column)) for column in columns]
    threads = len(os.sched_getaffinity(0))
    # The static executor reuses its buffers, and is faster on the CPU than the default one.
    pipeline = dali.Pipeline(job.batch_size, threads, device_id=None, seed=0, exec_dynamic=False)
    with pipeline:
        outputs = (_from_npy if raw else _from_files)(job, names)
        if job.flips:
            is_flipped = fn.random.coin_flip()
            outputs = [
                fn.flip(fn.reinterpret(each, layout="HWC"), horizontal=is_flipped)
                for each in outputs
            ]
        pipeline.set_outputs(*outputs)
    batches = ([output.as_tensor() for output in pipeline.run()] for _ in count())
    return Loading(batches, size_of(*columns), f"DALI {dali.__version__}")
