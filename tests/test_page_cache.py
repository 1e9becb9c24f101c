"""From the page cache, an image is read only when it is decoded."""

import os
import shutil

import numpy as np
import pytest
import tensorflow as tf
from support import assert_same, batches, photo

import liquid_tf
from liquid_tf import native

SHARD = "train-00000.tfrecord"
CROPS = {"image_size": 70, "crop": "random", "flip": True, "seed": 0, "batch_size": 4}


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    with liquid_tf.Writer(folder, mix="packed:0.4,dense:0.3,raw:0.3") as writer:
        for number in range(12):
            image = photo(150, 140, seed=number)
            writer.write(image, mask=image[..., 0] // 64, name=f"{number}.png")
    return folder


def warmed(folder, **arguments):
    """A dataset whose reader has seen that reads do not block, and the passes that this took."""
    dataset = liquid_tf.dataset(folder, device="cpu", **arguments)
    for passes in range(1, 500):
        list(dataset)
        fetched = dataset._source.fetch(tf.constant(0, tf.int64), tf.constant(0, tf.int64))
        if native.UNREAD in fetched.pixels["image"].slots[:, 0].numpy():
            return dataset, passes
    pytest.fail("No read was left to the decoder.")


def test_batches_equal_those_that_are_read_ahead(stored):
    dataset, passes = warmed(stored, **CROPS)
    ahead = {"epochs": passes + 1, "start_step": 3 * passes}
    expected = batches(stored, options=liquid_tf.Options(max_read_rate=1e12), **ahead, **CROPS)
    assert_same(dataset.as_numpy_iterator(), expected)


@pytest.mark.parametrize("cause", ["fails its checksum", "is cut off"])
def test_damage_to_the_bands_is_named(stored, tmp_path, cause):
    folder = shutil.copytree(stored, tmp_path / "copy")
    dataset, _ = warmed(folder, batch_size=4, shuffle=False)
    sound = list(dataset.as_numpy_iterator())
    with (folder / SHARD).open("r+b") as shard:
        at = shard.seek(-5, os.SEEK_END)  # The last byte of the last mask.
        other = np.invert(np.frombuffer(shard.read(1), np.uint8)).tobytes()
        shard.truncate(at) if cause == "is cut off" else os.pwrite(shard.fileno(), other, at)
    with pytest.raises(tf.errors.DataLossError, match=rf"{SHARD}: record 11 \(11.png\) {cause}"):
        for _ in range(3):  # A pass may have been read ahead, before the damage.
            assert_same(dataset.as_numpy_iterator(), sound)


def test_an_unread_slot_without_its_excerpts_is_refused():
    slots, placements = [[native.UNREAD, 2**40, 100, 0]], [[0, 0, 1, 1, 0, 0, 1, 1, 0]]
    none = tf.zeros([0], tf.uint8)
    with pytest.raises(tf.errors.InvalidArgumentError, match="outlived its excerpts"):
        native.ops.liquid_assemble(
            none, none, slots, placements, [1, 1], none, channels=1, filter=0, fill=0, meter=0
        )
