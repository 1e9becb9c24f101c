"""Datasets of every format version open whole. The files in golden/ are never made again."""

import numpy as np
from support import ROOT, batches, labels

import liquid_tf
from liquid_tf.storage.manifest import read_manifest
from liquid_tf.storage.verify import find_damage

GOLDEN = ROOT / "tests/golden/v1"


def pixels(number, channels=3, dtype=np.uint8):
    y, x, c = np.indices((66 + number, 70, channels))
    return (
        (x * 3 + y * y // 16 + (x * y * 7 + number) % 5 + c * 40)
        * (y > 9)
        * np.dtype(dtype).itemsize ** 7
    ).astype(dtype)


def mask(number):
    return (np.indices((66 + number, 70, 1)).sum(axis=0) // 30).astype(np.uint8)


def test_version_1_with_every_format_and_feature():
    folder = GOLDEN / "rgb8"
    info = liquid_tf.info(folder)
    assert (info.splits, info.class_names) == ({"train": 4, "val": 1}, ["a", "b", "é"])
    assert info.mix == dict.fromkeys(["source", "dense", "packed", "raw"], 0.25)
    assert list(find_damage(folder, read_manifest(folder))) == []
    arguments = {
        "batch_size": None,
        "shuffle": False,
        "features": ("image", "mask", "boxes", "label", "name"),
    }
    examples = batches(folder, **arguments) + batches(folder, split="val", **arguments)
    for number, (image, ids, boxes, label, name) in zip(range(5), examples, strict=True):
        np.testing.assert_array_equal(image, pixels(number), strict=True)
        np.testing.assert_array_equal(ids, mask(number), strict=True)
        assert boxes["boxes"].tolist() == [[1, 2, 30.5, 40]] * number
        assert (boxes["labels"].tolist(), label, name) == (
            [1] * number,
            number % 3,
            b"%d.png" % number,
        )
    (drawn,) = batches(folder, features="name", sampling="weighted", shuffle=False)
    assert drawn.tolist() == [b"1.png", b"3.png", b"3.png", b"3.png"]


def test_version_1_with_deep_samples():
    for number, image in zip(
        range(2), batches(GOLDEN / "deep", batch_size=None, shuffle=False), strict=True
    ):
        np.testing.assert_array_equal(image, pixels(number, 2, np.uint16), strict=True)


def test_version_1_with_crowds_categories_and_further_features():
    folder = GOLDEN / "further"
    info = liquid_tf.info(folder)
    assert (info.category_ids, info.category_labels) == ([3, 90], {3: 0, 90: 1})
    assert list(find_damage(folder, read_manifest(folder))) == []
    names = ("boxes", "iscrowd", "id", "time", "pose", "note", "points")
    ((boxes, iscrowd, id, time, pose, note, points),) = liquid_tf.dataset(
        folder, features=names, shuffle=False
    )
    assert boxes["labels"].numpy().tolist() == [[-1, -1], [1, 0]]
    assert iscrowd.numpy().tolist() == [[-1, -1], [0, 1]]
    assert id.numpy().tolist() == [-(2**40), 7]
    assert time.numpy().tolist() == [0.1, 1e100]
    assert pose.numpy().tolist() == [[0.5, 1], [2, 3]]
    assert note.numpy().tolist() == [b"", "é".encode()]
    assert points.to_list() == [[], [[1, 65535], [3, 4]]]


def test_a_seed_keeps_its_order(numbered):
    def mix(key, value):
        x = (key + (value + 1) * 0x9E3779B97F4A7C15) % 2**64
        x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
        return x ^ x >> 31

    def shuffled(position, key=mix(mix(mix(0, 0), 42), 0)):  # noqa: B008
        for round in range(8):
            position = position % 8 * 8 + (position // 8 ^ mix(key, position % 8 * 8 + round)) % 8
        return position if position < 53 else shuffled(position)

    assert labels(liquid_tf.dataset(numbered, batch_size=53, seed=42)) == [
        list(map(shuffled, range(53)))
    ]
