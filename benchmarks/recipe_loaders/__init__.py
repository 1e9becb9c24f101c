"""The workloads of recipes.py. Each module here runs them in one library, by its `load`."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from job import Loading

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
SIDE, SEGMENTATION_SIDE = 224, 512
JITTER = (0.4, 0.4, 0.2, 0.1)  # Of the brightness, the contrast, the saturation and the hue.
SCALES = (0.5, 2.0)  # Of a frame, before its crop is taken.
VIEWS = ((SIDE, (0.4, 1.0)),) * 2 + ((96, (0.05, 0.4)),) * 6  # Each one's side and range of areas.
BLUR_SIZE, BLUR_SIGMAS = 9, (0.1, 2.0)


@dataclass(frozen=True)
class RecipeJob:
    workload: str
    batch_size: int
    image_folder: Path
    mask_folder: Path | None
    images: list[Path]
    masks: list[Path]
    labels: list[int]

    @property
    def classes(self) -> int:
        return max(self.labels) + 1


def check(job: RecipeJob, loading: Loading) -> None:
    """A batch has normalised float32 images of the workload's sizes, and then the targets."""
    sides = {"segmentation": [SEGMENTATION_SIDE], "views": [side for side, _ in VIEWS]}
    batch = [np.array(part) for part in next(loading.batches)]
    for number, side in enumerate(sides.get(job.workload, [SIDE])):
        images = batch[number]
        assert images.dtype == np.float32 and len(images) == job.batch_size
        assert sorted(images.shape[1:]) == [3, side, side], images.shape
        assert -2.2 < images.min() < -1 < images.mean() + 1 and images.max() < 2.7
        assert len({image.tobytes() for image in images}) == job.batch_size, "Images repeat."
    if job.workload == "segmentation":
        assert batch[1].size == job.batch_size * SEGMENTATION_SIDE**2
    if job.workload == "recipe":
        assert batch[1].shape == (job.batch_size, job.classes)
        np.testing.assert_allclose(batch[1].sum(axis=1), 1, rtol=1e-3)


def check_samples(job: RecipeJob, loading: Loading) -> None:
    """For the crop and the flip alone."""
    images = np.array(next(loading.batches)[0])
    assert images.dtype == np.uint8 and images.shape == (job.batch_size, SIDE, SIDE, 3)
