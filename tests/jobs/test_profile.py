"""Profiles, plans and remixes of real files."""

import json
import shutil
import weakref
from types import SimpleNamespace
from unittest import mock

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from support import assert_same, batches, by_name, photo, save, totals
from tensorflow.python.framework import config

import liquid_tf
from liquid_tf.base.paths import locate
from liquid_tf.cli import main
from liquid_tf.images.formats import FORMAT_BY_NUMBER
from liquid_tf.jobs.remix import remix
from liquid_tf.loading.geometry import Geometry
from liquid_tf.planning import measure, trials
from liquid_tf.planning.conditions import Conditions, Timings
from liquid_tf.planning.reading import read_costs
from liquid_tf.planning.sample import Images
from liquid_tf.storage.index import stored_rows
from liquid_tf.storage.manifest import read_manifest
from liquid_tf.storage.schema import Schema
from liquid_tf.writing import shards

CROPS = {"image_size": 32, "crop": "random_resized"}


def convert(input, output, **arguments):
    liquid_tf.convert(input, output, verbose=False, **arguments)
    return output


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def on_disk(folder):
    return sum(path.stat().st_size for path in folder.iterdir() if path.suffix != ".json")


def command(*words):
    arguments = vars(main._parse(["liquid-tf", *map(str, words)]))
    arguments.pop("run")(**arguments)


def machine(folder, **figures):
    """A saved profile with the typical costs, so that no test depends on a timing."""
    Conditions(cores=1, cache_bytes=0).with_figures(**figures).save(folder / "profile.json")
    return folder / "profile.json"


@pytest.fixture(scope="module")
def measured(photos):
    return liquid_tf.profile(photos, **CROPS, seconds=0.5)


def test_a_profile_measures_every_resource(measured, tmp_path):
    measured.save(tmp_path / "profile.json")
    saved = json.loads((tmp_path / "profile.json").read_text())
    for figure in ("cores", "page_cache_bytes", "storage_rate", "storage_latency"):
        assert saved[figure] > 0
    assert set(saved["timings"]["cpu"]) == {"jpeg", "png", "dct", "dense", "packed", "raw"}


def test_no_trial_works_ahead_during_the_turn_of_another(photos, monkeypatch):
    """It would seem to cost nothing in its own turn, and the other would be charged for it."""
    engines, at_once, in_pauses = weakref.WeakSet(), [], []

    def loader(*given, **named):
        batches = liquid_tf.Loader(*given, **named)
        engines.add(batches.opened.engine)
        at_once.append(len(engines))
        return batches

    clock = mock.Mock(wraps=trials.time, sleep=lambda _: in_pauses.append(len(engines)))
    monkeypatch.setattr(trials, "Loader", loader)
    monkeypatch.setattr(trials, "time", clock)
    liquid_tf.profile(photos, **CROPS, seconds=0.2)
    assert len(at_once) >= 10 and set(at_once) == {1}
    assert in_pauses == [0] * len(at_once)  # For the examples that a dropped engine has begun.


def test_a_saved_profile_predicts_the_same_and_flags_replace_its_figures(
    measured, photos, tmp_path
):
    measured.save(tmp_path / "profile.json")
    again = liquid_tf.profile(photos, profile=tmp_path / "profile.json")
    assert str(again) == str(measured)
    slow = liquid_tf.profile(photos, profile=measured, storage_rate="1kB", cache_bytes=0)
    files = [path.stat().st_size for path in photos.glob("*/*")]
    assert slow.predict("source").rate == pytest.approx(1000 / np.mean(files))
    assert slow.predict().binds == ("storage",)


@pytest.mark.parametrize("name", ["roof.png", "roof.SVG"])
def test_the_command_reports_a_models_needs_and_draws_the_roofline(mixed, tmp_path, capsys, name):
    flags = ["--profile", machine(tmp_path), "--storage_rate=50MB", "--model_rate=1e6"]
    command("profile", mixed, *flags, f"--plot={tmp_path / name}")
    printed = capsys.readouterr().out
    assert "A model of 1,000,000 examples a second needs" in printed
    assert "falls short in storage" in printed
    if name.endswith("png"):
        assert Image.open(tmp_path / name).size == (800, 550)
    else:
        assert "storage ceiling" in (tmp_path / name).read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"cores": 0}, "cores must be"),
        ({"storage_rate": "1Gb"}, "not bits"),
        ({"crop": "random"}, "needs image_size"),
        ({"profile": "absent.json"}, "absent.json is not a file"),
        ({"profile": "absent.json", "image_size": 8}, "Leave out image_size"),
        ({"storage": "absent"}, "storage must be a folder"),
        ({"masks": "masks"}, "is a dataset"),
    ],
)
def test_wrong_arguments_are_refused_before_measuring(mixed, arguments, message):
    with pytest.raises(ValueError, match=message):
        liquid_tf.profile(mixed, **arguments)


@pytest.mark.parametrize(("mix", "width"), [("raw", 256), ("packed", 256), ("packed", 1500)])
def test_the_share_that_a_crop_reads_is_the_loaders(tmp_path, mix, width):
    with liquid_tf.Writer(tmp_path, mix=mix) as writer:
        writer.write(np.random.RandomState(0).randint(0, 16, (500, width, 3), np.uint8))
    as_from_a_disk = liquid_tf.Options(max_read_rate=1e12)
    loader = liquid_tf.dataset(
        tmp_path, image_size=64, crop="random", epochs=300, seed=0, options=as_from_a_disk
    )
    list(loader)
    read, size = totals(loader).bytes_read / totals(loader).cache_misses, on_disk(tmp_path)
    images = Images(Schema(3, "uint8"), 1, np.array([[500, width, size]]), None)
    costs = read_costs(images, Geometry.of(64, "random"), remote=False)
    share = costs.band_share if mix == "raw" else costs.read_share
    assert share == pytest.approx(read / size, rel=0.1)


@pytest.mark.parametrize("mix", ["auto", "source", "raw"])
def test_the_size_is_told_before_writing(photos, tmp_path, capsys, mix):
    profile = machine(tmp_path, storage_rate=20e6)
    predicted = liquid_tf.profile(photos, profile=profile).predict(mix)
    liquid_tf.convert(photos, tmp_path / "out", mix=mix, profile=profile)
    assert predicted.bytes == pytest.approx(on_disk(tmp_path / "out"), rel=0.01)
    assert predicted.mix == pytest.approx(liquid_tf.info(tmp_path / "out").mix)
    printed = capsys.readouterr().out
    assert printed.index("It takes about") < printed.index("Wrote")


@pytest.fixture
def three_kinds(tmp_path):
    noise = np.random.RandomState(0).randint(0, 256, (16, 16, 3), np.uint8)
    save(tmp_path / "in/photo.jpg", photo(256, 256))
    save(tmp_path / "in/photo.png", photo(256, 256))
    save(tmp_path / "in/screen.png", np.tile(noise, (16, 16, 1)))
    return tmp_path / "in"


def test_a_writer_encodes_only_what_does_not_grow(three_kinds, tmp_path):
    with liquid_tf.Writer(tmp_path / "out") as writer:
        for path in three_kinds.iterdir():
            writer.write(path)
    assert liquid_tf.info(tmp_path / "out").mix == {"dct": 1 / 3, "packed": 1 / 3, "source": 1 / 3}


def test_auto_follows_the_machine_and_keeps_screenshots_as_they_are(three_kinds, tmp_path):
    def as_files(storage_rate):
        profile = machine(tmp_path, storage_rate=storage_rate)
        out = convert(three_kinds, tmp_path / "out", profile=profile, overwrite=True)
        rows = stored_rows(out, (m := read_manifest(out)).schema, m.splits["train"])
        return [FORMAT_BY_NUMBER[number].needs_file for number in rows["format"]]

    assert as_files(1e6)[::2] == [True, True]
    assert as_files(100e6) == [True, False, True]
    assert as_files(1e12)[1:] == [False, False]


def test_auto_within_a_budget_measures_what_can_matter(photos, tmp_path, monkeypatch, capsys):
    liquid_tf.convert(photos, tmp_path / "small", disk_budget="1TB")
    assert "Predicted" not in capsys.readouterr().out

    timed = []
    monkeypatch.setattr(trials, "time_decoders", lambda *_: (Timings(cpu={"raw": 1}), None))
    monkeypatch.setattr(measure, "spare_memory", lambda: 0)
    monkeypatch.setattr(measure, "_bandwidth", lambda files, _: timed.extend(files) or 1000)
    liquid_tf.convert(photos, tmp_path / "large", disk_budget="1TB")
    assert "limited by storage" in capsys.readouterr().out
    assert [file.parent.parent for file in timed] == [tmp_path / "large"]
    assert not timed[0].exists()
    assert on_disk(tmp_path / "large") < on_disk(tmp_path / "small")


def test_a_budget_is_kept_and_used(tmp_path):
    photos = tmp_path / "screens"  # Their files are far smaller and slower than our formats.
    for number in range(24):
        save(photos / f"{number}.png", np.tile(photo(16, 16, seed=number), (6, 6, 1)))
    least, most = (on_disk(convert(photos, tmp_path / m, mix=m)) for m in ("source", "packed"))
    budget = (least + most) // 2
    assert 0.9 * budget < on_disk(convert(photos, tmp_path / "auto", disk_budget=budget)) <= budget
    for arguments in ({"disk_budget": least // 2}, {"disk_budget": budget, "mix": "packed"}):
        with pytest.raises(ValueError, match="more than the disk_budget"):
            convert(photos, tmp_path / "none", **arguments)
        assert not (tmp_path / "none").exists()


def test_a_full_disk_shrinks_auto_and_stops_other_mixes(photos, tmp_path, monkeypatch):
    free = on_disk(convert(photos, tmp_path / "default")) * 0.99
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=free))
    assert on_disk(convert(photos, tmp_path / "auto")) < free
    with pytest.raises(ValueError, match=r"would take about .* free"):
        convert(photos, tmp_path / "none", mix="packed")


def test_remix_keeps_every_feature_and_order_and_the_original(annotated, tmp_path):
    before = contents(annotated)
    command("remix", annotated, f"--output={tmp_path}", "--mix=source:0.2,raw:0.8")
    assert contents(annotated) == before
    features = ("image", "mask", "boxes", "label", "name")
    job = {**CROPS, "features": features, "shuffle": "blocks", "seed": 1, "batch_size": 5}
    assert_same(batches(tmp_path, **job), batches(annotated, **job))


def test_remix_gives_what_convert_would(photos, tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "SHARD_PIXEL_BYTES", 100_000)
    exif = Image.Exif()
    exif[0x0112] = 6
    save(shutil.copytree(photos, tmp_path / "in") / "cat/turned.jpg", photo(30, 50), exif=exif)
    first, direct = (
        convert(tmp_path / "in", tmp_path / mix, mix=mix, val_fraction=0.2)
        for mix in ("source", "dense")
    )
    remix(first, tmp_path / "again", mix="dense")
    assert len(list(direct.glob("train*.tfrecord"))) > 2
    again, expected = contents(tmp_path / "again"), contents(direct)
    del again["manifest.json"], expected["manifest.json"]
    assert again == expected


def test_remix_gives_the_shares_from_the_files_that_are_left(mixed, tmp_path):
    remix(mixed, tmp_path, mix="source:0.3,packed:0.7")
    assert liquid_tf.info(tmp_path).mix == {"source": 7 / 23, "packed": 16 / 23}


def test_remix_says_when_it_needs_the_original_files(mixed, tmp_path, capsys):
    with pytest.raises(ValueError, match=r"only 9 of the 23 images.*needs the original files"):
        remix(mixed, tmp_path / "out", mix="source")
    remix(mixed, tmp_path / "out", profile=machine(tmp_path, storage_rate=1e3))
    assert "14 images are no longer stored as their files" in capsys.readouterr().out


def test_remix_refuses_to_write_over_its_input_or_to_copy_damage(mixed, tmp_path):
    data = shutil.copytree(mixed, tmp_path / "data")
    with pytest.raises(ValueError, match="inside the input"):
        remix(data, data, overwrite=True)
    shard = next(data.glob("*.tfrecord"))
    shard.write_bytes(shard.read_bytes()[:-9] + b"123456789")
    with pytest.raises(tf.errors.DataLossError, match="record 22 fails its checksum"):
        remix(data, tmp_path / "out", mix="raw")
    assert not (tmp_path / "out").exists()


def test_remote_datasets_are_profiled_and_remixed(mixed, tmp_path):
    remix(mixed, "memory://remixed", profile=machine(tmp_path))
    assert_same(by_name("memory://remixed"), by_name(mixed))
    with measure.trial_file(locate("memory://remixed")) as file:
        assert measure.time_storage([file], 0.1)["request_cpu"] > 0
    assert not file.exists()
    unplanned = liquid_tf.profile("memory://remixed", seconds=0.2).predict("packed")
    assert unplanned.storage_bytes > 0
    again = liquid_tf.profile("memory://remixed", profile=machine(tmp_path))
    assert again.predict().bytes == pytest.approx(
        liquid_tf.info("memory://remixed").bytes, rel=0.02
    )


def test_training_gives_the_same_weights_under_two_mixes(photos, mixed, tmp_path):
    def weights(data, seed=7):
        keras.utils.set_random_seed(0)
        layers = [keras.layers.Conv2D(4, 8, 8), keras.layers.Flatten(), keras.layers.Dense(3)]
        model = keras.Sequential([keras.layers.Rescaling(1 / 255), *layers])
        model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
        train = liquid_tf.dataset(data, **CROPS, flip=True, batch_size=8, seed=seed)
        model.fit(train, epochs=3, verbose=0)
        return model.get_weights()

    tf.config.experimental.enable_op_determinism()
    try:
        expected = weights(convert(photos, tmp_path, mix="source"))
        assert_same(weights(mixed), expected)
        assert not np.array_equal(weights(mixed, seed=8)[0], expected[0])
    finally:
        config.disable_op_determinism()
