"""Trains a small classifier in plain JAX."""

import argparse
import itertools
import tempfile
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from shapes import convert_shapes

import liquid_tf


def new_weights(classes: int) -> list[jax.Array]:
    shapes: list[tuple[int, ...]] = [(3, 3, *pair) for pair in itertools.pairwise((3, 16, 32, 64))]
    shapes.append((64, classes))
    draw = jax.nn.initializers.lecun_uniform()
    return [draw(jax.random.key(number), shape) for number, shape in enumerate(shapes)]


@jax.jit
def logits_of(weights: list[jax.Array], images: jax.Array) -> jax.Array:
    x, layout = images / 127.5 - 1, ("NHWC", "HWIO", "NHWC")
    for kernel in weights[:-1]:
        x = jax.nn.relu(
            jax.lax.conv_general_dilated(x, kernel, (2, 2), "VALID", None, None, layout)
        )
    return x.max((1, 2)) @ weights[-1]


@jax.jit
def step(weights: Any, velocity: Any, images: jax.Array, labels: jax.Array) -> tuple[Any, Any]:
    def loss(weights: list[jax.Array]) -> jax.Array:
        logs = jax.nn.log_softmax(logits_of(weights, images))
        return -jnp.take_along_axis(logs, labels[:, None], 1).mean()

    velocity = jax.tree.map(lambda v, slope: 0.9 * v + slope, velocity, jax.grad(loss)(weights))
    return jax.tree.map(lambda w, v: w - 0.03 * v, weights, velocity), velocity


def main(data: Path, epochs: int) -> None:
    weights = new_weights(len(liquid_tf.info(data).class_names))
    velocity = jax.tree.map(jnp.zeros_like, weights)

    # With "drop" and "pad", all batches have one shape, so JAX compiles each function once.
    crop = liquid_tf.RandomResizedCrop(area=(0.6, 1))
    train = liquid_tf.Loader(
        data, framework="jax", image_size=32, crop=crop, flip=True, remainder="drop", seed=0
    )
    for _ in range(epochs):
        for images, labels in train:
            weights, velocity = step(weights, velocity, images, labels)

    val = liquid_tf.Loader(
        data, framework="jax", split="val", image_size=32, crop="center", remainder="pad"
    )
    right = total = 0.0
    for images, labels, counted in val:
        right += float((logits_of(weights, images).argmax(1) == labels) @ counted)
        total += float(counted.sum())
    print(f"validation accuracy: {right / total:.3f} on {total:.0f} examples")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="with splits train and val; by default, shapes")
    parser.add_argument("--epochs", type=int, default=8)
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(flags.data or convert_shapes(Path(scratch)), flags.epochs)
