import json
import zlib

import numpy as np
import pytest
import tensorflow as tf
from converting import contents, convert, cut_off, draw, note_encoded, pets, sound_manifest
from converting import five_to_a_shard as five_to_a_shard
from inputs import encoded, write
from support import by_name, photo, pillow_pixels, save

import liquid_tf
from liquid_tf.jobs.remix import remix


@pytest.mark.parametrize("scheme", ["file", "memory"])
def test_a_grown_folder_adds_only_its_new_images(tmp_path, scheme, monkeypatch):
    folder, out = pets(tmp_path / "in"), f"{scheme}://{tmp_path}/out"
    old, names = contents(convert(folder, out, append=True)), list(by_name(out))
    training, new = liquid_tf.dataset(out), ["ant/1.png", "cat/new.jpg", "emu/1.jpg"]
    encoded = note_encoded(monkeypatch)
    convert(draw(folder, new, seed=50), out, append=True)
    assert sorted(encoded) == new
    del old["manifest.json"]
    assert old.items() <= contents(out).items()
    classes = sound_manifest(out).class_names
    assert classes == ["cat", "dog", "ant", "emu"]
    found = by_name(out)
    assert list(found) == names + new
    for name, label in by_name(out, "label").items():
        np.testing.assert_array_equal(found[name], pillow_pixels(folder / name))
        assert classes[label] == name.partition("/")[0]
    assert sum(len(labels) for _, labels in training) == 10
    manifest = sound_manifest(out)
    assert sound_manifest(convert(folder, out, append=True)) == manifest


def test_validation_images_do_not_come_back_as_training_images(tmp_path):
    out = convert(pets(tmp_path / "in"), tmp_path / "out", val_fraction=0.2)
    val = list(by_name(out, split="val"))
    convert(pets(tmp_path / "in", 20), out, val_fraction=0.2, append=True)
    assert liquid_tf.info(out).splits == {"train": 16, "val": 4}
    assert list(by_name(out, split="val"))[:2] == val and not set(val) & set(by_name(out))


def test_other_images_under_old_names_are_added_and_counted(tmp_path, capsys):
    out = convert(pets(tmp_path / "monday"), tmp_path / "out")
    convert(pets(tmp_path / "tuesday", seed=50), out, append=True, verbose=True)
    assert liquid_tf.info(out).length == 20
    assert "Added 10 images whose names the dataset has" in capsys.readouterr().out


def test_a_changed_mask_is_named_and_not_passed_over(tmp_path):
    folder, masks = draw(tmp_path / "in", ["a.jpg", "b.png"]), tmp_path / "masks"
    for name in "ab":
        save(masks / f"{name}.png", np.zeros((20, 24), np.uint8))
    old = contents(convert(folder, tmp_path / "out", masks=masks))
    save(masks / "b.png", np.ones((20, 24), np.uint8))
    with pytest.raises(ValueError, match=r"^b\.png is in the dataset already.*\nBad files: 1"):
        convert(folder, tmp_path / "out", masks=masks, append=True)
    assert contents(tmp_path / "out") == old


def test_numbers_keep_rising_and_the_list_of_skipped_files_stays_true(tmp_path):
    folder = pets(tmp_path / "in")
    for name in ("cat/02.jpg", "dog/01.jpg"):
        cut_off(folder / name)
    out = convert(folder, tmp_path / "out", on_error="skip")
    more = draw(tmp_path / "more", ["cat/02.jpg", "cat/x.jpg", "cat/y.jpg"])
    cut_off(more / "cat/x.jpg")
    convert(more, out, append=True, on_error="skip")
    lines = (out / "skipped.txt").read_text().splitlines()
    assert [line.split("\t")[0] for line in lines] == ["cat/x.jpg", "dog/01.jpg"]
    records = tf.data.TFRecordDataset(sorted(out.glob("*.tfrecord"))).as_numpy_iterator()
    features = [tf.train.Example.FromString(each).features.feature for each in records]
    names = {f["number"].int64_list.value[0]: f["name"].bytes_list.value[0] for f in features}
    assert [names[number].decode() for number in sorted(names)] == list(by_name(out))
    assert len(names) == 10


@pytest.mark.parametrize(
    ("name", "pixels", "message"),
    [
        ("Cat/1.png", photo(9, 9), "'Cat' is 'cat' in the dataset"),
        ("1.png", photo(9, 9), "has the features"),
        ("cat/1.png", photo(9, 9, 4), "Pass channels=3"),
        ("cat/1.png", photo(9, 9, 1, np.uint16), "is uint16, but earlier images are uint8"),
    ],
)
def test_what_does_not_fit_the_dataset_is_refused(tmp_path, name, pixels, message):
    old = contents(convert(pets(tmp_path / "in", 2), tmp_path / "out"))
    save(tmp_path / "more" / name, pixels)
    with pytest.raises(ValueError, match=message):
        convert(tmp_path / "more", tmp_path / "out", append=True)
    assert contents(tmp_path / "out") == old


def test_boxes_keep_their_classes_and_coco_s_ids(tmp_path):
    def coco(name, ids):
        content = {
            "images": [{"id": 1, "file_name": f"{name}.jpg", "height": 20, "width": 24}],
            "categories": [{"id": id, "name": each} for each, id in ids.items()],
            "annotations": [
                {"id": id, "image_id": 1, "category_id": id, "bbox": [id, 1, 2, 2]}
                for id in ids.values()
            ],
        }
        (draw(tmp_path / name, [f"{name}.jpg"]) / "boxes.json").write_text(json.dumps(content))
        return tmp_path / name

    out = convert(coco("a", {"cat": 5, "dog": 9}), tmp_path / "out")
    with pytest.raises(ValueError, match="'emu' needs a COCO category id"):
        convert(coco("c", {"emu": 5}), out, append=True)
    info = liquid_tf.info(convert(coco("b", {"ant": 2, "dog": 9}), out, append=True))
    assert (info.class_names, info.category_ids) == (["cat", "dog", "ant"], [5, 9, 2])
    boxes = by_name(out, "boxes")["b.jpg"]
    assert [info.category_ids[label] for label in boxes["labels"]] == [2, 9]
    assert boxes["boxes"][:, 0].tolist() == [2, 9]


def test_masks_beside_boxes_keep_one_numbering(tmp_path):
    corners = "<xmin>1</xmin><ymin>1</ymin><xmax>9</xmax><ymax>9</ymax>"
    cat = f"<annotation><object><name>cat</name><bndbox>{corners}</bndbox></object></annotation>"
    colours = {"cat": (128, 0, 0), "dog": (0, 128, 0)}
    mask = encoded(np.full((20, 40, 3), colours["cat"], np.uint8))

    def append(level, color_map):
        files = {"JPEGImages/a.png": level, "Annotations/a.xml": cat, "ids/a.png": mask}
        folder = write(tmp_path / str(level), files)
        options = {"layout": "voc", "masks": folder / "ids", "color_map": color_map}
        return convert(folder, tmp_path / "out", append=True, **options)

    append(1, colours)
    with pytest.raises(ValueError, match="in the same order"):
        append(2, dict(reversed(colours.items())))
    assert liquid_tf.info(append(3, colours)).length == 2


def test_letters_in_both_cases_are_two_classes(tmp_path):
    convert([(photo(4, 4), "a")], tmp_path)
    convert([(photo(4, 5), "A")], tmp_path, append=True)
    assert liquid_tf.info(tmp_path).class_names == ["a", "A"]


BLACK, RED, GREEN = (0, 0, 0), (128, 0, 0), (0, 128, 0)


def with_palettes(folder, *palettes):
    """Each mask has the ids 0 and 1."""
    for number, palette in enumerate(palettes):
        mask = encoded(np.eye(20, 24, dtype=np.uint8), palette=palette)
        draw(folder, [f"images/{number}.png"], seed=zlib.crc32(folder.name.encode()) + number)
        write(folder, {f"masks/{number}.png": mask})
    return folder


@pytest.mark.parametrize("palettes", [[(BLACK, RED)], [(BLACK, RED), (BLACK, RED, GREEN)]])
def test_an_id_keeps_its_colour_across_appends_and_joins(tmp_path, palettes):
    first = convert(with_palettes(tmp_path / "a", *palettes), tmp_path / "first")
    remix(first, tmp_path / "remixed", mix="raw")
    liquid_tf.Examples(tmp_path / "remixed").save(out := tmp_path / "out")
    convert(with_palettes(tmp_path / "padded", (BLACK, RED, BLACK, BLACK)), out, append=True)
    for name, palette in (("swapped", (RED, BLACK)), ("other", (BLACK, GREEN))):
        folder = with_palettes(tmp_path / name, palette)
        with pytest.raises(ValueError, match="masks of the input have the id"):
            convert(folder, out, append=True)
        with pytest.raises(ValueError, match=f"masks of .*{name} have the id"):
            liquid_tf.Examples(out) + liquid_tf.Examples(folder)
    convert(tmp_path / "swapped", out, append=True, color_map={"ground": BLACK, "road": RED})
    assert liquid_tf.Examples(out)[-1]["mask"][0, :2, 0].tolist() == [
        0,
        1,
    ]  # The diagonal is black.


def test_a_palette_must_agree_with_the_colour_map_of_the_dataset(tmp_path):
    out, color_map = tmp_path / "out", {"road": RED, "ground": BLACK}
    convert(with_palettes(tmp_path / "a", (BLACK, RED)), out, color_map=color_map)
    with pytest.raises(ValueError, match=r"id 0 in the colour \(0, 0, 0\), .* have the id 1"):
        convert(with_palettes(tmp_path / "b", (BLACK, RED)), out, append=True)
