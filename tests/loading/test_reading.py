"""Reading ahead, the cap on reading, and the cache."""

import gc
import os
import shutil
import time
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from support import assert_same, batches, labels, photo, save, totals

import liquid_tf
from liquid_tf import Options

PAYLOAD = 32 * 32 * 3 + 34  # A raw image and its header.
AHEAD = 1e12  # With any cap on reading, batches are read ahead even from the page cache.


@pytest.fixture(scope="module")
def even(tmp_path_factory):
    """200 raw images of one size."""
    folder = tmp_path_factory.mktemp("even")
    with liquid_tf.Writer(folder, mix="raw") as writer:
        for number in range(200):
            writer.write(photo(32, 32, seed=number), label=number)
    return folder


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def settled(dataset, examples):
    """The totals, once that many examples have been looked for and the reads have ended."""
    until(lambda: totals(dataset).cache_hits + totals(dataset).cache_misses >= examples)
    until(lambda: totals(dataset).bytes_read >= totals(dataset).cache_misses * PAYLOAD)
    return totals(dataset)


def test_the_next_epoch_is_read_before_its_iterator_exists(even, tmp_path):
    folder = shutil.copytree(even, tmp_path / "copy")
    dataset = liquid_tf.dataset(folder, batch_size=20, seed=0, options=Options(max_read_rate=AHEAD))
    first = list(dataset.as_numpy_iterator())
    assert settled(dataset, 400).bytes_read == 400 * PAYLOAD
    os.truncate(next(folder.glob("*.tfrecord")), 0)
    assert_same(
        first + list(dataset.as_numpy_iterator()), batches(even, batch_size=20, seed=0, epochs=2)
    )
    with pytest.raises(tf.errors.DataLossError, match="is cut off"):
        list(dataset)
    shutil.copytree(even, folder, dirs_exist_ok=True)
    assert sorted(np.concatenate(labels(dataset))) == list(range(200))


def test_from_the_page_cache_only_what_is_decoded_ahead_is_read(even):
    dataset, taken = liquid_tf.dataset(even, batch_size=2, seed=0), []

    def little_is_ahead_after_an_epoch():
        taken.extend(np.concatenate(labels(dataset)))
        time.sleep(0.05)
        return totals(dataset).bytes_read <= (len(taken) + 2 * 64) * PAYLOAD

    until(little_is_ahead_after_an_epoch)
    assert len(set(np.bincount(taken))) == 1


def test_two_iterators_take_turns_without_reading_twice(even):
    dataset = liquid_tf.dataset(
        even, batch_size=10, seed=0, epochs=3, options=Options(max_read_rate=AHEAD)
    )
    first, second = dataset.as_numpy_iterator(), dataset.as_numpy_iterator()
    ones, others = zip(*((a[1], b[1]) for a, b in zip(first, second, strict=True)), strict=True)
    expected = labels(liquid_tf.dataset(even, batch_size=10, seed=0, epochs=6))
    assert [ids.tolist() for ids in ones + others] == expected
    assert totals(dataset).cache_misses <= 200 * (6 + 2 + 1)


def test_waiting_for_a_read_holds_up_no_decoding(even):
    """On one decode thread, a wait there would make each batch late by the next one's read."""
    options = Options(threads=1, max_read_rate=100 * PAYLOAD)
    dataset = liquid_tf.dataset(even, batch_size=100, options=options)
    next(iterator := iter(dataset))
    assert totals(dataset).bytes_read < 200 * PAYLOAD
    next(iterator)


def test_the_cap_on_reading_is_never_passed(even):
    rate = 400 * PAYLOAD
    dataset = liquid_tf.dataset(even, batch_size=10, options=Options(max_read_rate=rate))
    iterator, start = iter(dataset), time.monotonic()
    for _ in iterator:
        assert totals(dataset).bytes_read <= rate * (time.monotonic() - start + 0.01)
    assert totals(dataset).bytes_read >= 200 * PAYLOAD


@pytest.mark.parametrize("shuffle", [True, False, "blocks"])
@pytest.mark.parametrize("on_disk", [False, True])
def test_the_hit_rate_is_the_share_of_the_dataset(even, tmp_path, shuffle, on_disk):
    size = liquid_tf.info(even).bytes * 0.4
    options = Options(
        cache_bytes=size, cache_folder=tmp_path if on_disk else None, max_read_rate=AHEAD
    )
    arguments = {"batch_size": 20, "shuffle": shuffle, "seed": 0, "epochs": 3}
    dataset = liquid_tf.dataset(even, options=options, **arguments)
    assert_same(dataset.as_numpy_iterator(), batches(even, **arguments))
    before = settled(dataset, 800)
    list(dataset)
    after = settled(dataset, 1400)
    assert (after.cache_hits - before.cache_hits) / 600 == pytest.approx(0.4, abs=0.02)
    on_disk_bytes = sum(path.stat().st_size for path in tmp_path.glob("*/*/*"))
    assert 0.85 * size < after.cached_bytes + on_disk_bytes <= size


def test_a_worker_fills_its_cache_in_one_epoch(even):
    size = 40 * PAYLOAD
    options = Options(cache_bytes=size)
    dataset = liquid_tf.dataset(even, batch_size=5, seed=0, shard=(0, 4), options=options)
    list(dataset)
    assert 0.75 * size < totals(dataset).cached_bytes <= size


def test_replicas_share_one_cache(even):
    strategy = tf.distribute.MirroredStrategy(["CPU:1", "CPU:2"])
    dataset = liquid_tf.distribute(strategy, even, batch_size=10, options=Options(cache_bytes=1e9))
    list(dataset), list(dataset)
    first, second = (totals(shard).cached_bytes for shard in dataset.shards)
    assert first == second >= 200 * PAYLOAD


def test_damage_in_a_cache_folder_is_read_again(annotated, tmp_path):
    arguments = {"features": ("image", "mask", "boxes"), "image_size": 16, "seed": 0}
    expected, options = batches(annotated, **arguments), Options(cache_folder=tmp_path)
    assert_same(batches(annotated, options=options, **arguments), expected)
    (copy,) = tmp_path.glob("*/*/*")
    data = np.fromfile(copy, np.uint8)
    data[::997] ^= 1
    data[: len(data) * 3 // 4].tofile(copy)
    assert_same(batches(annotated, options=options, **arguments), expected)
    dataset = liquid_tf.dataset(annotated, options=options, **arguments)
    assert_same(dataset.as_numpy_iterator(), expected)
    assert totals(dataset).bytes_read == 0


@pytest.fixture(scope="module")
def jpegs(tmp_path_factory):
    """JPEGs in every orientation, and PNGs, all as `source`."""
    images, folder = tmp_path_factory.mktemp("images"), tmp_path_factory.mktemp("jpegs")
    for number in range(40):
        exif = Image.Exif()
        exif[274] = number % 8 + 1
        name = f"{number}.{'jpg' if number % 5 else 'png'}"
        save(images / name, photo(70, 90 + number, seed=number), exif=exif)
    liquid_tf.convert(images, folder, mix="source", verbose=False)
    return folder


def slow_step(images):
    pause = tf.numpy_function(lambda: time.sleep(0.02) or np.uint8(0), [], tf.uint8)
    return images + pause


@pytest.mark.parametrize("binds", ["storage", "cpu"])
def test_the_cache_holds_what_saves_the_scarce_resource(jpegs, binds):
    arguments = {
        "batch_size": 2,
        "image_size": 24,
        "crop": "random_resized",
        "flip": True,
        "seed": 0,
    }
    stored = liquid_tf.info(jpegs).bytes
    if binds == "storage":
        slow = {"options": Options(cache_bytes=0.6 * stored, max_read_rate=stored)}
    else:
        slow = {"options": Options(cache_bytes=1e8, threads=1), "map_fn": slow_step}
    dataset = liquid_tf.dataset(jpegs, epochs=4, **arguments, **slow)
    assert_same(dataset.as_numpy_iterator(), batches(jpegs, epochs=4, **arguments))
    # `dct` takes more room: a small cache would have fewer hits, and a large one has more bytes.
    assert totals(dataset).cache_hits > (0.45 * 3 * 40 if binds == "storage" else 100)
    assert binds == "storage" or stored < totals(dataset).cached_bytes < 1.4 * stored


@pytest.mark.parametrize("started", [False, True])
def test_a_job_keeps_its_cache_folder_when_another_opens_the_appended_dataset(tmp_path, started):
    url, options = f"memory://{tmp_path.name}", Options(cache_folder=tmp_path)

    def append(numbers):
        examples = [{"image": photo(8, 8, seed=number), "name": str(number)} for number in numbers]
        liquid_tf.convert(examples, url, mix="packed", append=numbers[0] > 0, verbose=False)

    append(range(20))
    first = liquid_tf.dataset(url, options=options)
    if started:
        list(first)
    append(range(20, 25))
    second = liquid_tf.dataset(url, options=options)
    assert [len(batch) for job in (first, second, first) for batch in job] == [20, 25, 20]
    assert len(list(tmp_path.glob("*/*/*.index"))) == 2
    del first
    gc.collect()
    liquid_tf.dataset(url, options=options)
    assert len(list(tmp_path.glob("*/*/*.index"))) == 1


def test_a_dropped_dataset_closes_its_files(even, tmp_path):
    folder = shutil.copytree(even, tmp_path / "copy")

    def open_files():
        gc.collect()
        return [fd for fd in Path("/proc/self/fd").iterdir() if fd.resolve().parent == folder]

    dataset = liquid_tf.dataset(folder, options=Options(cache_bytes=1e6))
    next(iter(dataset))
    assert open_files()
    del dataset
    until(lambda: not open_files())


@pytest.mark.parametrize(
    "wrong",
    [
        {"cache_bytes": -1},
        {"cache_bytes": "4GB"},
        {"max_read_rate": 0},
        {"cache_folder": "ram://a"},
    ],
)
def test_a_wrong_option_is_named(wrong):
    with pytest.raises(ValueError, match=f"{next(iter(wrong))} must be"):
        Options(**wrong)
