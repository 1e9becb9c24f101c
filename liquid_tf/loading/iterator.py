"""An iterator for Python loops. TensorFlow's own spends a tenth of a fast batch on unpacking it."""

from typing import Any

import tensorflow as tf
from tensorflow.python.data.ops.iterator_ops import OwnedIterator
from tensorflow.python.eager.context import context
from tensorflow.python.ops.gen_dataset_ops import iterator_get_next


def is_flat(element_spec: Any) -> bool:
    return type(element_spec) is tuple and all(type(s) is tf.TensorSpec for s in element_spec)


class FlatIterator(OwnedIterator):
    """Over a dataset whose elements are flat. It is made eagerly."""

    def __init__(self, dataset: tf.data.Dataset) -> None:
        with tf.device(dataset._variant_tensor.device):
            super().__init__(dataset)
        specs = dataset.element_spec
        self._types = [spec.dtype.as_datatype_enum for spec in specs]
        self._shapes = [None if s.shape.rank is None else s.shape.as_list() for s in specs]

    def _next_internal(self) -> Any:
        state = context()
        if not state.executing_eagerly() or state.is_async():
            return super()._next_internal()
        return tuple(iterator_get_next(self._iterator_resource, self._types, self._shapes))
