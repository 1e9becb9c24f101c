"""Every kind of file gives Pillow's pixels, under every mix."""

import io
import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from support import (
    REAL,
    assert_same,
    batches,
    by_name,
    needs_real_images,
    photo,
    pillow_pixels,
    save,
)

import liquid_tf
from liquid_tf.images.files import read_image, read_mask
from liquid_tf.images.pixels import with_channels

MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}


def assert_pillows_pixels(folder, output, channels, /, **arguments):
    liquid_tf.convert(folder, output, verbose=False, **arguments)
    found = by_name(output)
    assert len(found) == len(list(folder.iterdir()))
    for name, pixels in found.items():
        np.testing.assert_array_equal(
            pixels, pillow_pixels(folder / name, MODES[channels]), name, strict=True
        )


@pytest.fixture(scope="module")
def assorted(tmp_path_factory):
    folder, rgba = tmp_path_factory.mktemp("assorted"), Image.fromarray(photo(37, 53, 4))
    rgb = rgba.convert("RGB")
    for mode in ("1", "L", "LA", "P", "RGB", "RGBA"):
        save(folder / f"{mode}.png", rgba.convert(mode))
    save(folder / "L.jpg", rgb.convert("L"))
    save(folder / "CMYK.jpg", Image.frombytes("CMYK", rgba.size, rgba.tobytes()))
    for format in ("BMP", "GIF", "PNG", "TIFF", "WEBP"):
        save(folder / f"really_{format}.jpg", rgb, format=format)
    save(folder / "progressive.jpg", rgb, progressive=True)
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[0x0112] = orientation
        for suffix in ("jpg", "png", "tif"):
            save(folder / f"turned{orientation}.{suffix}", rgb, exif=exif)
    return folder


@pytest.mark.filterwarnings("ignore:Palette images")
@pytest.mark.parametrize("mix", ["source", "packed"])
@pytest.mark.parametrize("channels", [None, 1, 2, 4])
def test_assorted_files_give_pillows_pixels(assorted, tmp_path, mix, channels):
    assert_pillows_pixels(assorted, tmp_path, channels or 3, mix=mix, channels=channels)


@pytest.mark.parametrize("channels", MODES)
def test_images_keep_the_channels_that_they_share(tmp_path, channels):
    for seed in range(2):
        save(tmp_path / f"in/{seed}.png", photo(8, 9, channels, seed=seed))
    assert_pillows_pixels(tmp_path / "in", tmp_path / "out", channels, mix="source:0.5,dense:0.5")


@pytest.mark.parametrize("have", MODES)
@pytest.mark.parametrize("want", MODES)
def test_arrays_change_channels_as_pillow_would(tmp_path, have, want):
    pixels = photo(8, 9, have)
    expected = pillow_pixels(save(tmp_path / "a.png", pixels), MODES[want])
    np.testing.assert_array_equal(with_channels(pixels, want, "a"), expected, strict=True)


def test_a_turned_jpeg_stays_compact_and_a_cmyk_one_is_reencoded(assorted, tmp_path):
    for name, format in (("turned6.jpg", "source"), ("CMYK.jpg", "dense")):
        with liquid_tf.Writer(tmp_path / name, mix="source") as writer:
            writer.write(assorted / name)
        assert liquid_tf.info(tmp_path / name).mix == {format: 1}


def assert_crops_ignore_the_mix(folder, tmp_path, epochs):
    crop = liquid_tf.RandomResizedCrop(area=(0.001, 1), aspect=(0.1, 10))
    found = []
    for mix in ("source", "packed"):
        liquid_tf.convert(folder, tmp_path / mix, mix=mix, channels=3, verbose=False)
        found.append(
            batches(tmp_path / mix, image_size=48, crop=crop, flip=True, seed=1, epochs=epochs)
        )
    assert_same(*found)


@pytest.mark.filterwarnings("ignore:Palette images")
def test_crops_of_assorted_files_do_not_depend_on_the_mix(assorted, tmp_path):
    assert_crops_ignore_the_mix(assorted, tmp_path, epochs=20)


def test_crops_of_tiny_subsampled_jpegs_do_not_depend_on_the_mix(tmp_path):
    random = np.random.RandomState(0)
    for width in range(1, 41):
        for subsampling in (1, 2):
            noise = random.randint(0, 256, (1 + width * 7 % 40, width, 3), np.uint8)
            save(
                tmp_path / f"in/{width}_{subsampling}.jpg",
                noise,
                subsampling=subsampling,
                quality=95,
            )
    assert_crops_ignore_the_mix(tmp_path / "in", tmp_path, epochs=60)


@pytest.mark.parametrize("mix", ["source", "dense"])
@pytest.mark.parametrize("channels", MODES)
def test_16_bit_png_keeps_every_bit(tmp_path, mix, channels):
    pixels = photo(20, 30, channels, np.uint16)
    tf.io.write_file(str(tmp_path / "in/a.png"), tf.io.encode_png(pixels))
    liquid_tf.convert(tmp_path / "in", tmp_path / "out", mix=mix, verbose=False)
    np.testing.assert_array_equal(by_name(tmp_path / "out")["a.png"], pixels, strict=True)


def png(width, height, bits, rows):
    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    header = chunk(b"IHDR", struct.pack(">2I5B", width, height, bits, 0, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


@pytest.mark.parametrize(
    ("bits", "row", "ids"), [(2, 0b00011011, [0, 1, 2, 3]), (4, 0x3A, [3, 10])]
)
def test_a_shallow_grey_mask_keeps_its_ids(bits, row, ids):
    assert read_mask(png(len(ids), 1, bits, bytes([0, row])), "a").ravel().tolist() == ids


def test_what_would_lose_data_is_refused_by_name(tmp_path):
    grey = Image.fromarray(photo(8, 8, 1)[..., 0])
    save(tmp_path / "depths/8.png", grey)
    save(tmp_path / "depths/16.png", photo(8, 8, 1, np.uint16))
    save(tmp_path / "pages/a.tif", grey, save_all=True, append_images=[grey])
    save(tmp_path / "floats/a.tif", grey.convert("F"))
    save(tmp_path / "floats/b.png", grey)
    (tmp_path / "huge").mkdir()
    (tmp_path / "huge/a.png").write_bytes(png(20000, 20000, 8, b""))
    for folder, message in {
        "depths": r"16\.png has 16 bits a sample, but .*8\.png has 8",
        "pages": r"a\.tif is a TIFF with several pages",
        "floats": r"a\.tif has samples of float32, but .*b\.png of uint8",
        "huge": r"a\.png .* limit",
    }.items():
        with pytest.raises(ValueError, match=message):
            liquid_tf.convert(tmp_path / folder, tmp_path / "out", verbose=False)


@needs_real_images
@pytest.mark.parametrize("folder", ["exif", "jpeg_variants"])
def test_real_jpegs_give_pillows_pixels_whole_and_cropped(tmp_path, folder):
    assert_pillows_pixels(REAL / folder, tmp_path / "out", 3, mix="source")
    assert_crops_ignore_the_mix(REAL / folder, tmp_path, epochs=8)


@needs_real_images
@pytest.mark.parametrize("mix", ["source", "dense:0.4,packed:0.3,raw:0.3"])
@pytest.mark.parametrize(("channels", "dtype"), [(3, "uint8"), (4, "uint8"), (4, "uint16")])
def test_all_of_pngsuite_gives_the_right_pixels(tmp_path, mix, channels, dtype):
    folder = REAL / "pngsuite"
    liquid_tf.convert(folder, tmp_path, mix=mix, channels=channels, dtype=dtype, verbose=False)
    found = by_name(tmp_path)
    assert len(found) == len(list(folder.iterdir()))
    for name, pixels in found.items():
        rgba = np.atleast_3d(imagecodecs.png_decode((folder / name).read_bytes()))
        if rgba.shape[2] % 2:
            rgba = np.dstack([rgba, np.full_like(rgba[..., 0], np.iinfo(rgba.dtype).max)])
        rgba = rgba[..., [0, 0, 0, 1]] if rgba.shape[2] == 2 else rgba
        deep = rgba if rgba.itemsize == 2 else rgba * np.uint16(257)
        expected = deep if dtype == "uint16" else (deep >> 8).astype(np.uint8)
        np.testing.assert_array_equal(pixels, expected[..., :channels], name, strict=True)


@needs_real_images
def test_pngsuites_deep_files_agree_with_the_8_bits_that_pillow_keeps():
    files = [path.read_bytes() for path in (REAL / "pngsuite").iterdir()]
    deep = [data for data in files if data[24] == 16]
    assert len(deep) > 20
    for data in deep:
        theirs = np.atleast_3d(np.asarray(Image.open(io.BytesIO(data))))
        ours = read_image(data, theirs.shape[2], "a").stored
        np.testing.assert_array_equal(ours >> 8 if theirs.itemsize == 1 else ours, theirs)
