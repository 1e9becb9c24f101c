"""Annotations as labelling tools and dataset libraries export them."""

import json
import re

import numpy as np
import pytest
from inputs import (
    boxes,
    coco,
    complaints,
    encoded,
    found,
    grey,
    level_of,
    listed,
    recorded,
    tarred,
    voc,
    write,
)
from PIL import Image, ImageOps

import liquid_tf
from liquid_tf.images.files import read_mask
from liquid_tf.sources.arguments import as_image, as_mask

BOX, CORNERS = "0 .5 .5 .2 .2", [16, 8, 24, 12, 0]
YOLO = {"images/a.png": 1, "labels/a.txt": BOX}
COCO_BOX = [(1, 3, [16, 8, 8, 4], {})]
OBJECTS = {"bbox": [[16, 8, 8, 4]], "categories": [0]}


@pytest.mark.parametrize(
    "files",
    [
        {**YOLO, "classes.txt": "cat", "notes.json": '{"categories": [{"id": 0, "name": "cat"}]}'},
        {**YOLO, "data.yaml": "train: .\nnames: [cat]"},
        {**YOLO, "data.yaml": "path: ../gone\ntrain: ./\nnames: [cat]"},
        {**YOLO, "data.yaml": "train:\n  - images/a.png\nnames: &all [cat]\nclasses: *all"},
        {
            **YOLO,
            "labels/a.txt": f"{BOX} .1 .1 .9 .9",
            "cfg/pose.yaml": "names: [cat]\nkpt_shape: [2, 2]",
        },
        {**YOLO, "labels/a.txt": f"{BOX} .45 .45 2 .55 .55 1"},
        {"images/a.png": 1, "result.json": coco({1: "..\\..\\media\\upload\\4\\a.png"}, COCO_BOX)},
        {"images/a.png": 1, "result.json": coco({1: "images/1/a.png"}, COCO_BOX)},
        {
            "a.png": 1,
            "b.csv": "filename,width,height,class,xmin,ymin,xmax,ymax\na.png,40,20,cat,16,8,24,12",
        },
        {"a.png": 1, "b.csv": "ImageID,LabelName,XMin,XMax,YMin,YMax\na,/m/01,.4,.6,.4,.6"},
        {
            "a.png": 1,
            "b.csv": "label,bbox_x,bbox_y,bbox_width,bbox_height,image_name\ncat,16,8,8,4,a.png",
        },
        {"a.png": 1, "b.csv": "a.png,16,8,24,12,cat"},
        {"a.png": 1, "metadata.jsonl": json.dumps({"file_name": "a.png", "objects": OBJECTS})},
    ],
)
def test_exports_of_boxes_convert_with_no_option(tmp_path, files):
    listing = listed(write(tmp_path, files))
    assert (list(boxes(listing).values()), listing.bad_files) == ([[CORNERS]], [])


def test_a_csv_may_have_a_row_for_each_box(tmp_path):
    text = "file,x1,y1,x2,y2,label,who\na,1,2,3,4,dog,me\nb,,,,,,\na,5,6,7,6,cat,me\n"
    listing = listed(write(tmp_path, {"a.png": 1, "b.png": 2, "boxes.csv": text}))
    assert boxes(listing) == {"a.png": [[1, 2, 3, 4, 1], [5, 6, 7, 6, 0]], "b.png": []}
    assert "who (2)" in listing.notes[1] and "1 boxes have no area" in listing.notes[2]


def test_coco_fields_that_are_not_read_are_counted(tmp_path):
    annotations = [(1, 3, [1, 1, 2, 2], {"segmentation": each}) for each in ([[1, 1]], [[2]], [])]
    listing = listed(write(tmp_path, {"a.png": 1, "b.json": coco({1: "a.png"}, annotations)}))
    assert listing.notes[1].endswith("do not read: segmentation (2).")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.png": 1, "b.json": coco({1: "a.png"}, [(1, 3, [0.1, 0.2, 0.5, 0.5], {})])}, "0 to 1"),
        ({"a.png": 1, "a.xml": voc(("cat", (0.1, 0.2, 0.5, 0.5), ""))}, "0 to 1"),
        ({**YOLO, "labels/a.txt": f"{BOX} .45 .45 .55 .55"}, "kpt_shape"),
    ],
)
def test_boxes_in_an_unclear_form_are_refused(tmp_path, files, message):
    assert message in complaints(write(tmp_path, files))


@pytest.mark.parametrize(
    "files",
    [
        {
            "train/_classes.csv": "filename, cat, dog\na.png, 1, 0",
            "valid/_classes.csv": "filename, dog\na.png, 1.0",
        },
        {
            "train/metadata.jsonl": '{"file_name": "a.png", "label": "cat"}\n',
            "valid/metadata.jsonl": '{"file_name": "a.png", "label": "dog"}',
        },
        {"all.csv": "path,label,is_valid\ntrain/a.png,cat,False\nvalid/a.png,dog,True"},
        {
            "train.csv": "id,label\na,cat",
            "valid.csv": "id,label\na,dog",
            "submission.csv": "id,label\na,x",
        },
    ],
)
def test_exports_of_labels_convert_with_no_option(tmp_path, files):
    write(tmp_path, {"train/a.png": 1, "valid/a.png": 2, **files})
    assert found(listed(tmp_path)) == {1: ("train", "cat"), 2: ("valid", "dog")}


def table(folder, heading, *cells):
    rows = "".join(f'img{i},"{cell}"\n' for i, cell in enumerate(cells))
    images = {f"img{i}.png": i for i in range(len(cells))}
    return write(folder, {**images, "l.csv": f"image,{heading}\n{rows}"}) / "l.csv"


@pytest.mark.parametrize(
    ("heading", "cells", "message"),
    [
        ("label", ("0", "2", "10", "?"), "img3.png has no label"),
        ("label", ("0", "2", "10", "-1"), "img3.png has no label"),
        ("label", ("cat", "dog", "N/A"), "img2.png has no label"),
        ("label", ("0", "2", "10", "unsure"), "numbers, but also 'unsure'"),
        ("label", ("rust", "scab", "rust scab"), "several classes"),
        ("split", ("train", "val", "train."), "'train.' looks like train"),
        ("split", ("train", "val", "trian"), "'trian' looks like train"),
        ("split", ("0", "1", "2"), 'columns="split=split"'),
    ],
)
def test_cells_that_are_not_one_class_or_split_are_refused(tmp_path, heading, cells, message):
    assert message in complaints(table(tmp_path, heading, *cells))


@pytest.mark.parametrize(
    ("heading", "cells"),
    [
        ("target", (1.5, 2.25)),
        ("price", (250000, 990)),
        ("caption", ("cat", "dog")),
        ("said", ("a cat on a mat", "two dogs run")),
        ("depth", ("a.npy", "b.npy")),
    ],
)
def test_columns_that_hold_no_classes_are_features(tmp_path, heading, cells):
    examples = listed(table(tmp_path, heading, *cells)).examples
    assert [(e.label, e.features) for e in examples] == [(None, {heading: c}) for c in cells]


@pytest.mark.parametrize("cells", [("dog", "hot dog"), ("-1", "1"), ("0", "A", "B"), ("ka", "na")])
def test_unusual_names_are_still_classes(tmp_path, cells):
    assert [name for _, name in found(listed(table(tmp_path, "label", *cells))).values()] == [
        *cells
    ]


def test_a_column_of_masks_gives_masks(tmp_path):
    files = {"x/a.png": 1, "y/b.png": 2, "l.csv": "img_path,mask_path\nx/a.png,y/b.png"}
    [example] = listed(write(tmp_path, files) / "l.csv").examples
    assert (level_of(example.image), level_of(example.mask), example.label) == (1, 2, None)


def test_the_option_columns_says_which_is_which(tmp_path):
    text = "left,right,label,kind,fold\na,b,x,rust,one\nb,a,y,rust rust2,two\n"
    write(tmp_path, {"a.png": 1, "b.png": 2, "l.csv": text})
    expected = {2: ("one", "rust"), 1: ("two", "rust rust2")}
    for columns in (
        {"image": "right", "label": "Kind", "split": "fold"},
        "image=right, class_name=kind,split=fold",
    ):
        assert found(listed(tmp_path, columns=columns)) == expected
    assert listed(tmp_path, columns="image=left,label=").examples[0].features["label_"] == "x"
    assert "has no column 'sort'" in complaints(tmp_path, columns="image=left,label=sort")
    assert "A key of columns must be one of" in complaints(tmp_path, columns={"lable": "kind"})


@pytest.mark.parametrize(
    ("encoding", "names"), [("gbk", ["猫", "汽车"]), ("cp1251", ["кошка", "собака"])]
)
def test_names_in_another_encoding_need_the_option(tmp_path, encoding, names):
    inputs = {
        "yolo": {**YOLO, "classes.txt": "\n".join(names)},
        "csv": {"a.png": 1, "b.png": 2, "l.csv": "id,label\na,{}\nb,{}".format(*names)},
        "voc": {"a.png": 1, "a.xml": voc(*((name, (1, 1, 2, 2), "") for name in names))},
    }
    for layout, files in inputs.items():
        saved = {k: v.encode(encoding) if isinstance(v, str) else v for k, v in files.items()}
        assert "encoding=" in complaints(write(tmp_path / layout, saved)), layout
        assert sorted(listed(tmp_path / layout, encoding=encoding).class_names) == sorted(names)


@pytest.mark.parametrize(
    ("encoding", "name", "is_read"),
    [
        ("utf-8", "猫", True),
        ("cp1252", "hääyö", True),
        ("gbk", "狗", False),
        ("cp1251", "кот", False),
        ("shift_jis", "カラス", False),
    ],
)
def test_a_short_name_among_plain_text_is_never_garbled(tmp_path, encoding, name, is_read):
    text = "file,label\n" + f"images/img_00001.png,{name}\n" * 300
    write(tmp_path, {"images/img_00001.png": 1, "l.csv": text.encode(encoding)})
    if is_read:
        assert listed(tmp_path).class_names == [name]
    else:
        assert "encoding=" in complaints(tmp_path)


def stripes(*values):
    return np.repeat(np.uint8([values]), 40 // len(values), 1).repeat(20, 0)


def with_masks(folder, *masks):
    write(folder, {f"images/{i}.png": 1 for i in range(len(masks))})
    return write(folder, {f"masks/{i}.png": mask for i, mask in enumerate(masks)})


def with_palette(ids, *colours):
    return encoded(ids, palette=colours)


RED, GREEN, BLACK = (128, 0, 0), (0, 128, 0), (0, 0, 0)


@pytest.mark.parametrize(
    "masks",
    [
        (with_palette(stripes(0, 1), BLACK, RED), with_palette(stripes(0, 1), RED, BLACK)),
        (with_palette(stripes(0, 1), BLACK, RED), with_palette(stripes(0, 1), BLACK, GREEN)),
        (encoded(stripes(0, 2), "GIF"), encoded(stripes(0, 1, 2, 2), "GIF")),
        (encoded(stripes(0, 255)), encoded(stripes(0, 255) > 0)),
    ],
)
def test_one_colour_has_one_id_in_all_masks(tmp_path, masks):
    assert "color_map" in complaints(with_masks(tmp_path, *masks))


def test_palettes_may_differ_where_no_id_does(tmp_path):
    short, long = (with_palette(stripes(0, 1), BLACK, RED, *more) for more in ((), (GREEN,)))
    assert complaints(with_masks(tmp_path, short, long, encoded(stripes(0, 1)))) == ""


def test_jpeg_masks_need_a_colour_map_and_then_give_its_classes(tmp_path):
    ids = (np.hypot(*np.mgrid[-10:10, -20:20]) < 8).astype(np.uint8)
    with_masks(tmp_path, encoded(ids * 255, "JPEG"), encoded(stripes(0, 128), "JPEG"))
    assert "color_map" in complaints(tmp_path)
    disc, other = listed(tmp_path, color_map={"ground": BLACK, "disc": (255,) * 3}).examples
    np.testing.assert_array_equal(read_mask(disc.mask.read_bytes(), "")[..., 0], ids)
    with pytest.raises(ValueError, match="colours that color_map lacks"):
        other.mask.read_bytes()


@pytest.mark.parametrize(
    ("kinds", "level"), [(["labelTrainIds"], 0), (["labelTrainIds", "labelIds"], 1)]
)
def test_cityscapes_may_have_only_its_training_ids(tmp_path, kinds, level):
    write(tmp_path, {f"gtFine/val/ulm/a_gtFine_{kind}.png": i for i, kind in enumerate(kinds)})
    [example] = listed(write(tmp_path, {"leftImg8bit/val/ulm/a_leftImg8bit.png": 9})).examples
    assert level_of(example.mask) == level


def test_a_masks_ids_and_not_its_integers_decide_its_type():
    for dtype, highest, stored in (
        ("int64", 255, "uint8"),
        ("int16", 3, "uint8"),
        ("int32", 256, "uint16"),
        ("uint16", 3, "uint16"),
    ):
        mask, chosen = as_mask(np.array([[0, highest]], dtype), "a")
        assert (chosen, mask.dtype.name, mask.max()) == (stored, stored, highest)
    assert listed([(np.zeros((1, 2, 3), np.uint8), np.int64([[0, 255]]))]).mask_dtype == "uint8"


def test_a_drawing_in_the_alpha_channel_is_not_stored_blank(tmp_path):
    drawing = np.zeros((20, 40, 4), np.uint8)
    drawing[5:15, 5:15, 3] = 255
    cut_out = drawing | drawing[..., 3:]
    write(tmp_path, {"drawing.png": encoded(drawing), "cut_out.png": encoded(cut_out), "a.png": 1})
    [bad] = listed(tmp_path).bad_files
    assert bad.name == "drawing.png" and "channels=4" in bad.message
    assert len(listed(tmp_path, channels=4).examples) == 3


def detection(image, label=1, text=b"cat", **more):
    sides = {"xmin": 0.1, "ymin": 0.2, "xmax": 0.4, "ymax": 0.6}
    record = {f"image/object/bbox/{side}": value for side, value in sides.items()}
    return {
        "image/encoded": image,
        "image/object/class/label": label,
        "image/object/class/text": text,
        **record,
        **more,
    }


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_records_boxes_stay_on_their_objects_under_exif(tmp_path, orientation):
    pixels = np.zeros((20, 40), np.uint8)
    pixels[4:12, 4:16] = 255
    data = encoded(pixels, orientation=orientation)
    upright = ImageOps.exif_transpose(Image.open(write(tmp_path, {"a.png": data}) / "a.png"))
    size = {"image/height": 20, "image/width": 40}
    path = recorded(tmp_path / "a.record", detection(data, **size))
    assert list(boxes(listed(path)).values()) == [[[*upright.getbbox(), 1]]]
    assert list(boxes(listed(path, exif=False)).values()) == [[[4, 4, 16, 12, 1]]]


@pytest.mark.parametrize(("label", "text"), [(1, b"dog"), (2, b"cat")])
def test_records_with_two_label_maps_are_refused(tmp_path, label, text):
    recorded(tmp_path / "train.record", detection(grey(1)))
    recorded(tmp_path / "val.record", detection(grey(2), label, text))
    assert re.search(r"train\.record.*one label map", complaints(tmp_path))


def test_coco_files_that_number_a_class_differently_are_refused(tmp_path):
    text = coco({1: "a.png"}, [])
    write(tmp_path, {"a.png": 1, "train.json": text, "val.json": text.replace("90", "91")})
    assert re.search(r"brush is the category 90 in .*train\.json, but 91", complaints(tmp_path))


def test_a_detection_record_may_have_no_objects(tmp_path):
    first = detection(grey(1), **{"image/object/difficult": 0})
    listing = listed(recorded(tmp_path / "a.record", {"image/encoded": grey(2)}, first))
    assert [len(each) for each in boxes(listing).values()] == [0, 1]
    assert [e.features for e in listing.examples] == [
        {"image/object/difficult": v} for v in ([], [0])
    ]


def test_a_test_split_with_hidden_labels_does_not_stop_the_rest(tmp_path):
    for split, label in (("train", 1), ("test", -1)):
        recorded(
            tmp_path / f"x-{split}.tfrecord-00000-of-00001", {"image": grey(3), "label": label}
        )
    output = tmp_path.with_name(f"{tmp_path.name}-out")
    liquid_tf.convert(tmp_path, output, mix="source", verbose=False)
    for split, label in (("train", 1), ("test", -1)):
        assert [own.tolist() for _, own in liquid_tf.Loader(output, split=split)] == [[label]]
    assert found(listed(tmp_path / "x-test*")) == {3: ("test", None)}


def test_each_file_of_a_webdataset_sample_keeps_its_own_field(tmp_path):
    sample = {"k.png": 1, "k.cls": "2", "k.index": "77", "k.cls2": "5", "k.json": '{"label": "x"}'}
    [example] = listed(write(tmp_path, {"a.tar": tarred(sample)})).examples
    assert (example.label, example.features) == (2, {"index": 77, "cls2": 5, "json/label": "x"})


@pytest.mark.parametrize(
    "ends", [("left.png", "left.jpg"), ("png", "jpg", "cls"), ("0.png", "1.png", "cls")]
)
def test_a_webdataset_sample_does_not_become_two(tmp_path, ends):
    sample = {f"{key}.{end}": "0" if end == "cls" else 1 for key in "ab" for end in ends}
    assert "a sample with 2 images" in complaints(write(tmp_path, {"a.tar": tarred(sample)}))


def test_our_own_dataset_keeps_its_classes_and_its_split(tmp_path):
    write(tmp_path / "in", {"train/cat/a.png": 1, "val/dog/b.png": 2})
    liquid_tf.convert(tmp_path / "in", tmp_path / "out", mix="source", verbose=False)
    loaded = liquid_tf.dataset(tmp_path / "out", split="val", batch_size=None)
    for input in (
        loaded,
        liquid_tf.Examples(tmp_path / "out", "val"),
        tmp_path / "out/val-*.tfrecord",
    ):
        listing = listed(input)
        assert (listing.class_names, found(listing)) == (["cat", "dog"], {2: ("val", "dog")})
        assert listing.examples[0].features is None


def test_messages_say_what_an_unnamed_example_or_a_list_of_paths_is(tmp_path):
    with pytest.raises(ValueError, match="The image of example 0 must be uint8"):
        as_image(np.zeros((2, 2)), "0")
    assert "a list of paths" in complaints([tmp_path, tmp_path])
