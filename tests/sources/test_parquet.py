"""Parquet and Arrow tables, laid out as `datasets` writes them. tests/release uses the library."""

import datetime
import io
import json
import sys

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from inputs import boxes, classes, encoded, faults, grey, level_of, listed, write, zipped

import liquid_tf
from liquid_tf.base.errors import InputError
from liquid_tf.sources import arrow_files, arrow_flat, arrow_rows, unpacking

NAMES = {"_type": "ClassLabel", "names": ["zebra", "ant", "cat"]}
TRAIN, TEST = "data/train-00000-of-00001.parquet", "data/test-00000-of-00001.parquet"


def files(*levels):
    return [{"bytes": grey(level), "path": f"{level}.png"} for level in levels]


def table(features=None, **columns):
    metadata = {"huggingface": json.dumps({"info": {"features": features or {}}})}
    return pa.table(columns, metadata=metadata)


def labelled(levels, labels, names=NAMES):
    return table({"image": {"_type": "Image"}, "label": names}, image=files(*levels), label=labels)


def as_parquet(rows, **options):
    pq.write_table(rows, file := io.BytesIO(), **options)
    return file.getvalue()


def as_arrow(rows, new=pa.ipc.new_stream, **options):
    with new(
        file := io.BytesIO(), rows.schema, options=pa.ipc.IpcWriteOptions(**options)
    ) as writer:
        writer.write_table(rows)
    return file.getvalue()


def splits(listing):
    assert not listing.bad_files
    return {level_of(example.image): example.split for example in listing.examples}


@pytest.fixture
def read(tmp_path, monkeypatch):
    """Lists tables in this process, as starting the reader's takes longer than most tests."""

    def batches(_, file):
        for batch in arrow_flat._batches(str(file)):
            yield from arrow_flat.flat_batches(batch)

    def read(content, **options):
        content = {"rows.parquet": content} if isinstance(content, pa.Table) else content
        stored = {k: as_parquet(v) if isinstance(v, pa.Table) else v for k, v in content.items()}
        return listed(write(tmp_path / str(len(list(tmp_path.iterdir()))), stored), **options)

    monkeypatch.setattr(arrow_files.ArrowReader, "batches", batches)
    return read


def test_a_remote_repository_converts_with_its_files_unchanged(tmp_path, monkeypatch):
    jpegs = [encoded(np.full((9, 9, 3), 6 * n, np.uint8), "JPEG") for n in range(40)]
    rows = table(
        {"label": NAMES}, image=[{"bytes": j, "path": None} for j in jpegs], label=[2, 0] * 20
    )
    repository = {
        "data/train-00000-of-00002.parquet": as_parquet(rows[:35], row_group_size=33),
        "data/train-00001-of-00002.parquet": as_parquet(rows[35:]),
        TEST: as_parquet(labelled([7], [-1])),
        "preview.png": grey(1),
    }
    fsspec.filesystem("memory").pipe({f"/hub/{name}": data for name, data in repository.items()})
    monkeypatch.chdir(write(tmp_path, {"pyarrow.py": "raise SystemExit('a stranger ran code')"}))
    liquid_tf.convert("memory://hub", "out", mix="source", verbose=False)
    assert liquid_tf.info("out").class_names == NAMES["names"]
    stored = (tmp_path / "out/train-00000.tfrecord").read_bytes()
    assert all(jpeg in stored for jpeg in jpegs)
    for split, labels in ("train", [2, 0] * 20), ("test", [-1]):
        [(_, found)] = liquid_tf.Loader("out", split=split, batch_size=len(labels), shuffle=False)
        assert found.tolist() == labels


def test_damaged_files_are_named_and_the_others_are_read(tmp_path):
    whole = as_arrow(labelled([1], [0]))
    flipped = bytearray(as_parquet(labelled([2], [0]), write_page_checksum=True))
    flipped[60] ^= 1
    with_list = labelled([3], [1]).append_column("tags", [[["a", "b"]]])
    content = {
        "a.parquet": "version https://git-lfs.github.com/spec/v1\n",
        "b.parquet": bytes(flipped),
        "c.arrow": whole[:-40],
        "d.feather": as_arrow(with_list, pa.ipc.new_file, compression="zstd"),
        "e.parquet": as_parquet(labelled([3], [1])[:0]),
    }
    listing = listed(write(tmp_path, {"all.zip": zipped(content)}))
    assert [bad.name for bad in listing.bad_files] == ["a.parquet", "b.parquet", "c.arrow"]
    assert "git lfs pull" in faults(listing) and "checksum" in faults(listing)
    assert [level_of(example.image) for example in listing.examples] == [3]


def test_a_small_file_cannot_take_much_memory(tmp_path):
    """Its one row repeats a string of 1 MB 2,000 times."""
    words = pa.DictionaryArray.from_arrays(np.zeros(2000, np.int32), ["a" * 10**6])
    rows = pa.table({"image": files(1), "words": pa.ListArray.from_arrays([0, 2000], words)})
    path = write(tmp_path, {"a.parquet": as_parquet(rows, compression="zstd", store_schema=False)})
    with pytest.raises(InputError, match=r"a\.parquet takes memory past the limit of 256 MiB"):
        listed(path)


def test_rows_and_columns_have_limits(tmp_path, monkeypatch):
    path = write(tmp_path, {"a.parquet": as_parquet(labelled([1] * 900, [0] * 900))})
    monkeypatch.setattr(unpacking, "BASE_ENTRIES", 100)
    with pytest.raises(InputError, match="too many entries"):
        listed(path)
    monkeypatch.setattr(arrow_rows, "BASE_MEMORY", 100)
    monkeypatch.setattr(arrow_rows, "MEMORY_PER_BYTE", 0)
    with pytest.raises(InputError, match=r"columns of .* take memory past the limit"):
        listed(path)


def test_without_pyarrow_the_error_names_the_extra(read, monkeypatch):
    content = {"a.parquet": as_parquet(labelled([1], [0]))}
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(InputError, match=r"liquid_tf\[parquet\]"):
        read(content)


def card(*configs, rest=""):
    return "---\nconfigs:\n" + "".join(f"- {each}\n" for each in configs) + f"{rest}---\n# Title\n"


A, B, C = (labelled([level], [level - 1]) for level in (1, 2, 3))
FULL = (
    "{config_name: full, data_files: [{split: train, path: full/a*}, {split: dev, path: full/b*}]}"
)
SMALL = "{config_name: %s, data_dir: small}"
CONFIGS = {"full/a.parquet": A, "full/b.parquet": B, "small/test.parquet": C}
STATE = '{"_data_files": [{"filename": "data-00000-of-00001.arrow"}], "_split": "train"}'
SPLITS = {
    "any name": ({TRAIN: A, "data/extra-00000-of-00001-0a1b.parquet": B}, {1: "train", 2: "extra"}),
    "parts": ({"part-00000-of-00001.parquet": A}, {1: "train"}),
    "folders": (
        {"default/partial-train/0000.parquet": A, "default/partial-test/0000.parquet": B},
        {1: "train", 2: "test"},
    ),
    "card": ({**CONFIGS, "README.md": card(FULL)}, {1: "train", 2: "dev"}),
    "default config": ({**CONFIGS, "README.md": card(FULL, SMALL % "default")}, {3: "test"}),
    "saved": (
        {
            "dataset_dict.json": '{"splits": ["train", "hard"]}',
            "train/data-00000-of-00001.arrow": as_arrow(A),
            "train/mapped.arrow": as_arrow(C),
            "train/state.json": STATE,
            "hard/data-00000-of-00001.arrow": as_arrow(B),
            "hard/state.json": STATE,
        },
        {1: "train", 2: "hard"},
    ),
    "cache": (
        {
            "pets-train.arrow": as_arrow(A),
            "pets-test.arrow": as_arrow(B),
            f"cache-{'0' * 16}.arrow": as_arrow(C),
        },
        {1: "train", 2: "test"},
    ),
    "column": ({TRAIN: table(image=files(1, 2), split=["train", "val"])}, {1: "train", 2: "val"}),
}


@pytest.mark.parametrize("case", SPLITS)
def test_splits_come_from_the_card_the_saved_lists_or_the_names(read, case):
    assert splits(read(SPLITS[case][0])) == SPLITS[case][1]


def detection(*given, **beside):
    objects = [{"bbox": list(given), "category": [2] * len(given), **beside}]
    return table(
        {"objects": {"category": {"_type": "List", "feature": NAMES}}},
        image=files(1),
        objects=objects,
    )


TWO = {"fine": NAMES, "coarse": NAMES}
REFUSED = {
    "configs": (
        {**CONFIGS, "README.md": card(FULL, SMALL % "small")},
        "several configs: full, small",
    ),
    "folders": ({"en/train.parquet": A, "fr/train.parquet": B}, "different configs"),
    "unnamed": ({TRAIN: A, "data/more.parquet": B}, "is named for a split but"),
    "folder and name": ({"val/train.parquet": A}, "but its folder for val"),
    "missing shard": ({"train-00001-of-00002.parquet": A}, "has 1 shards"),
    "classes": ({TRAIN: A, TEST: labelled([2], [0], NAMES | {"names": ["ant"]})}, "its classes"),
    "two labels": (table(TWO, image=files(1), fine=[0], coarse=[1]), 'columns="label=fine"'),
    "two images": (table(source=files(1), target=files(2)), 'columns="image=source"'),
    "a mask or an image": (table(image=files(1), mask=files(2), labels=files(3)), "mask=mask"),
    "loose images": (
        {"a/1.png": 1, "b.parquet": table(id=["1"], split=["val"])},
        'layout="parquet" and columns="image=id"',
    ),
    "no images": (table(text=["a"]), "no column of images, but text"),
    "leak": ({TEST: table(image=files(1), split=["train"])}, 'columns="split=split"'),
    "corners": (detection([20, 5, 30, 10]), 'columns="xyxy=objects/bbox"'),
    "areas": (detection([2, 2, 6, 6], area=[16]), "the areas in"),
    "fractions": (detection([0.5, 0.5, 0.2, 0.2]), "run from 0 to 1"),
    "two lists of classes": (detection([1, 1, 2, 2]).append_column("label", [["day"]]), "one list"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_two_readings_are_refused(read, case):
    with pytest.raises(InputError) as error:
        read(REFUSED[case][0])
    assert REFUSED[case][1] in str(error.value)


def test_columns_settle_them(read):
    listing = read(REFUSED["two labels"][0], columns="label=coarse")
    assert classes(listing) == {1: "ant"} and listing.examples[0].features == {"fine": 0}
    listing = read(REFUSED["two images"][0], columns="image=target")
    assert splits(listing) == {2: "train"} and "source (1)" in listing.notes[-1]
    listing = read(REFUSED["loose images"][0], layout="parquet", columns="image=id")
    assert splits(listing) == {1: "val"}
    assert splits(read(REFUSED["leak"][0], columns="split=")) == {1: "test"}
    assert boxes(read(REFUSED["corners"][0], columns="xyxy=objects/bbox")) == {
        "1.png": [[20, 5, 30, 10, 2]]
    }
    assert boxes(read(REFUSED["fractions"][0], columns="cxcywh=objects/bbox")) == {
        "1.png": [[16, 8, 24, 12, 2]]
    }
    with pytest.raises(InputError, match="csv has no use for xyxy"):
        read({"1.png": 1, "a.csv": "file,box\n1.png,3"}, columns="xyxy=box")


def test_labels_are_classes_by_their_feature_their_card_or_their_values(read):
    assert classes(read(table({"kind": NAMES}, img=[grey(1)], kind=[2], size=[1]))) == {1: "cat"}
    assert classes(read(table(image=files(1, 2), label=["b", "a"]))) == {1: "b", 2: "a"}
    info = "dataset_info:\n features:\n - name: label\n"
    info += "   dtype: {class_label: {names: {'1': b, '0': no}}}\n"
    rows = table(image=files(1, 2), label=[1, 0])
    assert classes(read({TRAIN: rows, "README.md": card(rest=info)})) == {1: "b", 2: "no"}
    [example] = read(table(image=files(1), label=[1.5])).examples
    assert (example.label, example.features) == (None, {"label_": 1.5})
    listing = read({TRAIN: labelled([1, 2, 3], [0, -1, 3]), TEST: table(image=files(4))})
    assert [(e.name, e.label) for e in listing.examples] == [("4.png", None), ("1.png", 0)]
    assert "row 1 has no label" in faults(listing) and "3.png has the label 3" in faults(listing)


def test_partition_folders_are_columns(read):
    listing = read(
        {
            "split=train/label=a%20cat/0.parquet": table(image=files(1)),
            "split=test/label=dog/0.parquet": table(image=files(2)),
        }
    )
    assert classes(listing) == {1: "a cat", 2: "dog"} and splits(listing) == {1: "train", 2: "test"}


def test_undecoded_rows_are_the_elements_of_any_iterable():
    [example] = listed([{"image": files(4)[0], "label": 0}]).examples
    assert (example.name, level_of(example.image), example.features) == ("4.png", 4, None)


def test_masks_and_boxes(read):
    [example] = read(table(pixel_values=files(1), label=files(2))).examples
    assert (level_of(example.image), level_of(example.mask), example.label) == (1, 2, None)
    objects = [
        [{"bbox": [30, 2, 5, 6], "label": 1, "iscrowd": True}],
        [],
        [{"bbox": [1], "label": 0}],
    ]
    listing = read(table({"objects": [{"label": NAMES}]}, image=files(1, 2, 3), objects=objects))
    assert boxes(listing) == {"1.png": [[30, 2, 35, 8, 1]], "2.png": []}
    assert listing.examples[0].iscrowd.tolist() == [True] and listing.class_names == NAMES["names"]
    assert "row 2: each box needs four numbers" in faults(listing)


def test_other_columns_keep_their_types(read):
    rows = table(
        {"image": {"_type": "Image", "mode": "RGB"}},
        image=files(1, 2),
        pose=pa.array([[list(np.float16([1, 2]))], []], pa.list_(pa.list_(pa.float16(), 2))),
        weight=[1, None],
        about=[{"tags": ["a", "b"], "day": datetime.date(2020, 1, 2)}, None],
        kind=pa.array(["x", None]).dictionary_encode(),
        outlines=[[[1], [2, 3]], []],
        sound=[{"bytes": b"RIFF", "path": None}] * 2,
    )
    listing = read(rows)
    first = {"pose": np.float16([[1, 2]]), "weight_": 1, "about/tags": ["a", "b"]}
    second = {"pose": np.zeros(0), "weight_": np.nan, "about/tags": []}
    first |= {"about/day": "2020-01-02", "kind": "x"}
    second |= {"about/day": "", "kind": ""}
    np.testing.assert_equal([example.features for example in listing.examples], [first, second])
    assert listing.examples[0].features["pose"].dtype == np.float16 and listing.channels == 3
    assert "sound (2)" in listing.notes[1] and "outlines" in listing.notes[2]


def test_a_path_in_a_table_never_leads_out_of_the_input(read, tmp_path):
    secret = write(tmp_path / "private", {"secret.png": 9}) / "secret.png"
    paths = ["/home/author/a/1.png", str(secret), "../private/secret.png"]
    rows = table(image=[{"bytes": None, "path": path} for path in paths])
    listing = read({"rows.parquet": rows, "a/1.png": 1})
    assert [example.name for example in listing.examples] == ["a/1.png"]
    assert faults(listing).count("has only this path") == 2


def test_an_image_folders_table_joins_its_folders(read):
    rows = table(file_name=["cat/1.png", "dog/2.png"], age=[3, 4])
    listing = read({"val/metadata.parquet": rows, "val/cat/1.png": 1, "val/dog/2.png": 2})
    assert classes(listing) == {1: "cat", 2: "dog"} and splits(listing) == {1: "val", 2: "val"}
    assert [example.features for example in listing.examples] == [{"age": 3}, {"age": 4}]


def test_rows_that_share_an_image_all_stay_under_the_option_split(read):
    rows = table(file_name=["1.png", "1.png"], question=["what", "where"])
    listing = read({"metadata.parquet": rows, "1.png": 1}, split="val")
    assert [example.features["question"] for example in listing.examples] == ["what", "where"]
