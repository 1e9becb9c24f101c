"""LitData for storage.py: the JPEGs' own bytes in chunks of 64 MB, and a worker for each core."""

import os
import tempfile
import time
from pathlib import Path
from typing import Any

import litdata
import torch
from job import RESIZED
from litdata.streaming import Cache, downloader
from with_torchvision import transform_for

# Its fastest client refuses a server without TLS, and LitData has no argument for this.
downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True
_TRANSFORM = transform_for("imagenet")


def write(files: list[Path], folder: Path) -> str:
    """Returns LitData's version."""
    cache = Cache(str(folder), chunk_bytes="64MB")
    for number, file in enumerate(files):
        cache[number] = litdata.Jpeg(path=str(file))
    cache.done()
    cache.merge()
    return litdata.__version__


def _example(image: torch.Tensor) -> Any:
    return _TRANSFORM(image).expand(3, -1, -1).permute(1, 2, 0)


def epochs(url: str, length: int, batch_size: int, count: int) -> list[float]:
    """The seconds of each epoch. The first fills an empty cache on the local disk."""
    with tempfile.TemporaryDirectory() as cache:
        dataset = litdata.StreamingDataset(
            url,
            cache,
            shuffle=True,
            max_pre_download=4,
            storage_options={"endpoint_url": os.environ["AWS_ENDPOINT_URL"]},
            transform=_example,
        )
        loader = litdata.StreamingDataLoader(
            dataset, batch_size=batch_size, num_workers=len(os.sched_getaffinity(0))
        )
        seconds = []
        for _ in range(count):
            start, shapes = time.perf_counter(), [batch.shape for batch in loader]
            seconds.append(time.perf_counter() - start)
            assert sum(shape[0] for shape in shapes) == length
            assert {shape[1:] for shape in shapes} == {(RESIZED, RESIZED, 3)}
    return seconds
