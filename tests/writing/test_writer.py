import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from support import batches, by_name, photo, save

import liquid_tf
from liquid_tf.base.paths import locate

PIXELS = photo(6, 7)


def test_an_image_may_be_an_array_a_tensor_a_path_or_bytes(tmp_path):
    file = save(tmp_path / "a.png", PIXELS)
    given = [
        PIXELS,
        tf.constant(PIXELS),
        Image.fromarray(PIXELS),
        file,
        str(file),
        file.read_bytes(),
        tf.io.read_file(str(file)),
    ]
    with liquid_tf.Writer(tmp_path / "out", mix="source", class_names=["x", "y"]) as writer:
        for image, label in zip(
            given, [0, tf.constant(1), np.int8(0), "y", b"x", 1, 0], strict=True
        ):
            writer.write(image, label=label)
    ((images, labels),) = batches(tmp_path / "out", shuffle=False)
    np.testing.assert_array_equal(images, [PIXELS] * 7)
    assert labels.tolist() == [0, 1, 0, 1, 0, 1, 0]
    assert liquid_tf.info(tmp_path / "out").mix == {"dense": 3 / 7, "source": 4 / 7}


def test_the_image_and_the_dataset_may_be_remote(tmp_path):
    locate("memory://writer/a.png").upload(save(tmp_path / "a.png", PIXELS))
    with liquid_tf.Writer("memory://writer/out") as writer:
        writer.write("memory://writer/a.png")
    np.testing.assert_array_equal(by_name("memory://writer/out")["memory://writer/a.png"], PIXELS)


def test_the_caller_may_reuse_its_buffer(tmp_path):
    buffer = np.zeros((300, 300), np.uint8)
    with liquid_tf.Writer(tmp_path) as writer:
        for number in range(20):
            buffer[:] = number
            writer.write(buffer, mask=buffer)
    ((images, masks),) = batches(tmp_path, shuffle=False)
    assert [np.unique(each).tolist() for each in (*images, *masks)] == [[n] for n in range(20)] * 2


def test_many_deep_channels_survive_in_either_byte_order(tmp_path):
    pixels = photo(70, 66, 13, np.uint16)
    with liquid_tf.Writer(tmp_path, mix="dense") as writer:
        writer.write(pixels.astype(">u2"), name="é", mask=np.full((70, 66), 300))
    np.testing.assert_array_equal(by_name(tmp_path)["é"], pixels, strict=True)
    assert (by_name(tmp_path, "mask")["é"] == 300).all()


@pytest.mark.parametrize(
    ("image", "arguments", "message"),
    [
        (PIXELS / 255, {"label": 0}, "float16 or float32"),
        (PIXELS.astype(np.uint16), {"label": 0}, "earlier images are uint8"),
        (photo(6, 7, 4), {"label": 0}, "Pass channels="),
        (PIXELS.transpose(2, 0, 1).repeat(9, 2), {"label": 0}, "has the shape"),
        (PIXELS, {}, "earlier examples have"),
        (PIXELS, {"label": -1}, "must be an integer"),
        (PIXELS, {"label": 0.5}, "earlier examples have one class"),
        (PIXELS, {"label": "cat"}, "not among"),
        (PIXELS, {"label": 0, "weight": float("nan")}, "finite number"),
        (PIXELS, {"label": 0, "split": "../x"}, "not a split.s name"),
        (PIXELS, {"mask": np.full((6, 7), -1)}, "do not fit"),
        (PIXELS, {"boxes": {"boxes": [[5, 0, 1, 1]], "labels": [0]}}, "x0 <= x1"),
        (PIXELS, {"boxes": {"boxes": [[0, 0, 1, 1]], "labels": []}}, "0 labels"),
        ("no/such.png", {"label": 0}, "such.png cannot be read"),
    ],
)
def test_a_wrong_example_is_refused_and_the_writer_goes_on(tmp_path, image, arguments, message):
    with liquid_tf.Writer(tmp_path) as writer:
        writer.write(PIXELS, label=0)
        with pytest.raises(ValueError, match=message):
            writer.write(image, **arguments)
        writer.write(PIXELS, label=1)
    assert by_name(tmp_path, "label") == {"0": 0, "1": 1}


def test_an_exception_leaves_no_dataset(tmp_path):
    with pytest.raises(KeyError), liquid_tf.Writer(tmp_path) as writer:
        writer.write(PIXELS)
        raise KeyError
    assert list(tmp_path.iterdir()) == []


def test_a_swallowed_background_error_cannot_yield_a_dataset_with_a_hole(tmp_path):
    writer = liquid_tf.Writer(tmp_path)
    writer.write(PIXELS, name="first", mask=np.zeros((2, 2), np.uint8))
    with pytest.raises(ValueError, match="mask of first has 2x2"):
        for _ in range(10_000):
            writer.write(PIXELS, mask=PIXELS[..., 0])
    with pytest.raises(ValueError, match="failed earlier"):
        writer.close()
    assert list(tmp_path.iterdir()) == []


def test_an_unfinished_dataset_neither_opens_nor_takes_a_second_writer(tmp_path):
    with liquid_tf.Writer(tmp_path) as writer:
        writer.write(PIXELS)
        with pytest.raises(ValueError, match="not a finished dataset"):
            liquid_tf.dataset(tmp_path)
        with pytest.raises(ValueError, match="Another conversion"):
            liquid_tf.Writer(tmp_path, overwrite=True)
    assert liquid_tf.info(tmp_path).length == 1


def test_an_empty_dataset_is_refused(tmp_path):
    with pytest.raises(ValueError, match="No example"):
        liquid_tf.Writer(tmp_path).close()


def test_an_abandoned_writer_does_not_block_the_next(tmp_path):
    liquid_tf.Writer(tmp_path).write(PIXELS, name="lost")
    with liquid_tf.Writer(tmp_path) as writer:
        writer.write(PIXELS, name="kept")
    assert list(by_name(tmp_path)) == ["kept"]
