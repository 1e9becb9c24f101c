import atexit
import gc
import os
import sys

import numpy as np
import pytest
import tensorflow as tf
from digests import write_many
from hypothesis import settings
from support import MIX, photo, save

import liquid_tf
from liquid_tf.cli import main

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")

if "LIQUID_TF_STAND_IN_GPU" not in os.environ:  # CPU:1 and CPU:2 serve as two replicas.
    tf.config.set_visible_devices([], "GPU")
    tf.config.set_logical_device_configuration(
        tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 3
    )


def pytest_collection_finish():
    """Otherwise every full collection of garbage spends a second on the imported modules."""
    gc.freeze()


def pytest_sessionfinish(exitstatus):
    """tensorflow-io aborts in a static destructor once s3:// was used, so leave before that."""
    if "tensorflow_io" in sys.modules:
        atexit.register(lambda: (sys.stdout.flush(), os._exit(exitstatus)))


@pytest.fixture
def call(monkeypatch, capsys):
    """Runs a subcommand in this process. Returns its output, and its error message or None."""
    monkeypatch.setattr(tf.config, "set_visible_devices", lambda *_: None)

    def call(*arguments):
        try:
            main._main(main._parse(["liquid-tf", *map(str, arguments)]))
        except SystemExit as exit:
            return capsys.readouterr().out, exit.code
        return capsys.readouterr().out, None

    return call


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """23 JPEGs and PNGs of unequal size, in three class folders."""
    folder, random = tmp_path_factory.mktemp("photos"), np.random.RandomState(0)
    for number in range(23):
        pixels = photo(*random.randint(40, 150, size=2), seed=number)
        name = f"{('cat', 'dog', 'emu')[min(number % 5, 2)]}/{number:02}"
        if number % 4 == 3:
            save(folder / f"{name}.png", pixels)
        else:
            save(folder / f"{name}.jpg", pixels, subsampling=number % 4)
    return folder


@pytest.fixture(scope="session")
def mixed(photos, tmp_path_factory):
    """`photos`, in all four formats."""
    folder = tmp_path_factory.mktemp("mixed")
    liquid_tf.convert(photos, folder, mix=MIX, verbose=False)
    return folder


@pytest.fixture(scope="session")
def numbered(tmp_path_factory):
    """53 tiny images, whose pixels and label are their number."""
    folder = tmp_path_factory.mktemp("numbered")
    with liquid_tf.Writer(folder) as writer:
        for number in range(53):
            writer.write(np.full((4, 4, 3), number, np.uint8), label=number)
    return folder


@pytest.fixture(scope="session")
def many(tmp_path_factory):
    return write_many(tmp_path_factory.mktemp("many"))


@pytest.fixture(scope="session")
def annotated(tmp_path_factory):
    """Each image is black but for one white rectangle, which its mask (7) and its box both mark."""
    folder, random = tmp_path_factory.mktemp("annotated"), np.random.RandomState(1)
    with liquid_tf.Writer(folder, mix=MIX) as writer:
        for number in range(18):
            height, width = random.randint(60, 140, size=2)
            top, left, bottom, right = *random.randint(0, 25, size=2), *random.randint(45, 60, 2)
            mask = np.zeros((height, width), np.uint8)
            mask[top:bottom, left:right] = 7
            file = save(
                folder.parent / "annotated.png", np.dstack([(mask > 0) * np.uint8(255)] * 3)
            )
            boxes = {"boxes": [[left, top, right, bottom]], "labels": [number % 3]}
            writer.write(file.read_bytes(), label=number % 3, mask=mask, boxes=boxes)
    return folder
