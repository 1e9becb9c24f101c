"""Datasets of every format version open whole. The files in golden/ are never made again."""

import hashlib

import numpy as np
import pytest
import tensorflow as tf
from golden_inputs import GOLDEN, PLAIN, annotations, mask, pixels, small
from support import batches, labels, pillow_pixels

import liquid_tf
from liquid_tf.storage.manifest import read_manifest
from liquid_tf.storage.verify import find_damage


def test_no_golden_byte_has_changed():
    """If this fails, restore the files. A new format version gets a folder of its own."""
    digest = hashlib.sha256()
    for name in sorted(str(path.relative_to(GOLDEN)) for path in GOLDEN.glob("*/*")):
        digest.update(name.encode() + hashlib.sha256((GOLDEN / name).read_bytes()).digest())
    assert digest.hexdigest() == "40628b8603ba47feabf648bf7a99214cf881c5621c3722c3e1efbb63283b29fd"


@pytest.mark.parametrize("name", ["whole", "rgb8", "deep", "further", *PLAIN])
def test_version_1_is_sound(name):
    assert list(find_damage(GOLDEN / name, read_manifest(GOLDEN / name))) == []


def test_the_whole_dataset_has_every_kind_of_image_for_plain_tf_data():
    shards = sorted(map(str, (GOLDEN / "whole").glob("train-*.tfrecord")))
    found = {}
    for record in tf.data.TFRecordDataset(shards).as_numpy_iterator():
        features = tf.train.Example.FromString(record).features.feature
        found[features["number"].int64_list.value[0]] = (
            features["image/format"].bytes_list.value[0],
            features["image/encoded"].bytes_list.value[0][:3],
            features["image/orientation"].int64_list.value[0],
        )
    jpeg, png = b"\xff\xd8\xff", b"\x89PN"
    assert [found[number] for number in range(9)] == [
        *((b"source", *kind) for kind in ((jpeg, 1), (jpeg, 6), (png, 1), (png, 5))),
        *((format, b"LQT", 1) for format in (b"dense", b"packed", b"raw", b"dense", b"dense")),
    ]


@pytest.mark.parametrize(("split", "numbers"), [("train", range(9)), ("val", [9])])
def test_version_1_with_everything_in_one_dataset(split, numbers):
    """Examples 7 and 8 were appended."""
    info = liquid_tf.info(folder := GOLDEN / "whole")
    assert (info.splits, info.class_names) == ({"train": 9, "val": 1}, ["a", "b", "é"])
    examples = batches(folder, split=split, batch_size=None, shuffle=False, features=info.features)
    for number, example in zip(numbers, examples, strict=True):
        found, given = dict(zip(info.features, example, strict=True)), annotations(number)
        image = pillow_pixels(GOLDEN / f"jpegs/{number}.jpg") if number < 2 else pixels(number)
        np.testing.assert_array_equal(found.pop("image"), image, strict=True)
        np.testing.assert_array_equal(found.pop("mask"), mask(number), strict=True)
        boxes = {**found.pop("boxes"), "iscrowd": found.pop("iscrowd")}
        assert {key: values.tolist() for key, values in boxes.items()} == given["boxes"]
        assert (found.pop("name").decode(), found.pop("label")) == (given["name"], given["label"])
        further = given["features"]
        assert found.pop("note").decode() == further.pop("note")
        assert [tag.decode() for tag in found.pop("tags")] == further.pop("tags")
        assert found.keys() == further.keys()
        for name, value in further.items():
            np.testing.assert_array_equal(found[name], value, strict=True)


def test_version_1_with_weights():
    """They are 1 for examples 4, 7 and 8, 5 for example 6, and otherwise 0."""
    drawn = batches(GOLDEN / "whole", features="name", sampling="weighted", seed=0, epochs=40)
    names, counts = np.unique(np.concatenate(drawn), return_counts=True)
    assert [name.decode() for name in names] == ["é/4", "é/6", "é/7", "é/8"]
    np.testing.assert_allclose(counts / 45, [1, 5, 1, 1], atol=0.5)


@pytest.mark.parametrize("name", PLAIN)
def test_version_1_with_other_channels_and_depths(name):
    channels, dtype, formats = PLAIN[name]
    info = liquid_tf.info(GOLDEN / name)
    assert info.mix == dict.fromkeys(formats, 1 / len(formats))
    examples = batches(GOLDEN / name, batch_size=None, shuffle=False, features=info.features)
    for number, (image, *others) in zip(range(len(formats)), examples, strict=True):
        np.testing.assert_array_equal(image, small(number, channels, dtype), strict=True)
        if name == "grey16":
            np.testing.assert_array_equal(others[0], image[::-1], strict=True)


def test_version_1_without_the_optional_keys():
    folder = GOLDEN / "rgb8"
    info = liquid_tf.info(folder)
    assert (info.splits, info.class_names) == ({"train": 4, "val": 1}, ["a", "b", "é"])
    assert info.mix == dict.fromkeys(["source", "dense", "packed", "raw"], 0.25)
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
