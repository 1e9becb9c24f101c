"""Converts pairs of small and large images, and trains a small model for super-resolution."""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import keras
import numpy as np
from drawings import draw_small_and_large

import liquid_tf
from liquid_tf import augment

PATCH = 24  # The side of a crop of the small image. The large one's follows from it.


def upscaler(scale: int) -> keras.Model:
    """It starts as bilinear interpolation, and learns what to add to that."""
    small = keras.Input((None, None, 3))
    blurred = keras.layers.UpSampling2D(scale, interpolation="bilinear")(small)
    hidden = keras.layers.Conv2D(16, 3, padding="same", activation="relu")(small)
    detail = keras.layers.Conv2DTranspose(
        3, 3 * scale, scale, padding="same", kernel_initializer="zeros"
    )(hidden)
    model = keras.Model(small, blurred + detail)
    model.compile(keras.optimizers.Adam(5e-3), "mse")
    return model


def main(small: Path | None, large: Path | None, epochs: int, scratch: Path) -> None:
    keras.utils.set_random_seed(0)
    if small is None or large is None:
        small, large = draw_small_and_large(scratch)
    data = scratch / "data"
    targets = {"large": liquid_tf.Image(large, target=True)}
    liquid_tf.convert(small, data, images=targets, mix="packed", val_fraction=0.125)

    example = liquid_tf.Examples(data)[0]
    model = upscaler(len(example["large"]) // len(example["image"]))
    to_floats = [augment.Normalize(mean=(0.5, 0.5, 0.5), std=(1, 1, 1))]
    shared: dict[str, Any] = {
        "features": ("image", "large"),
        "image_size": PATCH,
        "augment": to_floats,
    }
    # One draw crops and flips both images.
    train = liquid_tf.dataset(data, batch_size=4, crop="random", flip=True, **shared)
    val = liquid_tf.dataset(data, split="val", crop="random", seed=0, **shared)

    def psnr() -> float:
        errors = [np.square(model(inputs) - wanted).mean() for inputs, wanted in val.epoch(0)]
        return float(-10 * np.log10(np.mean(errors)))

    before = psnr()
    model.fit(train, epochs=epochs, shuffle=False, verbose=2)
    print(f"PSNR: from {before:.2f} dB with bilinear interpolation to {psnr():.2f} dB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", type=Path, help="a folder of images; by default, drawn shapes")
    parser.add_argument("--large", type=Path, help="the same, a whole number of times as large")
    parser.add_argument("--epochs", type=int, default=8)
    flags = parser.parse_args()
    if bool(flags.small) != bool(flags.large):
        parser.error("--small and --large go together")
    with tempfile.TemporaryDirectory() as scratch:
        main(flags.small, flags.large, flags.epochs, Path(scratch))
