"""What `Writer` takes as typed parts and targets, and what it refuses."""

import numpy as np
import pytest
from PIL.Image import Exif
from support import photo, pillow_pixels, save
from typed_parts import load, write

import liquid_tf
from liquid_tf import Image, Map, Points
from liquid_tf.images.formats import format_of
from liquid_tf.storage.parts import pairs_of_names

PIXELS, IDS = photo(8, 10), np.zeros((8, 10), np.uint8)
ONE_BOX = {"boxes": [[0, 0, 1, 1]], "labels": [0]}
FIRST = {
    "right": Image(PIXELS),
    "ids": Map(IDS),
    "eyes": Points(np.ones((1, 2, 3)), pairs=[(0, 1)]),
}


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"right": Image(photo(8, 11))}, "whole multiple"),
        ({"right": Image(photo(4, 5))}, "smallest image the first"),
        ({"right": Image(photo(16, 20))}, "2 times as large.*earlier examples"),
        ({"right": Image(PIXELS, target=True)}, "target image.*earlier examples"),
        ({"right": Image(photo(8, 10, 4))}, "4 channels.*earlier examples"),
        ({"right": Map(PIXELS)}, "map.*earlier examples"),
        ({"right": PIXELS}, "'right'"),
        ({"left": Image(PIXELS)}, "has the part 'left'"),
        ({"mask": Map(IDS)}, "a feature called 'mask'"),
        ({"ids": Map(IDS.astype(int) + 300)}, "uint16.*earlier examples"),
        ({"ids": Map(IDS.astype(int) - 1)}, "do not fit uint16"),
        ({"ids": Map(IDS.astype(float))}, "float64"),
        ({"ids": Map(IDS, fill=float("nan"))}, "fill must be an integer"),
        ({"ids": Map(np.zeros((8, 10, 9), np.float32))}, "limit of 8"),
        ({"eyes": Points(np.ones((2, 2, 3)), pairs=[(0, 1)])}, "for 2 boxes"),
        ({"eyes": Points(np.ones((1, 3, 3)), pairs=[(0, 1)])}, "3 points.*earlier examples"),
        ({"eyes": Points(np.ones((1, 2, 3)))}, "unknown sides.*earlier examples"),
        ({"eyes": Points(np.ones((1, 2, 3)), pairs=[1, 0])}, "pairs of distinct indices"),
        ({"eyes": Points(np.ones((1, 2, 3)), pairs=[(0, 2)])}, "pairs of distinct indices"),
        ({"eyes": Points(np.ones((1, 2, 4)))}, "x, y and a visibility"),
        ({"eyes": Points(np.full((1, 2, 2), np.nan))}, "not finite"),
    ],
)
def test_a_wrong_part_is_refused_and_the_writer_goes_on(tmp_path, changed, message):
    with liquid_tf.Writer(tmp_path) as writer:
        writer.write(PIXELS, boxes=ONE_BOX, features=FIRST)
        with pytest.raises(ValueError, match=message):
            writer.write(PIXELS, boxes=ONE_BOX, features=FIRST | changed)
        none = {"eyes": Points([], pairs=[(0, 1)]), "ids": Map(IDS.astype(int))}
        writer.write(PIXELS, boxes={"boxes": [], "labels": []}, features=FIRST | none)
    assert load(tmp_path, "eyes")["eyes"].sum(axis=(1, 2, 3)).tolist() == [6, 0]


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ([0], [1, 0, 1], "twice"),
        ([0], 0.5, "must be an integer"),
        (0, [0, 1], "several labels, but earlier examples have one class"),
        (0.5, [0.5, 1.5], r"float32\[2\], but earlier examples have a label of float32"),
        (0.5, "cat", "must be numbers"),
    ],
)
def test_a_label_of_another_kind_is_refused(tmp_path, first, second, message):
    with pytest.raises(ValueError, match=message):
        write(tmp_path, [{"image": PIXELS, "label": label} for label in (first, second)])


@pytest.mark.parametrize(("mix", "format"), [("source", "dct"), ("dct", "dct"), ("raw", "raw")])
def test_files_are_upright_and_have_a_tiled_format(tmp_path, mix, format):
    (exif := Exif())[0x112] = 6
    right = save(tmp_path / "right.jpg", photo(40, 32), exif=exif)
    depth = save(tmp_path / "depth.png", photo(16, 20, 1, np.uint16))
    features = {"right": Image(right), "depth": Map(depth.read_bytes())}
    examples = [{"image": save(tmp_path / "left.png", photo(16, 20)), "features": features}]
    batch = load(data := write(tmp_path / "data", examples, mix), "right", "depth")
    np.testing.assert_array_equal(batch["right"][0], pillow_pixels(right), strict=True)
    np.testing.assert_array_equal(batch["depth"][0], photo(16, 20, 1, np.uint16), strict=True)
    record = liquid_tf.Examples(data).selection.record(0)
    assert format_of(record.parts["pixels/right"]).name == format


def test_a_later_file_of_another_size_is_named(tmp_path):
    files = [save(tmp_path / f"{n}.png", photo(8, 10 + n)) for n in range(2)]
    with pytest.raises(ValueError, match=r"1\.png has 8x11 pixels, but must have 8x10"):
        write(tmp_path / "data", [{"image": PIXELS, "features": {"a": Image(f)}} for f in files])


def test_the_caller_may_reuse_its_arrays(tmp_path):
    values = np.ones((8, 10), np.float32)
    with liquid_tf.Writer(tmp_path) as writer:
        for _ in range(20):
            writer.write(PIXELS, features={"map": Map(values), "points": Points(values[:, :2])})
            values += 1
    batch = load(tmp_path, "map", "points")
    assert batch["map"][:, 0, 0, 0].tolist() == list(range(1, 21))
    assert batch["points"][:8, 0, 0].tolist() == list(range(1, 9))


@pytest.mark.parametrize(
    ("names", "pairs"),
    [
        (["nose", "left_eye", "right_eye", "Right Ear", "Left Ear"], ((1, 2), (3, 4))),
        (["LWrist", "Neck", "RWrist", "hip.r", "hip.l"], ((0, 2), (3, 4))),
        (["left_eye", "right_eye", "left_ear"], None),
        (["1", "2"], None),
    ],
)
def test_names_give_pairs_only_where_they_settle_them(names, pairs):
    assert pairs_of_names(names) == pairs
