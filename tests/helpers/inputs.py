"""Makes small inputs for the tests of layouts, and lists them."""

import io
import json
import tarfile
import tempfile
import zipfile
from pathlib import Path

import numpy as np
from PIL import Image

from liquid_tf.base.errors import InputError
from liquid_tf.images.files import read_image
from liquid_tf.sources.listing import InputOptions
from liquid_tf.sources.read import read_input


def encoded(pixels, format="PNG", orientation=None, palette=(), **options):
    if orientation:
        options["exif"] = Image.Exif()
        options["exif"][0x0112] = orientation
    file = io.BytesIO()
    image = Image.fromarray(pixels)
    if palette:
        image.putpalette(np.uint8(palette).tobytes())
    image.save(file, format, **options)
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


def as_bytes(content):
    content = grey(content) if isinstance(content, int) else content
    return content.encode() if isinstance(content, str) else content


def tarred(files, mode="w"):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode=mode) as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data := as_bytes(content))
            archive.addfile(member, io.BytesIO(data))
    return file.getvalue()


def zipped(files, method=zipfile.ZIP_DEFLATED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        for name, content in files.items():
            archive.writestr(name, as_bytes(content))
    return file.getvalue()


def recorded(path, *records):
    import tensorflow as tf

    def feature(value):
        values = value if isinstance(value, list) else [value]
        if values and isinstance(values[0], bytes):
            return {"bytes_list": {"value": values}}
        return {
            "float_list" if values and isinstance(values[0], float) else "int64_list": {
                "value": values
            }
        }

    with tf.io.TFRecordWriter(str(path)) as writer:
        for record in records:
            features = {"feature": {key: feature(value) for key, value in record.items()}}
            writer.write(tf.train.Example(features=features).SerializeToString())
    return path


def coco(images, annotations):
    return json.dumps(
        {
            "images": [
                {"id": id, "file_name": name, "height": 20, "width": 40}
                for id, name in images.items()
            ],
            "annotations": [
                {"id": 100 + i, "image_id": image, "category_id": category, "bbox": box, **more}
                for i, (image, category, box, more) in enumerate(annotations)
            ],
            "categories": [{"id": 90, "name": "brush"}, {"id": 3, "name": "car"}],
        }
    )


def voc(*objects, height=20):
    lines = [f"<annotation><size><width>40</width><height>{height}</height></size>"]
    for name, corners, more in objects:
        sides = zip(("xmin", "ymin", "xmax", "ymax"), corners, strict=False)
        box = "".join(f"<{side}>{value}</{side}>" for side, value in sides)
        lines.append(f"<object>{more}<name>{name}</name><bndbox>{box}</bndbox></object>")
    return "\n".join([*lines, "</annotation>"])


def found(listing):
    """Each image's split and class, by its grey level."""
    assert not listing.bad_files, faults(listing)
    names = dict(enumerate(listing.class_names))
    return {level_of(e.image): (e.split, names.get(e.label)) for e in listing.examples}


def complaints(input, **options):
    """The message of a refusal, or those about invalid files."""
    try:
        return faults(listed(input, **options))
    except InputError as error:
        return str(error)
