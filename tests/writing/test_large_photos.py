"""`max_size` and `quality`."""

import io
import shutil

import numpy as np
import pytest
from converting import contents, convert
from PIL import Image, ImageOps
from support import by_name, photo, pillow_pixels, save

import liquid_tf
from liquid_tf.sources.listing import InputOptions
from liquid_tf.sources.read import read_input
from liquid_tf.writing.beam import TaskCodec
from liquid_tf.writing.engine import Mapper
from liquid_tf.writing.shards import Item
from liquid_tf.writing.size_limit import SizeLimit

# Each file's upright (height, width), and that under max_size=40.
SIZES = {
    "a/wide.jpg": ((60, 100), (24, 40)),
    "a/small.jpg": ((30, 40), (30, 40)),
    "b/turned.jpg": ((90, 50), (40, 22)),
    "b/turned.png": ((80, 60), (40, 30)),
    "b/thin.png": ((1, 200), (1, 40)),
}


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    folder, exif = tmp_path_factory.mktemp("large"), Image.Exif()
    exif[0x0112] = 6
    for seed, (name, (size, _)) in enumerate(SIZES.items()):
        if "turned" in name:
            save(folder / name, photo(*size[::-1], seed=seed), exif=exif)
        else:
            save(folder / name, photo(*size, seed=seed))
    return folder


def by_pillow(path, size, quality):
    image = ImageOps.exif_transpose(Image.open(path))
    if image.size == size[::-1]:
        return np.asarray(image)
    image = image.resize(size[::-1], Image.Resampling.BICUBIC)
    if quality is None:
        return np.asarray(image)
    image.save(file := io.BytesIO(), "JPEG", quality=quality)
    return pillow_pixels(file)


@pytest.mark.parametrize("quality", [None, 70])
@pytest.mark.parametrize("mix", ["auto", "source:0.5,raw:0.5"])
def test_images_shrink_as_in_pillow_under_any_mix(large, tmp_path, mix, quality):
    out = convert(large, tmp_path, mix=mix, max_size=40, quality=quality)
    images, originals = by_name(out), by_name(out, "original_size")
    for name, (before, after) in SIZES.items():
        np.testing.assert_array_equal(images[name], by_pillow(large / name, after, quality), name)
        assert tuple(originals[name]) == before


def test_the_command_counts_them_and_compares_with_the_large_files(large, tmp_path, call):
    printed, error = call("convert", large, tmp_path, "--max_size=40", "--quality=90", "--mix=dct")
    assert error is None
    assert "Shrank 4 images to a longer side of 40, as JPEG data of quality 90." in printed
    files = sum(map(len, contents(large).values()))
    assert f"{files / 1000:.1f}kB" in printed
    assert liquid_tf.info(tmp_path).mix == {"dct": 1}


def test_masks_and_boxes_stay_on_their_objects(tmp_path):
    mask = np.zeros((120, 200), np.uint8)
    mask[20:60, 100:180] = 9
    boxes = {"boxes": [[100, 20, 180, 60]], "labels": [0]}
    example = {"name": "a", "image": np.dstack([mask * 28] * 3), "mask": mask, "boxes": boxes}
    out = convert([example], tmp_path, max_size=50)
    expected = np.zeros((30, 50, 1), np.uint8)
    expected[5:15, 25:45] = 9
    np.testing.assert_array_equal(by_name(out, "mask")["a"], expected)
    np.testing.assert_array_equal(by_name(out)["a"][..., :1] > 126, expected > 0)
    np.testing.assert_array_equal(by_name(out, "boxes")["a"]["boxes"], [[25, 5, 45, 15]])


@pytest.mark.parametrize(("channels", "dtype"), [(1, np.uint8), (4, np.uint8), (7, np.uint16)])
def test_fine_stripes_average_out_in_each_channel_alone(tmp_path, channels, dtype):
    levels = np.linspace(np.iinfo(dtype).max - 1, 0, channels) // 2 * 2
    stripes = np.zeros((64, 96, channels), dtype)
    stripes[:, ::2] = levels
    small = by_name(convert([{"name": "a", "image": stripes}], tmp_path, max_size=24))["a"]
    assert (small.shape, small.dtype) == ((16, 24, channels), dtype)
    np.testing.assert_allclose(
        small[:, 2:-2], np.broadcast_to(levels / 2, (16, 20, channels)), atol=1
    )


@pytest.mark.parametrize("mix", ["source", "dct", "packed"])
def test_an_append_knows_the_shrunken_images_and_needs_the_same_options(large, tmp_path, mix):
    more, options = shutil.copytree(large, tmp_path / "in"), {"max_size": 40, "quality": 80}
    out = convert(large, tmp_path / "out", mix=mix, **options)
    shutil.copy(more / "a/wide.jpg", more / "a/copy.jpg")
    save(more / "a/new.jpg", photo(70, 70, seed=9))
    convert(more, out, mix=mix, append=True, **options)
    assert set(by_name(out)) == {*SIZES, "a/new.jpg"}
    for other in ({}, {"max_size": 40}, {"max_size": 41, "quality": 80}):
        with pytest.raises(ValueError, match="was made with max_size=40, quality=80, but"):
            convert(more, out, append=True, **other)


def test_beams_workers_are_told_what_to_shrink(large, tmp_path):
    listing = read_input(large, InputOptions(), tmp_path)
    SizeLimit(40, 80).apply(listing, True, Mapper(1, verbose=False))
    codec = TaskCodec()
    sent = codec.load(codec.dump([Item(example, 0, 0) for example in listing.examples]))
    sizes = {item.example.name: item.example.shrink for item in sent}
    assert (sizes["a/wide.jpg"].height, sizes["a/wide.jpg"].quality) == (24, 80)
    assert sizes["a/small.jpg"] is None


@pytest.mark.parametrize(
    ("example", "options", "message"),
    [
        ({}, {"quality": 90}, "quality is for the images that max_size shrinks"),
        ({}, {"max_size": 0}, "max_size must be an integer"),
        ({}, {"max_size": (4, 4)}, "max_size must be an integer"),
        ({}, {"max_size": 4, "quality": 0.9}, "quality must be an integer, from 1 to 100"),
        ({}, {"max_size": 4, "quality": 90, "channels": 4}, "have 4 of uint8"),
        ({}, {"max_size": 4, "quality": 90, "dtype": "uint16"}, "have 3 of uint16"),
        ({"original_size": 1}, {"max_size": 4}, "a feature called 'original_size'"),
    ],
)
def test_what_cannot_be_shrunk_as_asked_is_refused(tmp_path, example, options, message):
    with pytest.raises(ValueError, match=message):
        convert([{"image": photo(8, 8), **example}], tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()
