"""albumentations on OpenCV's decoders. Its resize has no antialiasing.

The scaled crop takes its window first and then resizes that, which is the cheaper order.
"""

import os
from pathlib import Path
from typing import Any

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # Its import would otherwise ask the network.

import albumentations as A
import cv2
from job import Loading, size_of

from recipe_loaders import (
    BLUR_SIGMAS,
    BLUR_SIZE,
    JITTER,
    MEAN,
    SCALES,
    SEGMENTATION_SIDE,
    STD,
    VIEWS,
    RecipeJob,
)
from recipe_loaders.data_loader import batches_of


def _view(side: int, areas: tuple[float, float]) -> A.Compose:
    return A.Compose(
        [
            A.RandomResizedCrop((side, side), areas),
            A.HorizontalFlip(),
            A.ColorJitter(*JITTER, p=0.8),
            A.ToGray(p=0.2),
            A.GaussianBlur((BLUR_SIZE, BLUR_SIZE), BLUR_SIGMAS, p=0.5),
            A.Normalize(MEAN, STD),
        ]
    )


def _segmentation() -> A.Compose:
    window_sides = sorted(round(SEGMENTATION_SIDE / scale) for scale in SCALES)
    return A.Compose(
        [
            A.RandomSizedCrop(window_sides, (SEGMENTATION_SIDE, SEGMENTATION_SIDE)),
            A.HorizontalFlip(),
            A.Rotate(10, fill_mask=255, p=1),
            A.ColorJitter(*JITTER, p=1),
            A.Normalize(MEAN, STD),
        ]
    )


def load(job: RecipeJob, folder: Path) -> Loading:
    cv2.setNumThreads(0)  # Each worker has a core of its own.
    views, segmentation = [_view(*each) for each in VIEWS], _segmentation()

    def read(index: int) -> tuple[Any, ...]:
        image = cv2.imread(str(job.images[index]), cv2.IMREAD_COLOR_RGB)
        if job.workload == "views":
            return *(view(image=image)["image"] for view in views), job.labels[index]
        mask = cv2.imread(str(job.masks[index]), cv2.IMREAD_UNCHANGED)
        both = segmentation(image=image, mask=mask)
        return both["image"], both["mask"]

    size = size_of(job.images, job.masks)
    return Loading(batches_of(job, read), size, f"albumentations {A.__version__}")
