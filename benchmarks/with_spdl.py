"""SPDL on the workloads of peers.py, with the files' bytes in memory and a thread for each core.

As its guide advises, one FFmpeg filter graph crops, resizes and flips each image, and frames become
a batch in one copy. FFmpeg's bilinear scaler antialiases.
"""

import os
from collections.abc import Iterator, Sequence
from functools import partial
from importlib.metadata import version
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import spdl.io
from by_example import draw_window, in_memory
from job import RESIZED, Job, Loading, size_of
from spdl.pipeline import PipelineBuilder


def _decode(job: Job, random: np.random.Generator, files: Sequence[bytes]) -> list[Any]:
    packets = [spdl.io.demux_image(file) for file in files]
    window = draw_window(job, (packets[0].height, packets[0].width), random)
    filters = [f"crop={window.width}:{window.height}:{window.left}:{window.top}"]
    if job.workload == "imagenet":
        filters.append(f"scale={RESIZED}:{RESIZED}:flags=bilinear")
    if window.is_flipped:
        filters.append("hflip")
    return [
        spdl.io.decode_packets(each, filter_desc=",".join([*filters, f"format=pix_fmts={kind}"]))
        for each, kind in zip(packets, ("rgb24", "gray"), strict=False)
    ]


def _collate(examples: list[list[Any]]) -> list[np.ndarray]:
    columns = zip(*examples, strict=True)
    return [spdl.io.to_numpy(spdl.io.convert_frames(list(frames))) for frames in columns]


def load(job: Job, folder: Path) -> Loading:
    examples, threads = in_memory(job, raw=False), len(os.sched_getaffinity(0))
    order, windows = np.random.default_rng(0).spawn(2)
    pipeline = (
        PipelineBuilder()
        .add_source(examples[n] for _ in count() for n in order.permutation(len(examples)))
        .pipe(partial(_decode, job, windows), concurrency=2 * threads)
        .aggregate(job.batch_size)
        .pipe(_collate)
        .add_sink(2)
        .build(num_threads=threads, max_failures=0)
    )

    def batches() -> Iterator[Any]:
        with pipeline.auto_stop():
            yield from pipeline

    return Loading(batches(), size_of(*job.files), f"SPDL {version('spdl')}")
