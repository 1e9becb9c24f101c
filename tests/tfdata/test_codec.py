import struct

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from support import REAL, image_of_one_tile, needs_real_images, photo, pillow_pixels

import liquid_tf

FORMATS = ["packed", "dense", "raw"]
shapes = st.tuples(st.integers(1, 140), st.integers(1, 140), st.integers(1, 16))
dtypes = st.sampled_from([np.uint8, np.uint16])
images = arrays.arrays(dtypes, shapes) | st.builds(lambda s, t: photo(*s, t), shapes, dtypes)


@given(images, st.sampled_from(FORMATS), st.data())
def test_any_image_and_any_window_of_it_come_back(image, format, data):
    encoded = liquid_tf.encode(image, format)
    np.testing.assert_array_equal(liquid_tf.decode(encoded, dtype=image.dtype), image, strict=True)
    top, left = (data.draw(st.integers(0, side - 1)) for side in image.shape[:2])
    height = data.draw(st.integers(1, image.shape[0] - top))
    width = data.draw(st.integers(1, image.shape[1] - left))
    part = liquid_tf.decode(encoded, window=(top, left, height, width), dtype=image.dtype)
    np.testing.assert_array_equal(part, image[top : top + height, left : left + width])


def test_bytes_laid_out_from_the_format_page_decode():
    # The residuals 0 +1 -1 / +1 0 0 are the values 0 2 1 / 2 0 0.
    bit_planes = bytes([0b100, 0b010, 0b000, 0b001])
    packed = bytes([0b1, 0x22, 0, 0, 0]) + bit_planes
    tile = struct.pack("<BBH", 0, 10, len(packed)) + packed
    decoded = liquid_tf.decode(image_of_one_tile(2, 2, 3, tile))
    assert decoded.numpy()[..., 0].tolist() == [[10, 11, 10], [11, 11, 10]]

    columns = [[0, 2, *[0] * 6], [2, *[0] * 7], [1, *[0] * 7], *[[0] * 8] * 5]
    unary = "".join("0" * value + "1" for column in columns for value in column)
    rice = bytes([0x01, 0, 0, 0]) + int(unary[::-1], 2).to_bytes(9, "little")
    tile = struct.pack("<BBH", 1 | 2, 10, len(rice)) + rice
    decoded = liquid_tf.decode(image_of_one_tile(1, 2, 3, tile))
    assert decoded.numpy()[..., 0].tolist() == [[10, 11, 10], [11, 12, 11]]


def test_ops_work_in_functions_and_datasets_with_inferred_shapes():
    image = photo(70, 90)

    @tf.function(input_signature=[tf.TensorSpec(None, tf.uint8), tf.TensorSpec([], tf.int32)])
    def round_trip(pixels, top):
        encoded = liquid_tf.encode(pixels, "dense")
        part = liquid_tf.decode(encoded, window=(top, 3, 20, 30))
        assert encoded.shape == [] and part.shape.as_list() == [20, 30, None]
        return part

    np.testing.assert_array_equal(round_trip(image, 5), image[5:25, 3:33])
    mapped = tf.data.Dataset.from_tensors(image).map(liquid_tf.encode).map(liquid_tf.decode)
    assert mapped.element_spec.shape.rank == 3
    np.testing.assert_array_equal(mapped.get_single_element(), image)


@pytest.mark.parametrize("format", FORMATS)
def test_cut_or_changed_bytes_are_data_loss(format):
    encoded = liquid_tf.encode(photo(70, 20), format).numpy()
    for at in [*range(40), *range(40, len(encoded), 97)]:
        changed = encoded[:at] + bytes([encoded[at] ^ 0x10]) + encoded[at + 1 :]
        for damaged in (encoded[:at], changed):
            with pytest.raises(tf.errors.DataLossError):
                liquid_tf.decode(damaged)


def test_a_window_checks_only_its_own_tiles():
    image = photo(130, 90)
    damaged = liquid_tf.encode(image).numpy()[:-4] + b"oops"
    np.testing.assert_array_equal(liquid_tf.decode(damaged, window=(0, 0, 128, 90)), image[:128])
    np.testing.assert_array_equal(liquid_tf.decode(damaged, window=(0, 0, 130, 64)), image[:, :64])
    with pytest.raises(tf.errors.DataLossError, match="fails its checksum"):
        liquid_tf.decode(damaged, window=(0, 0, 129, 65))


def test_a_header_past_the_limit_is_refused():
    with pytest.raises(tf.errors.DataLossError, match=r"limit of 2\^28 pixels"):
        liquid_tf.decode(image_of_one_tile(2, 20000, 20000, bytes(4)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: liquid_tf.encode(np.zeros((2, 2), np.float32)), "uint8 or uint16"),
        (lambda: liquid_tf.encode(np.zeros((2, 2, 17), np.uint8)), "1 to 16 channels"),
        (lambda: liquid_tf.encode(np.zeros((0, 2), np.uint8)), "at least 1x1"),
        (lambda: liquid_tf.encode(photo(2, 2), "source"), "one of 'dct', 'dense'"),
        (lambda: liquid_tf.decode(liquid_tf.encode(photo(2, 2, 1, np.uint16))), "dtype=tf.uint16"),
        (lambda: liquid_tf.decode(liquid_tf.encode(photo(2, 2)), window=(-1, 0, 2, 1)), "inside"),
        (lambda: liquid_tf.decode(liquid_tf.encode(photo(2, 2)), window=(0, 1, 1, 2)), "inside"),
        (lambda: liquid_tf.decode(b"\x89PNG and so on"), "does not start as a liquid_tf image"),
    ],
)
def test_mistakes_are_explained(call, message):
    with pytest.raises((ValueError, tf.errors.OpError), match=message):
        call()


def test_a_constant_image_costs_only_its_tables():
    encoded = liquid_tf.encode(np.full((512, 512, 3), 9, np.uint8)).numpy()
    assert len(encoded) == 26 + 64 * (8 + 3 * 4)


@needs_real_images
@pytest.mark.parametrize("pattern", ["kodak/*.png", "camvid/train/*.png"])
def test_real_photos_take_fewer_bytes_than_png(pattern):
    files = sorted(REAL.glob(pattern))
    png = sum(path.stat().st_size for path in files)
    for format, most in (("packed", 1.0), ("dense", 0.87)):
        ours = sum(len(liquid_tf.encode(pillow_pixels(path), format).numpy()) for path in files)
        assert ours <= most * png
