"""A small dataset for the PyTorch and JAX examples."""

from pathlib import Path

from drawings import draw_class_folders

import liquid_tf


def convert_shapes(folder: Path) -> Path:
    images, data = draw_class_folders(folder / "images"), folder / "data"
    liquid_tf.convert(images, data, mix="source:0.5,packed:0.5", val_fraction=0.2, verbose=False)
    return data
