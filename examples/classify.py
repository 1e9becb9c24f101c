"""Converts class folders to a mix of formats, and trains a small classifier from it."""

import argparse
import tempfile
from pathlib import Path

import keras
from drawings import draw_class_folders

import liquid_tf


def classifier(classes: int) -> keras.Model:
    model = keras.Sequential(
        [
            keras.Input((None, None, 3), dtype="uint8"),
            keras.layers.Rescaling(1 / 127.5, offset=-1),
            *(keras.layers.Conv2D(n, 3, strides=2, activation="relu") for n in (16, 32, 64)),
            keras.layers.GlobalMaxPooling2D(),
            keras.layers.Dense(classes, activation="softmax"),
        ]
    )
    model.compile(
        keras.optimizers.Adam(3e-3), "sparse_categorical_crossentropy", metrics=["accuracy"]
    )
    return model


def main(images: Path | None, epochs: int, scratch: Path) -> None:
    keras.utils.set_random_seed(0)
    data = scratch / "data"
    images = images or draw_class_folders(scratch / "images")
    has_val = any(path.name.lower() in ("val", "valid", "validation") for path in images.iterdir())
    mix, val_fraction = "source:0.5,packed:0.5", None if has_val else 0.2
    liquid_tf.convert(images, data, mix=mix, channels=3, val_fraction=val_fraction)

    info = liquid_tf.info(data)
    if not info.class_names:
        raise SystemExit(f"{images} needs a folder for each class.")
    crop = liquid_tf.RandomResizedCrop(area=(0.6, 1))
    train = liquid_tf.dataset(data, image_size=(64, 64), crop=crop, flip=True)
    val_split = next(name for name in info.splits if name.startswith("val"))
    val = liquid_tf.dataset(data, split=val_split, image_size=(64, 64), crop="center")

    model = classifier(len(info.class_names))
    history = model.fit(train, validation_data=val, epochs=epochs, shuffle=False, verbose=2)
    print(f"validation accuracy: {history.history['val_accuracy'][-1]:.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=Path, help="class folders; by default, drawn shapes")
    parser.add_argument("--epochs", type=int, default=5)
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(flags.images and flags.images.expanduser(), flags.epochs, Path(scratch))
