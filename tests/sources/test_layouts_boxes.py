import json

import numpy as np
import pytest
from inputs import boxes, coco, encoded, faults, listed, voc, write
from support import REAL, by_name, needs_real_images

import liquid_tf


def test_coco_keeps_ids_crowds_and_empty_images(tmp_path):
    annotations = [(7, 90, [1, 2, 10, 5], {"iscrowd": 1}), ("7", 3, [30, 10, 11, 10], {})]
    files = {
        "annotations/instances_train2017.json": coco({8: "b.jpg", 7: "a.jpg"}, annotations),
        "annotations/instances_val2017.json": coco({9: "a.jpg"}, [(9, 3, [0, 0, 4, 4], {})]),
        "annotations/captions_val2017.json": '{"images": [], "annotations": []}',
        **{"train2017/a.jpg": 1, "train2017/b.jpg": 2, "val2017/a.jpg": 3},
    }
    folder, output = write(tmp_path / "in", files), tmp_path / "out"
    listing = listed(folder)
    assert boxes(listing) == {
        "train2017/a.jpg": [[1, 2, 11, 7, 1], [30, 10, 40, 20, 0]],
        "train2017/b.jpg": [],
        "val2017/a.jpg": [[0, 0, 4, 4, 0]],
    }
    assert "Clipped 1 boxes" in listing.notes[-1]
    liquid_tf.convert(folder, output, verbose=False)
    info = liquid_tf.info(output)
    assert (info.class_names, info.splits) == (["car", "brush"], {"train": 2, "val": 1})
    assert (info.category_ids, info.category_labels) == ([3, 90], {3: 0, 90: 1})
    assert by_name(output, "iscrowd")["train2017/a.jpg"].tolist() == [True, False]
    assert by_name(output, "image_id") == {"train2017/a.jpg": 7, "train2017/b.jpg": 8}


def test_every_error_in_a_coco_file_is_named(tmp_path):
    images = {number: f"{number}.png" for number in range(7)}
    annotations = [
        (1, 3, [10, 10, -5, 5], {}),
        (2, 3, [10, 10, 500, 5], {}),
        (3, 4, [1, 1, 1, 1], {}),
        (4, 3, [1, 1, 1], {}),
        (5, 3, [1, 1, float("nan"), 1], {}),
        (99, 3, [1, 1, 1, 1], {}),
    ]
    write(tmp_path, {"a.json": coco(images, annotations), **{f"{n}.png": n for n in range(6)}})
    listing = listed(tmp_path)
    assert list(boxes(listing)) == ["0.png"]
    for message in (
        ", annotation 100 of image 1: the box (10, 10, 5, 15), as x0, y0, x1, y1, is inverted",
        "annotation 101 of image 2: the box (10, 10, 510, 15), as x0, y0, x1, y1, is outside",
        "annotation 102 of image 3: category 4 is not among",
        'annotation 103 of image 4: expected "bbox"',
        "annotation 104 of image 5: the box (1, 1, nan, 2)",
        "annotations of image 99, but not the image",
        "no image called 6.png",
    ):
        assert message in faults(listing)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_bad_coco_box_is_named_by_its_id(tmp_path, encoding, newline):
    lines = [
        '{"info": {"annotations": [{"note": "é \\"annotations\\": [{"}]},',
        '"images": [{"id": 1, "file_name": "a.png"}, {"id": 2, "file_name": "b.png"}],',
        '"annotations" : [',
        '  {"id": 5, "image_id": 2, "category_id": 1,',
        '   "bbox": [1, 1, 2, 2]}, {"id": 5, "image_id": 1, "category_id": 1, "bbox": [3,3,-1,1]},',
        "",
        '  {"id": 6, "image_id": 2, "category_id": 1, "bbox": [1, 1, 900, 2]}',
        '], "categories": [{"id": 1, "name": "car"}]}',
    ]
    write(tmp_path, {"a.png": 1, "b.png": 2})
    (tmp_path / "boxes.json").write_bytes(newline.join(lines).encode(encoding))
    found = faults(listed(tmp_path))
    assert "boxes.json, annotation 5 of image 1: the box (3, 3, 2, 4)" in found
    assert "boxes.json, annotation 6 of image 2: the box (1, 1, 901, 3)" in found


def test_coco_files_of_unclear_splits_are_refused(tmp_path):
    text = coco({1: "a.png"}, [])
    write(tmp_path, {"a.png": 1, "train.json": text, "other.json": text})
    with pytest.raises(ValueError, match=r"train.json is named for a split but other.json is not"):
        listed(tmp_path)
    assert len(listed(tmp_path, labels=tmp_path / "other.json").examples) == 1


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_boxes_belong_to_the_turned_image(tmp_path, format):
    turned = encoded(np.zeros((20, 40, 3), np.uint8), format, orientation=8)
    write(tmp_path / "yolo", {"a.jpg": turned, "a.txt": "0 0.5 0.5 1 1"})
    assert boxes(listed(tmp_path / "yolo")) == {"a.jpg": [[0, 0, 20, 40, 0]]}
    write(tmp_path / "coco", {"a.jpg": turned, "b.json": coco({1: "a.jpg"}, [])})
    assert "but" in faults(listed(tmp_path / "coco")) and "EXIF" in faults(
        listed(tmp_path / "coco")
    )
    assert listed(tmp_path / "coco", exif=False).sizes[0, :2].tolist() == [20, 40]


@pytest.mark.parametrize(
    ("settings", "folders"),
    [
        (
            "path: ../x\ntrain: images/train\nval: [images/val]\nnames:\n  1: 007\n  0: no",
            "{kind}/{split}",
        ),
        (
            "train: ../train/images\nval: val/images\ntest: test/images\nnc: 2\nnames: [no, '007']",
            "{split}/{kind}",
        ),
        ("\ufefftrain: C:\\data\\train\r\nval: val.txt\r\ntest:\r\nnames: [no, 007]", "{split}"),
    ],
)
def test_yolo_keeps_images_with_an_empty_or_a_missing_label_file(tmp_path, settings, folders):
    for split, name, text in [
        ("train", "a.b", "1 0.5 0.5 0.5 0.2\n\n0 0.1 0.1 0.9 0.2 0.5 0.7\n"),
        ("train", "empty", ""),
        ("train", "missing", None),
        ("val", "a.b", "\ufeff1.0\t0,25  0,5 0,5 1\r\n"),
    ]:
        write(tmp_path, {f"{folders.format(kind='images', split=split)}/{name}.jpg": 1})
        if text is not None:
            write(tmp_path, {f"{folders.format(kind='labels', split=split)}/{name}.txt": text})
    write(tmp_path, {"data.yaml": settings, "val.txt": "./val/a.b.jpg\n"})
    for input in (tmp_path, tmp_path / "data.yaml"):
        listing = listed(input)
        assert (listing.class_names, listing.bad_files) == (["no", "007"], [])
        assert [example.split for example in listing.examples] == ["train"] * 3 + ["val"]
        assert list(boxes(listing).values()) == [
            [[10, 8, 30, 12, 1], [4, 2, 36, 14, 0]],
            [],
            [],
            [[0, 0, 20, 20, 1]],
        ]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("0 10 10 5 5", "the box (300, 150, 500, 250), as x0, y0, x1, y1, is outside"),
        ("0 0.5 0.5 -0.1 0.1", "the box (22, 9, 18, 11), as x0, y0, x1, y1, is inverted"),
        ("2 0.5 0.5 0.1 0.1", "2 is not a class from 0 to 1"),
        ("0 0.5 0.5 0.1 0.1 0.93", "expected a class, then"),
        ("cat 0.5 0.5 0.1 0.1", "expected a class, then"),
    ],
)
def test_a_wrong_yolo_box_is_named_by_file_and_line(tmp_path, line, message):
    write(tmp_path, {"a.jpg": 1, "a.txt": f"0 .5 .5 1 1\n\n{line}", "classes.txt": "cat\ndog\n"})
    assert f"a.txt, line 3: {message}" in faults(listed(tmp_path))


def test_captions_beside_images_are_not_yolo_labels(tmp_path):
    listing = listed(write(tmp_path, {"cat/a.jpg": 1, "cat/a.txt": "2 cats on 1 mat"}))
    assert (listing.layout, len(listing.passed_over)) == ("folders", 1)


def test_voc_reads_objects_but_not_their_parts(tmp_path):
    part = "<part><name>hand</name><bndbox><xmin>9</xmin></bndbox></part><difficult>1</difficult>"
    files = {f"JPEGImages/{name}.jpg": 1 for name in "abcdefgh"}
    files["Annotations/a.xml"] = voc(("person", (1, 2, 3, 4), part), ("cat", (5, 6, 41, 8.5), ""))
    files["Annotations/b.xml"] = voc()
    files["Annotations/c.xml"] = ""
    files["Annotations/e.xml"] = voc(("cat", (1, 1, 2, 2), ""), ("cat", (9, 1, 2, 2), ""))
    files["Annotations/f.xml"] = voc(("cat", (1, 1, 2), ""))
    files["Annotations/g.xml"] = voc(height=21)
    files["Annotations/h.xml"] = voc()[:-5]
    listing = listed(write(tmp_path, files))
    assert listing.class_names == ["cat", "person"]
    assert list(boxes(listing).values()) == [[[1, 2, 3, 4, 1], [5, 6, 40, 8.5, 0]], [], [], []]
    assert listing.examples[0].iscrowd.tolist() == [True, False]
    for message in (
        "e.xml, line 3: the box",
        "f.xml, line 2: an object needs",
        "g.xml gives a height of 21",
        "h.xml is not valid XML",
    ):
        assert message in faults(listing)


def test_two_kinds_of_annotation_need_a_choice_and_can_both_be_kept(tmp_path):
    files = {"JPEGImages/a.jpg": 1, "SegmentationClass/a.png": 0}
    write(tmp_path, {**files, "Annotations/a.xml": voc(("cat", (1, 2, 3, 4), ""))})
    with pytest.raises(ValueError, match=r"masks \(layout=masks\) and VOC boxes \(layout=voc\)"):
        listed(tmp_path)
    both = listed(tmp_path, layout="voc", masks=tmp_path / "SegmentationClass", color_map="voc")
    assert both.examples[0].mask and boxes(both) == {"JPEGImages/a.jpg": [[1, 2, 3, 4, 8]]}


@needs_real_images
def test_real_samples_keep_every_box():
    content = json.loads(next(REAL.glob("coco/*/*.json")).read_text())
    listing = listed(REAL / "coco")
    found = [
        [example.features["image_id"], listing.category_ids[int(label)], x0, y0, x1 - x0, y1 - y0]
        for example in listing.examples
        for x0, y0, x1, y1, label in example.boxes.tolist()
    ]
    expected = [[a["image_id"], a["category_id"], *a["bbox"]] for a in content["annotations"]]
    np.testing.assert_allclose(sorted(found), sorted(expected), atol=0.02)
    for folder, layout, pattern, mark in (
        ("yolo", None, "*.txt", " 0."),
        ("voc", "voc", "*.xml", "<object>"),
    ):
        lines = (
            line
            for path in (REAL / folder).rglob(pattern)
            for line in path.read_text().splitlines()
        )
        examples = listed(REAL / folder, layout=layout).examples
        assert sum(len(e.boxes) for e in examples) == sum(mark in line for line in lines) > 0
