"""Examples with every kind of part, whose values say where in the image they came from."""

import numpy as np
from support import photo

import liquid_tf
from liquid_tf import Image, Map, Points
from liquid_tf import augment as A

SIZES = [(70, 90), (66, 131), (90, 70), (31, 40), (70, 90)]
NAMES = ["nose", "left_eye", "right_eye"]
WARPS = [A.RandomAffine(25, translate=(0.1, 0.1), scale=(0.8, 1.3)), A.RandomVerticalFlip()]
GEOMETRIES = {
    "crop": {"image_size": 48, "crop": "random", "flip": True},
    "resized": {"image_size": (40, 56), "crop": "random_resized", "flip": True},
    "letterbox": {"image_size": 64, "crop": "letterbox", "flip": "always"},
    "center": {"image_size": 32, "crop": liquid_tf.CenterCrop(resize=45)},
    "warps": {"image_size": 48, "crop": "random", "augment": [*WARPS, A.RandomRot90()]},
}


def places(height, width):
    """The x and y of each pixel's middle."""
    return np.dstack(np.indices((height, width))[::-1]).astype(np.float32) + np.float32(0.5)


def enlarged(pixels, scale):
    return pixels.repeat(scale, axis=-3).repeat(scale, axis=-2)


def example(number):
    """The arguments of `Writer.write`. The nose of each box lies at its middle."""
    height, width = SIZES[number % len(SIZES)]
    image, random = photo(height, width, seed=number), np.random.RandomState(number)
    middles = random.uniform(4, [width - 4, height - 4], (number + 1, 2))
    joints = [[[x, y, 2], [x + 2, y - 1, 1], [x - 2, y - 1, 2]] for x, y in middles]
    features = {
        "twin": Image(image),
        "large": Image(enlarged(image, 2), target=True),
        "floats": Image(image.astype(np.float32)),
        "where": Map(places(height, width)),
        "ids": Map(image[..., 0], fill=7),
        "depth": Map(image[..., :1].astype(np.float16)),
        "joints": Points(joints, names=NAMES),
        "dots": Points(middles, pairs=()),
    }
    boxes = {"boxes": np.hstack([middles - 3, middles + 3]), "labels": [0] * len(middles)}
    label = [number % 3, 3]
    return {
        "image": image,
        "mask": image[..., 0],
        "boxes": boxes,
        "label": label,
        "features": features,
    }


def write(folder, examples, mix="dense:0.4,packed:0.4,raw:0.2", **options):
    with liquid_tf.Writer(folder, mix=mix, **options) as writer:
        for each in examples:
            writer.write(**each)
    return folder


def load(source, *names, **arguments):
    """The first batch, as a dict. It has every example, unless the arguments say otherwise."""
    arguments = {"shuffle": False, "seed": 3, "features": {n: n for n in names}, **arguments}
    return next(iter(liquid_tf.Loader(source, **arguments)))
