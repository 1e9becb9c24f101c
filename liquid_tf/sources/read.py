"""Recognises an input's layout, and lists its examples."""

from pathlib import Path
from typing import Any

import numpy as np

from liquid_tf import pictures
from liquid_tf.errors import InputError
from liquid_tf.sources.folders import read_folders
from liquid_tf.sources.listing import Fault, Listing, Reading

LAYOUTS = ("folders", "masks", "coco", "yolo", "voc", "csv", "webdataset", "tfrecord")


def read_input(input: Any, reading: Reading, scratch: Path, verbose: bool = False) -> Listing:
    """Lists a path or an iterable, and reads every header once.

    What can only be read in sequence is copied into `scratch`, which the examples then refer to.
    """
    masks = reading.masks and Path(reading.masks).expanduser().absolute()
    found = read_folders(Path(input).expanduser().absolute(), masks or None)
    listing = Listing([], found.class_names, passed_over=[str(p) for p in found.passed_over])
    kinds, sizes = {}, []
    for example in found.examples:
        assert isinstance(example.image, Path)
        try:
            kind = pictures.probe(example.image, str(example.image))
            if isinstance(example.mask, Path):
                dtype = pictures.probe(example.mask, str(example.mask)).dtype
                listing.mask_dtype = min(dtype, listing.mask_dtype or dtype)
        except InputError as error:
            listing.faults.append(Fault(example.name, str(error)))
            continue
        kinds[kind.channels, kind.dtype] = example.image
        sizes.append((kind.height, kind.width, example.image.stat().st_size))
        listing.examples.append(example)
    by_dtype = {dtype: path for (_, dtype), path in kinds.items()}
    if len(by_dtype) > 1:
        raise InputError(
            f"{by_dtype['uint16']} has 16 bits a sample, but {by_dtype['uint8']} has 8. "
            "A dataset has one depth: convert the two kinds apart."
        )
    listing.dtype = next(iter(by_dtype), "uint8")
    listing.channels = reading.channels or (next(iter(kinds))[0] if len(kinds) == 1 else 3)
    listing.sizes = np.array(sizes, np.int64).reshape(-1, 3)
    return listing
