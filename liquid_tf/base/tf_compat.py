"""Every private name of TensorFlow and Keras that the package uses.

Nothing is imported until it is needed. tests/base/test_tf_compat.py has a test for each name.
"""

import ctypes
import functools
import importlib
import inspect
import logging
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from liquid_tf.base import imports

OPS_LIBRARY = Path(__file__).parents[1] / "_ops.so"

# Each is an attribute of this module, and comes from that module under `tensorflow.python`.
PRIVATE_NAMES = {
    "BufferedInputStream": "lib.io._pywrap_file_io",
    "DistributedDatasetsFromFunction": "distribute.input_lib",
    "OwnedIterator": "data.ops.iterator_ops",
    "normalize_element": "data.util.structure",
    "TF_LoadPluggableDeviceLibrary": "client.pywrap_tf_session",
    "TFE_Py_RegisterExceptionClass": "pywrap_tfe",
    "_MapDataset": "data.ops.map_op",
    "_NotOkStatusException": "eager.core",
    "_tf_iterator_for_stmt": "autograph.operators.control_flow",
    "context": "eager.context",
    "for_loop_registry": "autograph.operators.control_flow",
}
_KERAS_INPUT = "keras.src.trainers.data_adapters"
_KEEP_THE_LENGTH = ("_ShuffleDataset", "_PrefetchDataset", "_OptionsDataset", "CacheDataset")


@functools.cache
def _private(name: str) -> Any:
    if name not in PRIVATE_NAMES:
        raise AttributeError(name)
    return getattr(importlib.import_module(f"tensorflow.python.{PRIVATE_NAMES[name]}"), name)


__getattr__ = _private


def imported_tensorflow() -> Any:
    """Returns TensorFlow if the program has imported it, and otherwise None. It imports nothing."""
    return sys.modules.get("tensorflow")


def untensored(value: Any) -> Any:
    """A TensorFlow tensor as NumPy's value. Anything else stays as it is."""
    tf = imported_tensorflow()
    return value.numpy() if tf and tf.is_tensor(value) else value


def placeholder(name: str, error: ModuleNotFoundError) -> Callable[..., Any]:
    """For a public name whose framework is missing, so that `import *` and `help` still work."""
    package = (error.name or "").partition(".")[0]
    if package not in ("tensorflow", "keras"):
        raise error

    def refuse(*arguments: Any, **keywords: Any) -> Any:
        raise ModuleNotFoundError(
            f"liquid_tf.{name} needs {package}, which is not installed. Run `pip install "
            f"{package}`. liquid_tf.Loader works without it.",
            name=package,
        ) from error

    return refuse


# The ops.


@functools.cache
def load_ops() -> Any:
    """Registers custom_ops/ops, and returns their Python wrappers."""
    import tensorflow as tf

    ops = tf.load_op_library(str(OPS_LIBRARY))
    # This registers our tracer with the profiler. The public wrapper would also reset the devices
    # that the user has configured.
    _private("TF_LoadPluggableDeviceLibrary")(str(OPS_LIBRARY))
    return ops


def load_ops_with_tensorflow() -> None:
    """As soon as the program has imported it. A failure here must not break that import."""

    def load() -> None:
        try:
            load_ops()
        except Exception as error:
            logging.getLogger("liquid_tf").warning(f"liquid_tf cannot register its ops: {error}")

    imports.when_imported("tensorflow", load)


def read_range(path: bytes, offset: int, size: int) -> bytes:
    """Reads from any of TensorFlow's file systems. Gives fewer bytes if the file ends first."""
    import tensorflow as tf

    load_ops()
    in_one_request = ctypes.CDLL(str(OPS_LIBRARY)).liquid_read_range
    in_one_request.restype = ctypes.c_bool
    data = ctypes.create_string_buffer(size)
    if in_one_request(path, ctypes.c_int64(offset), ctypes.c_int64(size), data):
        return data.raw
    # The file ends first, or cannot be read. GFile would make requests of 512 KB.
    stream = _private("BufferedInputStream")(path, size)
    try:
        stream.seek(offset)
        return bytes(stream.read(size))
    except tf.errors.OutOfRangeError:
        return b""


def keep_keyboard_interrupts() -> None:
    """Replaces the class that a failed op raises with one whose constructor is not Python code.

    Before Python 3.12, a KeyboardInterrupt inside that code reaches users as a RuntimeError.
    """
    if imported_tensorflow() is None:
        return

    def field(error: Exception, name: str) -> Any:
        fields = dict(zip(("message", "code", "payloads"), error.args, strict=False))
        if name not in fields:
            raise AttributeError(name)
        return fields[name]

    members = {"__init__": Exception.__init__, "__getattr__": field}
    failure = type("OpFailure", (_private("_NotOkStatusException"),), members)
    _private("TFE_Py_RegisterExceptionClass")(failure)


# The runtime.


def is_synchronous() -> bool:
    """Whether ops run now, and have ended when they return."""
    state = _private("context")()
    return bool(state.executing_eagerly() and not state.is_async())


def is_one_of_several_workers() -> bool:
    """Whether this process has joined a cluster, as `MultiWorkerMirroredStrategy` does."""
    server = _private("context")()._collective_ops_server_def
    return server is not None and sum(len(job.tasks) for job in server.cluster.job) > 1


def add_to_checkpoints(owner: Any, value: Any, name: str) -> None:
    owner._track_trackable(value, name)


# tf.data.


def map_inline(elements: Any, step: Callable[..., Any]) -> Any:
    """As `map`, but on the thread that pulls, so that `step` can wait and hold up no other op."""
    import tensorflow as tf

    def inline(*element: Any) -> Any:
        # Without this, tracing would lower loops to ops that this executor cannot run.
        with tf.experimental.function_executor_type("SINGLE_THREADED_EXECUTOR"):
            return step(*element)

    plain = tf.autograph.experimental.do_not_convert(inline)
    return _private("_MapDataset")(elements, plain, use_inter_op_parallelism=False)


def let_graphs_loop_over(iterator_class: type) -> None:
    """Without this, AutoGraph would unroll `for batch in iterator` for ever."""
    _private("for_loop_registry").register(iterator_class, _private("_tf_iterator_for_stmt"))


def inputs_of(dataset: Any) -> list[Any]:
    return list(dataset._inputs())


def tfrecord_files(records: Any) -> Any:
    """The dataset of file names, if `records` gives each record of those files once. Else None."""
    while type(records).__name__ in _KEEP_THE_LENGTH:
        (records,) = inputs_of(records)
    return records._filenames if type(records).__name__ == "TFRecordDatasetV2" else None


def set_cardinality(distributed: Any, count: int) -> None:
    """Keras takes the length of an epoch from it."""
    distributed._cardinality = count


# Keras.


def keras_adapter_class() -> type:
    return importlib.import_module(f"{_KERAS_INPUT}.data_adapter").DataAdapter


def keras_input_utilities() -> Any:
    return importlib.import_module(f"{_KERAS_INPUT}.data_adapter_utils")


def add_keras_input(kind: type, adapter_for: Callable[[Any, dict[str, Any]], Any]) -> None:
    """Makes `fit` take a `kind`. `adapter_for` also gets the other arguments, such as `y`."""
    try:
        adapters: Any = importlib.import_module(_KERAS_INPUT)
    except ModuleNotFoundError:  # Keras 2, which will refuse it.
        return
    choose = adapters.get_data_adapter

    @functools.wraps(choose)
    def choose_with_ours(x: Any, *others: Any, **given: Any) -> Any:
        return adapter_for(x, given) if isinstance(x, kind) else choose(x, *others, **given)

    adapters.get_data_adapter = choose_with_ours


def restored_epoch(model: Any) -> int | None:
    """The epoch that `BackupAndRestore` has made this `fit` start with, if it restored a backup."""
    import keras

    # In some versions a model has the attribute only after a restore, so look at what `fit` reads.
    code = inspect.unwrap(keras.Model.fit).__code__
    if "_initial_epoch" not in (*code.co_names, *code.co_consts):
        raise RuntimeError(
            f"liquid_tf.Callback cannot find where Keras {keras.__version__} keeps the epoch that "
            "a backup restores, so a resumed fit would repeat data. Upgrade liquid_tf."
        )
    return getattr(model, "_initial_epoch", None)


def set_restored_epoch(model: Any, epoch: int | None) -> None:
    model._initial_epoch = epoch


def trained_steps(model: Any) -> int:
    """With gradient accumulation, the public `iterations` counts updates and not batches."""
    optimizer = getattr(model.optimizer, "inner_optimizer", model.optimizer)
    return int(getattr(optimizer, "_iterations", optimizer.iterations).numpy())
