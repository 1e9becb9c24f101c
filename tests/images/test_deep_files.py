"""TIFF keeps every bit, and files that skip Pillow give what it and the loader would."""

import io

import imagecodecs
import numpy as np
import pytest
import tifffile
from inputs import encoded, faults, listed, write
from PIL import Image, ImageOps
from support import REAL, by_name, needs_real_images, photo

import liquid_tf
from liquid_tf.base.native import decode_source
from liquid_tf.images.files import probe, read_image
from liquid_tf.images.formats import Encodings


def tiff(pixels, **options):
    file = io.BytesIO()
    tifffile.imwrite(file, pixels, **options)
    return file.getvalue()


def read(data, **options):
    kind = probe(data, "a", thorough=True)
    pixels = read_image(data, kind.channels, "a", **options).upright()
    assert (*kind.size(options.get("exif", True)), kind.dtype) == (*pixels.shape[:2], pixels.dtype)
    return pixels


GREY = {"photometric": "minisblack"}


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize(
    ("channels", "first", "options"),
    [
        (1, False, {"byteorder": ">", "compression": "lzw"}),
        (3, False, {"compression": "lzw", "predictor": True}),
        (3, True, {"photometric": "rgb", "planarconfig": "separate"}),
        (4, False, {"photometric": "rgb", "extrasamples": ["unspecified"]}),
        (4, False, {"photometric": "rgb", "extrasamples": ["unassalpha"]}),
        (2, False, {**GREY, "planarconfig": "contig", "bigtiff": True}),
        (13, False, {**GREY, "planarconfig": "contig", "tile": (16, 16), "compression": "zlib"}),
        (5, False, {}),
        (5, True, {"imagej": True, "metadata": {"axes": "CYX"}}),
        (3, True, {**GREY, "ome": True, "metadata": {"axes": "CYX"}}),
    ],
)
def test_tiff_keeps_every_bit_and_channel(dtype, channels, first, options):
    pixels = photo(20, 30, channels, dtype)
    data = tiff(np.moveaxis(pixels, 2, 0) if first else pixels.squeeze(), **options)
    np.testing.assert_array_equal(read(data), pixels, strict=True)
    with pytest.raises(ValueError, match=r"^a "):
        read(data[: len(data) // 2])


@pytest.mark.parametrize("mix", ["source", "packed"])
def test_a_deep_tiff_of_many_channels_is_stored_whole(tmp_path, mix):
    pixels = photo(20, 30, 6, np.uint16)
    write(tmp_path / "in", {"a.tif": tiff(pixels, planarconfig="contig", **GREY)})
    liquid_tf.convert(tmp_path / "in", tmp_path / "out", mix=mix, verbose=False)
    np.testing.assert_array_equal(by_name(tmp_path / "out")["a.tif"], pixels, strict=True)
    with pytest.raises(ValueError, match=r"a\.tif has 6 channels, which cannot be made into"):
        listed(write(tmp_path / "in", {"b.tif": tiff(pixels[..., :3])}))


def test_a_tiffs_overviews_are_not_pages():
    file, pixels = io.BytesIO(), photo(32, 32, 3, np.uint16)
    with tifffile.TiffWriter(file) as writer:
        writer.write(pixels, metadata=None)
        writer.write(pixels[::2, ::2], subfiletype=1, metadata=None)
    np.testing.assert_array_equal(read(file.getvalue()), pixels, strict=True)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_turns_every_format_alike_unless_it_is_off(orientation):
    pixels = photo(6, 9)
    png = encoded(pixels, orientation=orientation)
    upright = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(png))))
    start = png.index(b"eXIf") - 4
    end = start + 12 + int.from_bytes(png[start : start + 4], "big")
    deep = pixels * np.uint16(257)
    deep_png = bytes(imagecodecs.png_encode(deep))
    for data in (
        png,
        png[:start] + png[end:-12] + png[start:end] + png[-12:],  # The tag follows the pixels.
        deep_png[:33] + png[start:end] + deep_png[33:],
        encoded(pixels, "TIFF", orientation),
        encoded(pixels, "WEBP", orientation, lossless=True),
        tiff(deep, extratags=[(274, "H", 1, orientation)]),
    ):
        np.testing.assert_array_equal(read(data).astype(np.uint8), upright)
        np.testing.assert_array_equal(read(data, exif=False).astype(np.uint8), pixels)


def test_mixed_depths_are_converted_only_when_asked(tmp_path):
    shallow, deep = photo(8, 9), photo(8, 9, 3, np.uint16)
    folder = write(tmp_path / "in", {"a.png": encoded(shallow), "b.tif": tiff(deep)})
    expected = {"uint16": [shallow * np.uint16(257), deep], "uint8": [shallow, deep // 256]}
    for dtype, images in expected.items():
        liquid_tf.convert(folder, tmp_path / dtype, dtype=dtype, mix="source", verbose=False)
        np.testing.assert_array_equal(list(by_name(tmp_path / dtype).values()), images)


@pytest.mark.parametrize("progressive", [False, True])
def test_a_damaged_jpeg_is_kept_as_it_is_only_if_the_loader_reads_it_alike(progressive):
    sound, kept = encoded(photo(24, 24), "JPEG", progressive=progressive), 0
    random = np.random.RandomState(0)
    for _ in range(300):
        data = bytearray(sound)
        data[random.randint(len(data))] ^= 1 << random.randint(8)
        try:
            decoded = read_image(bytes(data), 3, "a")
        except ValueError:
            continue
        if Encodings(bytes(data), decoded).loads_as_is:
            kept += 1
            loaded = decode_source(bytes(data), decoded.stored.shape, "uint8")
            np.testing.assert_array_equal(loaded, decoded.stored)
    assert kept > 50


def test_one_run_lists_every_empty_and_cut_off_file(tmp_path):
    files = {"good.png": 1, "empty.jpg": b""}
    for format in ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF"):
        data = encoded(photo(40, 40), format)
        files |= {f"{format}-{size}.jpg": data[:size] for size in (20, len(data) * 3 // 4)}
    folder = write(tmp_path / "in", files)
    with pytest.raises(ValueError) as caught:
        liquid_tf.convert(folder, tmp_path / "out", verbose=False)
    assert [name for name in files if name not in str(caught.value)] == ["good.png"]
    liquid_tf.convert(folder, tmp_path / "out", on_error="skip", verbose=False)
    assert list(by_name(tmp_path / "out")) == ["good.png"]


def test_an_image_past_the_limit_is_refused_from_its_header(tmp_path):
    jpeg = bytearray(encoded(photo(8, 8), "JPEG"))
    frame = jpeg.index(b"\xff\xc0")
    jpeg[frame + 5 : frame + 9] = b"\xea\x60" * 2
    assert "a.jpg has 60000x60000 pixels, past the limit" in faults(
        listed(write(tmp_path, {"a.jpg": jpeg}))
    )


@needs_real_images
def test_real_16_bit_files_agree_with_pillow():
    for path in (REAL / "science").iterdir():
        theirs, ours = np.atleast_3d(np.asarray(Image.open(path))), read(path.read_bytes())
        np.testing.assert_array_equal(ours >> 8 if theirs.itemsize == 1 else ours, theirs)
