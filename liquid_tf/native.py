"""Loads the native library, and repeats the few numbers that Python shares with it."""

import ctypes
from pathlib import Path

import tensorflow as tf
from tensorflow.python.client import pywrap_tf_session

LIBRARY = Path(__file__).with_name("_ops.so")
if not LIBRARY.exists():
    raise ImportError(
        f"{LIBRARY} has not been built. Run `pip install .` and import liquid_tf from outside its "
        "source folder, or run `pip install -e .` to build it in place."
    )
ops = tf.load_op_library(str(LIBRARY))
# Registers custom_ops/ops/trace.cc with the profiler. The wrapper of this in `load_library` would
# also reset the devices that the user has configured.
pywrap_tf_session.TF_LoadPluggableDeviceLibrary(str(LIBRARY))
# Its plain C functions.
functions = ctypes.CDLL(str(LIBRARY))

# Each name's position is its number in custom_ops/codec/format.h or geometry/placement.h.
FORMATS = ("source", "dense", "packed", "raw")
BILINEAR, ANTIALIAS, NEAREST = range(3)
EXCERPT, READY, SOURCE, UNREAD = range(4)

MAX_CHANNELS = 16
MAX_SIDE = 2**20
MAX_PIXELS = 2**28
MAX_IMAGE_BYTES = 2**30
