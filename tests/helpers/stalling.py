"""Starts a job that takes long or never ends, and prints its process id once it is stuck."""

import os
import signal
import sys
import threading
import time

import fsspec
import numpy as np
import pytest
import tensorflow as tf
from fsspec.implementations.local import LocalFileSystem
from support import totals

import liquid_tf
from liquid_tf.cli import main
from liquid_tf.loading import engine
from liquid_tf.storage import verify
from liquid_tf.writing import encoding

job, folder, output = sys.argv[1:]
signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background jobs ignore it.
engine._EXIT_SECONDS = 600


def announce():
    threading.Timer(0.5, os.write, [1, b"%d\n" % os.getpid()]).start()


class Stalled(LocalFileSystem):
    """Serves local files as stalled://, but never a shard's or an image's bytes."""

    protocol = "stalled"

    @classmethod
    def _strip_protocol(cls, path):
        return path.removeprefix("stalled://")

    def cat_file(self, path, *arguments, **keywords):
        if path.endswith((".json", ".index")):
            return super().cat_file(path, *arguments, **keywords)
        announce()
        threading.Event().wait()


def command(*arguments):
    sys.argv = ["liquid-tf", *arguments]
    main.run()


def slowly(function):
    def slow(*arguments):
        announce()
        time.sleep(1)
        return function(*arguments)

    return slow


def under_a_cap():
    options = liquid_tf.Options(max_read_rate=1)
    dataset = liquid_tf.dataset(folder, image_size=8, options=options)
    return dataset.map(lambda images, labels: (images / 255, labels))


def iterate():
    batches = iter(under_a_cap())
    announce()
    next(batches)


def fit():
    import keras

    model = keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(3)])
    model.compile("sgd", "sparse_categorical_crossentropy")
    dataset = under_a_cap()

    def watch():
        while not totals(dataset).cache_misses:
            time.sleep(0.05)
        announce()

    threading.Thread(target=watch, daemon=True).start()
    model.fit(dataset, verbose=0)


def convert():
    encoding.read_content = slowly(encoding.read_content)
    liquid_tf.convert([np.zeros((8, 8, 3), np.uint8)] * 200, output, mix="raw")


def verify_slow_disk():
    verify._BLOCK, verify.read_range = 1, slowly(verify.read_range)
    command("verify", folder)


fsspec.register_implementation("stalled", Stalled)
JOBS = {
    "iterate": iterate,
    "fit": fit,
    "convert": convert,
    "verify": verify_slow_disk,
    "iterate remote": lambda: list(liquid_tf.dataset(f"stalled://{folder}", image_size=8)),
    "convert remote": lambda: command(
        "convert", f"--input=stalled://{folder}", f"--output={output}"
    ),
    "verify remote": lambda: command("verify", f"stalled://{folder}"),
}
try:
    JOBS[job]()
except KeyboardInterrupt:
    with pytest.raises(tf.errors.DataLossError, match="is cut off"):  # Other errors are as ever.
        liquid_tf.decode(b"")
    sys.exit(130)
