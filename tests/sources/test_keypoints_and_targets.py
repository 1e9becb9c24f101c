"""Keypoints, several labels and real-valued targets, as annotation files have them."""

import json

import numpy as np
import pytest
from inputs import coco, complaints, faults, listed, write

import liquid_tf
from liquid_tf.sources.listing import schema_of

BOX = [4, 2, 20, 10]


def coco_with(folder, annotations, **names):
    content = json.loads(coco({1: "a.png", 2: "b.png"}, annotations))
    for category in content["categories"]:
        category["keypoints"] = names.get(category["name"], [])
    return write(folder, {"a.png": 1, "b.png": 2, "c.json": json.dumps(content)})


def points(listing):
    assert not listing.bad_files, faults(listing)
    return [e.extra_parts["keypoints"].data.round(3).tolist() for e in listing.examples]


def test_coco_keypoints_stay_with_their_boxes(tmp_path):
    annotations = [
        (1, 90, BOX, {"keypoints": [9, 8, 2]}),
        (1, 3, BOX, {"iscrowd": 1}),
        (1, 3, BOX, {"keypoints": [5, 6, 2, 0, 0, 0, 7, 3, 1], "num_keypoints": 2}),
    ]
    listing = listed(coco_with(tmp_path, annotations, car=["left", "top", "right"], brush=["top"]))
    none = [0, 0, 0]
    assert points(listing) == [
        [[none, [9, 8, 2], none], [none] * 3, [[5, 6, 2], none, [7, 3, 1]]],
        [],
    ]
    [part] = schema_of(listing).extra_parts
    assert (part.per_box, part.count, part.pairs) == (True, 3, ((0, 2),))
    assert not any("Left out" in note for note in listing.notes)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ([5, 6, 2], "2 points"),
        ([0.1, 0.2, 2, 0.5, 0.4, 2], "from 0 to 1"),
        ([1, 1, -1] * 2, "below 0"),
    ],
)
def test_malformed_coco_keypoints_are_refused(tmp_path, given, message):
    assert message in complaints(
        coco_with(tmp_path, [(1, 3, BOX, {"keypoints": given})], car=["1", "2"])
    )


def yolo(folder, settings, line):
    files = {"images/a.png": 1, "images/b.png": 2, "labels/a.txt": f"0 .5 .5 .5 .5 {line}"}
    return write(folder, {**files, "data.yaml": f"names: [cat]\n{settings}"})


@pytest.mark.parametrize(
    ("settings", "line", "flag", "pairs"),
    [
        ("kpt_shape: [2, 3]\nflip_idx: [1, 0]", ".5 .25 2 0 0 0", 2, ((0, 1),)),
        ("kpt_shape: [2, 2]\nflip_idx: [0, 1]", ".5 .25 0 0", 1, ()),
        ("kpt_shape: [2, 3]\nkpt_names: {0: [l_ear, r_ear]}", ".5 .25 1 0 0 0", 1, ((0, 1),)),
        ("", ".5 .25 2 0 0 0", 2, None),
    ],
)
def test_yolo_poses_give_keypoints(tmp_path, settings, line, flag, pairs):
    listing = listed(yolo(tmp_path, settings, line))
    assert points(listing) == [[[[20, 5, flag], [0, 0, 0]]], []]
    assert schema_of(listing).extra_parts[0].pairs == pairs


@pytest.mark.parametrize(
    ("settings", "line", "message"),
    [
        ("kpt_shape: [2, 3]", ".5 .25 2", "6 numbers follow"),
        ("kpt_shape: [1, 3]", "20 5 2", "from 0 to 1"),
        ("kpt_shape: [3, 2]\nflip_idx: [1, 2, 0]", ".5 " * 6, "swap them in pairs"),
        ("kpt_shape: 17", "", "whole numbers"),
    ],
)
def test_malformed_yolo_poses_are_refused(tmp_path, settings, line, message):
    assert message in complaints(yolo(tmp_path, settings, line))


def table(folder, text, name="l.csv"):
    return write(folder, {"a.png": 1, "b.png": 2, "c.png": 3, name: text})


def class_sets(listing):
    assert not listing.bad_files, faults(listing)
    return [{listing.class_names[label] for label in e.target} for e in listing.examples]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("image,labels\na,x y\nb,y\nc,", {"columns": "labels=labels"}),
        ("image,tags\na,y x\nb,y\nc,", {}),
        ("image,Finding Labels,age\na,x|y,1\nb,y,2\nc,,3", {"columns": "labels=Finding Labels"}),
        ("image,label\na,x|y\nb,y\nc,", {}),
        ("image,label\na,\"['x', 'y']\"\nb,['y']\nc,[]", {}),
        ('image,labels\na,"x,y"\nb,y\nc,', {}),
        ("image,x,y\na,1,1\nb,0,1\nc,0,0", {}),
        ("image,x,y\na,1,1\nb,-1,1\nc,-1,-1", {}),
        ("image,x,age,y\na,TRUE,3,1\nb,,4,1\nc,FALSE,5,0", {"columns": {"labels": ["x", "y"]}}),
        ("image,kind\na,x\nb,y\na,y\nc,", {"columns": "labels=kind"}),
    ],
)
def test_tables_give_several_labels(tmp_path, text, options):
    assert class_sets(listed(table(tmp_path, text), **options)) == [{"x", "y"}, {"y"}, set()]


@pytest.mark.parametrize(
    "cells", [("x", "y", "x y"), ("w x", "w y", "x y", "z", "w x y")], ids=["alone", "combined"]
)
def test_words_are_labels_under_a_plural_heading(tmp_path, cells):
    write(tmp_path, {f"i{number}.png": 1 for number in range(len(cells))})
    rows = "".join(f"i{number},{cell}\n" for number, cell in enumerate(cells))
    listing = listed(write(tmp_path, {"l.csv": f"image,labels\n{rows}"}))
    assert class_sets(listing) == [set(cell.split()) for cell in cells]
    assert "labels=kind" in complaints(write(tmp_path, {"l.csv": f"image,kind\n{rows}"}))


def test_other_tables_give_several_labels(tmp_path):
    roboflow = table(
        tmp_path / "r", "filename, y, x\na.png, 1, 1\nb.png, 1, 0\nc.png, 0, 0", "_classes.csv"
    )
    rows = zip("abc", (["x", "y"], ["y"], []), strict=True)
    lines = (json.dumps({"file_name": f"{name}.png", "labels": own}) for name, own in rows)
    for input in (roboflow, table(tmp_path / "j", "\n".join(lines), "metadata.jsonl")):
        assert class_sets(listed(input)) == [{"x", "y"}, {"y"}, set()]
    numbers = listed(table(tmp_path / "n", "Id,Target\na,2 0\nb,1\nc,0"))
    assert class_sets(numbers) == [{"0", "2"}, {"1"}, {"0"}]


@pytest.mark.parametrize(
    ("text", "columns", "expected"),
    [
        ("image,target\na,1.5\nb,2\nc,-3", None, [1.5, 2, -3]),
        ("image;label\na;1,5\nb;2\nc;-3", None, [1.5, 2, -3]),
        ("image,age\na,1\nb,2\nc,3", "target=age", [1, 2, 3]),
        ("image,x,label,y\na,1,p,2\nb,3,q,4\nc,5,p,.5", "target=y+x", [[2, 1], [4, 3], [0.5, 5]]),
    ],
)
def test_tables_give_real_targets(tmp_path, text, columns, expected):
    listing = listed(table(tmp_path, text), columns=columns)
    assert [e.target.tolist() for e in listing.examples] == expected
    assert schema_of(listing).target.dtype == "float32" and not listing.class_names


@pytest.mark.parametrize(
    ("text", "columns", "message"),
    [
        ("image,label\na,x y\nb,y\nc,x", None, 'columns="labels=label"'),
        ("image,label\na,x\nb,y\nc,x\na,y", None, 'columns="labels=label"'),
        ("image,labels\na,x y\nb,y\nc,?", None, "c.png has no label"),
        ("image,labels\na,0 1 0\nb,1 0 0\nc,0 1 1", None, "list of values"),
        ("image,x,y\na,1,-1\nb,0,1\nc,0,0", "labels=x+y", "must say no or yes"),
        ("image,target\na,1.5\nb,\nc,3", None, "b.png has no label"),
        ("image,target\na,\nb,\nc,", "target=target", "only numbers"),
        ("image,age\na,1\nb,old\nc,3", "target=age", "only numbers"),
    ],
)
def test_unclear_labels_are_refused(tmp_path, text, columns, message):
    assert message in complaints(table(tmp_path, text), columns=columns)


def test_a_test_split_may_lack_its_targets(tmp_path):
    write(
        table(tmp_path, "image,target\na,1.5\nb,2", "train.csv"), {"test.csv": "image,target\nc,"}
    )
    listing = listed(tmp_path)
    np.testing.assert_array_equal([e.target for e in listing.examples], [1.5, 2, np.nan])


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ([[1], [2, 0], []], [[1], [0, 2], []]),
        ([[1, 0], [1]], [[0, 1], [1]]),
        (["b", {"a", "b"}], [[1], [0, 1]]),
        ([np.array([True, False, True])], [[0, 2]]),
        ([2, -1.0, 0.5], [2, -1, 0.5]),
        ([np.float32([0, 1]), np.float32([1, 0])], [[0, 1], [1, 0]]),
    ],
)
def test_iterables_give_several_labels_or_real_targets(labels, expected):
    listing = listed([(np.zeros((4, 4), np.uint8), label) for label in labels])
    assert [e.target.tolist() for e in listing.examples] == expected


def test_one_whole_number_in_any_form_is_still_a_class():
    listing = listed([(np.zeros((4, 4), np.uint8), label) for label in ([1], 2.0, 0)])
    assert [(e.label, e.target) for e in listing.examples] == [(1, None), (2, None), (0, None)]


def test_one_hot_rows_of_two_classes_are_not_read_as_both_classes(tmp_path):
    image, rows = np.zeros((4, 4), np.uint8), np.eye(2, dtype=int)
    with pytest.raises(ValueError, match="a flag for each class"):
        listed([(image, row) for row in rows])
    table = 'file,labels\na.png,"[0, 1]"\nb.png,"[1, 0]"'
    folder = write(tmp_path / "in", {"a.png": 1, "b.png": 2, "labels.csv": table})
    assert "a flag for each class" in complaints(folder)
    with liquid_tf.Writer(tmp_path / "out") as writer:
        with pytest.raises(ValueError, match="a flag for each class"):
            writer.write(image, label=rows[0])
        writer.write(image, label=[2])
        writer.write(image, label=[1, 0])  # With a third class, two flags would be too few.
