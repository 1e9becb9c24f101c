"""Held-out images stay out of training, and one image keeps one label."""

import shutil

import numpy as np
import pytest
from converting import contents, convert, draw, pets
from golden_inputs import GOLDEN, small
from support import by_name, photo, pillow_pixels, save

import liquid_tf
from liquid_tf.jobs import append
from liquid_tf.storage.index import read_column
from liquid_tf.storage.manifest import read_manifest
from liquid_tf.storage.schema import Example
from liquid_tf.writing.engine import Mapper
from liquid_tf.writing.held_out import choose_validation


def validation_files(files, fraction=0.2):
    """`files` has a (label, bytes) for each example."""
    examples = [Example(str(n), data, label=label) for n, (label, data) in enumerate(files)]
    names = [str(label) for label in range(1000)]
    return {files[i] for i in choose_validation(examples, names, fraction, Mapper(1, False))}


@pytest.mark.parametrize("fraction", [0.1, 0.35, 0.8])
def test_an_added_image_moves_at_most_one_other(fraction):
    files = [(n % 3, b"%d" % n) for n in range(30)]
    before = validation_files(files, fraction)
    for n in range(40):
        files.insert(n % 7, new := (n * n % 5, b"new %d" % n))
        after = validation_files(files, fraction)
        assert len((before ^ after) - {new}) <= 1
        before = after


def test_many_small_classes_give_their_share_and_keep_a_training_image():
    chosen = validation_files([(n // 2, b"%d" % n) for n in range(1000)])
    assert 170 < len(chosen) == len({label for label, _ in chosen}) < 230


def test_copies_stay_on_one_side_even_across_classes(tmp_path):
    folder = pets(tmp_path / "in", 20)
    for path in list(folder.glob("*/*")):
        shutil.copy(path, folder / f"cat/copy of {path.name}")
    out = convert(folder, tmp_path / "out", val_fraction=0.3)
    train, val = (
        [(folder / n).read_bytes() for n in by_name(out, split=s)] for s in ("train", "val")
    )
    assert len(val) == 12 and not set(train) & set(val)


@pytest.mark.parametrize("mix", ["source", "dense", "packed", "raw"])
def test_no_name_and_no_file_type_brings_a_held_out_image_into_training(
    tmp_path, mix, monkeypatch, caplog
):
    monkeypatch.setattr(append, "_MOST_DECODED", 0)
    folder = draw(tmp_path / "in", ["train/a.jpg", "holdout/b.jpg", "test/c.png"])
    out, more = convert(folder, tmp_path / "out", mix=mix), draw(tmp_path / "more", ["new.png"], 9)
    for path in folder.glob("*/*"):
        shutil.copy(path, more / f"moved {path.name}")
        if path.parent.name != "train":
            save(more / f"{path.stem}.bmp", pillow_pixels(path))
    convert(more, out, append=True)
    assert list(by_name(out)) == ["train/a.jpg", "new.png"]
    assert "Kept 4 images out of training" in caplog.text


def test_the_images_of_the_first_release_are_known_too(tmp_path):
    out = shutil.copytree(GOLDEN / "grey16", tmp_path / "out")
    length = liquid_tf.info(out).length
    images = [small(number, 1, np.uint16) for number in range(length)]
    convert([{"image": i, "mask": i[::-1], "name": "other"} for i in images], out, append=True)
    assert liquid_tf.info(out).length == length


@pytest.mark.parametrize("mix", ["source", "packed"])
@pytest.mark.parametrize("name", ["dog/00.png", "emu/renamed.bmp"])
def test_a_file_that_moved_to_another_class_is_refused_with_both_names(tmp_path, mix, name):
    folder = pets(tmp_path / "in", 4)
    before = contents(convert(folder, tmp_path / "out", mix=mix))
    save(folder / name, pillow_pixels(folder / "cat/00.png"))
    (folder / "cat/00.png").unlink()
    with pytest.raises(ValueError, match=rf"{name} has the label {name[:3]}.* cat/00.png.* cat\."):
        convert(folder, tmp_path / "out", append=True)
    assert contents(tmp_path / "out") == before


def test_an_equal_checksum_alone_does_not_make_a_copy(tmp_path):
    first = photo(8, 8)
    second = first.copy()
    second.reshape(-1)[:5] ^= np.uint8([0xF1, 0x76, 0xEC, 0x05, 0x01])  # CRC32C's own polynomial.
    out = convert([{"image": first, "name": "a"}], tmp_path, mix="raw")
    convert([{"image": second, "name": "b"}], out, mix="raw", append=True)
    assert list(by_name(out)) == ["a", "b"]
    manifest = read_manifest(out)
    checksums = read_column(out, manifest.schema, manifest.splits["train"], "image")["checksum"]
    assert checksums[0] == checksums[1]


def test_files_that_the_user_s_splits_share_are_kept_and_counted(tmp_path, caplog):
    folder = draw(tmp_path / "in", ["train/a.bmp", "train/b.bmp", "train/c.bmp", "val/d.bmp"])
    for name in "ab":
        shutil.copy(folder / f"train/{name}.bmp", folder / f"val/{name}2.bmp")
    out = convert(folder, tmp_path / "out")
    assert "Kept 2 held-out images that are identical" in caplog.text
    convert([pillow_pixels(folder / "train/c.bmp")], out, append=True, split="test")
    assert "Added 1 held-out images that are identical" in caplog.text
    assert liquid_tf.info(out).splits == {"test": 1, "train": 3, "val": 3}
