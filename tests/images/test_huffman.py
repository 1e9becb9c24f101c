"""Our reader of a JPEG's Huffman codes, against libjpeg-turbo's."""

import io

import numpy as np
import pytest
from PIL import Image
from support import REAL, needs_real_images, photo

from liquid_tf.images.coefficients import Coefficients
from liquid_tf.images.files import probe

KINDS = [
    {"quality": 100, "subsampling": 0},
    {"quality": 95, "subsampling": 1, "optimize": True},
    {"quality": 30, "subsampling": 2},
    {"quality": 90, "restart_marker_blocks": 2},
    {"quality": 98, "restart_marker_rows": 1, "optimize": True},
]


def jpeg_of(pixels, **options):
    Image.fromarray(pixels.squeeze(2) if pixels.shape[2] == 1 else pixels).save(
        file := io.BytesIO(), "JPEG", **options
    )
    return file.getvalue()


def read_alike(data, shape):
    """Returns whether the file is sound. With pixels to fill, only libjpeg-turbo reads it."""
    ours, theirs = (
        jpeg and (jpeg.warning, jpeg.to_dct(1, shape[2]))
        for jpeg in (
            Coefficients.read(data, shape),
            Coefficients.read(data, shape, np.empty(shape, np.uint8)),
        )
    )
    assert ours == theirs
    return bool(ours and not ours[0] and ours[1])


@pytest.mark.parametrize("options", KINDS)
@pytest.mark.parametrize("shape", [(1, 1, 3), (17, 90, 1), (75, 41, 3)])
def test_sound_and_damaged_files_are_read_alike(options, shape):
    random = np.random.RandomState(0)
    pixels = photo(*shape)
    pixels[::2, 16:] = random.randint(64, 192, pixels[::2, 16:].shape)  # Blocks with no end code.
    data = jpeg_of(pixels, **options)
    assert read_alike(data, shape)
    verdicts = set()
    for _ in range(150):
        damaged = bytearray(data)
        start = random.choice([2, data.index(b"\xff\xc4"), data.index(b"\xff\xda")])
        at = random.randint(start, len(data))
        flipped = [damaged[at] ^ 1 << random.randint(8)]
        damaged[at : at + 1] = (flipped, flipped, [], [255], [0, *flipped])[random.randint(5)]
        verdicts.add(read_alike(bytes(damaged), shape))
    assert verdicts == {True, False}


@needs_real_images
def test_real_files_are_read_alike():
    files = [file.read_bytes() for file in sorted(REAL.glob("imagenet/*/*"))[::6]]
    shapes = [(h.height, h.width, h.channels) for h in (probe(data, "") for data in files)]
    assert sum(map(read_alike, files, shapes)) > 50
