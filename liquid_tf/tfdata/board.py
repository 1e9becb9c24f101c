"""Writes figures, sample images and advice for TensorBoard."""

import importlib.util
import textwrap
from typing import Any

import numpy as np
import tensorflow as tf

from liquid_tf.base.errors import InputError
from liquid_tf.base.paths import PathLike, locate
from liquid_tf.base.threads import cores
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
