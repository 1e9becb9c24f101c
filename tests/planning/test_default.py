"""The mix of a plain `convert`, and what `convert` and `profile` say about the user's files."""

import re

import numpy as np
import pytest
from converting import contents
from support import REAL, by_name, needs_real_images, photo, pillow_pixels, save

import liquid_tf
from liquid_tf.jobs.remix import remix
from liquid_tf.loading.geometry import Geometry
from liquid_tf.planning import measure
from liquid_tf.planning.conditions import Conditions, by_decoder
from liquid_tf.planning.default import default_uses
from liquid_tf.planning.model import Model
from liquid_tf.planning.oversize import advice_on_size
from liquid_tf.planning.sample import Sample, of_dataset, take_sample
from liquid_tf.storage.manifest import read_manifest


def size_of(folder):
    return sum(map(len, contents(folder).values()))


@pytest.fixture(scope="module")
def jpegs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("jpegs")
    for number, quality in enumerate((30, 50, 75, 90, 95, 100)):
        save(folder / f"{number}.jpg", photo(192, 256, seed=number), quality=quality)
    return folder


@pytest.mark.parametrize("free_memory", [0, 2**50])
def test_jpegs_stay_near_their_size_and_nothing_is_timed(jpegs, tmp_path, monkeypatch, free_memory):
    monkeypatch.setattr(measure, "spare_memory", lambda: free_memory)
    monkeypatch.delattr(measure, "with_storage")
    monkeypatch.delattr(measure, "with_decoders")
    for run in "ab":
        liquid_tf.convert(jpegs, tmp_path / run, verbose=False)
    assert contents(tmp_path / "a") == contents(tmp_path / "b")
    assert size_of(tmp_path / "a") <= 1.35 * size_of(jpegs)
    assert liquid_tf.info(tmp_path / "a").mix["dct"] >= 0.5


@needs_real_images
def test_real_photos_all_become_dct(tmp_path):
    images = REAL / "imagenet/n01443537"
    liquid_tf.convert(images, tmp_path, verbose=False)
    assert liquid_tf.info(tmp_path).mix == {"dct": 1}
    assert size_of(tmp_path) <= 1.35 * size_of(images)


@pytest.mark.parametrize(
    ("growths", "count", "as_dct"),
    [
        ([1.1, 1.1, 1.1, 1.9], 4, 1),  # The others leave room for the last.
        ([1.1, 1.1, 1.1, 1.9], 1000, 0.75),  # Four of a thousand do not show that.
        ([1.1, 1.1, 1.1, 2.1], 4, 0.75),
        ([1.3, 1.3, 1.5, 1.9], 4, 0.75),
        ([1.4, 1.4, 1.4, 1.4], 4, 0),
    ],
)
def test_a_jpeg_grows_past_the_limit_only_where_others_leave_room(growths, count, as_dct):
    sizes = [by_decoder({"jpeg": 1e5, "dct": growth * 1e5}, np.nan) for growth in growths]
    sample = Sample(count, np.full(4, 6e5), np.array(sizes), np.zeros(4), np.full(4, 0.25), 300)
    model = Model(sample, Conditions())
    prediction = model.predict(default_uses(model))
    assert prediction.mix.get("dct", 0) == as_dct
    assert prediction.bytes <= 1.35e5 * count


def test_the_summary_names_corrupt_files_and_counts_what_dct_cannot_hold(tmp_path, capsys):
    for name in ("sound.jpg", "padded.jpg", "cut.jpg", "other.png"):
        save(tmp_path / "in" / name, photo(64, 64))
    whole = (tmp_path / "in/sound.jpg").read_bytes()
    (tmp_path / "in/padded.jpg").write_bytes(whole[:-2] + b"padding" * 9 + whole[-2:])
    (tmp_path / "in/cut.jpg").write_bytes(whole[:-300] + whole[-2:])
    for options in ({"mix": "dct"}, {"mix": "source"}, {"max_size": 16}):
        liquid_tf.convert(tmp_path / "in", tmp_path / "out", overwrite=True, **options)
        printed = capsys.readouterr().out
        assert "libjpeg-turbo calls 2 files corrupt" in printed
        assert "  cut.jpg: Corrupt JPEG data: premature end of data segment" in printed
        assert re.search(r"  padded.jpg: Corrupt JPEG data: \d+ extraneous bytes", printed)
        counted = "1 images in another format, as `dct` cannot hold them, such as other.png"
        assert (counted in printed) == (options == {"mix": "dct"})
        if "mix" in options:
            expected = pillow_pixels(tmp_path / "in/cut.jpg")
            np.testing.assert_array_equal(by_name(tmp_path / "out")["cut.jpg"], expected)


def test_a_profile_shows_the_dataset_as_it_is_and_when_its_files_would_be_faster(jpegs, tmp_path):
    def text(name, storage_rate):
        Conditions(cores=1, cache_bytes=0, storage_rate=storage_rate).save(tmp_path / "saved.json")
        return str(liquid_tf.profile(tmp_path / name, profile=tmp_path / "saved.json"))

    def rate(pattern, text):
        return float(re.search(pattern + r" +([\d,.]+)", text)[1].replace(",", ""))

    liquid_tf.convert(jpegs, tmp_path / "packed", mix="packed", verbose=False)
    remix(tmp_path / "packed", tmp_path / "raw", mix="raw")
    slow = text("raw", 1e6)
    assert rate("as it is", slow) == pytest.approx(1e6 / (192 * 256 * 3), rel=0.01)
    assert rate("would be faster than it:", slow) == pytest.approx(6e6 / size_of(jpegs), rel=0.01)
    assert "No remix can match that" in slow
    assert "original files" not in text("raw", 1e12)

    liquid_tf.convert(jpegs, tmp_path / "mixed", mix="source:0.5,raw:0.5", verbose=False)
    shards = liquid_tf.info(tmp_path / "mixed").bytes
    assert rate("as it is", text("mixed", 1e6)) == pytest.approx(6e6 / shards, rel=0.01)


@pytest.mark.parametrize(
    ("name", "size", "crop", "options"),
    [
        ("a.jpg", 56, "random_resized", {"max_size": 128, "quality": 90}),
        ("a.png", 128, "letterbox", {"max_size": 128}),
        ("a.jpg", 224, "random_resized", None),
        ("a.jpg", 56, "random", None),  # It sees pixels at their own scale.
    ],
)
def test_max_size_is_suggested_with_what_it_saves(tmp_path, name, size, crop, options):
    save(tmp_path / "in" / name, photo(384, 512))
    liquid_tf.convert(tmp_path / "in", tmp_path / "large", mix="packed", verbose=False)
    images = of_dataset(tmp_path / "large", read_manifest(tmp_path / "large"))
    advice = advice_on_size(images, take_sample(images, 1), Geometry.of(size, crop), np.inf)
    if options is None:
        assert advice == []
        return
    assert f"with {', '.join(f'{k}={v}' for k, v in options.items())} would leave 1/16" in advice[0]
    liquid_tf.convert(tmp_path / "in", tmp_path / "small", verbose=False, **options)
    told = 1e3 * float(re.search(r"about ([\d.]+)kB", advice[0])[1])
    assert told == pytest.approx(liquid_tf.info(tmp_path / "small").bytes, rel=0.05)
