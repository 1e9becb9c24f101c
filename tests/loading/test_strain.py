"""What long and large runs need: few open files, batches that stay, and iterators that let go."""

import gc
import os
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from forked import run_script
from support import photo

import liquid_tf
from liquid_tf import Options
from liquid_tf.writing import shards

MANY_SHARDS = """
import os, resource, sys
resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
import liquid_tf
from liquid_tf.cli import main

folder, cache = sys.argv[1:]
for arguments in ({}, {"shuffle": "blocks", "options": liquid_tf.Options(cache_folder=cache)}):
    dataset = liquid_tf.dataset(folder, batch_size=500, **arguments)
    batches = list(dataset.as_numpy_iterator())
    assert 256 <= len(os.listdir("/proc/self/fd")) < 256 + 100
    assert all((images[:, 0, 0, 0] == labels % 256).all() for images, labels in batches)
    assert sorted(label for _, labels in batches for label in labels) == list(range(5000))
sys.argv = ["liquid-tf", "verify", folder]
main.run()
"""


@pytest.mark.slow
def test_5000_shards_are_read_and_verified_with_a_quarter_of_1024_open_files(tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "SHARD_PIXEL_BYTES", 1)
    monkeypatch.setattr(os, "fsync", lambda _: None)
    with liquid_tf.Writer(folder := tmp_path / "data", mix="raw") as writer:
        for number in range(5000):
            writer.write(np.full((1, 1, 1), number % 256, np.uint8), label=number)
    assert len(list(folder.glob("*.tfrecord"))) == 5000
    (tmp_path / "script.py").write_text(MANY_SHARDS)
    assert "All 5000 records" in run_script(tmp_path / "script.py", folder, tmp_path / "cache")


@pytest.mark.parametrize("mix", ["raw", "packed"])
def test_a_batch_that_is_kept_is_never_overwritten(tmp_path, mix):
    images = np.stack([photo(128, 128, seed=number) for number in range(16)])
    with liquid_tf.Writer(tmp_path, mix=mix) as writer:
        for number, image in enumerate(images):
            writer.write(image, label=number)
    ways = [
        lambda batch: batch,
        lambda batch: batch[:],  # Another tensor on the same memory.
        lambda batch: np.asarray(memoryview(batch)),
        lambda batch: batch._numpy(),  # What `as_numpy_iterator` gives.
        lambda batch: np.from_dlpack(batch) if hasattr(batch, "__dlpack__") else batch,
    ]
    kept, places = [], set()
    for step, (batch, ids) in enumerate(liquid_tf.dataset(tmp_path, batch_size=4, epochs=100)):
        places.add(np.asarray(memoryview(batch)).ctypes.data)
        if step % 20 == 0:
            kept.append((ways[len(kept) % len(ways)](batch), ids.numpy()))
    del batch
    gc.collect()
    assert len(places) < 300, "buffers are not reused, so this shows nothing"
    for batch, ids in kept:
        np.testing.assert_array_equal(batch, images[ids])


@pytest.mark.slow
@pytest.mark.parametrize("epochs", [1, None])
def test_a_dropped_dataset_leaves_none_of_its_graphs(numbered, epochs):
    def graphs_after_a_dataset():
        next(iter(liquid_tf.dataset(numbered, epochs=epochs)))
        gc.collect()
        return sum(issubclass(type(each), tf.Graph) for each in gc.get_objects())

    assert graphs_after_a_dataset() >= graphs_after_a_dataset()


def reading_threads():
    def name(task):
        with suppress(OSError):  # It has just ended.
            return (task / "comm").read_text()

    return {t.name for t in Path("/proc/self/task").iterdir() if name(t) == "liquid_tf_read\n"}


def test_an_iterator_that_waits_for_its_next_batch_can_be_dropped(tmp_path):
    """The first image is in the cache, and the second would take minutes."""
    with liquid_tf.Writer(folder := tmp_path / "data", mix="raw") as writer:
        for side in (1, 500):
            writer.write(np.zeros((side, side, 1), np.uint8))

    def load(rate):
        options = Options(max_read_rate=rate, cache_bytes=2000, cache_folder=tmp_path / "cache")
        return liquid_tf.dataset(folder, batch_size=None, shuffle=False, options=options)

    list(load(None))
    before, iterator = reading_threads(), iter(load(1000))
    assert next(iterator).shape == (1, 1, 1)
    time.sleep(0.5)
    assert reading_threads() - before
    deadline = time.monotonic() + 30
    del iterator
    assert time.monotonic() < deadline
    while reading_threads() - before:
        assert time.monotonic() < deadline
        gc.collect()
        time.sleep(0.2)
