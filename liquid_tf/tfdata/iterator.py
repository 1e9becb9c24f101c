"""Iterators: a quick one for the host, and one that delivers each batch to a GPU."""

import weakref
from collections.abc import Callable
from typing import Any, ClassVar

import tensorflow as tf

from liquid_tf.base import tf_compat


class HostIterator(tf_compat.OwnedIterator):
    """An eager iterator with a fast path for tuples, on which TensorFlow's own is 10% slower."""

    def __init__(self, dataset: tf.data.Dataset) -> None:
        super().__init__(dataset)
        specs, self._types = dataset.element_spec, None
        if type(specs) is tuple and all(type(spec) is tf.TensorSpec for spec in specs):
            self._types = [spec.dtype.as_datatype_enum for spec in specs]
            self._shapes = [None if s.shape.rank is None else s.shape.as_list() for s in specs]

    def _next_internal(self) -> Any:
        if self._types is None or not tf_compat.is_synchronous():
            return super()._next_internal()
        return tuple(
            tf.raw_ops.IteratorGetNext(
                iterator=self._iterator_resource,
                output_types=self._types,
                output_shapes=self._shapes,
            )
        )


class Delivery:
    """Turns an element of tickets into its batch."""

    living: ClassVar["weakref.WeakValueDictionary[int, Delivery]"] = weakref.WeakValueDictionary()

    def __init__(self, deliver: Callable[..., Any], ticket_spec: Any, element_spec: Any) -> None:
        self.deliver = deliver
        self.ticket_spec, self.element_spec = ticket_spec, element_spec
        self.living[id(self)] = self


class _Spec(tf.TypeSpec):
    """Lets a `tf.function`, `cond` or `while_loop` take an object of a delivery and its tickets."""

    def __init__(self, delivery: int, state_spec: Any) -> None:
        self._delivery, self._state_spec = Delivery.living[delivery], state_spec

    def _serialize(self) -> tuple[Any, ...]:
        return id(self._delivery), self._state_spec

    @property
    def _component_specs(self) -> Any:
        return self._state_spec

    def _to_components(self, value: Any) -> Any:
        return value.state

    def _from_components(self, state: Any) -> Any:
        return self.value_type(self._delivery, state)


class _Optional(tf.experimental.Optional):
    """TensorFlow's would copy the batch through the host's memory, or cannot hold it at all.

    Attributes:
        state: Whether there is a batch, and its tickets.
    """

    def __init__(self, delivery: Delivery, state: tuple[tf.Tensor, Any]) -> None:
        self._delivery, self.state = delivery, state

    def has_value(self, name: str | None = None) -> tf.Tensor:
        return self.state[0]

    def get_value(self, name: str | None = None) -> Any:
        return self._delivery.deliver(*self.state[1])

    @property
    def element_spec(self) -> Any:
        return self._delivery.element_spec

    @property
    def _type_spec(self) -> tf.TypeSpec:
        state_spec = (tf.TensorSpec([], tf.bool), self._delivery.ticket_spec)
        return _OptionalSpec(id(self._delivery), state_spec)


class _OptionalSpec(_Spec):
    value_type = _Optional


class GpuIterator(tf.data.Iterator):
    """No tf.data dataset on a GPU survives a transformation, so only tickets go through tf.data.

    Attributes:
        state: The iterator of those.
    """

    def __init__(self, delivery: Delivery, state: tf.data.Iterator) -> None:
        self._delivery, self.state = delivery, state
        tf_compat.add_to_checkpoints(self, state, "tickets")

    def __next__(self) -> Any:
        with tf.device("/CPU:0"):
            tickets = next(self.state)
        return self._delivery.deliver(*tickets)

    def get_next(self) -> Any:
        with tf.device("/CPU:0"):
            tickets = self.state.get_next()
        return self._delivery.deliver(*tickets)

    def get_next_as_optional(self) -> tf.experimental.Optional:
        def blank(spec: tf.TensorSpec) -> tf.Tensor:
            return tf.zeros([side or 0 for side in spec.shape], spec.dtype)

        spec = self._delivery.ticket_spec
        with tf.device("/CPU:0"):
            optional = self.state.get_next_as_optional()
            found = optional.has_value()
            tickets = tf.cond(found, optional.get_value, lambda: tf.nest.map_structure(blank, spec))
        return _Optional(self._delivery, (found, tickets))

    @property
    def element_spec(self) -> Any:
        return self._delivery.element_spec

    @property
    def _type_spec(self) -> tf.TypeSpec:
        return _IteratorSpec(id(self._delivery), tf.type_spec_from_value(self.state))


class _IteratorSpec(_Spec):
    value_type = GpuIterator


tf_compat.let_graphs_loop_over(GpuIterator)
