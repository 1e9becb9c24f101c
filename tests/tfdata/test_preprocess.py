import numpy as np
import pytest
import tensorflow as tf
from support import by_name, photo, pillow_pixels

import liquid_tf
from liquid_tf import CenterCrop
from liquid_tf import augment as A

NORMALIZE = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
EVERY_STEP = [
    A.RandomSolarize(200, p=1),
    A.RandomVerticalFlip(p=0),
    A.RandomApply([A.RandomVerticalFlip(p=1), A.RandomGrayscale(p=1)], p=1),
    A.GaussianBlur((3, 9), sigma=1.5),
]


def distance(a, b):
    assert (a.shape, a.dtype) == (b.shape, b.dtype)
    return np.abs(np.asarray(a).astype(float) - np.asarray(b).astype(float)).max()


@pytest.mark.parametrize(
    ("steps", "level"),
    [
        ({"dtype": "float32"}, 1),
        ({"augment": EVERY_STEP}, 1),
        ({"augment": [A.Normalize(**NORMALIZE, dtype="bfloat16")]}, 1 / 255 / 0.229),
    ],
)
def test_steps_after_the_crop_give_what_the_loader_gives(photos, mixed, steps, level):
    recipe = {"image_size": (30, 44), "crop": CenterCrop(resize=50), **steps}
    name, expected = by_name(mixed, **recipe).popitem()
    image = pillow_pixels(photos / name)
    assert distance(liquid_tf.preprocess(image, **recipe).numpy(), expected) == 0
    assert distance(liquid_tf.preprocess(image, **recipe, portable=True).numpy(), expected) <= level


def test_a_random_step_is_refused():
    with pytest.raises(ValueError, match="no random step, but got RandomErasing"):
        liquid_tf.preprocess(photo(9, 9), 8, augment=[A.Normalize(0.5, 0.5), A.RandomErasing()])


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic", "nearest"])
def test_portable_resizing_gives_the_engines_pixels(interpolation):
    random = np.random.RandomState(0)
    crops = [None, CenterCrop(fraction=0.7), CenterCrop(resize=31), CenterCrop(resize=(9, 70))]
    for number, crop in enumerate([*crops, "letterbox"] * 3):
        dtype = (np.uint8, np.uint16)[number % 2]
        size, target = random.randint(1, 120, 2), random.randint(1, 50, 2)
        image = random.choice([0, np.iinfo(dtype).max], (*size, 1 + number % 4)).astype(dtype)
        recipe = {"crop": crop, "antialias": number % 3 > 0, "interpolation": interpolation}
        found = liquid_tf.preprocess(image, target, **recipe, portable=True)
        assert distance(found, liquid_tf.preprocess(image, target, **recipe)) == 0


@pytest.mark.parametrize("portable", [False, True])
def test_only_a_portable_graph_is_free_of_our_ops(portable):
    recipe = {"image_size": 32, "crop": CenterCrop(resize=40), "dtype": "float32"}
    traced = tf.function(
        lambda image: liquid_tf.preprocess(image, **recipe, portable=portable), autograph=False
    ).get_concrete_function(tf.TensorSpec([None, None, 3], tf.uint8))
    assert ('op: "Liquid' not in str(traced.graph.as_graph_def())) == portable
    image = photo(90, 131)
    assert distance(traced(tf.constant(image)), liquid_tf.preprocess(image, **recipe)) == 0
