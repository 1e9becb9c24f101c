"""Writes figures, sample images and advice for TensorBoard."""

import importlib.util
import textwrap
from typing import Any

import numpy as np
import tensorflow as tf

from liquid_tf.base.errors import InputError
from liquid_tf.base.paths import PathLike, locate
from liquid_tf.base.threads import cores
from liquid_tf.images.drawing import class_name, contact_sheet, draw
from liquid_tf.loading.choosing import choose
from liquid_tf.loading.opening import Arguments
from liquid_tf.loading.options import Options, Targets
from liquid_tf.loading.recipe import map_names
from liquid_tf.tfdata.dataset import dataset
from liquid_tf.tfdata.figures import Figures


def _scalars(stretch: Figures, total: Figures) -> dict[str, float]:
    """Leaves out what was not measured."""
    seconds, reads = stretch.seconds, stretch.cache_hits + stretch.cache_misses
    scalars = {
        "busy_cores_percent": 100 * stretch.cpu_seconds / seconds / cores(),
        "decoded_on_gpu_percent": 100 * stretch.device_images / max(stretch.shared_images, 1),
    }
    if stretch.examples:
        scalars["examples_per_second"] = stretch.examples / seconds
    if stretch.waits:
        scalars["waiting_percent"] = 100 * stretch.waited / seconds
    if total.bytes_read:
        scalars["read_bytes"] = total.bytes_read
        scalars["read_bytes_per_second"] = stretch.bytes_read / seconds
    if reads:
        scalars["cache_hits_percent"] = 100 * stretch.cache_hits / reads
    return scalars


class Board:
    """The run "input" in `log_dir`, beside Keras's "train" and "validation"."""

    def __init__(self, log_dir: PathLike) -> None:
        if importlib.util.find_spec("tensorboard") is None:
            raise InputError("log_dir= needs TensorBoard. Run `pip install tensorboard`.")
        self._folder = str(locate(log_dir) / "input")
        self._writer: Any = None

    def open(self) -> None:
        try:
            self._writer = tf.summary.create_file_writer(self._folder)
        except tf.errors.OpError as error:
            raise InputError(
                f"TensorFlow cannot write figures to {self._folder}: {error.message}"
            ) from None

    def close(self) -> None:
        self._writer.close()

    def write_figures(self, stretch: Figures, total: Figures, step: int) -> None:
        with self._writer.as_default(step):  # The writer flushes when the block ends.
            for name, value in _scalars(stretch, total).items():
                tf.summary.scalar(f"input/{name}", value)

    def write_image(self, name: str, pixels: np.ndarray, step: int) -> None:
        with self._writer.as_default(step), tf.device("/CPU:0"):
            tf.summary.image(f"input/{name}", pixels[None])

    def write_text(self, name: str, text: str, step: int) -> None:
        with self._writer.as_default(step):
            # As a code block, or Markdown would rewrite the user's paths.
            tf.summary.text(f"input/{name}", textwrap.indent(text, "    "))


_COUNT, _SIDE = 16, 160


def _scaled(pixels: tf.Tensor, is_mask: bool) -> np.ndarray:
    """A batch of one, whose longer side is `_SIDE`."""
    longer = max(pixels.shape[:2])
    size = [max(side * _SIDE // longer, 1) for side in pixels.shape[:2]]
    method = "nearest" if is_mask or longer < _SIDE else "area"
    scaled = tf.image.resize(tf.cast(pixels[None], tf.int32), size, method)
    return scaled.numpy().astype(pixels.dtype.as_numpy_dtype)


def sample_sheet(arguments: Arguments) -> np.ndarray | None:
    """Draws some examples, cropped and flipped as training gets them, but without `map_fn`.

    They come from a second dataset, so that training's order, reads and cache stay as they are.
    """
    arguments = arguments.of_first_view()
    manifest, asked = choose(arguments.path, arguments.split).selection.manifest, arguments.features
    loaded = (
        manifest.schema.features[:2] if asked is None else tf.nest.flatten(map_names(str, asked))
    )
    features = [name for name in ("image", "mask", "boxes", "label") if name in loaded]
    if "image" not in features:
        return None
    targets, options = arguments.targets, arguments.options
    kept = ("path", "split", "image_size", "crop", "flip", "antialias", "interpolation", "sampling")
    examples = dataset(
        **{name: getattr(arguments, name) for name in kept},
        batch_size=None,
        features=features,
        targets=Targets(
            box_format="rel_xyxy",
            class_map=targets.class_map,
            ignore_value=targets.ignore_value,
            min_visibility=targets.min_visibility if "boxes" in features else 0,
        ),
        shuffle=True,
        seed=0,
        device="cpu",
        options=Options(on_error=options.on_error, max_read_rate=options.max_read_rate),
    )
    names = () if targets.class_map else manifest.class_names
    drawings, captions = [], []
    with tf.device("/CPU:0"):
        for values in examples.take(_COUNT):
            example = dict(zip(features, values, strict=True))
            mask, boxes = example.get("mask"), example.get("boxes")
            drawing = draw(
                _scaled(example["image"], is_mask=False),
                None if mask is None else _scaled(mask, is_mask=True),
                None if boxes is None else {key: each[None] for key, each in boxes.items()},
                "rel_xyxy",
                names,
                targets.ignore_value,
                binary_masks=manifest.binary_masks,
            )
            drawings.append(drawing[0])
            captions.append(class_name(names, int(example["label"])) if "label" in example else "")
    cells = np.full((len(drawings), *np.max([each.shape for each in drawings], 0)), 255, np.uint8)
    for cell, drawing in zip(cells, drawings, strict=True):
        cell[: drawing.shape[0], : drawing.shape[1]] = drawing
    return contact_sheet(cells, captions)
