"""Converts images with masks, and trains a small segmenter with scale jitter."""

import argparse
import tempfile
from pathlib import Path

import keras
import tensorflow as tf
from drawings import draw_images_and_masks

import liquid_tf

IGNORED = 255  # What liquid_tf pads masks with.


def segmenter(classes: int) -> keras.Model:
    model = keras.Sequential(
        [
            keras.Input((None, None, 3), dtype="uint8"),
            keras.layers.Rescaling(1 / 127.5, offset=-1),
            *(
                keras.layers.Conv2D(n, 5, strides=2, padding="same", activation="relu")
                for n in (16, 32)
            ),
            keras.layers.Conv2D(classes, 1),
            keras.layers.UpSampling2D(4, interpolation="bilinear"),
        ]
    )
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=IGNORED)
    model.compile(keras.optimizers.Adam(3e-3), loss)
    return model


def main(images: Path | None, masks: Path | None, epochs: int, scratch: Path) -> None:
    keras.utils.set_random_seed(0)
    if images is None or masks is None:
        images, masks = draw_images_and_masks(scratch)
    data = scratch / "data"
    liquid_tf.convert(images, data, masks=masks, mix="packed", channels=3)

    masks_alone = liquid_tf.dataset(data, batch_size=None, features="mask")
    classes = 1 + max(int(tf.reduce_max(mask[mask != IGNORED])) for mask in masks_alone)
    crop = liquid_tf.RandomCrop(scale=(0.5, 2))
    train = liquid_tf.dataset(data, batch_size=16, image_size=(64, 64), crop=crop, flip=True)

    losses = segmenter(classes).fit(train, epochs=epochs, shuffle=False, verbose=2).history["loss"]
    print(f"loss: from {losses[0]:.3f} to {losses[-1]:.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=Path, help="a folder of images; by default, drawn shapes")
    parser.add_argument("--masks", type=Path, help="their masks, under the same names")
    parser.add_argument("--epochs", type=int, default=4)
    flags = parser.parse_args()
    if bool(flags.images) != bool(flags.masks):
        parser.error("--images and --masks go together")
    with tempfile.TemporaryDirectory() as scratch:
        main(flags.images, flags.masks, flags.epochs, Path(scratch))
