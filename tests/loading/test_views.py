import numpy as np
import pytest
from support import assert_same, records_of

import liquid_tf
from liquid_tf import CenterCrop, Loader, View
from liquid_tf import augment as A

JITTERED = {"image_size": 24, "crop": "random_resized", "flip": True}
TARGETS = ("image", "mask", "boxes")


def test_each_view_is_what_its_arguments_give_alone(annotated):
    each = [
        {**JITTERED, "augment": [A.RandomRotation(30)]},
        {"image_size": (20, 31), "crop": CenterCrop(resize=60), "flip": "always"},
        {"image_size": 40, "crop": "letterbox", "augment": [A.RandomVerticalFlip(p=1)]},
        {"image_size": 9, "crop": CenterCrop(fraction=0.2)},
    ]
    normalize = [A.Normalize(0.5, 0.5)]
    shared = {"features": TARGETS, "batch_size": 7, "seed": 2, "interpolation": "bicubic"}
    together = list(Loader(annotated, views=[View(**v) for v in each], augment=normalize, **shared))
    for number, own in enumerate(each):
        alone = Loader(annotated, **own | {"augment": own.get("augment", []) + normalize}, **shared)
        assert_same([tuple(part[number] for part in batch) for batch in together], list(alone))


def test_equal_views_draw_their_own_crops_and_augmentation(mixed):
    for view in (View(**JITTERED), View(image_size=24, augment=[A.ColorJitter(0.9)])):
        (((first, second), _),) = Loader(mixed, views=[view] * 2, seed=0)
        assert all((a != b).any() for a, b in zip(first, second, strict=True))


def test_always_mirrors_every_image(mixed):
    views = [View(image_size=16), View(image_size=16, flip="always")]
    (((plain, mirrored), weights),) = Loader(mixed, views=views, features="image", remainder="pad")
    np.testing.assert_array_equal(mirrored, plain[:, :, ::-1])
    assert weights.sum() == 23


def test_more_views_read_no_more(mixed):
    def bytes_read(views):
        loader = Loader(mixed, views=[View(image_size=16)] * views, shuffle=False)
        stream = iter(loader)
        next(stream)
        return loader.opened.engine.totals().bytes_read

    assert 0 < bytes_read(64) < 8 * bytes_read(1)  # The engine reads a varying way ahead.


def test_dataset_and_interleave_give_views_with_known_shapes(mixed):
    arguments = {"views": [View(**JITTERED), View(image_size=8)], "batch_size": 23, "seed": 1}
    dataset = liquid_tf.dataset(mixed, shuffle=False, **arguments)
    assert [spec.shape for spec in dataset.element_spec[0]] == [(23, 24, 24, 3), (23, 8, 8, 3)]
    expected = list(Loader(mixed, shuffle=False, **arguments))
    assert_same(list(dataset.as_numpy_iterator()), expected)
    decoded = records_of(mixed).apply(liquid_tf.interleave(mixed, **arguments))
    assert [each.shape for each in next(iter(decoded))[0]] == [(23, 24, 24, 3), (23, 8, 8, 3)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"views": []}, "from 1 to 64 views"),
        ({"views": View(image_size=8)}, "a list of liquid_tf.View"),
        ({"views": [View()]}, "The images differ in size"),
        ({"image_size": 8}, "each View has its own image_size"),
        (
            {"features": ("image", "label"), "augment": [A.MixUp()]},
            "MixUp cannot be used with views",
        ),
        ({"targets": liquid_tf.Targets(class_weight={1: 2})}, "cannot weigh the pixels"),
    ],
)
def test_what_makes_no_sense_with_views_is_refused(annotated, arguments, message):
    with pytest.raises(ValueError, match=message):
        Loader(annotated, **{"views": [View(image_size=8)] * 2, **arguments})
