"""Loads under conditions that change a whole process: JOB DATA."""

import ctypes
import os
import resource
import signal
import sys
import time
from pathlib import Path

import fsspec
import numpy as np
import pytest
import tensorflow as tf
from reloading import load_whole

import liquid_tf

job, data = sys.argv[1], Path(sys.argv[2])


def numpy_behaviour():
    def load():
        features = ("image", "mask", "boxes")
        dataset = liquid_tf.dataset(data, features=features, image_size=8, crop="random", seed=0)
        return [each.numpy().tobytes() for each in tf.nest.flatten(list(dataset.take(1).repeat(2)))]

    expected = load()
    for mode in ("legacy", "safe", "all"):
        tf.experimental.numpy.experimental_enable_numpy_behavior(dtype_conversion_mode=mode)
        assert load() == expected


def no_threads():
    expected = load_whole(data, image_size=8, seed=0)[0]
    # No stack of this size can be had.
    libc, attributes = ctypes.CDLL(None), ctypes.create_string_buffer(256)
    libc.pthread_attr_init(attributes)

    def set_stack_size(size):
        libc.pthread_attr_setstacksize(attributes, ctypes.c_size_t(size))
        assert libc.pthread_setattr_default_np(attributes) == 0

    set_stack_size(1 << 50)
    with pytest.raises(tf.errors.ResourceExhaustedError, match="cannot start a thread"):
        load_whole(data, image_size=8, seed=0)
    assert liquid_tf.decode(liquid_tf.encode(np.zeros((900, 900, 3), np.uint8))).shape[0] == 900
    set_stack_size(8 << 20)
    np.testing.assert_array_equal(load_whole(data, image_size=8, seed=0)[0], expected)


def on_a_server():
    for path in data.iterdir():
        fsspec.filesystem("memory").pipe_file(f"/data/{path.name}", path.read_bytes())
    return "memory://data"


def fork():
    url = on_a_server()
    expected = load_whole(url, image_size=8, seed=0)[0].numpy()
    if (child := os.fork()) == 0:
        signal.alarm(60)
        os._exit(not np.array_equal(load_whole(url, image_size=8, seed=0)[0], expected))
    assert os.waitpid(child, 0)[1] == 0
    time.sleep(0.1)
    np.testing.assert_array_equal(load_whole(url, image_size=8, seed=0)[0], expected)


def full_disk():
    url, options = on_a_server(), liquid_tf.Options(cache_folder=data.parent / "full")
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, usual[1]))
    with pytest.raises(OSError) as caught:
        liquid_tf.dataset(url, image_size=8, options=options)
    resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    caught.match(f"copied to {options.cache_folder}.*: File too large")


{each.__name__: each for each in (numpy_behaviour, no_threads, fork, full_disk)}[job]()
print("done")
