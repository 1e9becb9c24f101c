"""Loads a small dataset over and over, each time from the bytes that are on disk by then."""

import tensorflow as tf

import liquid_tf


class Epochs:
    """A new iterator takes a tenth of a second to make, so one runs through all the epochs."""

    def __init__(self, folder, **arguments):
        batch_size = liquid_tf.info(folder, split=arguments.get("split")).length
        self.dataset = liquid_tf.dataset(folder, batch_size=batch_size, **arguments)
        options = tf.data.Options()
        options.experimental_optimization.inject_prefetch = False
        epochs = tf.data.Dataset.counter().flat_map(lambda _: self.dataset)
        self._batches, self._count = iter(epochs.with_options(options)), 0

    def next(self):
        """The whole split as one batch."""
        self._count += 1
        self.dataset._source.cursor.move(4 * self._count, 0)  # Past all that was read ahead.
        return next(self._batches)
