"""Lets Keras's `fit`, `evaluate` and `predict` take a `Loader`, on any back end.

Of Keras's public kinds of input, a generator has no length and no second pass, and a `PyDataset` is
shuffled and sharded by Keras. So a `Loader` gets an adapter of its own.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any

from liquid_tf.base import imports, tf_compat
from liquid_tf.base.errors import InputError
from liquid_tf.loading.request import Kind, as_batch, outputs_of

# Takes a loader, and whether PyTorch's images may be channels-first.
NewPass = Callable[[Any, bool], Iterator[Any]]


class _Adapter:
    """The methods of Keras's `DataAdapter`."""

    num_batches: int | None = None
    has_partial_batch = partial_batch_size = batch_size = None

    def __init__(self, loader: Any, new_pass: Callable[[bool], Iterator[Any]]) -> None:
        self._loader, self._new_pass, self._recipe = loader, new_pass, loader.opened.recipe
        self._outputs = outputs_of(self._recipe)
        if any(output.kind is Kind.ROW_SPLITS for output in self._outputs):
            raise InputError("Keras cannot take a ragged feature from a Loader. Leave it out.")
        self.num_batches = len(loader) if loader.opened.arguments.epochs else None
        self._first_state, self._pulled = loader.state_dict(), 0

    def _batches(self) -> Iterator[Any]:
        import keras

        channels_first = keras.config.image_data_format() == "channels_first"
        for batch in self._new_pass(channels_first):
            self._pulled += 1
            yield batch

    def on_epoch_begin(self) -> None:
        pass

    def on_epoch_end(self) -> None:
        """Keras first calls it after it has looked at a batch to build the model, if it has."""
        state, self._first_state = self._first_state, None
        if state and 0 < self._pulled != self.num_batches:
            self._loader.load_state_dict(state)

    def get_numpy_iterator(self) -> Iterator[Any]:
        return tf_compat.keras_input_utilities().get_numpy_iterator(self._batches())

    def get_jax_iterator(self, super_batch: int | None = None) -> Iterator[Any]:
        import jax.numpy

        utilities = tf_compat.keras_input_utilities()
        batches = utilities.get_jax_iterator(self._batches())
        if super_batch:
            return utilities.super_batch_iterator(batches, super_batch, stack_fn=jax.numpy.stack)
        return batches

    def get_torch_dataloader(self) -> Any:
        return tf_compat.keras_input_utilities().get_torch_dataloader(self._batches())

    def get_tf_dataset(self) -> Any:
        import tensorflow as tf

        specs = [
            tf.TensorSpec(output.batch_shape(self._recipe, None), output.dtype)
            for output in self._outputs
        ]
        signature = as_batch(self._recipe, self._outputs, specs, tf.RaggedTensorSpec)
        batches = tf.data.Dataset.from_generator(
            self.get_numpy_iterator, output_signature=signature
        )
        # The engine works ahead by itself. tf.data would begin epochs that Keras never uses.
        options = tf.data.Options()
        options.experimental_warm_start = options.experimental_optimization.inject_prefetch = False
        return batches.with_options(options)


def _adapter_for(new_pass: NewPass, loader: Any, given: dict[str, Any]) -> Any:
    for name in ("y", "sample_weight", "class_weight"):
        if given.get(name) is not None:
            raise InputError(
                f"Keras takes no {name}= beside a Loader. Choose the targets with features=, and "
                "weigh them with Targets(class_weight=)."
            )
    adapter_class = type("LoaderAdapter", (_Adapter, tf_compat.keras_adapter_class()), {})
    return adapter_class(loader, functools.partial(new_pass, loader))


@functools.cache
def accept(loader_class: type, new_pass: NewPass) -> None:
    """From now on, or from when the program imports Keras."""
    adapter_for = functools.partial(_adapter_for, new_pass)
    imports.when_imported("keras", lambda: tf_compat.add_keras_input(loader_class, adapter_for))
