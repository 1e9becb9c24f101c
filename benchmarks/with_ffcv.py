"""FFCV on the workloads of peers.py, as its tuning guide advises for a dataset that fits in memory.

Masks are raw arrays. FFCV has no crop without a resize, so crops get a custom decoder, which copies
only the window from raw pixels, and mirrors it in the same pass.
"""

import os
from collections.abc import Callable
from dataclasses import replace
from importlib.metadata import version
from itertools import chain, repeat
from pathlib import Path
from typing import Any

import numpy as np
from ffcv.fields import NDArrayField, RGBImageField
from ffcv.fields.decoders import (
    NDArrayDecoder,
    RandomResizedCropRGBImageDecoder,
    SimpleRGBImageDecoder,
)
from ffcv.libffcv import memcpy
from ffcv.loader import Loader, OrderOption
from ffcv.pipeline.allocation_query import AllocationQuery
from ffcv.pipeline.compiler import Compiler
from ffcv.transforms import RandomHorizontalFlip
from ffcv.writer import DatasetWriter
from job import CROP, RESIZED, Job, Loading

_BATCHES_AN_EPOCH = 10_000  # Each epoch starts a thread and allocates its buffers anew.
_JPEG_ERROR = 4


class _CropDecoder(NDArrayDecoder):
    """The batch's shuffled indices seed the windows, so that an image and its mask agree."""

    def __init__(self, flips: bool) -> None:
        super().__init__()
        self._flips = flips

    def declare_state_and_memory(self, previous_state: Any) -> tuple[Any, Any]:
        shape, dtype = (CROP, CROP, int(self.field.shape[2])), self.field.dtype
        state = replace(previous_state, jit_mode=True, shape=shape, dtype=dtype)
        return state, AllocationQuery(shape, dtype)

    def generate_code(self) -> Callable[..., Any]:
        height, width, channels = map(int, self.field.shape)
        read, copy, each = self.memory_read, Compiler.compile(memcpy), Compiler.get_iterator()
        flips, row_bytes = self._flips, CROP * channels

        def decode(indices: Any, out: Any, metadata: Any, storage: Any) -> Any:
            seed = np.int64(0)
            for index in indices:
                seed = (seed * 7919 + np.int64(index)) % 1_000_003
            for slot in each(len(indices)):
                own = (seed + np.int64(slot)) * 2_654_435_761
                top, left = own % (height - CROP + 1), own // height % (width - CROP + 1)
                pixels = read(metadata[indices[slot]], storage)
                is_flipped = flips and own // (height * width) % 2 == 1
                for row in range(CROP):
                    start = ((top + row) * width + left) * channels
                    source = pixels[start : start + row_bytes]
                    if not is_flipped:
                        copy(source, out[slot, row])
                        continue
                    target = out[slot, row].reshape(row_bytes)
                    for column in range(CROP):
                        for channel in range(channels):
                            mirrored = (CROP - 1 - column) * channels + channel
                            target[column * channels + channel] = source[mirrored]
            return out

        decode.is_parallel = True  # type: ignore[attr-defined]
        return decode


class _ParallelArrayDecoder(NDArrayDecoder):
    """FFCV's own, which it leaves on one thread."""

    def generate_code(self) -> Callable[..., Any]:
        decode = super().generate_code()
        decode.is_parallel = True
        return decode


def _fields(job: Job, write_mode: str) -> dict[str, tuple[Any, list[Any]]]:
    """How each is stored, and its pipeline."""
    arrays = [NDArrayField(part.dtype, part.shape) for part in job[0]]
    image = RGBImageField(write_mode, jpeg_quality=90)
    if job.workload == "imagenet":
        steps = [RandomResizedCropRGBImageDecoder((RESIZED, RESIZED)), RandomHorizontalFlip()]
        fields = [(image, steps)]
    elif job.workload == "crops":
        fields = [(array, [_CropDecoder(job.flips)]) for array in arrays]
    else:
        masks = [(array, [_ParallelArrayDecoder()]) for array in arrays[1:]]
        fields = [(image, [SimpleRGBImageDecoder()]), *masks]
    return dict(zip(("image", "mask"), fields, strict=False))


def load(job: Job, folder: Path, write_mode: str) -> Loading:
    file, fields, length = str(folder / "data.beton"), _fields(job, write_mode), len(job)
    largest = max(sum(part.nbytes for part in job[n]) for n in range(length))
    page_size = max(2 ** largest.bit_length(), 2**21)
    writer = DatasetWriter(file, {name: own[0] for name, own in fields.items()}, page_size, 1)
    writer.from_indexed_dataset(job)
    loader = Loader(
        file,
        job.batch_size,
        num_workers=len(os.sched_getaffinity(0)),
        os_cache=True,
        order=OrderOption.RANDOM,
        seed=0,
        indices=np.arange(_BATCHES_AN_EPOCH * job.batch_size, dtype=np.uint64) % length,
        pipelines={name: own[1] for name, own in fields.items()},
    )
    # The file is larger, by the unused end of each page.
    size = int(loader.reader.alloc_table["size"].sum())
    error = _JPEG_ERROR if write_mode == "jpg" else 0
    return Loading(chain.from_iterable(repeat(loader)), size, f"FFCV {version('ffcv')}", error)
