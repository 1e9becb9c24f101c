"""The capability `parts`: its golden datasets, its records, and its manifest."""

import hashlib
from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf
from converting import contents
from golden_inputs import GOLDEN, with_parts
from support import records_of
from typed_parts import load

import liquid_tf
from liquid_tf.storage.manifest import parse_manifest, read_manifest
from liquid_tf.storage.verify import find_damage

PARTS, REAL_LABELS = GOLDEN.parent / "v2/parts", GOLDEN.parent / "v2/real_labels"


def assert_same_bits(found, expected):
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    assert found.tobytes() == expected.tobytes()


def test_no_golden_byte_of_parts_has_changed():
    files = [sorted(contents(folder).items()) for folder in (PARTS, REAL_LABELS)]
    assert (
        hashlib.sha256(repr(files).encode()).hexdigest()
        == "50c233bccd5a139a1a8d2163b3e93cb69171b1d7e472719d5b9e415e9eb50a70"
    )


def test_the_golden_dataset_with_parts_opens_whole():
    manifest = read_manifest(PARTS)
    assert "parts" in manifest.capabilities
    assert list(find_damage(PARTS, manifest)) == []
    names = {name: name for name in with_parts(0)}
    loader = liquid_tf.Loader(PARTS, features=names, batch_size=None, shuffle=False)
    for number, loaded, stored in zip(range(3), loader, liquid_tf.Examples(PARTS), strict=True):
        assert loaded.pop("label").tolist() == [number > 0, number > 1]
        for name, expected in with_parts(number).items():
            assert_same_bits(stored[name], expected)
            if name != "label":
                assert_same_bits(loaded[name], expected)


def test_the_golden_dataset_keeps_its_fills_and_its_pairs():
    batch = load(PARTS, "ids", "disparity", image_size=66, crop="letterbox")
    assert (batch["ids"][:, 0] == 9).all() and np.isnan(batch["disparity"][:, 0]).all()
    flipped = load(PARTS, "joints", image_size=(11, 66), flip="always")["joints"][2]
    np.testing.assert_array_equal(flipped[..., 0], 66 - with_parts(2)["joints"][:, [0, 2, 1], 0])


def test_the_golden_dataset_with_real_labels_opens_whole():
    batch = load(REAL_LABELS, "image", "label")
    assert batch["label"].tolist() == [[0.25, -3], [1.25, -3]]
    assert batch["image"].ravel().tolist() == [0.5] * 4 + [1.5] * 4


def test_plain_tf_data_reads_every_part():
    wanted = {
        "pixels/large": tf.io.FixedLenFeature([], tf.string),
        "pixels/disparity": tf.io.FixedLenFeature([], tf.string),
        "points/joints": tf.io.VarLenFeature(tf.float32),
        "features/label": tf.io.VarLenFeature(tf.int64),
    }
    *_, last = records_of(PARTS)
    parsed, expected = tf.io.parse_single_example(last, wanted), with_parts(2)
    assert_same_bits(liquid_tf.decode(parsed["pixels/large"]).numpy(), expected["large"])
    halves = liquid_tf.decode(parsed["pixels/disparity"], dtype=tf.uint16)
    assert_same_bits(tf.bitcast(halves, tf.float32).numpy(), expected["disparity"][..., 0])
    assert_same_bits(parsed["points/joints"].values.numpy(), expected["joints"].ravel())
    assert parsed["features/label"].values.numpy().tolist() == [0, 1]


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("ids", {"fill": "nan"}),
        ("ids", {"fill": "none"}),
        ("ids", {"dtype": "int64"}),
        ("ids", {"name": "large"}),
        ("ids", {"kind": "boxes"}),
        ("large", {"scale": 0}),
        ("disparity", {"channels": 9}),
        ("joints", {"pairs": ((1, 3),)}),
        ("joints", {"count": None}),
    ],
)
def test_an_impossible_part_is_refused_though_the_checksum_holds(name, change):
    manifest = read_manifest(PARTS)
    parts = [replace(p, **change) if p.name == name else p for p in manifest.schema.extra_parts]
    forged = replace(manifest, schema=replace(manifest.schema, extra_parts=tuple(parts)))
    with pytest.raises(liquid_tf.DamageError, match="malformed"):
        parse_manifest(forged.to_json().encode(), PARTS)
