"""torchvision's v2 transforms on uint8 tensors in a `DataLoader`, on the workloads of peers.py."""

from pathlib import Path

import torch
import torchvision
from job import CROP, RESIZED, Job, Loading, size_of
from recipe_loaders.data_loader import batches_of
from torchvision import tv_tensors
from torchvision.io import decode_image
from torchvision.transforms import v2


def transform_for(workload: str, flips: bool = False) -> v2.Transform:
    """Its resize antialiases, as by default."""
    steps = {
        "frames": [v2.Identity()],
        "crops": [v2.RandomCrop(CROP)],
        "imagenet": [v2.RandomResizedCrop(RESIZED), v2.RandomHorizontalFlip()],
    }[workload]
    return v2.Compose([*steps, v2.RandomHorizontalFlip()] if flips else steps)


def load(job: Job, folder: Path) -> Loading:
    transform = transform_for(job.workload, job.flips)

    def read(index: int) -> list[torch.Tensor]:
        image, *masks = (str(column[index]) for column in job.files)
        parts = [decode_image(image, mode="RGB")]
        parts += [tv_tensors.Mask(decode_image(mask)) for mask in masks]
        # The decoders write channels last, so a batch in that order is the cheapest to stack.
        return [part.permute(1, 2, 0) for part in transform(parts)]

    return Loading(
        batches_of(job, read), size_of(*job.files), f"torchvision {torchvision.__version__}"
    )
