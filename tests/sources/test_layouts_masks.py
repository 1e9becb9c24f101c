import json

import numpy as np
import pytest
from inputs import encoded, faults, grey, level_of, listed, write
from PIL import Image
from support import REAL, by_name, needs_real_images

import liquid_tf
from liquid_tf.images.files import read_mask


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("{split}/{id}.png", "{split}annot/{id}.png"),
        ("{split}/{id}.png", "{split}_labels/{id}_L.png"),
        (
            "leftImg8bit/{split}/ulm/{id}_leftImg8bit.png",
            "gtFine/{split}/ulm/{id}_gtFine_labelIds.png",
        ),
        ("images/{split}/{id}.jpg", "annotations/{split}/{id}.png"),
        ("{split}/Images/{id}.JPG", "{split}/Masks/{id}.jpg.png"),
        ("{split}_images/{id}.tif", "{split}_masks/{id}_mask.gif"),
        ("{split}/{id}.png", "{split}/{id}_mask.png"),
    ],
)
def test_masks_are_found_by_each_naming(tmp_path, image, mask):
    ids = {1: ("train", "a"), 2: ("train", "a.b c"), 3: ("val", "a"), 4: ("val", "\u732b")}
    for level, (split, id) in ids.items():
        named = {"split": split, "id": id}
        write(tmp_path, {image.format(**named): level, mask.format(**named): level + 10})
    write(tmp_path, {"gtFine/val/ulm/a_gtFine_color.png": 0})
    listing = listed(tmp_path)
    found = {level_of(e.image): (e.split, level_of(e.mask), e.label) for e in listing.examples}
    assert found == {level: (split, level + 10, None) for level, (split, _) in ids.items()}
    assert (listing.bad_files, len(listing.passed_over)) == ([], 1)


def test_a_class_called_mask_is_a_class(tmp_path):
    write(tmp_path, {"in/mask/1.png": 1, "in/no_mask/1.png": 2})
    assert listed(tmp_path / "in").class_names == ["mask", "no_mask"]
    write(tmp_path, {"outlines/mask/1.png": 11, "outlines/no_mask/1.png": 12})
    listing = listed(tmp_path / "in", masks=tmp_path / "outlines")
    assert [level_of(example.mask) for example in listing.examples] == [11, 12]


def test_vocs_lists_choose_the_images_and_their_splits(tmp_path):
    write(tmp_path, {f"VOC2012/JPEGImages/{n}.jpg": 1 for n in "abcd"})
    write(
        tmp_path,
        {f"VOC2012/Segmentation{k}/{n}.png": 2 for n in "abc" for k in ("Class", "Object")},
    )
    lists = {"train": "a\r\nc\r\n", "val": "b\n\n", "trainval": "a\nb\nc\n"}
    write(tmp_path, {f"VOC2012/ImageSets/Segmentation/{n}.txt": text for n, text in lists.items()})
    listing = listed(tmp_path)
    assert [(e.name[-5], e.split) for e in listing.examples] == list(
        zip("abc", ("train", "val", "train"), strict=True)
    )
    assert all("SegmentationClass" in str(example.mask) for example in listing.examples)
    assert (listing.bad_files, len(listing.passed_over)) == ([], 4)


def test_one_run_names_every_wrong_mask(tmp_path):
    files = {f"images/{name}.png": 1 for name in ("good", "lone", "small", "painted")}
    red = np.full((20, 40, 3), (255, 0, 0), np.uint8)
    files |= {"masks/good.png": 1, "masks/small.png": grey(1, 5), "masks/painted.png": encoded(red)}
    with pytest.raises(
        ValueError, match=r"(?s)lone.png has no mask.*painted.png holds colours.*small.png has 5x40"
    ):
        liquid_tf.convert(write(tmp_path / "in", files), tmp_path / "out", verbose=False)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF"])
def test_a_mask_is_checked_against_the_turned_image(tmp_path, format):
    turned = encoded(np.zeros((20, 40), np.uint8), format, orientation=6)
    write(tmp_path, {f"images/{name}.jpg": turned for name in ("upright", "stored")})
    write(tmp_path, {"masks/upright.png": grey(1, 40, 20), "masks/stored.png": grey(1, 20, 40)})
    for exif, kept in ((True, "upright"), (False, "stored")):
        output = tmp_path.with_name(f"{tmp_path.name}-{kept}")
        liquid_tf.convert(tmp_path, output, mix="source", exif=exif, on_error="skip", verbose=False)
        assert list(by_name(output, "mask")) == [f"images/{kept}.jpg"]
    assert "fits with the image's EXIF rotation" in faults(listed(tmp_path, exif=False))


IDS = np.arange(20 * 40, dtype=np.uint8).reshape(20, 40) % 3
COLOURS = {"sky": (128, 128, 128), "road 2": (128, 64, 128), "void": (0, 0, 0)}
PAINTED = encoded(np.array(list(COLOURS.values()), np.uint8)[IDS])


@pytest.mark.parametrize(
    "text",
    [
        "name,r,g,b\nsky,128,128,128\nroad 2,128,64,128\nvoid,0,0,0\n",
        '\ufeffColours;;;\r\n\r\nName;R;G;B\r\nsky;128;128;128\r\n"road 2";128;64;128\nvoid;0;0;0',
        "128 128 128\tsky\n128 64 128\troad 2\n0 0 0\t\tvoid\n",
        "# label:color_rgb:parts:actions\nsky:128,128,128::\nroad 2:128,64,128::\nvoid:0,0,0::\n",
        "sky #808080\nroad 2 #804080\nvoid #000000\n",
        json.dumps(COLOURS, indent=1),
    ],
)
def test_a_colour_map_reads_the_same_however_it_is_written(tmp_path, text):
    write(tmp_path, {"images/a.png": 1, "masks/a.png": PAINTED, "colours.txt": text})
    listing = listed(tmp_path, color_map=tmp_path / "colours.txt")
    assert (listing.class_names, listing.passed_over) == (list(COLOURS), [])
    ids = read_mask(listing.examples[0].mask.read_bytes(), "")
    np.testing.assert_array_equal(ids[..., 0], IDS, strict=True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name,b,g,r\nsky,1,2,3", "line 1: put the columns in the order r, g, b"),
        ("sky,1,2,3\nroad,1,2", "line 2: expected a name and a colour"),
        ("7,sky,1,2,3", "line 1: expected a name and a colour"),
        ("sky,1,2,3,255", "line 1: expected a name and a colour"),
        ("sky,1,2,300", "line 1: a colour is red, green and blue from 0 to 255"),
        ("sky,1,2,3\nroad,1,2,3", "line 2: road has the same colour as sky"),
    ],
)
def test_an_unclear_colour_map_is_refused(tmp_path, text, message):
    write(tmp_path, {"images/a.png": 1, "masks/a.png": PAINTED, "colours.txt": text})
    with pytest.raises(ValueError, match=message):
        listed(tmp_path, color_map=tmp_path / "colours.txt")


def test_painted_masks_are_stored_as_ids_and_an_unknown_colour_is_named(tmp_path):
    folder = write(tmp_path / "in", {"images/a.png": 1, "masks/a.png": PAINTED})
    liquid_tf.convert(folder, tmp_path / "out", color_map=COLOURS, verbose=False)
    np.testing.assert_array_equal(by_name(tmp_path / "out", "mask")["images/a.png"][..., 0], IDS)
    mask = listed(folder, color_map={"sky": (128, 128, 128), "void": (0, 0, 0)}).examples[0].mask
    with pytest.raises(ValueError, match=r"a.png has .* such as \(128, 64, 128\) at x=1, y=0"):
        mask.read_bytes()


@needs_real_images
def test_real_camvid_and_voc_masks_keep_their_ids():
    camvid = listed(REAL / "camvid")
    assert [sum(e.split == s for e in camvid.examples) for s in ("train", "val", "test")] == [
        54,
        12,
        24,
    ]
    assert all(str(e.mask).endswith(e.name.replace("/", "annot/")) for e in camvid.examples)
    voc = listed(REAL / "voc", layout="masks", color_map="voc")
    assert len(voc.examples) == 16
    for example in voc.examples:
        ids = read_mask(example.mask.read_bytes(), "")[..., 0]
        np.testing.assert_array_equal(ids, np.asarray(Image.open(str(example.mask))))
