"""Splits and classes come out as the input means them, or the input is refused."""

import re

import numpy as np
import pytest
from inputs import coco, complaints, encoded, found, level_of, listed, tarred, voc, write, zipped

from liquid_tf.storage.splits import is_held_out

BOX = "0 .5 .5 .2 .2"
CAT = voc(("cat", (1, 1, 9, 9), ""))
PHOTO = encoded(np.random.default_rng(0).integers(0, 256, (20, 40, 3), np.uint8))
STRIPES = encoded(np.repeat(np.uint8([[0, 1, 2, 0]]), 10, 1).repeat(20, 0))


def numbered(*names):
    return {name: level for level, name in enumerate(names, 1)}


def splits(listing):
    assert not listing.bad_files
    return sorted((level_of(example.image), example.split) for example in listing.examples)


def test_held_out_splits_are_known_by_their_names():
    held_out = "val valid minival val2017 test eval dev holdout hold_out predict public_test"
    assert all(map(is_held_out, held_out.split()))
    assert not any(map(is_held_out, ["train", "trainval", "train_val", "extra", "latest"]))


@pytest.mark.parametrize(
    ("path", "first", "second", "split"),
    [
        ("{split}/{cls}", "train", "eval", "eval"),
        ("{split}/{cls}", "Training", "Hold-out", "holdout"),
        ("{split}/{cls}", "seg_train", "seg_test", "test"),
        ("{split}/{cls}", "Training Data", "test1", "test"),
        ("{split}/{split}/{cls}", "seg_train", "seg_test", "test"),
        ("pets/{split}/{cls}", "train", "val", "val"),
        ("{split}/images/{cls}", "train", "val", "val"),
        ("{cls}/{split}", "train", "val", "val"),
    ],
)
def test_the_folders_of_splits_are_found_at_any_level(tmp_path, path, first, second, split):
    paths = [path.format(split=s, cls=c) for s in (first, second) for c in ("cat", "dog")]
    write(tmp_path, numbered(*(f"{each}/a.png" for each in paths)))
    assert found(listed(tmp_path)) == {
        1: ("train", "cat"),
        2: ("train", "dog"),
        3: (split, "cat"),
        4: (split, "dog"),
    }


@pytest.mark.parametrize(
    "folders",
    [
        ("car", "train"),
        ("car/suv", "train/steam"),
        ("car/images", "train/images"),
        ("freight_train", "toy_train"),
        ("invalid", "valid"),
        ("beaker", "test tube", "train"),
        ("cat/2019", "cat/2020", "dog/2019", "dog/2020"),
    ],
)
def test_a_class_may_be_called_as_a_split_is(tmp_path, folders):
    write(tmp_path, numbered(*(f"{folder}/1.png" for folder in folders)))
    expected = {i: ("train", folder.split("/")[0]) for i, folder in enumerate(folders, 1)}
    assert found(listed(tmp_path)) == expected


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (numbered("cat/a.png", "dog/a.png", "test/a.png"), "could be splits or classes"),
        (numbered("cat/a.png", "dog/a.png", "dog/val/b.png"), "could be splits or classes"),
        (numbered("train/cat/a.png", "unseen/cat/a.png"), "could be splits or classes"),
        (numbered("train/cat/a.png", "other/a.png"), "could be splits or classes"),
        (numbered("x/cat/a.png", "x/dog/a.png", "y/cat/a.png", "y/dog/a.png"), "both have"),
        (numbered("pets/cat/a.png", "pets/dog/a.png"), "the only class"),
        (numbered("images_001/a.png", "images_002/b.png"), "named as parts"),
        ({"images/a.png": 1, "labelTxt/a.txt": "1 1 9 1 9 9 1 9 ship 0"}, "labelTxt has no images"),
        ({"image_2/a.png": 1, "label_2/a.txt": "Car 0 0 1 2 3 4"}, "label_2 has no images"),
        ({"images/a.png": 1, "annotations/all.mat": "x"}, "annotations has no images"),
        (numbered("images/a.png", "trimaps/a.png"), "the option masks"),
        ({"rgb/a.png": PHOTO, "drawn/a.png": STRIPES}, "looks like a mask"),
        ({"eye/21_left.png": PHOTO, "veins/21_manual.png": STRIPES}, "looks like a mask"),
        (
            {**numbered("x/a.png", "x/b.png", "y/c.png"), "m.csv": "id,label\na,p\nb,q\nc,p"},
            'another label .* labels="m.csv"',
        ),
        (
            {**numbered("x/a.png", "y/c.png"), "m.csv": "id,split\na,train\nc,val"},
            "puts y/c.png into the split val",
        ),
        ({"cover.png": 1, "all.zip": zipped(numbered("x/a.png", "y/b.png"))}, "all.zip"),
        ({"cover.png": 1, "all.tgz": tarred(numbered("x/a.png", "y/b.png"), "w:gz")}, "all.tgz"),
        ({"cover.png": 1, "all.parquet": "x" * 9999}, "all.parquet"),
    ],
)
def test_folders_that_may_not_be_classes_are_refused_until_the_user_says(tmp_path, files, message):
    said = complaints(write(tmp_path, files))
    assert re.search(message, said) and 'layout="folders"' in said
    assert listed(tmp_path, layout="folders").examples


def test_a_table_of_splits_leaves_the_labels_to_the_folders(tmp_path):
    write(tmp_path, {**numbered("cat/a.png", "dog/b.png"), "m.csv": "id,mode\na,val\nb,test"})
    assert found(listed(tmp_path, labels="m.csv")) == {1: ("val", "cat"), 2: ("test", "dog")}


def test_an_archive_beside_its_own_files_is_passed_over(tmp_path):
    files = numbered("cat/a.png", "dog/b.png")
    listing = listed(write(tmp_path, {**files, "pets.zip": zipped(files)}))
    assert (len(listing.examples), listing.passed_over) == (2, [f"{tmp_path}/pets.zip"])


def test_a_folder_of_ground_truth_holds_masks(tmp_path):
    [example] = listed(write(tmp_path, numbered("images/a.png", "ground_truth/a.png"))).examples
    assert (level_of(example.image), level_of(example.mask), example.label) == (1, 2, None)


@pytest.mark.parametrize(
    ("files", "input", "split"),
    [
        ({"a.png": 1, "val.csv": "id,label\na,cat"}, "val.csv", "val"),
        ({"a.png": 1, "TestLabels.csv": "id,label\na,cat"}, ".", "test"),
        ({"a.png": 1, "train_val.csv": "id,label\na,cat"}, ".", "train"),
        ({"train/a.png": 1, "val.csv": "id,label\na,cat"}, "val.csv", "val"),
        ({"valid/a.png": 1, "valid/l.csv": "id,label\na,cat"}, "valid/l.csv", "valid"),
        (
            {"val2014/a.png": 1, "instances_minival2014.json": coco({1: "a.png"}, [])},
            ".",
            "minival",
        ),
        ({"val/a.png": 1, "boxes.json": coco({1: "val/a.png"}, [])}, ".", "val"),
        ({"val/cat/a.png": 1}, "val", "val"),
        ({"val/images/a.png": 1}, "val/images", "val"),
        ({"val.zip": zipped({"a.png": 1})}, "val.zip", "val"),
        ({"dev/a.png": 1}, "dev", "train"),
    ],
)
def test_a_lone_held_out_input_keeps_its_split(tmp_path, files, input, split):
    path = write(tmp_path / "in", files) / input
    assert splits(listed(path)) == [(1, split)]
    assert splits(listed(path, split="Extra")) == [(1, "extra")]


YOLO = {"images/a.png": 1, "images/b.png": 2, "labels/a.txt": BOX, "labels/b.txt": BOX}
VOC = {**numbered("JPEGImages/a.png", "JPEGImages/b.png"), "Annotations/a.xml": CAT}
VOC["Annotations/b.xml"] = CAT
DARKNET = "classes = 1\ntrain = data/one.txt\nvalid = data/two.txt\nnames = my.names\neval=coco"
LISTS = {"train.txt": "x/images/a.png", "valid.txt": "x/images/b.png"}


@pytest.mark.parametrize(
    ("files", "split"),
    [
        (
            {**YOLO, "obj.data": DARKNET, "one.txt": "a.png", "two.txt": "b.png", "my.names": "x"},
            "valid",
        ),
        ({**YOLO, **LISTS}, "valid"),
        ({**numbered("cat/a.png", "dog/b.png"), "val.csv": "file\ndog/b.png"}, "val"),
        (
            {
                **numbered("a.png", "val/b.png"),
                "a.txt": BOX,
                "val/b.txt": BOX,
                "data.yaml": "train: .\nval: val\nnc: 1",
            },
            "val",
        ),
        ({**YOLO, **LISTS, "data.yaml": "train: train.txt\nval_b: valid.txt\nnc: 1"}, "val_b"),
        (
            {**numbered("images/a.png", "images/b.png"), **LISTS, "l.csv": "id,label\na,x\nb,y"},
            "valid",
        ),
        ({**YOLO, "data.yaml": "train: [images/a.png]\nminival: [images/b.png]\nnc: 1"}, "minival"),
        (
            {**VOC, "ImageSets/Main/Train.txt": "a", "ImageSets/Main/Validation.txt": "b"},
            "validation",
        ),
        (
            {
                **VOC,
                "ImageSets/Main/trainval.txt": "a\nb",
                "ImageSets/Main/my_val.txt": "b",
                "ImageSets/Main/cat_test.txt": "a -1\nb  1",
            },
            "val",
        ),
        ({**VOC, "ImageSets/Main/train.txt": "a", "ImageSets/Main/Night.txt": "b"}, "night"),
        ({**VOC, "ImageSets/train.txt": "a", "ImageSets/test.txt": "b"}, "test"),
        ({**numbered("cat/a.png", "dog/b.png"), "val_list.txt": "dog/b.png 1"}, "val"),
        ({**numbered("a.png", "b.png"), "train.txt": "a.png 0", "val.txt": "b.png 1"}, "val"),
        (
            {
                **numbered("images/train/a.png", "images/val/b.png"),
                "labels/train/a.txt": BOX,
                "labels/valid/b.txt": BOX,
            },
            "val",
        ),
    ],
)
def test_every_list_of_a_split_is_followed(tmp_path, files, split):
    listing = listed(write(tmp_path, files))
    assert splits(listing) == [(1, "train"), (2, split)]
    assert all(e.label is not None or len(e.boxes) == 1 for e in listing.examples)


@pytest.mark.parametrize("test", ["../test/images", "../other/images", "/gone/test"])
def test_a_missing_test_folder_takes_no_other_images(tmp_path, test):
    files = numbered("images/train/a.png", "images/val/a.png")
    files |= {"labels/train/a.txt": BOX, "labels/val/a.txt": BOX}
    files["data.yaml"] = f"train: images/train\nval: images/val\ntest: {test}\nnc: 1"
    assert splits(listed(write(tmp_path, files))) == [(1, "train"), (2, "val")]


TWO = coco({1: "1.png", 2: "2.png"}, [])
TRAIN = {**numbered("images/train/a.png", "images/val/b.png"), "labels/train/a.txt": BOX}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (
            {
                **numbered("train/1.png", "train/2.png", "valid/1.png"),
                "train/a.json": TWO,
                "valid/a.json": TWO,
            },
            "no image called 2.png in the split valid",
        ),
        (
            {**numbered("train/1.png", "train/2.png"), "train.json": TWO, "val.json": TWO},
            "which train lists",
        ),
        (
            {**numbered("train/1.png", "test/2.png"), "train.csv": "id,label\n1,cat\n2,dog"},
            "no image called 2 in the split train",
        ),
        (
            {**numbered("x/1.png", "y/2.png"), "a.json": coco({1: "up/x/2.png"}, [])},
            "no image called up/x/2.png",
        ),
        ({**TRAIN, "labels/other/b.txt": BOX}, "labels/other/b.txt has no image"),
        (TRAIN, "no image of the split val has a .txt file"),
        (
            {
                **TRAIN,
                "labels/val/b.txt": BOX,
                "images/unseen/c.png": 3,
                "labels/unseen/c.txt": BOX,
            },
            "images/unseen/c.png is in none",
        ),
        (
            {**numbered("x/1.png", "y/2.png", "y/3.png"), "a.json": coco({1: "1.png"}, [])},
            "only 1 images would be stored, and 2 left out",
        ),
    ],
)
def test_annotations_that_do_not_fit_their_split_are_refused(tmp_path, files, message):
    assert message in complaints(write(tmp_path, files))
