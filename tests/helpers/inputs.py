"""Makes small inputs for the tests of layouts, and lists them."""

import io
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from liquid_tf.images.files import read_image
from liquid_tf.sources.listing import InputOptions
from liquid_tf.sources.read import read_input


def encoded(pixels, format="PNG", orientation=None, **options):
    if orientation:
        options["exif"] = Image.Exif()
        options["exif"][0x0112] = orientation
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, format, **options)
    return file.getvalue()


def grey(level, height=20, width=40):
    """A file that `level_of` tells from others."""
    return encoded(np.full((height, width), level, np.uint8))


def level_of(picture):
    return int(read_image(picture.read_bytes(), 1, "").stored[0, 0, 0])


def write(folder, files):
    """A number stands for an image of that grey level."""
    for name, content in files.items():
        content = grey(content) if isinstance(content, int) else content
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


_SCRATCH = tempfile.TemporaryDirectory()


def listed(input, **reading):
    return read_input(input, InputOptions(**reading), Path(tempfile.mkdtemp(dir=_SCRATCH.name)))


def classes(listing):
    """Each image's class, by its grey level."""
    assert not listing.bad_files
    return {level_of(e.image): listing.class_names[e.label] for e in listing.examples}


def boxes(listing):
    return {e.name: e.boxes.round(3).tolist() for e in listing.examples}


def faults(listing):
    return "\n".join(fault.message for fault in listing.bad_files)
