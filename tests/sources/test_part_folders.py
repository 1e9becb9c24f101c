"""More images and maps for each example: folders paired by name, and their files."""

import io

import numpy as np
import pytest
import tifffile
from inputs import complaints, encoded, faults, grey, level_of, listed, tarred, write

import liquid_tf
from liquid_tf.base.errors import InputError
from liquid_tf.images.files import probe, read_map
from liquid_tf.sources.listing import schema_of
from liquid_tf.sources.pairing import parse_folders


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def tif(array, **options):
    tifffile.imwrite(file := io.BytesIO(), array, **options)
    return file.getvalue()


def pfm(array, order="<", end="\n"):
    """As Middlebury's tools write it: the bottom row first, and the byte order in the sign."""
    lines = ["PF" if array.ndim == 3 else "Pf", f"{array.shape[1]} {array.shape[0]}"]
    header = end.join([*lines, "-0.003922" if order == "<" else "1.0", ""])
    return header.encode() + array[::-1].astype(f"{order}f4").tobytes()


def odd_floats(*shape):
    values = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    values.view(np.uint32).flat[:4] = 0x7FC01234, 0x7F800000, 0x80000000, 1
    return values


FLOATS, COLOURS = odd_floats(20, 40), odd_floats(20, 40, 3)
EIGHTHS = np.arange(800).reshape(20, 40) / 8


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (pfm(FLOATS), FLOATS),
        (pfm(FLOATS, ">"), FLOATS),
        (pfm(FLOATS, end="\r\n"), FLOATS),
        (pfm(COLOURS), COLOURS),
        (npy(FLOATS), FLOATS),
        (npy(np.asfortranarray(COLOURS).astype(">f4")), COLOURS),
        (npy(COLOURS.transpose(2, 0, 1)), COLOURS),
        (npy(EIGHTHS), EIGHTHS.astype(np.float32)),
        (npy(np.arange(800).reshape(20, 40)), np.arange(800, dtype=np.uint16).reshape(20, 40)),
        (tif(FLOATS, compression="zlib", predictor=True), FLOATS),
        (tif(COLOURS, photometric="rgb"), COLOURS),
        (tif(EIGHTHS.astype(np.float16)), EIGHTHS.astype(np.float16)),
    ],
    ids=range(12),
)
def test_array_files_keep_every_bit(data, expected):
    header, found = probe(data, "a"), read_map(data, "a")
    assert (header.height, header.width, header.channels) == np.atleast_3d(expected).shape
    assert header.dtype == found.dtype.name == expected.dtype.name
    assert found.tobytes() == expected.tobytes()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (pfm(FLOATS)[:-1], "cut off"),
        (npy(FLOATS)[:-1], "cannot be read"),
        (npy(EIGHTHS / 3), "would round"),
        (npy(-np.ones((20, 40), int)), "do not fit uint16"),
        (npy(np.zeros(9)), "has the shape"),
        (npy(np.zeros((20, 40), object)), "not real numbers"),
        (b"Pf\n100000 100000\n-1\n" + bytes(40), "past the limit"),
    ],
    ids=range(7),
)
def test_array_files_that_cannot_be_kept_are_refused(data, message):
    with pytest.raises(InputError, match=f"^a.*{message}"):
        read_map(data, "a")


def paired(listing, part):
    """The grey level of each example's part, by that of its image."""
    assert not listing.bad_files, faults(listing)
    return {level_of(e.image): level_of(e.extra_parts[part].data) for e in listing.examples}


def read_pairs(folder, input, other):
    return listed(folder / input, parts=parse_folders({"other": other}, None))


@pytest.mark.parametrize(
    ("first", "second", "input", "other"),
    [
        ("a/{}.png", "b/{}.tif", "a", "b"),
        ("a/{}.png", "b/{}.png", "", "b"),
        ("LR/X4/000{}x4.png", "HR/000{}.png", "LR", "HR"),
        ("a/rgb_0{}.png", "b/sync_depth_{}.png", "a", "b"),
        ("a/val/ulm_{}_leftImg8bit.png", "b/val/ulm_{}_rightImg8bit.png", "a", "b"),
        ("image_2/{}_10.png", "image_3/{}_10.png", "", "image_3"),
        ("a/x_image_{}_image_02.png", "b/x_groundtruth_depth_{}_image_02.png", "a", "b"),
        ("s{}/im0.png", "s{}/im1.png", "", "*/im1.png"),
        ("{}_left.png", "{}_right.png", "", "*_right.png"),
        ("s{}/left/7.png", "s{}/right/7.png", "", "*/right"),
        ("a/c{0}/{0}.png", "b/{}.png", "a", "b"),
    ],
)
def test_folders_are_paired_by_name(tmp_path, first, second, input, other):
    for number in (1, 2, 10):
        write(tmp_path, {first.format(number): number, second.format(number): 100 + number})
    listing = read_pairs(tmp_path, input, tmp_path / other if input else other)
    assert paired(listing, "other") == {1: 101, 2: 102, 10: 110}
    assert len(listing.class_names) in (0, 3) and not listing.passed_over


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["a/1.png", "a/2.png", "b/1.png", "b/3.png"], "2.png has no 'other'"),
        (["a/1.png", "b/2.png"], "is paired by name"),
        (["a/cat.png", "b/dog.png"], "is paired by name"),
        (["a/1.png", "b/1.png", "b/1.tif"], "could have either"),
        (["a/1.png", "a/2.png", *(f"b/{n}x{k}.png" for n in "12" for k in "24")], "paired by name"),
        (["a/train/1.png", "a/val/1.png", "b/1.png"], "of train/1.png or of val/1.png"),
        (["a/train/1.png", "a/train/2.png", "b/val/1.png", "b/val/2.png"], "paired by name"),
    ],
)
def test_pairs_are_never_guessed(tmp_path, files, message):
    write(tmp_path, dict.fromkeys(files, 1))
    assert message in complaints(tmp_path / "a", parts=parse_folders([f"other={tmp_path}/b"], None))


def test_a_part_is_alike_in_all_examples(tmp_path):
    colour = encoded(np.zeros((40, 80, 3), np.uint8))
    others = [grey(1, 40, 80), colour, grey(1, 40, 81), grey(1), colour[:20], colour]
    for number, other in enumerate(others):
        write(tmp_path, {f"a/{number}.png": number, f"b/{number}.png": other})
    listing = read_pairs(tmp_path, "a", tmp_path / "b")
    assert sorted(bad.name for bad in listing.bad_files) == ["2.png", "3.png", "4.png"]
    [part] = schema_of(listing).extra_parts
    assert (part.channels, part.scale) == (3, 2)
    with pytest.raises(InputError, match="Give the smallest images as the input"):
        read_pairs(tmp_path, "b", tmp_path / "a")


def test_flags_and_names_say_what_a_map_is():
    flags = ["disp_0=a,b", "d=x/disparity", "depth=b,fill=-1", "e=c,kind=ids"]
    found = parse_folders("hr=big,target", flags)
    assert (found["hr"].data, found["hr"].target) == ("big", True)
    assert [(v.data, v.kind, v.fill) for v in list(found.values())[1:]] == [
        ("a,b", "disparity", None),
        ("x/disparity", "disparity", None),
        ("b", "depth", -1),
        ("c", "ids", None),
    ]
    for images, maps, message in [
        ("right", None, "NAME=FOLDER"),
        (None, {"depth": "disp_occ_0"}, "Say which"),
        ({"mask": "a"}, None, "a name of its own"),
        ({"a": "a"}, {"a": "b"}, "a name of its own"),
        ({"a": liquid_tf.Map("a")}, None, "must be a dict"),
    ]:
        with pytest.raises(InputError, match=message):
            parse_folders(images, maps)


def test_a_jpeg_is_no_map_and_floats_are_no_mask(tmp_path):
    jpeg = encoded(np.zeros((20, 40), np.uint8), "JPEG")
    write(tmp_path, {"a/1.png": 1, "b/1.jpg": jpeg, "c/1.npy": npy(FLOATS)})
    maps = parse_folders(None, {"depth": tmp_path / "b"})
    assert "noise" in complaints(tmp_path / "a", parts=maps)
    assert "the option maps" in complaints(tmp_path / "a", masks=tmp_path / "c")


def test_folders_that_are_named_for_parts_need_no_option(tmp_path):
    for number, split in enumerate(("train", "train", "val", "val")):
        files = {"left/{}.png": number, "right/{}.png": 9 + number, "disparity/{}.pfm": pfm(FLOATS)}
        write(tmp_path / "stereo" / split, {k.format(number % 2): v for k, v in files.items()})
        write(tmp_path / "div2k", {f"DIV2K_{split}_LR_bicubic/X2/0{number}x2.png": number})
        write(tmp_path / "div2k", {f"DIV2K_{split}_HR/0{number}.png": grey(9 + number, 40, 80)})
    for folder, part in (("stereo", "right"), ("div2k", "hr")):
        listing = listed(tmp_path / folder)
        assert paired(listing, part) == {number: 9 + number for number in range(4)}
        assert [e.split for e in listing.examples] == ["train", "train", "val", "val"]
        assert not listing.class_names
    example = liquid_tf.Examples(tmp_path / "stereo", "val")[0]
    assert example["disparity"].tobytes() == FLOATS.tobytes() and example["right"].max() == 11
    alone = read_pairs(
        tmp_path / "div2k", "DIV2K_val_LR_bicubic/X2", tmp_path / "div2k/DIV2K_val_HR"
    )
    assert {e.split for e in alone.examples} == {"val"}


def test_left_and_right_could_be_classes(tmp_path):
    write(tmp_path, {"left/1.png": 1, "right/1.png": 2})
    assert "--images=right=right" in complaints(tmp_path)
    assert listed(tmp_path, layout="folders").class_names == ["left", "right"]
    (tmp_path / "right/1.png").rename(tmp_path / "right/2.png")
    assert listed(tmp_path).class_names == ["left", "right"]


def test_arrays_are_images_where_there_are_no_others(tmp_path):
    write(tmp_path, {"images/a.npy": npy(COLOURS), "masks/a.png": 3})
    example = liquid_tf.Examples(tmp_path)[0]
    assert example["image"].tobytes() == COLOURS.tobytes() and example["mask"].max() == 3
    write(tmp_path / "mixed", {"a.tif": tif(FLOATS), "b.png": 1})
    assert "have one type" in complaints(tmp_path / "mixed")
    assert "cannot be made uint8" in complaints(tmp_path / "mixed", dtype="uint8")


def test_a_webdataset_sample_may_have_several_images(tmp_path):
    files = {}
    for key in (1, 2):
        files |= {f"{key}.hr.png": grey(10 + key, 40, 80), f"{key}.right.png": 20 + key}
        files |= {f"{key}.left.png": key, f"{key}.disp.npy": npy(FLOATS), f"{key}.cls": "0"}
        files |= {f"{key}.mask.png": 5, f"{key}.seg.png": 6, f"{key}.pose.npy": npy(FLOATS)}
    listing = listed(write(tmp_path, {"a.tar": tarred(files)}) / "a.tar")
    assert (paired(listing, "hr"), paired(listing, "right")) == ({1: 11, 2: 12}, {1: 21, 2: 22})
    schema = schema_of(listing)
    assert {p.name: (p.kind, p.scale, p.target, p.disparity) for p in schema.extra_parts} == {
        "hr": ("image", 2, True, False),
        "right": ("image", 1, False, False),
        "disp": ("map", 1, False, True),
        "seg": ("map", 1, False, False),
    }
    assert [feature.name for feature in schema.extra_features] == ["pose.npy"]
    del files["2.right.png"]
    assert "has no 'right'" in complaints(write(tmp_path, {"a.tar": tarred(files)}) / "a.tar")
