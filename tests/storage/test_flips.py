"""Flips 1,000 random bytes of a dataset, one at a time. None may change the data unnoticed."""

import random
import shutil
from collections import Counter
from contextlib import contextmanager, suppress
from functools import partial

import numpy as np
import pytest
import tensorflow as tf
from golden_inputs import GOLDEN
from reloading import load_whole

from liquid_tf.storage.index import read_column
from liquid_tf.storage.manifest import read_manifest
from liquid_tf.storage.verify import find_damage


@pytest.fixture
def folder(tmp_path):
    """It has every format of version 1, and every kind of feature."""
    return shutil.copytree(GOLDEN / "whole", tmp_path / "copy")


@contextmanager
def flipped(path, chance, among=None):
    """Changes one bit or, as often, any of a byte's bits."""
    sound = path.read_bytes()
    at = chance.randrange(len(sound)) if among is None else chance.choice(among)
    change = chance.choice([1 << chance.randrange(8), chance.randint(1, 255)])
    with path.open("r+b", buffering=0) as file:
        file.seek(at), file.write(bytes([sound[at] ^ change]))
        yield
        file.seek(at), file.write(sound[at : at + 1])


def plain(batch):
    return [
        np.asarray(part).tolist() if part.dtype == tf.string else np.asarray(part).tobytes()
        for part in tf.nest.flatten(batch, expand_composites=True)
    ]


def outside_the_pixels(folder, manifest, shard):
    """Framing, names, boxes and features are few bytes, so they get flips of their own."""
    split = manifest.splits["train"]
    shards, starts, images, masks = (
        read_column(folder, manifest.schema, split, field)
        for field in ("shard", "offset", "image", "mask")
    )
    others = np.ones(split.shards[shard].size, bool)
    for row in np.flatnonzero(shards == shard):
        for offset, size, _ in (images[row].tolist(), masks[row].tolist()):
            others[int(starts[row]) + offset :][:size] = False
    return np.flatnonzero(others).tolist()


@pytest.mark.slow
def test_a_flip_in_a_shard_or_the_index_is_an_error_or_harmless_and_verify_sees_it(folder):
    manifest, chance, outcomes = read_manifest(folder), random.Random(0), Counter()
    split = manifest.splits["train"]
    # Nothing is cropped away, so every pixel counts.
    load = partial(
        load_whole,
        folder,
        features=manifest.schema.features,
        shuffle=False,
        image_size=80,
    )
    expected, weights = plain(load()), read_column(folder, manifest.schema, split, "weight")
    others = [outside_the_pixels(folder, manifest, n) for n in range(len(split.shards))]
    for kind in ["anywhere in a shard", "outside the pixels", "index"] * 250:
        shard = chance.randrange(len(split.shards))
        path = folder / (split.index if kind == "index" else split.shards[shard].name)
        with flipped(path, chance, others[shard] if kind == "outside the pixels" else None):
            try:
                assert plain(load()) == expected
                outcomes[kind, "right"] += 1
            except tf.errors.DataLossError as error:
                assert str(path) in error.message
                outcomes[kind, "error"] += 1
            (fault,) = find_damage(folder, manifest)
            assert str(path) in fault
            with suppress(tf.errors.DataLossError):  # As sampling and blocks read the index.
                assert (read_column(folder, manifest.schema, split, "weight") == weights).all()
    print(sorted(outcomes.items()))
    assert outcomes["index", "error"] == 250 and plain(load()) == expected


def test_a_flip_in_the_manifest_is_an_error_or_changes_nothing(folder):
    expected, chance, errors = read_manifest(folder), random.Random(0), 0
    for _ in range(250):
        with flipped(folder / "manifest.json", chance):
            try:
                assert read_manifest(folder) == expected
            except tf.errors.DataLossError as error:
                assert str(folder / "manifest.json") in error.message
                errors += 1
    print(errors, "errors")
    assert errors > 200 and read_manifest(folder) == expected
