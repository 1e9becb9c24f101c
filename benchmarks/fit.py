"""Keras `fit` of a model small enough to wait on input: mix="auto" beside plain tf.data.

Without masks, the model is the README's. With them, two convolutions see every eighth row and
column of a frame, and predict a class for each square of 32 pixels. A third rival repeats one
batch from memory, to show the model's own speed.
"""

import argparse
import tempfile
import time
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf
from baseline import examples_in, plain_tf_data
from loader import WORKLOADS
from timing import machine, report

import liquid_tf

CLASSES, STRIDE = 32, 32


def _classifier() -> keras.Model:
    layers = [
        keras.layers.Rescaling(1 / 255),
        keras.layers.Conv2D(16, 8, strides=8, activation="relu"),
        keras.layers.GlobalAveragePooling2D(),
        keras.layers.Dense(CLASSES, activation="softmax"),
    ]
    model = keras.Sequential(layers)
    model.compile("adam", "sparse_categorical_crossentropy")
    return model


def _segmenter() -> keras.Model:
    def loss(masks: tf.Tensor, scores: tf.Tensor) -> tf.Tensor:
        classes = tf.minimum(masks[:, ::STRIDE, ::STRIDE], CLASSES - 1)
        return keras.losses.sparse_categorical_crossentropy(classes, scores)

    frames = keras.Input((None, None, 3), dtype="uint8")
    small = keras.layers.Rescaling(1 / 255)(frames[:, :: STRIDE // 4, :: STRIDE // 4])
    features = keras.layers.Conv2D(16, 4, strides=4, padding="same", activation="relu")(small)
    model = keras.Model(frames, keras.layers.Conv2D(CLASSES, 1, activation="softmax")(features))
    model.compile("adam", loss)
    return model


def rate(model: keras.Model, batches: tf.data.Dataset, batch_size: int, steps: int) -> float:
    """Leaves out the first third of the steps, for threads to start and buffers to settle."""
    ends: list[float] = []
    clock = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda batch, logs: ends.append(time.perf_counter())
    )
    model.fit(batches, steps_per_epoch=steps, callbacks=[clock], shuffle=False, verbose=0)
    timed = sorted(ends)[steps // 3 :]
    return batch_size * (len(timed) - 1) / (timed[-1] - timed[0])


def main(workload: str, images: Path, masks: Path | None, rounds: int, steps: int) -> None:
    loading, size = WORKLOADS[workload], WORKLOADS[workload]["batch_size"]
    reading: dict[str, Any] = {"masks": masks, "channels": 3}

    def with_target(image: tf.Tensor, *mask: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return image, mask[0] if mask else tf.range(size) % CLASSES

    with tempfile.TemporaryDirectory() as scratch:
        data = Path(scratch, "data")
        job: dict[str, Any] = {name: loading.get(name) for name in ("image_size", "crop")}
        profile = liquid_tf.profile(images, seconds=6, **job, **reading)
        liquid_tf.convert(images, data, profile=profile, verbose=False, **reading)
        features = ("image", "mask") if masks else ("image",)
        ours = liquid_tf.dataset(
            data, features=features, epochs=None, remainder="drop", map_fn=with_target, **loading
        )
        examples = examples_in(images, masks)
        rivals = {
            "tf.data, source files": plain_tf_data(examples, workload, size).map(with_target),
            "liquid_tf, auto": ours,
            "one batch from memory": tf.data.Dataset.from_tensors(next(iter(ours))).repeat(),
        }
        models = {name: _segmenter() if masks else _classifier() for name in rivals}
        rates: dict[str, list[float]] = {name: [] for name in rivals}
        for _ in range(rounds):
            for name, batches in rivals.items():
                rates[name].append(rate(models[name], batches, size, steps))
        print(f"{machine()}\n{workload}: auto is {liquid_tf.info(data).mix}")
    report(rates, "a second")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=("frames", "imagenet"))
    parser.add_argument("images", type=Path, help="any folder of images")
    parser.add_argument("--masks", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--steps", type=int, default=36, help="of each turn")
    main(**vars(parser.parse_args()))
