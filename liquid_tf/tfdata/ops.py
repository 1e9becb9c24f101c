"""Loads custom_ops/ops, the engine's binding to TensorFlow."""

import ctypes

import tensorflow as tf

from liquid_tf import native
from liquid_tf.tfdata import compat

LIBRARY = native.LIBRARY.with_name("_ops.so")
ops = tf.load_op_library(str(LIBRARY))
# Registers custom_ops/ops/trace.cc with the profiler. The wrapper of this in `load_library` would
# also reset the devices that the user has configured.
compat.TF_LoadPluggableDeviceLibrary(str(LIBRARY))

# Its plain C functions.
functions = ctypes.CDLL(str(LIBRARY))
functions.liquid_read_range.restype = ctypes.c_bool
functions.liquid_read_range.argtypes = (
    ctypes.c_char_p,
    ctypes.c_int64,
    ctypes.c_int64,
    ctypes.c_char_p,
)
