"""What `Callback` costs a `fit`, and whether its wait agrees with a stopwatch: callback.py DATASET.

The stopwatch's wait is the time of an epoch, less that of the same steps on a batch in memory.
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

import keras
import tensorflow as tf

import liquid_tf

_SIDE, _TURNS, _STEPS = 224, 7, 60


def _epoch_seconds(model: keras.Model, dataset: tf.data.Dataset, *callbacks: object) -> float:
    marks = []
    stopwatch = keras.callbacks.LambdaCallback(
        on_train_batch_begin=lambda batch, logs: marks.append(time.perf_counter()),
        on_epoch_end=lambda epoch, logs: marks.append(time.perf_counter()),
    )
    model.fit(
        dataset, steps_per_epoch=_STEPS, callbacks=[*callbacks, stopwatch], verbose=0, shuffle=False
    )
    return marks[-1] - marks[1]


def _waiting_percent(log_dir: str) -> float:
    files = [str(file) for file in Path(log_dir, "input").iterdir()]
    events = map(tf.compat.v1.Event.FromString, tf.data.TFRecordDataset(files).as_numpy_iterator())
    values = [value for event in events for value in event.summary.value]
    return statistics.mean(
        float(tf.make_ndarray(value.tensor)) for value in values if "waiting" in value.tag
    )


def main(path: str) -> None:
    def load(rate: float | None = None) -> tf.data.Dataset:
        options = liquid_tf.Options(max_read_rate=rate)
        return liquid_tf.dataset(path, image_size=_SIDE, epochs=None, seed=0, options=options)

    layers = [keras.layers.AveragePooling2D(8), keras.layers.Flatten(), keras.layers.Dense(1)]
    model = keras.Sequential([keras.Input((_SIDE, _SIDE, 3)), *layers])
    model.compile("sgd", "mae")
    in_memory = tf.data.Dataset.from_tensors(next(iter(load()))).repeat()
    alone = min(_epoch_seconds(model, in_memory) for _ in range(3))

    dataset, ratios = load(), []
    for _ in range(_TURNS):
        with tempfile.TemporaryDirectory() as log_dir:
            watched = _epoch_seconds(model, dataset, liquid_tf.Callback(dataset, log_dir))
        ratios.append(watched / _epoch_seconds(model, dataset))
    spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
    print(f"time with Callback / without: {statistics.median(ratios):.3f} ({spread})")

    info = liquid_tf.info(path)
    slow = load(rate=info.bytes / info.length * 32 * _STEPS / (4 * watched))
    with tempfile.TemporaryDirectory() as log_dir:
        seconds = _epoch_seconds(model, slow, liquid_tf.Callback(slow, log_dir))
        reported, timed = _waiting_percent(log_dir), 100 * (1 - alone / seconds)
    print(f"waiting behind slow storage: {reported:.0f}% by Callback, {timed:.0f}% by stopwatch")


if __name__ == "__main__":
    main(sys.argv[1])
