import numpy as np
import pytest
from inputs import classes, faults, listed, write
from support import by_name

import liquid_tf

IMAGES = {"images/0007.jpg": 1, "images/a.v2 b.PNG": 2, "images/caf\u00e9.png": 3}
CLEAN = "id,label\ncaf\u00e9.png,cat\n0007.jpg,\u00e9mu\na.v2 b.PNG,cat\n"


def with_labels(folder, text, images=IMAGES):
    return listed(write(folder, {**images, "labels.csv": text}), labels=folder / "labels.csv")


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("cp1252"),
        CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
        CLEAN.replace("\n", "\r"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "My labels,,\nExported in May,,\n,,\n" + CLEAN.replace("\n", ",\n,,\n"),
        CLEAN.replace("id,label", " ID , Label ").replace(",cat", ', "cat" '),
        CLEAN.replace("id,label\n", ""),
        CLEAN.replace("id,label", "Bild,Tier"),
        CLEAN + "id,label\n0007.jpg,\u00e9mu\n",
        "breed,photo\ncat,cafe\u0301\n\u00e9mu,7\ncat,A.V2 B\n",
        ",path,label\n0,C:\\x\\images\\caf\u00e9.png,cat\n"
        "7,./images/0007.jpg,\u00e9mu\n2,images/a.v2 b,cat",
    ],
)
def test_a_csv_reads_the_same_however_it_is_saved(tmp_path, text):
    listing = with_labels(tmp_path, text)
    assert classes(listing) == {1: "\u00e9mu", 2: "cat", 3: "cat"}
    assert (listing.class_names, listing.passed_over) == (["cat", "\u00e9mu"], [])
    assert listing.examples[0].features is None


@pytest.mark.parametrize("text", [",id,label\n0,2,0\n1,0,1\n2,1,2.0\n", "label,n\n0,2\n1,0\n2,1"])
def test_row_numbers_and_labels_do_not_pass_for_numbered_images(tmp_path, text):
    listing = with_labels(tmp_path, text, {f"{level}.png": level for level in range(3)})
    assert classes(listing) == {2: "0", 0: "1", 1: "2"}


def test_extra_columns_travel_with_their_images(tmp_path):
    text = (
        "file;Split;label;age;weight;zip;note\n"
        "b.png;Train;dog;3;1,5;01234;a, b\na.png;train;cat;-4;;99999;\nc.png;val;cat;5;2;1;x\n"
    )
    write(tmp_path / "in", {"a.png": 1, "b.png": 2, "c.png": 3, "labels.csv": text})
    output = tmp_path / "out"
    liquid_tf.convert(tmp_path / "in/labels.csv", output, verbose=False)
    assert liquid_tf.info(output).splits == {"train": 2, "val": 1}
    assert by_name(output, "age") == {"a.png": -4, "b.png": 3}
    assert by_name(output, "zip") == {"a.png": b"99999", "b.png": b"01234"}
    assert by_name(output, "note") == {"a.png": b"", "b.png": b"a, b"}
    np.testing.assert_array_equal(list(by_name(output, "weight_").values()), [np.nan, 1.5])


def test_every_wrong_row_is_named_and_none_is_joined_to_another_image(tmp_path):
    images = {"x/a.png": 1, "y/a.png": 2, "x/b.png": 3, "x/c.png": 4, "x/d.png": 5, "x/e.png": 6}
    rows = ["gone.png,cat", "x/a,cat", "a,dog", "y/b.png,dog", "c,", "d,cat,dog", "x/a.png,dog"]
    rows += ["y/a,cat"]
    listing = with_labels(tmp_path, "\n".join(["photo,animal", *rows]), images)
    assert [example.name for example in listing.examples] == ["y/a.png"]
    for message in (
        "line 2: there is no image called gone.png",
        "line 4: a could be x/a.png or y/a.png",
        "line 5: there is no image called y/b.png",
        "line 6: x/c.png has no label",
        "line 7: there are 3 cells",
        "line 8: x/a.png is on an earlier line too",
    ):
        assert f"labels.csv, {message}" in faults(listing)
    assert "2 images have no row" in listing.notes[1]


def test_an_absent_label_does_not_turn_numbers_into_names(tmp_path):
    listing = with_labels(tmp_path, "id,label\n7,10\ncaf\u00e9,NA\na.v2 b,2\nTotal,many")
    assert ([example.label for example in listing.examples], len(listing.bad_files)) == ([10, 2], 2)


def test_a_first_row_whose_image_is_missing_is_no_header(tmp_path):
    assert "line 1: there is no image" in faults(with_labels(tmp_path, "gone,cat\n7,cat\n"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,label\nx,cat\n", "No column of .* has the name of an image"),
        ("7,cat,big\n", "needs a header row"),
        ("id,label,Label\n7,cat,dog\n", "two columns called label"),
        ("id;label;size\n7;cat;1,234\n", "1,234 may have a mark for decimals or for thousands"),
        ("id;label;a;b\n7;cat;1.200;0,5\n", "1.200 may have a mark"),
        ("id,label\n7,Cat\ncaf\u00e9,cat\n", "'Cat' and 'cat' look like one class"),
        ('id,label\n7,"cat\ncaf\u00e9,dog\n', "line 2: .* quote"),
    ],
)
def test_an_unclear_csv_is_refused(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        with_labels(tmp_path, text)
