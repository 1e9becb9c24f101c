"""The engine's JPEG and PNG decoders against TensorFlow's, which checked older datasets."""

import io
import itertools
import struct
import zlib

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from support import assert_same, batches, photo, save

import liquid_tf
from liquid_tf.base.native import decode_source

HEIGHT, WIDTH = 9, 11
BITS = {0: (1, 2, 4, 8, 16), 2: (8, 16), 3: (1, 2, 4, 8), 4: (8, 16), 6: (8, 16)}  # By colour type.
SAMPLES = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}
# Top, left, and the steps down and across.
ADAM7 = [
    (0, 0, 8, 8),
    (0, 4, 8, 8),
    (4, 0, 8, 4),
    (0, 2, 4, 4),
    (2, 0, 4, 2),
    (0, 1, 2, 2),
    (1, 0, 2, 1),
]


def png(colour_type, bits, interlaced, keyed, seed=0, piece=1000):
    """Of random samples under random filters, with `piece` bytes to a chunk."""
    random = np.random.RandomState(seed)

    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    rows = [
        bytes([random.randint(5)])
        + random.bytes(-(-len(range(left, WIDTH, across)) * SAMPLES[colour_type] * bits // 8))
        for top, left, down, across in (ADAM7 if interlaced else [(0, 0, 1, 1)])
        for _ in range(top, HEIGHT, down)
    ]
    chunks = [
        chunk(b"IHDR", struct.pack(">2I5B", WIDTH, HEIGHT, bits, colour_type, 0, 0, interlaced))
    ]
    if colour_type == 3:
        chunks.append(chunk(b"PLTE", random.bytes(3 << bits)))
    if keyed and colour_type < 4:
        chunks.append(chunk(b"tRNS", b"\0\1" * SAMPLES[colour_type]))
    data = zlib.compress(b"".join(rows))
    chunks += [chunk(b"IDAT", data[at : at + piece]) for at in range(0, len(data), piece)]
    chunks.append(chunk(b"IEND", b""))
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunks)


@pytest.mark.parametrize("colour_type", BITS)
def test_every_kind_of_png_becomes_what_tensorflow_makes_of_it(colour_type):
    for bits, interlaced, keyed in itertools.product(BITS[colour_type], (0, 1), (0, 1)):
        data = png(colour_type, bits, interlaced, keyed)
        for channels, dtype in itertools.product((1, 3, 4), ("uint8", "uint16")):
            expected = tf.io.decode_png(data, channels, dtype).numpy()
            np.testing.assert_array_equal(decode_source(data, expected.shape, dtype), expected)


@pytest.mark.parametrize(
    ("mode", "channels"), [("L", 1), ("L", 3), ("RGB", 1), ("RGB", 3), ("CMYK", 3)]
)
def test_every_kind_of_jpeg_becomes_what_tensorflow_makes_of_it(mode, channels):
    for subsampling, progressive in itertools.product((0, 1, 2), (False, True)):
        image, file = Image.fromarray(photo(37, 45)).convert(mode), io.BytesIO()
        image.save(file, "JPEG", subsampling=subsampling, progressive=progressive)
        data = file.getvalue()
        expected = tf.io.decode_jpeg(data, channels, dct_method="INTEGER_ACCURATE").numpy()
        np.testing.assert_array_equal(decode_source(data, expected.shape, "uint8"), expected)
        assert decode_source(data[:-40], expected.shape, "uint8") is None
        assert decode_source(data, (45, 37, channels), "uint8") is None


def test_a_window_of_a_turned_file_equals_that_of_its_pixels(tmp_path):
    for number in range(48):
        exif = Image.Exif()
        exif[274] = number % 8 + 1
        options = {"subsampling": number % 3, "progressive": number >= 24, "exif": exif}
        name = f"{number}.{'png' if number % 7 == 0 else 'jpg'}"
        save(tmp_path / "in" / name, photo(50 + number, 70, seed=number), **options)
    (tmp_path / "in/interlaced.png").write_bytes(png(2, 8, True, False))
    for mix in ("source", "raw"):
        liquid_tf.convert(tmp_path / "in", tmp_path / mix, mix=mix, verbose=False)
    assert liquid_tf.info(tmp_path / "source").mix == {"source": 1}
    for size in (1, 7):
        arguments = {"image_size": size, "crop": "random", "seed": 0, "epochs": 30}
        assert_same(
            batches(tmp_path / "source", **arguments), batches(tmp_path / "raw", **arguments)
        )


@pytest.mark.parametrize("colour_type", [2, 6])
def test_every_filter_of_a_plain_png_gives_libpngs_pixels_in_any_window(tmp_path, colour_type):
    for mix in ("source", "raw"):
        with liquid_tf.Writer(tmp_path / mix, mix=mix) as writer:
            for seed in range(1, 60):
                writer.write(png(colour_type, 8, False, False, seed, piece=seed))
    assert liquid_tf.info(tmp_path / "source").mix == {"source": 1}
    for size in (1, 4, (HEIGHT, WIDTH)):
        arguments = {"image_size": size, "crop": "random", "seed": 0, "epochs": 5}
        assert_same(*(batches(tmp_path / mix, **arguments) for mix in ("source", "raw")))


@pytest.mark.slow
def test_a_jpeg_of_196_megapixels_loads(tmp_path):
    save(tmp_path / "in/large.jpg", Image.new("L", (14000, 14000), 120))
    liquid_tf.convert(tmp_path / "in", tmp_path / "out", mix="source", channels=3, verbose=False)
    assert liquid_tf.info(tmp_path / "out").mix == {"source": 1}
    assert_same(batches(tmp_path / "out", image_size=8), [np.full((1, 8, 8, 3), 120, np.uint8)])
