"""A fit that notes each batch's labels, and can fail after any.

As a program, DATA FOLDER KILL_AT_BATCH logs them to a file and then dies. With DATA FOLDER alone,
it prints what runs with several failures trained on.
"""

import json
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

import keras

import liquid_tf

BATCH = 10


class Preempted(Exception):
    pass


class Recorder(keras.Sequential):
    """Its weight `seen` holds the labels of the last batch."""

    def __init__(self):
        super().__init__([keras.Input((4, 4, 3)), keras.layers.Flatten(), keras.layers.Dense(1)])
        self.seen = self.add_weight(shape=(BATCH,), initializer="zeros", trainable=False)

    def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None, training=True):
        self.seen.assign(keras.ops.cast(y, "float32"))
        return keras.ops.mean(y_pred)

    def log(self, trained, fail_at=None):
        """A callback that adds to the list `trained`, and fails after its batch `fail_at`."""
        last = fail_at and len(trained) + fail_at

        class Log(keras.callbacks.Callback):
            def on_train_batch_end(self, batch, logs=None):
                trained.append(self.model.seen.numpy().astype(int).tolist())
                if len(trained) == last:
                    raise Preempted

        return Log()


def fit(data, folder, trained, fail_at, endless=False, backup_first=False):
    model = Recorder()
    model.compile("adam")
    dataset = liquid_tf.dataset(
        data, batch_size=BATCH, remainder="drop", seed=7, epochs=None if endless else 1
    )
    backup = keras.callbacks.BackupAndRestore(str(folder / "backup"), save_freq=1)
    pair = [liquid_tf.Callback(dataset), backup][:: -1 if backup_first else 1]
    callbacks = [*pair, model.log(trained, fail_at)]
    model.fit(
        dataset, epochs=3, steps_per_epoch=5 if endless else None, callbacks=callbacks, verbose=0
    )


def trained_through_restarts(data, folder, failures, endless, backup_first=False):
    trained = []
    for fail_at in (*failures, None):
        with suppress(Preempted):
            fit(data, folder, trained, fail_at, endless, backup_first)
    return trained


def main(data, folder, kill_at=None):
    folder, trained = Path(folder), []
    if kill_at is None:
        runs = (trained_through_restarts(data, folder, (7, 3, 5), each) for each in (False, True))
        return print(json.dumps([keras.backend.backend(), *runs]))
    try:
        fit(data, folder, trained, int(kill_at) or None)
    finally:
        with (folder / "log").open("a") as log:
            log.writelines(f"{batch}\n" for batch in trained)
        if int(kill_at):
            os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    main(*sys.argv[1:])
