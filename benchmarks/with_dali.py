"""DALI's CPU operators on the workloads of peers.py, from the files or from pixels in memory."""

import os
from collections.abc import Iterator
from itertools import count, islice
from math import gcd
from pathlib import Path
from typing import Any

import numpy as np
from job import CROP, RESIZED, Job, Loading, size_of
from nvidia import dali
from nvidia.dali import fn, types

# Readers with one seed stay in step.
_READING = {"shuffle_after_epoch": True, "seed": 1, "prefetch_queue_depth": 2}
_WORDS = {1: types.UINT8, 2: types.UINT16, 4: types.UINT32, 8: types.UINT64}


def _corner(job: Job) -> Any:
    sides = job[0][0].shape[:2]
    each = [fn.random.uniform(range=(0, side - CROP), dtype=types.INT32) for side in sides]
    return fn.stack(*each)


def _resized(image: Any, **window: Any) -> Any:
    width = (1.0 - 2 * fn.random.coin_flip()) * RESIZED  # A negative size mirrors, at no cost.
    bilinear = {"interp_type": types.INTERP_LINEAR, "antialias": False}
    return fn.resize(image, resize_x=width, resize_y=RESIZED, **bilinear, **window)


def _from_files(job: Job) -> list[Any]:
    files = [fn.readers.file(files=list(map(str, column)), **_READING)[0] for column in job.files]
    if job.workload == "imagenet":
        part = fn.decoders.image_random_crop(files[0], random_area=(0.08, 1), use_fast_idct=True)
        return [_resized(part)]
    kinds = list(zip(files, (types.RGB, types.GRAY), strict=False))
    if job.workload == "frames":
        return [fn.decoders.image(file, output_type=kind) for file, kind in kinds]
    window = {"start": _corner(job), "shape": (CROP, CROP), "axes": (0, 1)}
    return [fn.decoders.image_slice(file, output_type=kind, **window) for file, kind in kinds]


def _lent(job: Job) -> Iterator[list[list[np.ndarray]]]:
    examples, random = [job[number] for number in range(len(job))], np.random.default_rng(0)
    shuffled = (examples[n] for _ in count() for n in random.permutation(len(job)))
    while True:
        yield list(map(list, zip(*islice(shuffled, job.batch_size), strict=True)))


def _cropped(array: Any, shape: tuple[int, ...], corner: Any) -> Any:
    """`slice` copies one element at a time, so it gets words of up to 8 samples.

    That is three times as fast as `slice` or `crop` on bytes, but the window moves by whole words.
    """
    height, width, channels = shape
    step = gcd(width, 8)
    words = fn.reinterpret(array, dtype=_WORDS[step], shape=(height, -1), layout="HW")
    start = fn.stack(corner[0], corner[1] // step * channels)
    window = fn.slice(words, start=start, shape=(CROP, CROP // step * channels), axes=(0, 1))
    return fn.reinterpret(window, dtype=types.UINT8, shape=(CROP, CROP, channels), layout="HWC")


def _from_pixels(job: Job) -> list[Any]:
    """The arrays are lent with no copy. `readers.numpy` would first copy each one whole."""
    arrays = fn.external_source(_lent(job), len(job.files), layout="HWC", no_copy=True)
    if job.workload == "frames":
        return arrays
    if job.workload == "crops":
        corner = _corner(job)
        return [_cropped(a, part.shape, corner) for a, part in zip(arrays, job[0], strict=True)]
    image = arrays[0]
    start, size = fn.random_crop_generator(image.shape()[:2], random_area=(0.08, 1))
    start = fn.cast(start, dtype=types.FLOAT)
    return [_resized(image, roi_start=start, roi_end=start + size)]


def load(job: Job, folder: Path, raw: bool) -> Loading:
    threads = len(os.sched_getaffinity(0))
    # The static executor reuses its buffers, and is faster on the CPU than the default one.
    pipeline = dali.Pipeline(job.batch_size, threads, device_id=None, seed=0, exec_dynamic=False)
    with pipeline:
        outputs = _from_pixels(job) if raw else _from_files(job)
        if job.flips:
            is_flipped = fn.random.coin_flip()
            outputs = [fn.flip(each, horizontal=is_flipped) for each in outputs]
        pipeline.set_outputs(*outputs)
    batches = ([output.as_tensor() for output in pipeline.run()] for _ in count())
    return Loading(
        batches, size_of(*(job.arrays if raw else job.files)), f"DALI {dali.__version__}"
    )
