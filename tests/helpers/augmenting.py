"""Loads images that a test has made, with transforms, and recipes that reach every operation."""

import numpy as np

import liquid_tf
from liquid_tf import augment as A

NORMALIZE = A.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))

# For RGB images with labels.
CLASSIFYING = {
    "policies": [
        A.RandAugment(2, 9),
        A.TrivialAugmentWide(interpolation="bilinear", fill=128),
        NORMALIZE,
        A.RandomErasing(0.5, value="random"),
        A.RandomChoice([A.MixUp(alpha=0.8), A.CutMix(alpha=1.0)]),
    ],
    "colour": [
        A.RandomApply([A.ColorJitter(0.4, 0.4, 0.2, 0.1)], p=0.8),
        A.RandomGrayscale(0.2),
        A.GaussianBlur((5, 9)),
        A.RandomSolarize(128),
        A.Normalize(0.5, 0.25, dtype="bfloat16"),
    ],
    "samples": [A.RandomErasing(value="random"), A.MixUp(), A.RandomErasing(value=(1, 2, 3))],
}
# For any samples, with masks and boxes.
MOVING = [
    A.RandomVerticalFlip(),
    A.RandomAffine(20, (0.1, 0.1), (0.8, 1.2), 5, interpolation="bilinear", fill=9),
    A.RandomRotation(30),
    A.Normalize(0.5, 0.25, dtype="float16"),
    A.RandomErasing(),
]


def write(folder, images, **each):
    """Image n has the label n, and item n of every other list."""
    with liquid_tf.Writer(folder, mix="packed") as writer:
        for n, image in enumerate(images):
            writer.write(image, label=n, **{name: values[n] for name, values in each.items()})
    return folder


def load(folder, *transforms, epochs=1, **arguments):
    """Each feature of all batches, joined. By default, it is the images in their stored order."""
    defaults = {"features": "image", "shuffle": False, "seed": 0, "device": "cpu"}
    batches = liquid_tf.Loader(folder, augment=transforms, epochs=epochs, **defaults | arguments)

    def joined(parts):
        if isinstance(parts[0], dict):
            return {key: joined([each[key] for each in parts]) for key in parts[0]}
        if isinstance(parts[0], tuple):
            return tuple(map(joined, zip(*parts, strict=True)))
        return np.concatenate(parts)

    return joined(list(batches))
