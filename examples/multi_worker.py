"""Trains with MultiWorkerMirroredStrategy. Run it on each worker, with TF_CONFIG set.

Keras 3's `fit` does not work under this strategy, so the loop is written out.
"""

import argparse
from typing import Any

import keras
import tensorflow as tf
from classify import classifier

import liquid_tf

BATCH = 16  # For each replica.


def main(data: str, epochs: int) -> None:
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    # With padding, every example counts once and all workers take the same number of steps.
    train = liquid_tf.distribute(
        strategy, data, batch_size=BATCH, remainder="pad", image_size=(64, 64), seed=0
    )
    with strategy.scope():
        model = classifier(len(liquid_tf.info(data).class_names))
        model.optimizer.build(model.trainable_variables)

    def replica_step(images: tf.Tensor, labels: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            losses = keras.losses.sparse_categorical_crossentropy(labels, model(images))
            loss = tf.nn.compute_average_loss(losses, weights)
        model.optimizer.apply(tape.gradient(loss, model.trainable_variables))
        return tf.reduce_sum(weights)

    @tf.function
    def step(batch: Any) -> tf.Tensor:
        return strategy.reduce("SUM", strategy.run(replica_step, batch), axis=None)

    for epoch in range(epochs):
        batches = iter(train)
        examples = sum(int(step(next(batches))) for _ in range(train.cardinality))
        print(f"epoch {epoch}: {examples} examples on all workers")
    print(f"sum of weights: {sum(w.sum() for w in model.get_weights()):.6f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="a converted dataset of RGB images with labels")
    parser.add_argument("--epochs", type=int, default=2)
    main(**vars(parser.parse_args()))
