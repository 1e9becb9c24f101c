"""Trains behind slow storage, and writes figures and a trace: board.py LOG_DIR.

Then run `tensorboard --logdir LOG_DIR`. docs/tuning.md explains what it shows.
"""

import sys
import tempfile
from pathlib import Path

import keras
from drawings import SHAPES, draw_images_and_masks

import liquid_tf


def main(log_dir: str, folder: Path) -> None:
    images, masks = draw_images_and_masks(folder, count=2000)
    data, mix = folder / "data", "source:0.4,dense:0.3,packed:0.3"
    liquid_tf.convert(images, data, masks=masks, mix=mix, verbose=False)
    # An epoch takes 8 s to read. The cache, once it is full, saves half of that.
    size = liquid_tf.info(data).bytes
    options = liquid_tf.Options(max_read_rate=size / 8, cache_bytes=size / 2)
    train = liquid_tf.dataset(
        data, image_size=48, crop="random_resized", flip=True, options=options
    )

    layers = [keras.layers.Rescaling(1 / 255), keras.layers.Conv2D(len(SHAPES) + 1, 1)]
    model = keras.Sequential([keras.Input((48, 48, 3)), *layers])
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    trace = keras.callbacks.TensorBoard(log_dir, profile_batch=(10, 14), write_graph=False)
    callbacks = [liquid_tf.Callback(train, log_dir), trace]
    model.fit(train, epochs=7, callbacks=callbacks, shuffle=False, verbose=2)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1], Path(scratch))
