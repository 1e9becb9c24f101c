"""Every private name of TensorFlow that the loader needs. `make test-release` tries the oldest."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow.python.autograph.operators import control_flow
from tensorflow.python.client.pywrap_tf_session import TF_LoadPluggableDeviceLibrary
from tensorflow.python.data.ops.iterator_ops import OwnedIterator
from tensorflow.python.data.ops.map_op import _MapDataset
from tensorflow.python.data.util.structure import normalize_element
from tensorflow.python.distribute.input_lib import DistributedDatasetsFromFunction
from tensorflow.python.eager.context import context
from tensorflow.python.lib.io._pywrap_file_io import BufferedInputStream

__all__ = [
    "BufferedInputStream",
    "DistributedDatasetsFromFunction",
    "OwnedIterator",
    "TF_LoadPluggableDeviceLibrary",
    "normalize_element",
]


def map_inline(elements: tf.data.Dataset, step: Callable[..., Any]) -> tf.data.Dataset:
    """As `map`, but on the thread that pulls, so that `step` can wait and hold up no other op."""

    def inline(*element: Any) -> Any:
        # Keeps loops in the only form that this executor runs.
        with tf.experimental.function_executor_type("SINGLE_THREADED_EXECUTOR"):
            return step(*element)

    plain = tf.autograph.experimental.do_not_convert(inline)
    return _MapDataset(elements, plain, use_inter_op_parallelism=False)


def let_graphs_loop_over(iterator_class: type) -> None:
    """Or AutoGraph would unroll `for batch in iterator`, without end."""
    control_flow.for_loop_registry.register(iterator_class, control_flow._tf_iterator_for_stmt)


def is_synchronous() -> bool:
    """Whether ops run now, and have ended when they return."""
    state = context()
    return bool(state.executing_eagerly() and not state.is_async())


def is_one_of_several_workers() -> bool:
    """Whether this process has joined a cluster, as `MultiWorkerMirroredStrategy` does."""
    server = context()._collective_ops_server_def
    return server is not None and sum(len(job.tasks) for job in server.cluster.job) > 1
