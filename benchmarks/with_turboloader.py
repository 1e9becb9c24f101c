"""TurboLoader's fused crop and flip of JPEGs, for peers.py and recipes.py.

It gives only normalised floats, and does not antialias here. With `raw` it reads its own decoded
pixels, for which it first resizes every image to 256x256.
"""

import tarfile
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any

import turboloader
from job import Job, Loading, size_of
from recipe_loaders import MEAN, SIDE, STD, RecipeJob

_STORED_SIDE = 256
_COPIES = 4  # Of each image, since its prefetching starts anew with each epoch.


def load(job: Job | RecipeJob, folder: Path, raw: bool, channels_last: bool = False) -> Loading:
    stored = archive = folder / "images.tar"
    with tarfile.open(archive, "w", dereference=True) as out:
        for number, file in enumerate(job.images * _COPIES):
            out.add(file, f"{number:08}.jpg")
    shared = {
        "shuffle": True,
        "drop_last": True,
        "train_aug": True,
        "hflip_prob": 0.5,
        "image_size": SIDE,
    }
    if raw:
        turboloader.preprocess_to_tbl(str(archive), stored := folder / "images.tbl", _STORED_SIDE)
        loader = turboloader.TblRawImageLoader(
            stored, job.batch_size, mean=MEAN, std=STD, channels_last=channels_last, **shared
        )
    else:
        normalize = turboloader.ImageNetNormalize()
        loader = turboloader.DataLoader(
            str(archive), job.batch_size, transform=normalize, output_format="pytorch", **shared
        )

    def batches() -> Iterator[Any]:
        for epoch in count():
            loader.set_epoch(epoch)
            for images, _ in loader:
                yield (images if channels_last else images.transpose(0, 2, 3, 1),)

    return Loading(
        batches(), size_of([stored]) // _COPIES, f"TurboLoader {turboloader.__version__}"
    )
