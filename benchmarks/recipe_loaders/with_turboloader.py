"""TurboLoader on its own raw pixels, for which it first resizes every image to 256x256.

Its resize has no antialiasing.
"""

import tarfile
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any

import turboloader
from job import Loading, size_of

from recipe_loaders import MEAN, SIDE, STD, RecipeJob

_STORED_SIDE = 256


def load(job: RecipeJob, folder: Path, channels_last: bool) -> Loading:
    archive, raw = folder / "images.tar", folder / "images.tbl"
    with tarfile.open(archive, "w", dereference=True) as out:
        for number, file in enumerate(job.images):
            out.add(file, f"{number:08}.jpg")
    turboloader.preprocess_to_tbl(str(archive), raw, _STORED_SIDE)
    loader = turboloader.TblRawImageLoader(
        raw,
        job.batch_size,
        mean=MEAN,
        std=STD,
        drop_last=True,
        train_aug=True,
        hflip_prob=0.5,
        image_size=SIDE,
        channels_last=channels_last,
    )

    def batches() -> Iterator[Any]:
        for epoch in count():
            loader.set_epoch(epoch)
            yield from ((images,) for images, _ in loader)

    return Loading(batches(), size_of([raw]), f"TurboLoader {turboloader.__version__}")
