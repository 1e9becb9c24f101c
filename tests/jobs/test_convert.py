import os
import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from support import MIX, batches, by_name, photo, pillow_pixels, save

import liquid_tf
from liquid_tf.cli import main
from liquid_tf.writing import shards
from liquid_tf.writing.mix import parse_mix


def convert(input, output, **arguments):
    liquid_tf.convert(input, output, **{"verbose": False, **arguments})
    return output


def make(folder, *names):
    for number, name in enumerate(names):
        save(folder / name, photo(9, 11, seed=number), format="PNG")
    return folder


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("mix", ["source", "dense", "packed", "raw", "auto", MIX])
def test_pixels_and_order_do_not_depend_on_the_mix(photos, tmp_path, mix):
    examples = batches(convert(photos, tmp_path, mix=mix), batch_size=None, shuffle=False)
    for (image, label), path in zip(examples, sorted(photos.glob("*/*")), strict=True):
        np.testing.assert_array_equal(image, pillow_pixels(path), strict=True)
        assert liquid_tf.info(tmp_path).class_names[label] == path.parent.name


def test_formats_get_their_shares(mixed):
    counts = {name: round(23 * share) for name, share in liquid_tf.info(mixed).mix.items()}
    assert counts == {"source": 9, "dense": 5, "packed": 7, "raw": 2}


@pytest.mark.parametrize(
    "typed",
    [
        "source:0.6,packed:0.4",
        " Packed = .4 ; SOURCE: 0.6 ",
        "source:60% packed:40%,",
        {"packed": 0.4, "source": 0.6},
    ],
)
def test_a_mix_reads_the_same_however_it_is_typed(typed):
    assert parse_mix(typed) == pytest.approx({"source": 0.6, "packed": 0.4})


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("source:0,6,packed:0,4", "must look like"),
        ("source:0.6,packed:0.6", "add up to 1.2"),
        ("source,packed", "add up to 2"),
        ("jpeg", "has 'jpeg'"),
        ("auto:0.5,raw:0.5", "alone"),
        ("raw:0.5,raw:0.5", "twice"),
        ("", "add up to 0"),
    ],
)
def test_an_unclear_mix_is_refused(typed, message):
    with pytest.raises(ValueError, match=message):
        parse_mix(typed)


def test_classes_are_numbered_as_keras_numbers_them(tmp_path):
    folder = make(
        tmp_path / "in", "b/1.png", "B/1.png", "10/x/1.png", "9/1.png", "é è/1.png", "train/1.png"
    )
    (folder / "a_empty").mkdir()
    theirs = keras.utils.image_dataset_from_directory(folder, shuffle=False, batch_size=None)
    ours = by_name(convert(folder, tmp_path / "out"), "label")
    assert liquid_tf.info(tmp_path / "out").class_names == theirs.class_names
    assert list(ours.values()) == [label for _, label in theirs.as_numpy_iterator()]


def test_a_flat_folder_gives_bare_images_and_passes_over_other_files(tmp_path, capsys):
    folder = make(
        tmp_path / "in",
        "a.JPG",
        "no_extension",
        ".hidden.png",
        "__MACOSX/a.png",
        ".ipynb_checkpoints/a.png",
    )
    (folder / "notes.txt").write_text("not an image")
    (folder / "Thumbs.db").write_text("litter")
    convert(folder, tmp_path / "out", verbose=True)
    assert list(by_name(tmp_path / "out")) == ["a.JPG", "no_extension"]
    assert [batch.shape for batch in batches(tmp_path / "out")] == [(2, 9, 11, 3)]
    assert "Passed over 1 other files" in capsys.readouterr().out


def test_a_name_that_is_not_utf8_is_kept_readable(tmp_path):
    make(tmp_path / "in", os.fsdecode(b"caf\xe9/caf\xe9.png"))
    convert(tmp_path / "in", tmp_path / "out", verbose=True)
    assert list(by_name(tmp_path / "out")) == [r"caf\udce9/caf\udce9.png"]


def test_split_folders_share_one_class_list(tmp_path):
    folder = make(
        tmp_path / "in",
        "Train/cat/1.png",
        "Train/dog/1.png",
        "Train/dog/2.png",
        "val/dog/1.png",
        "val/ant/1.png",
    )
    info = liquid_tf.info(convert(folder, tmp_path / "out"))
    assert (info.splits, info.class_names) == ({"train": 3, "val": 2}, ["ant", "cat", "dog"])
    assert by_name(tmp_path / "out", "label", split="val") == {
        "val/ant/1.png": 0,
        "val/dog/1.png": 2,
    }
    with pytest.raises(ValueError, match="one of 'train', 'val'"):
        liquid_tf.dataset(tmp_path / "out", split="test")


def test_val_fraction_is_stratified_fixed_and_not_shuffled(tmp_path):
    sizes = {"a": 40, "b": 10, "c": 1}
    folder = make(tmp_path / "in", *(f"{c}/{i:02}.png" for c, n in sizes.items() for i in range(n)))
    first, second = (
        convert(folder, tmp_path / mix, mix=mix, val_fraction=0.2) for mix in ("raw", "source")
    )
    val, train = by_name(first, "label", split="val"), by_name(first, "label")
    assert np.bincount(list(val.values())).tolist() == [8, 2]
    assert len(val | train) == 51 == len(val) + len(train)
    assert [name.decode() for name in batches(second, split="val", features="name")[0]] == sorted(
        val
    )


def test_every_shard_holds_all_classes_and_the_whole_mix(tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "SHARD_PIXEL_BYTES", 20 * 9 * 11 * 3)
    folder = make(tmp_path / "in", *(f"{c}/{i}.png" for c in "abc" for i in range(20)))
    files = sorted(convert(folder, tmp_path / "out", mix=MIX).glob("*.tfrecord"))
    assert len(files) == 3
    for file in files:
        records = [
            tf.train.Example.FromString(r).features.feature
            for r in tf.data.TFRecordDataset(file).as_numpy_iterator()
        ]
        assert {r["label"].int64_list.value[0] for r in records} == {0, 1, 2}
        assert len({r["image/format"].bytes_list.value[0] for r in records}) == 4
    assert list(by_name(tmp_path / "out")) == sorted(
        f"{c}/{i}.png" for c in "abc" for i in range(20)
    )


def test_plain_tf_data_reads_the_shards(photos, mixed):
    text, number = tf.io.FixedLenFeature([], tf.string), tf.io.FixedLenFeature([], tf.int64)
    wanted = {"name": text, "image/format": text, "image/encoded": text, "image/width": number}
    records = tf.data.TFRecordDataset(sorted(mixed.glob("*.tfrecord")))
    examples = list(
        records.map(lambda r: tf.io.parse_single_example(r, wanted)).as_numpy_iterator()
    )
    assert len(examples) == 23
    for example in examples:
        path, payload = photos / example["name"].decode(), example["image/encoded"]
        pixels = pillow_pixels(path)
        assert example["image/width"] == pixels.shape[1]
        if example["image/format"] == b"source":
            assert payload == path.read_bytes()
        else:
            np.testing.assert_array_equal(liquid_tf.decode(payload), pixels)
        assert example["image/format"] != b"raw" or payload.endswith(pixels.tobytes())


def test_the_same_input_gives_the_same_files(photos, mixed, tmp_path):
    assert contents(convert(photos, tmp_path, mix=MIX)) == contents(mixed)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (("train/Cat/1.png", "val/cat/1.png"), "look like one class"),
        (("train/\u00e9/1.png", "val/e\u0301/1.png"), "look like one class"),
        ((), "has no JPEG, PNG"),
        (("cat/1.png", "stray.png"), "stray.png is outside the class folders"),
        (("train/cat/1.png", "test/1.png"), "test/1.png is outside the class folders"),
        (("train/1.png", "test/1.png", "other/1.png"), "could be splits or classes"),
    ],
)
def test_an_unclear_layout_is_refused(tmp_path, names, message):
    (tmp_path / "in").mkdir()
    with pytest.raises(ValueError, match=message):
        convert(make(tmp_path / "in", *names), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_all_unreadable_headers_are_named_at_once(tmp_path):
    folder = make(tmp_path / "in", "good.png")
    (folder / "empty.jpg").touch()
    (folder / "page.png").write_text("<html>404</html>")
    with pytest.raises(ValueError, match=r"(?s)empty.jpg is empty.*page.png is not a JPEG"):
        convert(folder, tmp_path / "out")


@pytest.mark.parametrize("mix", ["source", "packed"])
def test_a_failed_run_names_the_file_and_leaves_the_old_dataset(photos, mixed, tmp_path, mix):
    cut = shutil.copytree(photos, tmp_path / "in") / "cat/10.jpg"
    cut.write_bytes(cut.read_bytes()[:-300])
    old = shutil.copytree(mixed, tmp_path / "old")
    for output in (tmp_path / "new", old):
        with pytest.raises(ValueError, match=r"cat/10\.jpg cannot be read"):
            convert(tmp_path / "in", output, mix=mix, overwrite=True)
    assert not (tmp_path / "new").exists()
    assert contents(old) == contents(mixed)


def test_overwrite_must_be_asked_for_and_spares_other_files(tmp_path):
    output = convert(make(tmp_path / "a", "train/1.png", "val/1.png"), tmp_path / "out")
    for name in ("notes.txt", "other-00000.tfrecord"):
        (output / name).write_text("mine")
    with pytest.raises(ValueError, match="is not empty"):
        convert(make(tmp_path / "b", "2.png"), output)
    convert(tmp_path / "b", output, overwrite=True)
    assert list(by_name(output)) == ["2.png"]
    ours = {"manifest.json", "train.index", "train-00000.tfrecord"}
    assert set(contents(output)) == ours | {"notes.txt", "other-00000.tfrecord"}


def test_the_output_cannot_lie_in_the_input(photos):
    with pytest.raises(ValueError, match="inside the input"):
        convert(photos, photos / "out")


IDS = np.arange(9 * 11, dtype=np.uint8).reshape(9, 11) % 4


def palette_mask(ids):
    mask = Image.fromarray(ids)
    mask.putpalette(np.random.RandomState(0).randint(0, 256, 768, np.uint8).tobytes())
    return mask


def test_masks_pair_by_name_and_keep_their_ids(tmp_path):
    images = make(tmp_path / "in", "a.v1.jpg", "a.v2.jpg", "b.png", "sub/c.png", "D\u00e9.png")
    masks = images / "labels"
    save(masks / "a.v1.png", IDS)
    save(masks / "a.v2.PNG", palette_mask(IDS + 200))
    save(masks / "b.bmp", np.dstack([IDS + 1] * 3))
    save(masks / "sub/c.png", Image.fromarray(IDS == 1))
    save(masks / "de\u0301.png", IDS + 2)
    found = by_name(convert(images, tmp_path / "out", masks=masks), "mask")
    expected = {
        "D\u00e9.png": IDS + 2,
        "a.v1.jpg": IDS,
        "a.v2.jpg": IDS + 200,
        "b.png": IDS + 1,
        "sub/c.png": IDS == 1,
    }
    assert found.keys() == expected.keys()
    for name, ids in expected.items():
        np.testing.assert_array_equal(found[name], ids[..., None].astype(np.uint8), strict=True)


def test_one_deep_mask_makes_all_masks_deep(tmp_path):
    save(tmp_path / "masks/a.png", IDS)
    save(tmp_path / "masks/b.png", IDS * np.uint16(1000))
    convert(make(tmp_path / "in", "a.png", "b.png"), tmp_path / "out", masks=tmp_path / "masks")
    ((_, masks),) = batches(tmp_path / "out", shuffle=False)
    np.testing.assert_array_equal(
        masks[..., 0], np.stack([IDS, IDS * np.uint16(1000)]), strict=True
    )


@pytest.mark.parametrize(
    ("masks", "message"),
    [
        ({"b.png": IDS}, "a.png has no mask"),
        ({"a.png": IDS, "a.bmp": IDS}, "either mask"),
        ({"a.png": IDS[:5]}, "has 5x11 pixels, but its image has 9x11"),
        ({"a.png": photo(9, 11)}, "holds colours"),
    ],
)
def test_a_wrong_mask_is_named(tmp_path, masks, message):
    for name, ids in masks.items():
        save(tmp_path / "masks" / name, ids)
    with pytest.raises(ValueError, match=message):
        convert(make(tmp_path / "in", "a.png"), tmp_path / "out", masks=tmp_path / "masks")


def command(*words):
    arguments = vars(main.make_parser().parse_args(["convert", *map(str, words)]))
    arguments.pop("run")(**arguments)


def test_the_command_takes_its_paths_bare_or_as_flags(tmp_path):
    folder = make(tmp_path / "in", "a.png")
    command(folder, "--mix=raw", tmp_path / "bare", "--split=val")
    command(f"--input={folder}", tmp_path / "half", "--mix=raw", "--split=val")
    assert contents(tmp_path / "bare") == contents(tmp_path / "half")
    assert liquid_tf.info(tmp_path / "bare").splits == {"val": 1}
    with pytest.raises(ValueError, match="The output is missing"):
        command(folder)
    with pytest.raises(ValueError, match="but also got third"):
        command(folder, tmp_path / "out", "third")


def test_a_dry_run_prints_what_it_found_and_writes_nothing(tmp_path, capsys):
    folder = make(tmp_path / "in", "train/cat/1.png", "train/dog/1.png", "val/dog/1.png")
    (folder / "notes.doc").write_text("unused")
    convert(folder, tmp_path / "out", dry_run=True)
    assert capsys.readouterr().out.splitlines()[1:7] == [
        "examples: 3 (train 2, val 1)",
        "features: image, label, name",
        "classes:  2",
        "  0 cat: examples 1 (train 1, val 0)",
        "  1 dog: examples 2 (train 1, val 1)",
        "unused files: 1",
    ]
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("arguments", [{}, {"verbose": True}, {"dry_run": True}])
def test_notes_are_shown_or_logged_without_control_characters(tmp_path, capsys, caplog, arguments):
    folder = make(tmp_path / "in", "\x1b[2Jcat/1.png")
    (folder / "\x1b[31m\n\x9b.doc").write_text("unused")
    convert(folder, tmp_path / "out", **arguments)
    printed, logged = capsys.readouterr().out, "".join(caplog.messages)
    assert r"\x1b[31m\n\x9b.doc" in (printed if arguments else logged)
    assert not {"\x1b", "\x9b"} & set(printed + logged)


def test_an_error_that_many_rows_share_is_given_once(tmp_path):
    rows = [{"image": photo(9, 11), "weight": -1}] * 20
    with pytest.raises(ValueError, match=r"Element 0 .* 19 more \(1, 2, 3,") as error:
        convert(rows, tmp_path)
    assert len(str(error.value).splitlines()) == 2
    names = [f"{number}.png" for number in range(21)]
    table = make(tmp_path / "in", *names) / "labels.csv"
    table.write_text("image,label\n" + ",\n".join(names) + ",cat\n")
    with pytest.raises(ValueError, match=r"line 2: 0\.png has no .* 19 more \(3, .*21\)\.\nBad"):
        convert(table, tmp_path / "out")


def test_info_describes_a_dataset_without_a_training_split(tmp_path):
    out = convert(make(tmp_path / "in", "test/1.png", "valid/1.png", "valid/2.png"), tmp_path / "o")
    assert (liquid_tf.info(out).length, liquid_tf.info(out).splits) == (1, {"test": 1, "valid": 2})
