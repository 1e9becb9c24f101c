"""PyTorch's `DataLoader`, with a process for each core, as torchvision and albumentations use."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
import torch
from job import Job

from recipe_loaders import RecipeJob


@dataclass
class _Examples(torch.utils.data.Dataset):
    read: Callable[[int], Any]

    def __getitem__(self, index: int) -> Any:
        return self.read(index)


def batches_of(
    job: Job | RecipeJob, read: Callable[[int], Any], collate: Callable[[Any], Any] | None = None
) -> Iterator[Any]:
    """One pass of endless epochs, so that no worker pauses or restarts between them."""
    random = np.random.default_rng(0)
    loader = torch.utils.data.DataLoader(
        _Examples(read),
        job.batch_size,
        sampler=(index for _ in count() for index in random.permutation(len(job.images))),
        num_workers=len(os.sched_getaffinity(0)),
        collate_fn=collate,
    )
    return iter(loader)
