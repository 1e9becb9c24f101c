"""Archives, WebDataset, TFRecords, iterables and remote input."""

import gzip
import io
import json
import pickle
import tarfile
import zipfile

import numpy as np
import pytest
import tensorflow as tf
from inputs import (
    as_bytes,
    boxes,
    classes,
    faults,
    grey,
    level_of,
    listed,
    recorded,
    tarred,
    write,
    zipped,
)
from support import by_name, photo

import liquid_tf
from liquid_tf.base.paths import locate
from liquid_tf.base.remote import RemotePath

PETS = {
    "pets/cat/a.jpg": 1,
    "pets/\u72ac/no_extension": 2,
    "pets/cat/._a.jpg": "litter",
    "pets/cat/.ipynb_checkpoints/a.jpg": 9,
    "__MACOSX/pets/cat/a.jpg": "litter",
    "pets/cat/Thumbs.db": "litter",
    "pets/cat/notes.md": "BMW",
}
PACKINGS = {
    "zip": zipped,
    "stored zip": lambda files: zipped(files, zipfile.ZIP_STORED),
    "tar": tarred,
    **{
        f"tar.{kind}": lambda files, kind=kind: tarred(files, f"w:{kind}")
        for kind in ("gz", "bz2", "xz")
    },
}


@pytest.mark.parametrize("packing", PACKINGS)
def test_an_archive_reads_as_its_folder_does_here_or_on_a_server(tmp_path, packing):
    local = write(tmp_path, {"download": PACKINGS[packing](PETS)}) / "download"
    remote = locate(f"memory://{tmp_path}/download")
    remote.upload(local)
    for input in (local, str(remote)):
        listing = listed(input)
        assert classes(listing) == {1: "cat", 2: "\u72ac"}
        assert listing.passed_over == [f"{input}/pets/cat/notes.md"]
        assert level_of(pickle.loads(pickle.dumps(listing.examples[0])).image) == 1


@pytest.mark.parametrize("scheme", ["memory", "ram"])
def test_a_remote_folder_converts_as_a_local_one_does(tmp_path, scheme):
    files = {"images/a.png": 1, "images/b": 2, "masks/a.png": 3, "masks/b.png": 4, "._c.png": "x"}
    root = locate(f"{scheme}://{tmp_path.name}")
    for name, content in {**files, "labels.csv": "id,label\na,cat\nb,dog"}.items():
        (root / name).parent.mkdir()
        (root / name).write_bytes(as_bytes(content))
    given = {"labels": f"{root}/labels.csv", "masks": f"{root}/masks", "verbose": False}
    liquid_tf.convert(str(root), tmp_path, **given)
    assert by_name(tmp_path, "label") == {"images/a.png": 0, "images/b": 1}
    assert [mask.max() for mask in by_name(tmp_path, "mask").values()] == [3, 4]


def test_a_server_that_fails_is_not_taken_for_bad_files(tmp_path, monkeypatch):
    locate(f"memory://{tmp_path}/a.png").write_bytes(grey(1))

    def fail(path, offset, size):
        raise OSError(f"{path} cannot be reached")

    monkeypatch.setattr(RemotePath, "read_range", fail)
    with pytest.raises(OSError, match=r"a\.png cannot be reached"):
        listed(f"memory://{tmp_path}")


@pytest.mark.parametrize("packing", ["zip", "tar.gz"])
def test_members_are_never_written_by_their_names(tmp_path, packing):
    files = {"../../up.png": 1, f"{tmp_path}/absolute.png": 2}
    for number, (name, level) in enumerate(files.items()):
        archive = write(tmp_path / "a/b", {"in": PACKINGS[packing]({name: level})}) / "in"
        liquid_tf.convert(archive, tmp_path / f"a/b/out{number}", verbose=False)
        assert [image.max() for image in by_name(tmp_path / f"a/b/out{number}").values()] == [level]
    assert not list(tmp_path.rglob("*.png"))


def test_a_tars_links_are_followed_only_within_it(tmp_path):
    with tarfile.open(tmp_path / "in.tar", "w") as archive:
        archive.add(write(tmp_path, {"a.png": 1}) / "a.png", "cat/a.png")
        for name, kind, target in (
            ("b", tarfile.LNKTYPE, "cat/a.png"),
            ("c", tarfile.SYMTYPE, "../cat/a.png"),
            ("d", tarfile.SYMTYPE, f"{tmp_path}/a.png"),
        ):
            member = tarfile.TarInfo(f"dog/{name}.png")
            member.type, member.linkname = kind, target
            archive.addfile(member)
    listing = listed(tmp_path / "in.tar")
    assert {e.name: level_of(e.image) for e in listing.examples} == dict.fromkeys(
        ("cat/a.png", "dog/b.png", "dog/c.png"), 1
    )
    assert listing.passed_over == [f"{tmp_path}/in.tar/dog/d.png"]


@pytest.mark.parametrize(("packing", "keep"), [("tar", 1024), ("tar", 1100), ("tar", 1560)])
def test_a_cut_off_tar_is_an_error(tmp_path, packing, keep):
    data = PACKINGS[packing]({"a.png": 1, "b.png": 2})[:keep]
    listing = listed(write(tmp_path, {"in.tar": data}) / "in.tar")
    assert level_of(listing.examples[0].image) == 1
    assert "in.tar is damaged or cut off" in faults(listing)


@pytest.mark.parametrize(
    "method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA]
)
def test_damage_in_a_zip_is_named(tmp_path, method):
    data = bytearray(zipped({"a.png": 1, "b.png": 2}, method))
    data[80] ^= 1
    with pytest.raises(ValueError, match=r"in\.zip/a\.png cannot be"):
        liquid_tf.convert(
            write(tmp_path, {"in.zip": data}) / "in.zip", tmp_path / "o", verbose=False
        )
    with pytest.raises(ValueError, match="a zip file that is damaged or cut off"):
        listed(write(tmp_path, {"in.zip": data[:-30]}) / "in.zip")


def test_archives_side_by_side_are_folders(tmp_path):
    write(tmp_path / "a", {"n01.tar": tarred({"1.jpg": 1}), "n02.tar": tarred({"1.jpg": 2})})
    assert classes(listed(tmp_path / "a")) == {1: "n01", 2: "n02"}
    write(
        tmp_path / "b",
        {
            "train.zip": zipped({"train/cat/1.jpg": 1}),
            "val.zip": zipped({"cat/1.jpg": 2, "dog/1.jpg": 3}),
        },
    )
    listing = listed(tmp_path / "b")
    assert classes(listing) == {1: "cat", 2: "cat", 3: "dog"}
    assert [example.split for example in listing.examples] == ["train", "val", "val"]


def test_webdataset_shards_give_labels_masks_and_features(tmp_path):
    def sample(key, level):
        array = io.BytesIO()
        np.save(array, np.full(level, 0.5, np.float32))
        said = json.dumps({"at": {"x": level}, "error": None if level else "none"})
        ends = {"jpg": level, "cls": f"{level}\n", "seg.png": level + 10, "txt": f"caption {level}"}
        return {
            f"{key}.{end}": v
            for end, v in {**ends, "json": said, "e.npy": array.getvalue()}.items()
        }

    shards = {
        "x-train-000.tar": tarred(sample("0", 1) | sample("a.b", 2)),
        "x-train-001.tar.gz": tarred(sample("dir/0", 3), "w:gz"),
        "x-val-000.tar": tarred(sample("0", 0)),
    }
    listing = listed(write(tmp_path, shards))
    assert classes(listing) == {level: str(level) for level in range(4)}
    for example in listing.examples:
        level, features = example.label, example.features
        assert (example.split, level_of(example.mask)) == ("train" if level else "val", level + 10)
        assert (features["txt"], features["at/x"]) == (f"caption {level}", level)
        assert features["e.npy"].tolist() == [0.5] * level
    assert "not all examples have alike: error." in listing.notes[-1]
    assert len(listed(tmp_path / "x-train-*").examples) == 3
    assert len(listed(tmp_path / "x-val-{000..000}.tar").examples) == 1
    with pytest.raises(ValueError, match=r"x-val-001\.tar does not exist"):
        listed(tmp_path / "x-val-{000..001}.tar")


def test_numbered_shards_are_not_classes(tmp_path):
    listing = listed(write(tmp_path, {f"0000{n}.tar": tarred({"1.jpg": n}) for n in range(2)}))
    assert [(level_of(e.image), e.label) for e in listing.examples] == [(0, None), (1, None)]


def test_imagenets_tfrecords_keep_their_labels_and_names(tmp_path):
    def record(label):
        return {
            "image/encoded": grey(label),
            "image/filename": b"%d.JPEG" % label,
            "image/class/label": label,
            "image/class/synset": b"n0%d" % label,
            "image/height": 20,
            "image/object/bbox/xmin": [0.5] * (label - 1),
        }

    (tmp_path / "in").mkdir()
    recorded(tmp_path / "in/train-00000-of-00001", record(3), record(1))
    plain = recorded(tmp_path / "plain", record(2)).read_bytes()
    write(tmp_path / "in", {"validation-00000-of-00001": gzip.compress(plain)})
    output = tmp_path / "out"
    liquid_tf.convert(tmp_path / "in", output, mix="source", verbose=False)
    assert liquid_tf.info(output).class_names == ["0", "n01", "n02", "n03"]
    assert list(by_name(output, "label").items()) == [("3.JPEG", 3), ("1.JPEG", 1)]
    assert by_name(output, split="validation")["2.JPEG"].max() == 2


def test_tfds_and_detection_records_give_boxes(tmp_path):
    tfds = {
        "image": grey(1),
        "objects/bbox": [0.1, 0.25, 0.5, 1.0],
        "objects/label": 1,
        "objects/is_crowd": 1,
        "id": 5,
        "tags": 6,
    }
    empty = {**tfds, "objects/bbox": [], "objects/label": [], "objects/is_crowd": [], "tags": []}
    write(tmp_path / "tfds", {"objects-label.labels.txt": "cat\ndog\n", "features.json": "{}"})
    recorded(tmp_path / "tfds/pets-extra.tfrecord-00000-of-00001", tfds, empty)
    listing = listed(tmp_path / "tfds")
    assert list(boxes(listing).values()) == [[[10, 2, 40, 10, 1]], []]
    first = listing.examples[0]
    assert (first.split, first.iscrowd.tolist(), first.features) == (
        "extra",
        [True],
        {"id": 5, "tags": [6]},
    )
    assert listing.class_names == ["cat", "dog"]
    sides = {"xmin": 0.25, "ymin": 0.1, "xmax": 1.0, "ymax": 0.5}
    record = {f"image/object/bbox/{side}": value for side, value in sides.items()}
    record |= {"image/object/class/label": 1, "image/object/class/text": b"dog"}
    listing = listed(recorded(tmp_path / "a.record", {"image/encoded": grey(1), **record}))
    assert (list(boxes(listing).values()), listing.class_names) == (
        [[[10, 2, 40, 10, 1]]],
        ["0", "dog"],
    )


def test_every_error_in_a_tfrecord_file_is_named(tmp_path):
    good = {"image": grey(1), "label": 0}
    records = [good, good, {"pixels": 1}, {**good, "label": -1}, {**good, "image": b"raw"}, good]
    data = bytearray(recorded(tmp_path / "a", *records).read_bytes())
    data[40] ^= 1
    listing = listed(write(tmp_path, {"a": data[:-9]}) / "a")
    assert [example.name for example in listing.examples] == ["a/1"]
    for message in (
        "record 0 fails its checksum",
        "record 2 has none of the keys",
        "record 3 has no label",
        "record 4 is not a JPEG",
        "is damaged or cut off at byte",
    ):
        assert message in faults(listing)


def test_a_generator_that_reuses_its_arrays_is_stored_as_it_yields(tmp_path):
    def examples():
        image, vector = np.zeros((5, 6, 7), np.uint16), np.zeros(2)
        for number, label in enumerate(["dog", "cat", "dog"]):
            image[:], vector[:] = 1000 * number, number
            box = {"boxes": [[0, 0, 3, number]], "labels": [label]}
            yield {"image": image, "label": label, "mask": image[..., 0], "boxes": box, "v": vector}

    liquid_tf.convert(examples(), tmp_path, verbose=False)
    assert by_name(tmp_path, "label") == {"0": 1, "1": 0, "2": 1}
    for feature, step in (("image", 1000), ("mask", 1000), ("v", 1)):
        assert [value.max() for value in by_name(tmp_path, feature).values()] == [0, step, 2 * step]
    assert by_name(tmp_path, "boxes")["2"]["labels"].tolist() == [1]


def test_tf_data_gives_arrays_files_or_paths(tmp_path):
    pixels = np.stack([photo(8, 9, seed=seed) for seed in range(3)])
    dataset = tf.data.Dataset.from_tensor_slices((pixels, [[2], [0], [1]]))
    liquid_tf.convert(dataset, tmp_path / "out", verbose=False)
    np.testing.assert_array_equal(list(by_name(tmp_path / "out").values()), pixels)
    assert list(by_name(tmp_path / "out", "label").values()) == [2, 0, 1]
    paths = [str(write(tmp_path, {f"{n}.png": n}) / f"{n}.png") for n in range(2)]
    named = tf.data.Dataset.from_tensor_slices((paths, ["b", "a"]))
    assert classes(listed(named)) == {0: "b", 1: "a"}
    assert classes(listed(named.map(lambda p, name: (tf.io.read_file(p), name)))) == {
        0: "b",
        1: "a",
    }
    assert level_of(listed([(paths[0], paths[1])]).examples[0].mask) == 1
    with pytest.raises(ValueError, match="repeats for ever"):
        listed(dataset.repeat())
    assert "unbatch" in faults(listed(dataset.batch(2)))
    assert "but is float64" in faults(listed([pixels[0] / 255]))
    assert "name a class twice" in faults(listed([(pixels[0], [0, 1, 0])]))


@pytest.mark.parametrize("input", [[], "notes.txt", "*.tar", "a.zip", "."])
def test_finding_no_image_is_an_error(tmp_path, input):
    write(tmp_path, {"notes.txt": "x", "a.zip": zipped({"notes.txt": "x"})})
    with pytest.raises(ValueError, match=r"no examples|has no JPEG, PNG|does not exist"):
        listed(input and tmp_path / input)
