"""What many tests need: made-up images, and short ways to read and compare batches."""

import json
import os
import struct
import subprocess
import sys
import time
from pathlib import Path

import google_crc32c
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, ImageOps

import liquid_tf

ROOT = Path(__file__).resolve().parents[2]
REAL = ROOT.parent / "shared" / "data"
needs_real_images = pytest.mark.skipif(not REAL.is_dir(), reason=f"needs {REAL}")
MIX = "source:0.4,dense:0.2,packed:0.3,raw:0.1"
EVERYTHING = {
    "features": ("image", "mask", "boxes", "label"),
    "batch_size": 7,
    "image_size": (40, 50),
    "crop": "random_resized",
    "flip": True,
    "seed": 2,
}


def photo(height, width, channels=3, dtype=np.uint8, seed=0):
    """Waves with some noise, over the type's whole range."""
    random = np.random.RandomState(seed)
    y, x, c = np.indices((height, width, channels))
    waves = np.sin(x / 9 + c + seed) * np.cos(y / 13 - 2 * c) + random.normal(0, 0.04, y.shape)
    return ((waves.clip(-1, 1) + 1) / 2 * np.iinfo(dtype).max).astype(dtype)


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(pixels, np.ndarray):
        pixels = Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
    pixels.save(path, **options)
    return path


def image_of_one_tile(format, height, width, tile):
    band = struct.pack("<I", 4 + len(tile)) + tile
    header = b"LQTF" + struct.pack("<4B2I", 1, format, 1, 1, height, width)
    header += struct.pack("<2I", 28 + len(band), google_crc32c.value(band))
    return header + struct.pack("<I", google_crc32c.value(header)) + band


def records_of(folder):
    return tf.data.TFRecordDataset(sorted(map(str, folder.glob("*.tfrecord"))))


def malformed_record(folder):
    """Of a dataset that it writes there. Its checksums hold."""
    with liquid_tf.Writer(folder, mix="packed") as writer:
        writer.write(np.zeros([2, 3], np.uint8))
    example = tf.train.Example.FromString(next(iter(records_of(folder))).numpy())
    image = image_of_one_tile(2, 2, 3, b"\0\0\1\0\xff")
    example.features.feature["image/encoded"].bytes_list.value[0] = image
    return example.SerializeToString()


def totals(dataset):
    """What its engine has done."""
    return dataset.opened.engine.totals()


def capture(folder, dataset):
    """The events in the trace of one pass, and of the work that the engine does ahead."""
    from xprof.convert import raw_to_tool_data

    time.sleep(0.2)
    with tf.profiler.experimental.Profile(str(folder)):
        list(dataset)
        time.sleep(0.5)
    files = [str(file) for file in folder.rglob("*.xplane.pb")]
    trace, _ = raw_to_tool_data.xspace_to_tool_data(files, "trace_viewer", {})
    return [event for event in json.loads(trace)["traceEvents"] if event.get("ph") == "X"]


def pillow_pixels(path, mode="RGB"):
    with Image.open(path) as image:
        return np.atleast_3d(np.asarray(ImageOps.exif_transpose(image).convert(mode)))


def batches(path, **arguments):
    return list(liquid_tf.dataset(path, **arguments).as_numpy_iterator())


def by_name(path, feature="image", **arguments):
    found = batches(path, batch_size=None, shuffle=False, features=("name", feature), **arguments)
    return {name.decode(): value for name, value in found}


def labels(dataset):
    """Each batch's labels, in order."""
    return [batch[1].tolist() for batch in dataset.as_numpy_iterator()]


def assert_same(actual, expected):
    actual, expected = tf.nest.flatten(list(actual)), tf.nest.flatten(list(expected))
    assert len(actual) == len(expected) > 0
    for a, b in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(a, b, strict=True)


def start(*arguments, **environment):
    """Starts Python in a process of its own."""
    inherited = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
    inherited.pop("TF_CPP_MIN_LOG_LEVEL", None)  # Importing TensorFlow set it.
    environment = {**inherited, **environment}
    command, pipe = [sys.executable, *map(str, arguments)], subprocess.PIPE
    return subprocess.Popen(command, env=environment, stdout=pipe, stderr=pipe, text=True)


def without_tensorflow(folder):
    """An environment for `run`, in which importing TensorFlow fails as if it were not installed."""
    (folder / "site").mkdir()
    (folder / "site/sitecustomize.py").write_text("import sys; sys.modules['tensorflow'] = None")
    return {
        "PYTHONPATH": os.pathsep.join([str(folder / "site"), str(ROOT)]),
        "JAX_PLATFORMS": "cpu",
    }


def finish(process, status=0):
    try:
        out, errors = process.communicate(timeout=180)
    finally:
        process.kill()
    assert process.returncode == status, out + errors
    return out if status == 0 else errors


def run(*arguments, status=0, **environment):
    """Returns the output, or with a `status` other than 0, the error output."""
    return finish(start(*arguments, **environment), status)
