"""A fit that logs each batch's labels, and can kill itself: DATA FOLDER KILL_AT_BATCH ENDLESS."""

import json
import os
import signal
import sys
from pathlib import Path

import keras

import liquid_tf

data, folder, kill_at, endless = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]), int(sys.argv[4])
BATCH = 10


class Model(keras.Sequential):
    """Its first weight holds the labels of the last batch."""

    def __init__(self):
        super().__init__([keras.Input((4, 4, 3)), keras.layers.Flatten(), keras.layers.Dense(1)])
        self.seen = self.add_weight(shape=(BATCH,), initializer="zeros", trainable=False)

    def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None, training=True):
        self.seen.assign(keras.ops.cast(y, "float32"))
        return keras.ops.mean(keras.ops.sin(y_pred))


class Log(keras.callbacks.Callback):
    batches = 0

    def on_train_batch_end(self, batch, logs=None):
        with (folder / "log").open("a") as log:
            print(json.dumps(self.model.seen.numpy().astype(int).tolist()), file=log)
        self.batches += 1
        if self.batches == kill_at:
            os.kill(os.getpid(), signal.SIGKILL)


model = Model()
model.compile("adam")
dataset = liquid_tf.dataset(
    data, batch_size=BATCH, remainder="drop", seed=7, epochs=None if endless else 1
)
backup = keras.callbacks.BackupAndRestore(str(folder / "backup"), save_freq=1)
callbacks = [liquid_tf.Callback(dataset), backup, Log()]
model.fit(dataset, epochs=3, steps_per_epoch=5 if endless else None, callbacks=callbacks, verbose=0)
