"""`liquid-tf export`: ordinary files, which `convert` reads back to the same examples."""

import csv
import json
import re

import numpy as np
import pytest
from converting import contents, convert, pets
from hypothesis import given, settings
from hypothesis import strategies as st
from inputs import boxes, coco, complaints, encoded, listed, write, zipped
from PIL import Image
from support import photo

import liquid_tf
from liquid_tf.base.errors import InputError
from liquid_tf.base.paths import locate
from liquid_tf.jobs.export import export
from liquid_tf.loading.origins import StoredSplit
from liquid_tf.sources.export_files import from_cell, to_cell
from liquid_tf.storage.manifest import read_manifest
from liquid_tf.storage.records import reopened

PIXELS = photo(12, 16, seed=0)


def everything(dataset):
    """All that a dataset holds, whatever its formats."""
    manifest = read_manifest(folder := locate(dataset))
    described = ("schema", "class_names", "category_ids", "binary_masks")
    found = {key: getattr(manifest, key) for key in described}
    for name, split in manifest.splits.items():
        for n, record in enumerate(
            map(StoredSplit(folder, manifest, name).record, range(split.length))
        ):
            pixels = reopened(record, manifest.schema).decoded.upright()
            image = {"image": (pixels.shape, pixels.tobytes())}
            found[name, n] = record.label, record.weight, record.parts | image
    return found


def round_trip(dataset):
    export(dataset, files := dataset.parent / "files")
    assert everything(convert(files, dataset.parent / "again", mix="packed")) == everything(dataset)
    return files


def rows_of(files):
    with (files / "metadata.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_class_folders_come_back_with_the_very_files(tmp_path, call):
    photos = pets(tmp_path / "photos")
    (photos / "ant").mkdir()
    convert(photos, tmp_path / "data", mix="source", val_fraction=0.2)
    files = round_trip(tmp_path / "data")
    assert list(rows_of(files)[0]) == ["file_name", "name", "split", "label"]
    assert contents(files / "images/train") | contents(files / "images/val") == contents(photos)
    output, error = call("export", tmp_path / "data", "memory://exported", "--split=val")
    assert "val 2" in output and error is None
    assert contents("memory://exported/images/val") == contents(files / "images/val")
    assert [example.split for example in listed("memory://exported").examples] == ["val"] * 2


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
@pytest.mark.parametrize("channels", [1, 2, 3, 4, 5, 16])
def test_every_depth_and_channel_count_comes_back(tmp_path, channels, dtype):
    noise = np.random.RandomState(0).randint(0, np.iinfo(dtype).max, (7, 9, channels), dtype)
    images = [noise, noise[:1, :1], noise[:1], noise[:, :1]]
    pairs = [(image, image[..., 0]) for image in images]
    round_trip(convert(pairs, tmp_path / "data", mix="dense"))


@pytest.mark.parametrize("options", [{}, {"exif": False}, {"dtype": "uint16"}, {"channels": 1}])
@pytest.mark.parametrize("mix", ["source", "dct"])
def test_files_that_were_converted_on_the_way_in_keep_their_pixels(tmp_path, mix, options):
    files = {
        "turned.jpg": encoded(PIXELS, "JPEG", orientation=6),
        "grey.JPEG": encoded(PIXELS[..., 0], "JPEG"),
        "alpha.png": encoded(np.dstack([PIXELS, PIXELS[..., 0]])),
        "other.bmp": encoded(PIXELS, "BMP"),
    }
    out = round_trip(convert(write(tmp_path / "in", files), tmp_path / "data", mix=mix, **options))
    if not options:
        assert contents(out / "images/train").keys() > {"turned.jpg", "grey.JPEG", "other.png"}


def test_targets_weights_and_features_come_back(tmp_path):
    with liquid_tf.Writer(
        tmp_path / "data", mix="raw", class_names=["z", "-1", "007", "", "Z"]
    ) as out:
        for n in range(5):
            corners = [[0.1, 0.2, 0.3, 0.7], [-30, 1 / 3, 90.7, 9]][: n % 3]
            features = {
                "split": ["=1+1", " a\r\n", b"\xff\0", "", "é" * 140_000][n],
                "split_": np.uint64(2**64 - 1 - n),
                "=sum": np.float16(n / 3),
                "a/../../b": np.full((n * 300, 2), n / 7, np.float32),
                "real": [np.nan, -np.inf, -0.0, 1e-300, -1.5][n],
                "flag": n > 2,
                "flags": [True, n > 2],
                "words": np.array([b'a,"b', b"\xfe;=\0"][: n % 3], object),
            }
            out.write(
                PIXELS,
                label=n,
                mask=PIXELS[..., 0] % 5,
                boxes={"boxes": corners, "labels": [4, n][: n % 3], "iscrowd": [0, 1][: n % 3]},
                weight=n / 3,
                split=["train", "fold.2", "test"][n % 3],
                features=features,
            )
    files = round_trip(tmp_path / "data")
    mask = Image.open(files / "masks/train/z/0.png")
    np.testing.assert_array_equal(mask, PIXELS[..., 0] % 5)


def test_boxes_are_a_coco_file_with_their_own_ids(tmp_path):
    given = [(7, 90, [1, 2, 3, 4], {"iscrowd": 1}), (7, 3, [0.5, 0, 9, 9], {})]
    inputs = {"a.png": 1, "b.png": 2, "instances_val.json": coco({7: "a.png", 5: "b.png"}, given)}
    files = round_trip(convert(write(tmp_path / "in", inputs), tmp_path / "data"))
    written = json.loads((files / "annotations/instances_val.json").read_text())["annotations"]
    assert [(a["image_id"], a["category_id"], a["bbox"]) for a in written] == [a[:3] for a in given]
    assert boxes(listed(files, layout="coco"))["images/val/a.png"][0] == [1, 2, 4, 6, 1]


def test_no_name_leads_out_of_the_output_or_onto_another_file(tmp_path):
    work = tmp_path / "a/b/c"
    names = ["../../../../x.png", f"{tmp_path}/x.png", "..\\..\\x", "C:x", "..", ".", "/", "a\0b"]
    names += ["x.png", "x.png", "X.PNG", "x-2.png", "x.png/y.png", ".hidden", "__MACOSX/z", "-rf"]
    names += ["é" * 300, "d/" * 200 + "e", "=cmd|' /C calc'!A0", "@a", "+1", "\t=1", "a;=1", "007"]
    classes = ["../../..", "=1+1", str(tmp_path)]
    examples = (
        {"image": PIXELS + n, "name": name, "label": classes[n % 3], "mask": PIXELS[..., 0] + n}
        for n, name in enumerate(names)
    )
    files = round_trip(convert(examples, work / "data"))
    written = {name.removeprefix("a/b/c/").partition("/")[0] for name in contents(tmp_path)}
    assert written == {"data", "files", "again"}
    assert len({name.lower() for name in contents(files / "images")}) == len(names)
    cells = [cell for row in rows_of(files) for cell in row.values()]
    assert "'007" in cells and not [cell for cell in cells if re.search(r"(^|;)\s*[-+=@]", cell)]


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.binary(max_size=6) | st.text("=-+@'%;\" \n\t01.ea", max_size=6).map(str.encode))
def test_any_text_survives_a_cell_and_is_no_formula(data):
    cell = to_cell(data.decode(errors="surrogateescape"))
    assert from_cell(cell).encode(errors="surrogateescape") == data
    assert cell.encode() and cell == cell.strip() and not re.search(r"(^|;)[\s\"]*[-+=@]", cell)


@pytest.fixture
def files(tmp_path):
    examples = [{"image": PIXELS, "name": name, "label": name, "age": 3} for name in "ab"]
    export(convert(examples, tmp_path / "data"), tmp_path / "files")
    return tmp_path / "files"


def test_changes_to_the_table_are_followed(files, tmp_path):
    table = (
        "Pets\r\nLabel;file_name;note\r\nb;images/train/a/a.png;1,5\r\n-1;images/train/b/b.png;2"
    )
    content = contents(files) | {"metadata.csv": table.encode("utf-8-sig")}
    write(tmp_path, {"all.zip": zipped({f"pets/{name}": data for name, data in content.items()})})
    found = [(each.label, each.features) for each in listed(tmp_path / "all.zip").examples]
    assert found == [(1, {"note": 1.5}), (None, {"note": 2})]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("train,b,3", "train,c,3", "line 3: the label 'c' is not among the class_names"),
        ("train,b,3", "train,,3", "line 3: the label '' is not"),
        ("train,b,3", "train,b,3.5", "line 3: its age must be int64"),
        ("train,b,3", "train,b,3,4", "line 3: there are 6 cells"),
        ("train,b,3", "train.,b,3", "line 3: the split 'train.' is not among"),
        ("images/train/b/b.png", "../outside.png", "line 3: .* has no file '../outside.png'"),
        ("age", "Label", "two columns called label"),
        ("file_name", "path", "has no column file_name"),
    ],
)
def test_a_mistake_in_the_table_is_named(files, old, new, message):
    write(files.parent, {"outside.png": 1})
    write(files, {"metadata.csv": (files / "metadata.csv").read_text().replace(old, new)})
    assert re.search(message, complaints(files))


def test_nothing_is_replaced_and_an_unfinished_export_is_refused(files, tmp_path):
    before, data = contents(tmp_path), tmp_path / "data"
    for output, cause in (
        (files, "not empty"),
        (data / "a", "inside"),
        (files / "metadata.csv", "a file"),
    ):
        with pytest.raises(InputError, match=cause):
            export(data, output)
    assert contents(tmp_path) == before
    shard = data / "train-00000.tfrecord"
    shard.write_bytes(shard.read_bytes()[:-9])
    with pytest.raises(liquid_tf.DamageError, match=r"train-00000\.tfrecord: record 1"):
        export(data, tmp_path / "half")
    (files / "metadata.csv").unlink()
    assert "is unfinished" in complaints(files)
    with pytest.raises(InputError, match="holds an unfinished export"):
        export(data, tmp_path / "half")
