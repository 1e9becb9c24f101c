"""From the page cache, an image is read only when it is decoded."""

import os
import shutil
from itertools import islice

import numpy as np
import pytest
import tensorflow as tf
from support import assert_same, batches, photo

import liquid_tf
from liquid_tf.base.errors import DamageError

SHARD = "train-00000.tfrecord"
CROPS = {"image_size": 70, "crop": "random", "flip": True, "seed": 0, "batch_size": 4}
# The engine changes its ways after 256 reads that do not block, and a pass takes 24 or more.
WARMING_PASSES = 30


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    with liquid_tf.Writer(folder, mix="packed:0.4,dense:0.3,raw:0.3") as writer:
        for number in range(12):
            image = photo(150, 140, seed=number)
            writer.write(image, mask=image[..., 0] // 64, name=f"{number}.png")
    return folder


@pytest.mark.parametrize("cache_bytes", [0, 300_000])
def test_batches_equal_those_that_are_read_ahead(stored, cache_bytes):
    arguments = {"epochs": 2 * WARMING_PASSES, **CROPS}
    assert_same(
        batches(stored, options=liquid_tf.Options(cache_bytes=cache_bytes), **arguments),
        batches(stored, options=liquid_tf.Options(max_read_rate=1e12), **arguments),
    )


@pytest.mark.parametrize("cause", ["fails its checksum", "is cut off"])
def test_damage_to_the_bands_is_named(stored, tmp_path, cause):
    folder = shutil.copytree(stored, tmp_path / "copy")
    dataset = liquid_tf.dataset(folder, batch_size=4, shuffle=False)
    for _ in range(WARMING_PASSES):
        sound = list(dataset.as_numpy_iterator())
    with (folder / SHARD).open("r+b") as shard:
        at = shard.seek(-5, os.SEEK_END)  # The last byte of the last mask.
        other = np.invert(np.frombuffer(shard.read(1), np.uint8)).tobytes()
        shard.truncate(at) if cause == "is cut off" else os.pwrite(shard.fileno(), other, at)
    with pytest.raises(tf.errors.DataLossError, match=rf"{SHARD}: record 11 \(11.png\) {cause}"):
        for _ in range(3):  # A pass may have been read ahead, before the damage.
            assert_same(dataset.as_numpy_iterator(), sound)


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Images that are read a band at a time."""
    folder = tmp_path_factory.mktemp("large")
    with liquid_tf.Writer(folder, mix="packed:0.4,dense:0.3,raw:0.3") as writer:
        for number in range(3):
            writer.write(photo(520, 576, seed=number), name=f"{number}.png")
    return folder


def late_batch(folder, **arguments):
    loader = liquid_tf.Loader(folder, batch_size=3, seed=0, epochs=150, **arguments)
    return next(islice(loader, 149, None))


@pytest.mark.parametrize(
    "geometry", [{}, {"image_size": 448, "crop": "random", "flip": True}, {"image_size": 120}]
)
def test_large_images_equal_those_that_are_read_ahead(large, geometry):
    capped = liquid_tf.Options(max_read_rate=1e12)
    np.testing.assert_array_equal(
        late_batch(large, **geometry), late_batch(large, options=capped, **geometry)
    )


@pytest.mark.parametrize("cause", ["fails its checksum", "is cut off"])
def test_damage_to_a_late_band_of_a_large_image_is_named(large, tmp_path, cause):
    folder = shutil.copytree(large, tmp_path / "copy")
    loaded = iter(liquid_tf.Loader(folder, batch_size=3, shuffle=False, epochs=300))
    sound = next(islice(loaded, 149, None))
    with (folder / SHARD).open("r+b") as shard:
        at = shard.seek(-10_000, os.SEEK_END)
        shard.truncate(at) if cause == "is cut off" else shard.write(b"damage")
    with pytest.raises(DamageError, match=rf"{SHARD}: record 2 \(2.png\) {cause}"):
        for batch in loaded:
            np.testing.assert_array_equal(batch, sound)
