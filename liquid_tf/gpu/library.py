"""Loads the GPU library, which works only with the TensorFlow that it was built against."""

import functools
import json

import tensorflow as tf

from liquid_tf import native

PATH = native.LIBRARY.with_name("_gpu_ops.so")
_REMEDY = "With CUDA's nvcc on the PATH, run `liquid-tf build-gpu`."


@functools.cache
def load() -> str | None:
    """Returns None if the library is loaded, and otherwise the cause and the remedy."""
    try:
        built_for = json.loads(PATH.with_suffix(".json").read_bytes())["tensorflow"]
    except (OSError, ValueError, KeyError):
        return f"Its GPU library has not been built. {_REMEDY}"
    if built_for != tf.__version__:
        return f"Its GPU library is for TensorFlow {built_for}, not {tf.__version__}. {_REMEDY}"
    try:
        tf.load_op_library(str(PATH))
    except tf.errors.OpError as error:
        return f"Its GPU library does not load: {error.message}. {_REMEDY}"
    return None
