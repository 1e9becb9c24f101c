"""Our `Loader`, or our tf.data dataset."""

from pathlib import Path
from typing import Any

from job import Loading, size_of

import liquid_tf
from liquid_tf import augment as A
from recipe_loaders import (
    BLUR_SIGMAS,
    BLUR_SIZE,
    JITTER,
    MEAN,
    SCALES,
    SEGMENTATION_SIDE,
    SIDE,
    STD,
    VIEWS,
    RecipeJob,
)

_NORMALIZE = A.Normalize(MEAN, STD)
_CROPPED = {"image_size": SIDE, "crop": "random_resized", "flip": True}
_COLOUR = [
    A.RandomApply([A.ColorJitter(*JITTER)], p=0.8),
    A.RandomGrayscale(0.2),
    A.RandomApply([A.GaussianBlur(BLUR_SIZE, BLUR_SIGMAS)], p=0.5),
]
ARGUMENTS: dict[str, dict[str, Any]] = {
    "recipe": {
        **_CROPPED,
        "augment": [
            A.RandAugment(2, 9),
            _NORMALIZE,
            A.RandomErasing(0.25),
            A.RandomChoice([A.MixUp(alpha=0.8), A.CutMix(alpha=1.0)]),
        ],
    },
    "normalize": {**_CROPPED, "augment": [_NORMALIZE]},
    "views": {
        "views": [
            liquid_tf.View(side, liquid_tf.RandomResizedCrop(area=areas), flip=True)
            for side, areas in VIEWS
        ],
        "augment": [*_COLOUR, _NORMALIZE],
    },
    "segmentation": {
        "image_size": SEGMENTATION_SIDE,
        "crop": liquid_tf.RandomCrop(scale=SCALES),
        "flip": True,
        "augment": [A.RandomRotation(10, "bilinear"), A.ColorJitter(*JITTER), _NORMALIZE],
    },
}


def load(job: RecipeJob, folder: Path, mix: str, entry: str, changes: dict[str, Any]) -> Loading:
    """`entry` is "Loader" or "dataset", and `changes` replace the workload's own arguments."""
    data = folder / "data"
    liquid_tf.convert(
        job.image_folder, data, masks=job.mask_folder, mix=mix, channels=3, verbose=False
    )
    batches = getattr(liquid_tf, entry)(
        data,
        batch_size=job.batch_size,
        epochs=None,
        remainder="drop",
        device="cpu",
        seed=0,
        **ARGUMENTS[job.workload] | changes,
    )
    if job.workload == "views":
        batches = ((*views, labels) for views, labels in batches)
    return Loading(iter(batches), size_of(list(data.iterdir())), "liquid_tf")
