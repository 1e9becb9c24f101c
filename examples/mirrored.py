"""Trains with MirroredStrategy. Each replica decodes its own share, on its own device."""

import argparse

import keras
import tensorflow as tf
from classify import classifier

import liquid_tf


def devices() -> list[str]:
    """All GPUs, or without any, two logical CPUs that stand in for them."""
    if tf.config.list_physical_devices("GPU"):
        return [device.name for device in tf.config.list_logical_devices("GPU")]
    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 3)
    return ["/CPU:1", "/CPU:2"]


def main(data: str, epochs: int) -> None:
    strategy = tf.distribute.MirroredStrategy(devices())
    keras.utils.set_random_seed(0)
    # Dropping the remainder gives every replica a full batch at every step.
    train = liquid_tf.distribute(
        strategy, data, batch_size=16, remainder="drop", image_size=(64, 64), seed=0
    )
    with strategy.scope():
        model = classifier(len(liquid_tf.info(data).class_names))
    history = model.fit(
        train, epochs=epochs, callbacks=[liquid_tf.Callback(train)], shuffle=False, verbose=2
    )
    print(f"steps: {model.optimizer.iterations.numpy()}, loss: {history.history['loss'][-1]:.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="a converted dataset of RGB images with labels")
    parser.add_argument("--epochs", type=int, default=3)
    main(**vars(parser.parse_args()))
