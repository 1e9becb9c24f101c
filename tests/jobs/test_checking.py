"""The commands `inspect` and `verify`, and the drawing behind the contact sheet."""

import argparse
import json
import os
import re
import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from support import photo

import liquid_tf
from liquid_tf.base.paths import locate
from liquid_tf.cli import checking
from liquid_tf.images.drawing import draw
from liquid_tf.loading.options import BOX_FORMATS
from liquid_tf.storage import verify
from liquid_tf.storage.manifest import read_manifest

SHARD = "train-00000.tfrecord"


@pytest.fixture
def call(capsys):
    def call(*arguments):
        parser = argparse.ArgumentParser()
        checking.add_commands(parser.add_subparsers())
        parsed = vars(parser.parse_args(map(str, arguments)))
        parsed.pop("run")(**parsed)
        return capsys.readouterr().out

    return call


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """Black images. Example n has n boxes of "dog", and n rows of the mask id 9."""
    folder = tmp_path_factory.mktemp("checked")
    with liquid_tf.Writer(folder, class_names=["cat", "dog", "新\nline"]) as writer:
        for n in range(5):
            writer.write(
                np.zeros((10, 20 + n), np.uint8),
                name=f"猫{n}",
                label=n % 2,
                mask=np.uint8(9) * (np.indices((10, 20 + n))[0] < n),
                boxes={"boxes": [[1, 6, 9, 9]] * n, "labels": ["dog"] * n},
                features={"points": [[0.5, 1]] * n},
                split="train" if n < 4 else "val",
            )
    return folder


def on_a_server(folder, scheme):
    remote = locate(f"{scheme}://{folder.parent.name}/{folder.name}")
    remote.mkdir()
    for file in folder.iterdir():
        (remote / file.name).upload(file)
    return remote


def test_inspect_shows_the_schema_and_counts_each_class(stored, call):
    output = call("inspect", stored)
    assert "features: image, mask (uint8), boxes, label, name, points (float64[any, 2])" in output
    tables = [[line.split() for line in table.splitlines()] for table in output.split("\n\n")[-3:]]
    assert [table[0][0] for table in tables] == ["examples", "boxes", "pixels"]
    assert tables[0][1:] == [
        ["id", "train", "val", "class"],
        ["0", "2", "1", "cat"],
        ["1", "2", "0", "dog"],
        ["2", "0", "0", r"'新\nline'"],
    ]
    assert tables[1][3] == ["1", "6", "4", "dog"]
    assert tables[2][-1] == ["9", str(21 + 2 * 22 + 3 * 23), str(4 * 24), "9"]


def test_inspect_gives_json_of_a_remote_dataset(stored, call):
    found = json.loads(call("inspect", on_a_server(stored, "memory"), "--json", "--split=VAL"))
    assert found["schema"]["further"] == [
        {"name": "points", "dtype": "float64", "shape": [None, 2]}
    ]
    ((name, split),) = found["splits"].items()
    assert (name, split["length"], split["mix"]) == ("val", 1, {"packed": 1})
    assert split["class_counts"] == {
        "examples": {"0": 1, "1": 0, "2": 0},
        "boxes": {"0": 0, "1": 4, "2": 0},
        "pixels": {"0": 6 * 24, "1": 0, "2": 0, "9": 4 * 24},
    }


def test_the_contact_sheet_has_masks_and_boxes_drawn(stored, tmp_path, call):
    call("inspect", stored, "--json", "--split=val", "--sheet", tmp_path / "new/sheet.PNG")
    picture = np.asarray(Image.open(tmp_path / "new/sheet.PNG"))[4:260, 4:260]

    def at(y, x):  # Of the stored 10x24 image, letterboxed.
        return tuple(picture[int(128 + (y - 5) * 256 / 24), int(x * 256 / 24)].tolist())

    padding, id_9, id_0, edge = at(-3, 20), at(2, 20), at(7, 20), at(7.5, 1.1)
    assert padding == (0, 0, 0) and len({padding, id_9, id_0, edge}) == 4
    assert max(edge) == 255 and at(7.5, 5) == id_0
    with pytest.raises(ValueError, match=r"must end in \.png or \.jpg"):
        call("inspect", stored, "--sheet", stored / "manifest.json")


@pytest.mark.parametrize("format", BOX_FORMATS)
def test_a_box_is_drawn_in_its_place_and_padding_is_not(format):
    corners = keras.utils.bounding_boxes.convert_format(
        np.array([[[4.0, 24, 36, 38]]]), "xyxy", format, height=40, width=96
    )
    boxes = {"boxes": np.pad(corners, [(0, 0), (0, 1), (0, 0)]), "labels": [[1, -1]]}
    (drawn,) = draw(np.zeros((1, 40, 96, 1), np.uint8), boxes=boxes, box_format=format).any(axis=3)
    assert np.flatnonzero(drawn[30]).tolist() == [4, 5, 34, 35]
    assert np.flatnonzero(drawn[:, 30]).tolist() == [24, 25, 36, 37]
    assert not drawn[:, :4].any()


def test_deep_and_floating_images_are_stretched():
    deep = np.array([0, 1000, 4000], np.uint16).reshape(1, 1, 3, 1)
    for images in (deep, deep / 2000 - 1, deep.repeat(5, axis=3)):
        assert draw(images)[0, 0].tolist() == [[0] * 3, [64] * 3, [255] * 3]


@pytest.fixture
def copy(numbered, tmp_path):
    """A dataset to damage, and where each of its records starts."""
    sizes = [len(r) + 16 for r in tf.data.TFRecordDataset(numbered / SHARD).as_numpy_iterator()]
    return shutil.copytree(numbered, tmp_path / "copy"), np.cumsum([0, *sizes])


def flip(path, *places):
    data = np.fromfile(path, np.uint8)
    data[list(places)] ^= 4
    data.tofile(path)


def faults(folder):
    found = verify.find_damage(folder, read_manifest(folder))
    return [message.removeprefix(f"{folder}/") for message in found]


@pytest.mark.parametrize("scheme", [None, "memory", "ram"])
@pytest.mark.parametrize("block", [100, 1000, 2**24])
def test_verify_lists_all_damage_here_or_on_a_server(copy, monkeypatch, scheme, block):
    monkeypatch.setattr(verify, "_BLOCK", block)
    folder, starts = copy
    row = (folder / "train.index").stat().st_size // 53
    flip(folder / SHARD, starts[3], starts[5] - 5, starts[21] - 5)
    flip(folder / "train.index", 20 * row, 30 * row)
    os.truncate(folder / SHARD, starts[52] - 1)
    assert faults(on_a_server(folder, scheme) if scheme else folder) == [
        "train.index: row 20 is damaged.",
        "train.index: row 30 is damaged.",
        f"{SHARD} has {starts[52] - 1} bytes, where the manifest says {starts[53]}.",
        f"{SHARD}: record 3 (3) fails its checksum.",
        f"{SHARD}: record 4 (4) fails its checksum.",
        f"{SHARD}: record 20 (its name is lost) fails its checksum.",
        f"{SHARD}: record 51 (51) is cut off.",
        f"{SHARD}: record 52 (its name is lost) is cut off.",
    ]


def test_verify_checks_the_shards_of_a_lost_index(copy):
    folder, starts = copy
    (folder / "train.index").unlink()
    flip(folder / SHARD, starts[8] - 5, starts[51])
    found = faults(folder)
    assert found[0] == "train.index is missing."
    assert [re.search(r"record (\d+) .*(fails|cannot)", f).groups() for f in found[1:]] == [
        ("7", "fails"),
        ("51", "fails"),
        ("52", "cannot"),
    ]


def test_verify_sees_a_sound_shard_of_another_dataset(tmp_path):
    for seed in range(2):
        with liquid_tf.Writer(tmp_path / str(seed), mix="raw") as writer:
            writer.write(photo(4, 4, seed=seed))
    shutil.copy(tmp_path / "1" / SHARD, tmp_path / "0")
    assert faults(tmp_path / "0") == [
        f"{SHARD}: record 0 (0) is not the record that the index describes."
    ]
