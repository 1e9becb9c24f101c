"""DALI's CPU operators, with its `rand_augment`. It has no MixUp or CutMix, so it always blends."""

import os
from itertools import count
from pathlib import Path
from typing import Any

from job import Loading, size_of
from nvidia import dali
from nvidia.dali import fn, types
from nvidia.dali.auto_aug.rand_augment import rand_augment

from recipe_loaders import MEAN, SIDE, STD, RecipeJob


@dali.pipeline_def(enable_conditionals=True)
def _pipeline(job: RecipeJob) -> tuple[Any, Any]:
    files, labels = fn.readers.file(
        files=list(map(str, job.images)), labels=job.labels, shuffle_after_epoch=True
    )
    images = fn.decoders.image_random_crop(files, random_area=(0.08, 1), use_fast_idct=True)
    width = (1.0 - 2 * fn.random.coin_flip()) * SIDE  # A negative size mirrors, at no cost.
    images = fn.resize(images, resize_x=width, resize_y=SIDE)
    if job.workload == "recipe":
        images = rand_augment(images, 2, 9, shape=(SIDE, SIDE), interp_type=types.INTERP_NN)
    mean, std = ([255 * each for each in values] for values in (MEAN, STD))
    images = fn.crop_mirror_normalize(images, mean=mean, std=std, output_layout="HWC")
    if job.workload == "recipe":
        if fn.random.coin_flip(probability=0.25):
            corner, sides = (fn.random.uniform(range=r, shape=2) for r in ((0, 0.4), (0.15, 0.6)))
            images = fn.erase(images, anchor=corner, shape=sides, normalized=True)
        labels = fn.one_hot(labels, num_classes=job.classes)
        partners, share = fn.batch_permutation(), fn.random.beta(alpha=0.8, beta=0.8)
        images = share * images + (1 - share) * fn.permute_batch(images, indices=partners)
        labels = share * labels + (1 - share) * fn.permute_batch(labels, indices=partners)
    return images, labels


def load(job: RecipeJob, folder: Path) -> Loading:
    threads = len(os.sched_getaffinity(0))
    # The static executor reuses its buffers, and is faster on the CPU than the default one.
    pipeline = _pipeline(
        job, batch_size=job.batch_size, num_threads=threads, device_id=None, exec_dynamic=False
    )
    batches = ([output.as_tensor() for output in pipeline.run()] for _ in count())
    return Loading(batches, size_of(job.images), f"DALI {dali.__version__}")
