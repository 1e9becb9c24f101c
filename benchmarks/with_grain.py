"""Grain on the workloads of peers.py, with OpenCV, as in its tutorials.

Its source is a list in memory, which is faster than ArrayRecord. OpenCV and NumPy release Python's
lock, so threads do the work, which takes less CPU time than `mp_prefetch` does.
"""

import os
from functools import partial
from importlib.metadata import version
from pathlib import Path

import grain
from by_example import decode, in_memory, transform
from job import Job, Loading, size_of

_LISTED = 2**16  # Its shuffle takes milliseconds for each example of a very short list.


def load(job: Job, folder: Path, raw: bool) -> Loading:
    examples = in_memory(job, raw) * max(_LISTED // len(job), 1)
    dataset = grain.MapDataset.source(examples).seed(0).shuffle().repeat()
    if not raw:
        dataset = dataset.map(decode)
    dataset = dataset.random_map(partial(transform, job)).batch(job.batch_size)
    threads = len(os.sched_getaffinity(0))
    batches = dataset.to_iter_dataset(grain.ReadOptions(threads, prefetch_buffer_size=2 * threads))
    size = size_of(*(job.arrays if raw else job.files))
    return Loading(iter(batches), size, f"Grain {version('grain')}")
