"""torchvision's v2 transforms, as its guide advises: on uint8 tensors, with mixing in workers."""

from pathlib import Path
from typing import Any

import torch
import torchvision
from job import Loading, size_of
from torchvision.io import decode_image
from torchvision.transforms import v2

from recipe_loaders import BLUR_SIGMAS, BLUR_SIZE, JITTER, MEAN, SIDE, STD, VIEWS, RecipeJob
from recipe_loaders.data_loader import batches_of

_NORMALIZE = [v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)]
_COLOUR = [
    v2.RandomApply([v2.ColorJitter(*JITTER)], p=0.8),
    v2.RandomGrayscale(0.2),
    v2.RandomApply([v2.GaussianBlur(BLUR_SIZE, BLUR_SIGMAS)], p=0.5),
]


def _view(side: int, areas: tuple[float, float], *rest: Any) -> v2.Compose:
    return v2.Compose([v2.RandomResizedCrop(side, areas), v2.RandomHorizontalFlip(), *rest])


_VIEWS = {
    "recipe": [_view(SIDE, (0.08, 1), v2.RandAugment(2, 9), *_NORMALIZE, v2.RandomErasing(0.25))],
    "normalize": [_view(SIDE, (0.08, 1), *_NORMALIZE)],
    "views": [_view(*each, *_COLOUR, *_NORMALIZE) for each in VIEWS],
}


def load(job: RecipeJob, folder: Path) -> Loading:
    def read(index: int) -> tuple[Any, ...]:
        image = decode_image(str(job.images[index]), mode="RGB")
        return *(view(image) for view in _VIEWS[job.workload]), job.labels[index]

    def mixed(examples: list[Any]) -> Any:
        classes = {"num_classes": job.classes}
        mix = v2.RandomChoice([v2.MixUp(alpha=0.8, **classes), v2.CutMix(alpha=1.0, **classes)])
        return mix(*torch.utils.data.default_collate(examples))

    batches = batches_of(job, read, mixed if job.workload == "recipe" else None)
    return Loading(batches, size_of(job.images), f"torchvision {torchvision.__version__}")
