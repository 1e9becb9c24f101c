import contextlib
import itertools
import json
import os
import shutil
import threading

import numpy as np
import pytest
import tensorflow as tf
from support import batches, by_name, labels, photo

import liquid_tf
from liquid_tf.storage.manifest import read_manifest
from liquid_tf.storage.verify import find_damage

SHARD = "train-00000.tfrecord"
SKIP = liquid_tf.Options(on_error="skip")


def flip(path, at):
    data = bytearray(path.read_bytes())
    data[at] ^= 0x04
    path.write_bytes(data)


def damage_record(folder, number):
    """Flips the last byte of a record, and returns its features."""
    records = list(tf.data.TFRecordDataset(folder / SHARD).take(number + 1).as_numpy_iterator())
    flip(folder / SHARD, sum(len(record) + 16 for record in records) - 5)
    return tf.train.Example.FromString(records[-1]).features.feature


def faults(folder):
    return list(find_damage(folder, read_manifest(folder)))


@pytest.fixture
def copy(tmp_path):
    return lambda folder: shutil.copytree(folder, tmp_path / "copy")


@pytest.mark.parametrize("format", ["source", "dense", "packed", "raw"])
def test_a_damaged_record_is_named(mixed, copy, format):
    folder = copy(mixed)
    records = map(
        tf.train.Example.FromString, tf.data.TFRecordDataset(folder / SHARD).as_numpy_iterator()
    )
    formats = [each.features.feature["image/format"].bytes_list.value[0] for each in records]
    features = damage_record(folder, number := formats.index(format.encode()))
    name = features["name"].bytes_list.value[0].decode()
    message = f"{folder / SHARD}: record {number} ({name}) fails its checksum."
    with pytest.raises(tf.errors.DataLossError) as caught:
        batches(folder, image_size=8)
    assert message in caught.value.message
    assert faults(folder) == [message]


def test_a_changed_manifest_is_refused(numbered, copy):
    path = copy(numbered) / "manifest.json"
    text = path.read_text()
    for changed in (text.replace('"records": 53', '"records": 52'), text[:-9], "", "[]"):
        path.write_text(changed)
        with pytest.raises(tf.errors.DataLossError, match=r"manifest\.json is damaged"):
            liquid_tf.dataset(path.parent)
    # As a checkout on Windows, or an editor, may leave it.
    path.write_text(json.dumps(json.loads(text), indent=4), encoding="utf-8-sig", newline="\r\n")
    assert liquid_tf.info(path.parent).length == 53


def test_a_shard_cut_between_records_is_an_error_when_opening_and_when_reading(numbered, copy):
    folder = copy(numbered)
    dataset = liquid_tf.dataset(folder, shuffle=False)
    kept = sum(
        len(r) + 16 for r in tf.data.TFRecordDataset(folder / SHARD).take(20).as_numpy_iterator()
    )
    os.truncate(folder / SHARD, kept)
    with pytest.raises(tf.errors.DataLossError, match=rf"{SHARD}: record \d+ .* is cut off"):
        list(dataset)
    with pytest.raises(tf.errors.DataLossError, match=f"{SHARD} has {kept} of .* record 20 and"):
        liquid_tf.dataset(folder)
    assert len(faults(folder)) == 1 + 33
    (folder / SHARD).unlink()
    with pytest.raises(tf.errors.DataLossError, match=f"{SHARD} is missing"):
        liquid_tf.dataset(folder)


@pytest.mark.parametrize("shuffle", [True, "blocks"])
def test_a_shard_that_shrinks_under_running_reads_is_an_error(tmp_path, shuffle):
    with liquid_tf.Writer(tmp_path, mix="raw") as writer:
        for number in range(200):
            writer.write(np.full((100, 100, 3), number, np.uint8), label=number)
    running = liquid_tf.dataset(tmp_path, shuffle=shuffle, epochs=None).as_numpy_iterator()
    next(running)

    def shrink():
        for size in range((tmp_path / SHARD).stat().st_size, 0, -5000):
            os.truncate(tmp_path / SHARD, size)

    (cutter := threading.Thread(target=shrink)).start()
    with pytest.raises(tf.errors.DataLossError, match=rf"{SHARD}: record \d+ .* is cut off"):
        for images, ids in itertools.islice(running, 10_000):
            assert (images == ids[:, None, None, None]).all()
    cutter.join()


def test_a_dataset_replaced_while_open_is_an_error(numbered, copy):
    dataset = liquid_tf.dataset(folder := copy(numbered))
    with liquid_tf.Writer(folder, overwrite=True) as writer:
        for _ in range(53):
            writer.write(photo(4, 4), label=0)
    with pytest.raises(tf.errors.DataLossError, match="replaced while it was open"):
        list(dataset)


def test_skipping_replaces_only_the_damaged_and_keeps_workers_in_step(numbered, copy, capfd):
    folder = copy(numbered)
    for number in (40, 7):
        damage_record(folder, number)
    skipped = 0
    for shard in ((0, 2), (1, 2)):
        arguments = {"batch_size": 4, "seed": 1, "shard": shard}
        dataset = liquid_tf.dataset(folder, options=SKIP, **arguments)
        for (images, ids), sound in zip(
            dataset.as_numpy_iterator(),
            labels(liquid_tf.dataset(numbered, **arguments)),
            strict=True,
        ):
            assert (ids != sound).tolist() == [id in (7, 40) for id in sound]
            assert (images == ids[:, None, None, None]).all()
        skipped += dataset.skipped
    assert skipped == 2
    assert f"{SHARD}: record 7 (7) fails its checksum" in capfd.readouterr().err


@pytest.mark.parametrize("on_error", ["fail", "skip"])
@pytest.mark.parametrize("on_disk", [False, True])
def test_a_cache_keeps_no_damage(numbered, copy, tmp_path, on_error, on_disk):
    damage_record(folder := copy(numbered), 7)
    cache = {"cache_folder": tmp_path / "cache"} if on_disk else {"cache_bytes": 1e8}
    dataset = liquid_tf.dataset(folder, options=liquid_tf.Options(on_error=on_error, **cache))
    with contextlib.suppress(tf.errors.DataLossError):
        assert 7 not in np.concatenate(labels(dataset))
    with (folder / SHARD).open("r+b") as shard:
        shard.write((numbered / SHARD).read_bytes())
    with contextlib.suppress(tf.errors.DataLossError):
        labels(dataset)  # It may have been read ahead.
    assert sorted(np.concatenate(labels(dataset))) == list(range(53))


def test_a_replacement_of_another_size_comes_whole(mixed, copy):
    damage_record(folder := copy(mixed), 3)
    sound = by_name(mixed)
    found = batches(folder, batch_size=None, features=("name", "image"), options=SKIP)
    assert len({name for name, _ in found}) == 22
    assert all(np.array_equal(image, sound[name.decode()]) for name, image in found)


def test_a_stand_in_weighs_nothing_when_padding(numbered, copy):
    damage_record(folder := copy(numbered), 7)
    counts = np.zeros(53)
    for _, ids, weights in batches(folder, remainder="pad", shuffle=False, options=SKIP):
        np.add.at(counts, ids, weights)
    assert counts.tolist() == [number != 7 for number in range(53)]


def test_skipping_gives_up_when_nothing_is_sound(numbered, copy):
    os.truncate((folder := copy(numbered)) / SHARD, 0)
    with pytest.raises(tf.errors.OpError, match="Too many records are damaged"):
        batches(folder, batch_size=1, options=SKIP)


def test_sampling_refuses_a_damaged_index(numbered, copy):
    flip((folder := copy(numbered)) / "train.index", 24)  # The first label.
    with pytest.raises(tf.errors.DataLossError, match=r"train\.index is damaged"):
        liquid_tf.dataset(folder, sampling="balanced")
