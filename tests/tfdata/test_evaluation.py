"""The way that the docs advise for evaluation gives the figures of all examples, each once."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import liquid_tf

NUMBERS = np.arange(53.0)  # The pixels and the labels of `numbered`.


# Of the 53, the last batch has 3 examples, or 1, which leaves a replica's batch empty.
@pytest.mark.parametrize(("replicas", "batch_size"), [(1, 10), (2, 5), (2, 13)])
def test_keras_gives_the_true_loss_and_metrics(numbered, replicas, batch_size):
    arguments = {"batch_size": batch_size, "shuffle": False}
    if replicas == 1:
        strategy, dataset = tf.distribute.get_strategy(), liquid_tf.dataset(numbered, **arguments)
    else:
        strategy = tf.distribute.MirroredStrategy(["CPU:1", "CPU:2"])
        dataset = liquid_tf.distribute(strategy, numbered, **arguments)
    with strategy.scope():
        halve = keras.layers.Dense(1, kernel_initializer=keras.initializers.Constant(1 / 6))
        pool = keras.layers.GlobalAveragePooling2D()
        model = keras.Sequential([keras.Input((4, 4, 3)), pool, halve])
        model.compile(loss="mse", metrics=["mae"])
    expected = [np.mean((NUMBERS / 2) ** 2), np.mean(NUMBERS / 2)]
    assert model.evaluate(dataset, verbose=0) == pytest.approx(expected, rel=1e-5)
