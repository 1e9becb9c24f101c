"""Further numbers, strings and arrays, and crowd flags, from `Writer` to the batch."""

import numpy as np
import pytest
import tensorflow as tf
from support import assert_same, batches

import liquid_tf
from liquid_tf.storage.schema import Example, Schema, with_annotations

PIXELS = np.zeros((20, 40, 3), np.uint8)


def features(n):
    return {
        "id": 2**62 + n,
        "height": 1.7e9 + n / 8,  # The index has a field of this name.
        "âge du chat/%s": np.int8(-n),
        "seen": n % 2 == 0,
        "depth": np.full((2, 3), n / 4, ">f4"),
        "half": tf.constant([n, np.nan], tf.float16),
        "caption": "é" * n,
        "blob": bytes([n, 0, 0]),
        "points": np.full((n % 3, 2), 60_000 + n, np.uint16),
        "tags": ["", f"t{n}\0"][: n % 3],
    }


def expected(name, numbers):
    values = [features(n)[name] for n in numbers]
    if name in ("caption", "blob", "tags"):
        return np.array(
            tf.nest.map_structure(tf.compat.as_bytes, values) if name != "tags" else values,
            object,
        )
    return np.array(values).astype(np.array(values).dtype.name)


FIXED = ("id", "height", "âge du chat/%s", "seen", "depth", "half")


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """Example n has n % 4 boxes, 10 pixels wide and side by side. The odd ones are crowds."""
    folder = tmp_path_factory.mktemp("features")
    with liquid_tf.Writer(folder) as writer:
        for n in range(7):
            own = range(n % 4)
            boxes = {"boxes": [[10 * i, 0, 10 * i + 10, 9] for i in own], "labels": list(own)}
            if n != 4:
                boxes["iscrowd"] = [i % 2 for i in own]
            writer.write(PIXELS, label=n, boxes=boxes, features=features(n))
    return folder


def test_features_stay_with_their_example_and_keep_their_type(stored):
    names = (*FIXED, "caption", "blob")
    found = batches(stored, features=("label", *names), batch_size=3, seed=1)
    assert sorted(np.concatenate([batch[0] for batch in found])) == list(range(7))
    for numbers, *values in found:
        assert_same(values, [expected(name, numbers.tolist()) for name in names])


def test_arrays_of_unequal_length_are_ragged(stored):
    arguments = {"features": ("points", "tags"), "shuffle": False}
    dataset = liquid_tf.dataset(stored, batch_size=4, remainder="drop", **arguments)
    ((points, tags),) = dataset
    assert (points.dtype, dataset.element_spec[0].shape[1:]) == (tf.uint16, [None, 2])
    assert points.to_list() == [[], [[60_001] * 2], [[60_002] * 2] * 2, []]
    assert tags.to_list() == [[], [b""], [b"", b"t2\0"], []]
    single = batches(stored, batch_size=None, **arguments)
    assert_same([each[0] for each in single], [features(n)["points"] for n in range(7)])


def test_plain_tf_data_parses_them(stored):
    wanted = {
        "features/id": tf.io.FixedLenFeature([], tf.int64),
        "features/depth": tf.io.FixedLenFeature([2, 3], tf.float32),
        "features/height": tf.io.FixedLenFeature([], tf.string),
        "features/tags": tf.io.RaggedFeature(tf.string),
        "iscrowd": tf.io.RaggedFeature(tf.int64),
    }
    record = list(tf.data.TFRecordDataset(stored / "train-00000.tfrecord"))[2]
    parsed = tf.io.parse_single_example(record, wanted)
    assert parsed["features/id"].numpy() == 2**62 + 2
    assert parsed["features/depth"].numpy().tolist() == [[0.5] * 3] * 2
    assert tf.io.decode_raw(parsed["features/height"], tf.float64).numpy() == [1.7e9 + 0.25]
    assert parsed["features/tags"].numpy().tolist() == [b"", b"t2\0"]
    assert parsed["iscrowd"].numpy().tolist() == [0, 1]


def test_interleave_gives_the_same(stored):
    arguments = {"features": ("image", "iscrowd", *FIXED), "batch_size": 4}
    wanted = batches(stored, shuffle=False, **arguments)
    records = tf.data.TFRecordDataset(stored / "train-00000.tfrecord")
    assert_same(
        records.apply(liquid_tf.interleave(stored, **arguments)).as_numpy_iterator(), wanted
    )


def test_iscrowd_stays_in_step_with_the_boxes_that_a_crop_leaves(stored):
    crop = {"image_size": 20, "crop": liquid_tf.CenterCrop(fraction=1)}  # Columns 10 to 30.
    ((boxes, iscrowd),) = batches(stored, features=("boxes", "iscrowd"), shuffle=False, **crop)
    assert set(boxes) == {"boxes", "labels"}
    assert boxes["labels"][:5].tolist() == [[-1, -1], [-1, -1], [1, -1], [1, 2], [-1, -1]]
    assert iscrowd[:5].tolist() == [[-1, -1], [-1, -1], [1, -1], [1, 0], [-1, -1]]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"n": 0.5}, "'n' of second has the value 0.5, but the dataset stores it as int64"),
        ({"n": np.uint64(2**63)}, "has the value 9223372036854775808"),
        ({"n": float("nan")}, "has the value nan"),
        ({"n": "1"}, "'n' of second is string, but earlier examples have int64"),
        ({"n": [1]}, r"is int64\[1\], but earlier examples have int64\."),
        ({"n": []}, "but earlier examples have int64"),
        ({"xy": [[1, 2, 3]]}, r"is int64\[1, 3\], but earlier examples have float32\[1, 2\]"),
        ({"xy": [[0.1, 0]]}, "has the value 0.1, but the dataset stores it as float32"),
        ({"xy": [[1, 2], [3]]}, "rows of one length"),
        ({"n": None}, "must be a real number"),
        ({"n": ["a", 1]}, "must be a real number"),
        ({"n": 2**64}, "must be a real number"),
        ({"n": 1j}, "must be a real number"),
        ({"more": 1}, "second has the feature 'more', which earlier examples lack"),
        ({"label": 1}, "a feature called 'label'"),
        ({3: 1}, "a feature called 3"),
    ],
)
def test_a_feature_that_disagrees_is_refused_and_the_writer_goes_on(tmp_path, given, message):
    first = {"n": 1, "xy": np.ones((1, 2), np.float32)}
    with liquid_tf.Writer(tmp_path) as writer:
        writer.write(PIXELS, features=first)
        with pytest.raises(ValueError, match=message):
            writer.write(PIXELS, name="second", features=first | given)
        with pytest.raises(ValueError, match="lacks the feature 'n'"):
            writer.write(PIXELS)
        writer.write(PIXELS, features={"n": 2.0, "xy": [[3, 0.5]]})
    assert liquid_tf.info(tmp_path).features == ("image", "name", "n", "xy")


def test_values_are_copied_and_cast_without_loss(tmp_path):
    buffer = np.ones(2, np.float32)
    with liquid_tf.Writer(tmp_path) as writer:
        writer.write(PIXELS, features={"n": 1, "xy": buffer})
        buffer[:] = 0
        writer.write(PIXELS, features={"n": 2.0, "xy": [3, 0.5]})
    assert_same(
        batches(tmp_path, features=("n", "xy"), shuffle=False),
        [np.array([1, 2]), np.array([[1, 1], [3, 0.5]], np.float32)],
    )


def test_a_listing_takes_the_type_that_holds_every_example():
    given = [{"x": 1, "y": []}, {"x": 0.5, "y": [[True, False]]}, {"x": 2, "y": []}]
    examples = [Example(str(n), PIXELS, features=each) for n, each in enumerate(given)]
    schema = with_annotations(Schema(3, "uint8"), examples)
    assert [each.kind for each in schema.extra_features] == ["float64", "bool[any, 2]"]
    with pytest.raises(ValueError, match="late has the feature 'x'"):
        with_annotations(schema, [Example("0", PIXELS), Example("late", PIXELS, features={"x": 1})])
    stored = with_annotations(schema, examples[:1])
    with pytest.raises(ValueError, match="stores it as int64"):
        with_annotations(schema, examples, stored)


@pytest.mark.parametrize("flags", [[2], [0, 1], [], ["1"], 1])
def test_iscrowd_needs_a_flag_for_each_box(tmp_path, flags):
    boxes = {"boxes": [[0, 0, 1, 1]], "labels": [0], "iscrowd": flags}
    with pytest.raises(ValueError, match="0 or 1 for each"), liquid_tf.Writer(tmp_path) as writer:
        writer.write(PIXELS, boxes=boxes)
